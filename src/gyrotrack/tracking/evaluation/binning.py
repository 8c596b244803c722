"""Which columns are plotted against, and in which bins. The first events decide, so that they suit the detector.

Around a collision those are η, φ and pT. Where all fly one way, as behind a target or in a test beam, they are the
slopes, the position and p, over the range that they fill.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from gyrotrack.core.events import NOISE
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.histograms import ETA, HITS, PHI, PT, Bins
from gyrotrack.tracking.evaluation.labelled_tracks import LabelledTracks
from gyrotrack.tracking.trajectories.parameters import plane_parameters

Event = TypeVar("Event")

# The bins are chosen from so many events, or from fewer that have so many hits.
FIRST_EVENTS = 200
FIRST_HITS = 200_000
ONE_WAY_SHARE = 0.95  # of the particles are within 60° of one direction, if the detector is a forward one
P = Bins("p", np.geomspace(0.1, 1000, 29), log=True)
# By the name of each histogram.
COLLISION_BINS = {
    "eta": ETA,
    "phi": PHI,
    "pt": PT,
    "p": P,
    "radius-prompt": Bins("radius", np.linspace(0, 0.1, 21)),
    "radius-displaced": Bins("radius", np.linspace(10, 100, 19)),
    "radius": Bins("radius", np.geomspace(0.001, 1000, 25), log=True),
    "z": Bins("z", np.linspace(-200, 200, 41)),
    "jet-core": Bins("jet", np.array([0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])),
}
FIT_BINS = {"eta": ETA, "phi": PHI, "pt": PT, "p": P}
QUALITY_BINS = {
    "chi2": Bins("chi2_per_ndf", np.linspace(0, 5, 51)),
    "probability": Bins("probability", np.linspace(0, 1, 41)),
}
SLOPES = ("tx", "ty", "tz")


class Binning(NamedTuple):
    """The bins of the efficiencies, the fake rates and the tracks' spectra. Particles fly along `axis`, if any."""

    particles: dict[str, Bins]
    fakes: dict[str, Bins]
    tracks: dict[str, Bins]
    axis: int | None

    @classmethod
    def of(
        cls, labelled: Sequence[LabelledTracks], labels: Sequence[np.ndarray], fits: Sequence[Columns]
    ) -> "Binning":
        """From some events' truth, and some events' tracks."""
        owners = [event.truth.particle_id[event.truth.particle_id > 0] for event in labelled]
        tables = [event.particle_table(np.unique(ids)) for event, ids in zip(labelled, owners, strict=True)]
        hits = {"hits": _hit_bins([*owners, *(each[each != NOISE] for each in labels)])}
        axis = _forward_axis(_joined(tables, ("px", "py", "pz")))
        particles = COLLISION_BINS
        if axis is not None:
            tables = [with_slopes(table, axis) for table in tables]
            particles = _filled(tables, [f"slope_{name[1]}" for name in plane_parameters(axis)[2:]], 30)
            particles |= _filled(tables, ("vx", "vy", "vz"), 30)
            particles |= {"p": P} if _filled(tables, ["p"], 1) else {}
        fakes = hits | FIT_BINS | _filled(fits, SLOPES, 30)
        spectra = _filled(fits, (*SLOPES, "d0", "z0", "curvature"), 100)
        spectra |= _filled([at_plane(each) for each in fits], [f"{name}_at_plane" for name in "xyz"], 100)
        return cls(particles | hits, fakes, fakes | spectra | QUALITY_BINS, axis)


def look_ahead(events: Iterable[Event], hits: Callable[[Event], int]) -> tuple[list[Event], Iterator[Event]]:
    """The first events, and all of them."""
    events, first, total = iter(events), [], 0
    for event in events:
        first.append(event)
        total += hits(event)
        if len(first) == FIRST_EVENTS or total >= FIRST_HITS:
            break
    return first, chain(first, events)


def with_slopes(particles: Columns, axis: int | None) -> Columns:
    """With `slope_x` = px / pz and so on, if there is an `axis` and they have momenta."""
    if axis is None or not {"px", "py", "pz"} <= particles.keys():
        return particles
    along = particles[f"p{'xyz'[axis]}"]
    return particles | {
        f"slope_{name}": particles[f"p{name}"] / np.where(along, along, np.nan) for name in "xyz"
    }


def at_plane(fits: Columns) -> Columns:
    """A fit's position, under names that are not those of a particle's vertex."""
    return {f"{name}_at_plane": fits[name] for name in "xyz" if name in fits}


def filled_bins(column: str, values: np.ndarray, count: int) -> Bins | None:
    """Twice as wide as all but the tails of the `values`. None if those are all the same."""
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, below, above, high = np.quantile(values, [0.02, 0.2, 0.8, 0.98])
    if above > below:  # long tails would leave the core one bin
        low, high = max(low, below - 2 * (above - below)), min(high, above + 2 * (above - below))
    if high - low <= 1e-5 * max(abs(low), abs(high)):
        return None
    step = 2 * (high - low) / count
    decade = 10 ** np.floor(np.log10(step))
    step = decade * min(nice for nice in (1, 2, 2.5, 5, 10) if 1.2 * nice * decade >= step)
    first = np.floor((low + high) / 2 / step - count / 2)
    return Bins(column, step * np.arange(first, first + count + 2))


def _joined(tables: Sequence[Columns], names: Sequence[str]) -> np.ndarray:
    """(n, names) from the tables that have them all."""
    parts = [
        np.column_stack([table[name] for name in names]) for table in tables if set(names) <= table.keys()
    ]
    return np.concatenate([np.zeros((0, len(names))), *parts])


def _filled(tables: Sequence[Columns], names: Sequence[str], count: int) -> dict[str, Bins]:
    bins = {name: filled_bins(name, _joined(tables, [name])[:, 0], count) for name in names}
    return {name.replace("_", "-"): each for name, each in bins.items() if each}


def _forward_axis(momenta: np.ndarray) -> int | None:
    momenta = momenta[np.isfinite(momenta).all(1)]
    half = np.linalg.norm(momenta, axis=1, keepdims=True) / 2
    near = np.maximum((momenta > half).sum(0), (-momenta > half).sum(0))
    return int(near.argmax()) if near.max() > ONE_WAY_SHARE * len(momenta) else None


def _hit_bins(owners: Sequence[np.ndarray]) -> Bins:
    """A bin for each number of hits, or where tracks are long, bins that widen."""
    sizes = np.concatenate([[0], *(np.unique(each, return_counts=True)[1] for each in owners)])
    if np.quantile(sizes, 0.99) < HITS.edges[-1]:
        return HITS
    return Bins("hits", np.unique(np.geomspace(1, 10_000, 81).round()) - 0.5, log=True)
