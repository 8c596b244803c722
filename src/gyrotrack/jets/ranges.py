"""Which jets a tagger knows.

A network answers confidently whatever it is given. So a tagger stores the range that a few figures, none of which
needs a label, had among its training jets. A jet outside any of them gets no score.

Some faults show only in many jets together: `batch_figures` has those.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.batch_figures import (
    BATCH_RULES,
    MIN_JUDGED_JETS,
    RADIUS,
    SAMPLED_JETS,
    SOFTEST,
    batch_range,
    refuses_batch,
)
from gyrotrack.jets.features import (
    MAX_VALUE,
    MIN_MOMENTUM,
    FourMomentum,
    TaggerInputs,
    WholeJet,
    transverse_momentum,
)

Ranges = dict[str, tuple[float, float]]


class JetFigures(NamedTuple):
    """The figures that one jet shows. FIGURES says what each is."""

    pt: Tensor
    eta: Tensor
    mass: Tensor
    particles: Tensor
    copies: Tensor
    mass_shell: Tensor
    particle_id: Tensor
    track_error: Tensor
    track_dz: Tensor


class KeptParticles(NamedTuple):
    """Totals over those of a jet's particles that enter the network."""

    number: Tensor
    copies: Tensor  # how many have the momentum of the one before
    energy: Tensor
    momentum: Tensor
    identity: Tensor  # the sum of the sizes of all particle id values
    charged: Tensor  # how many; all, for a tagger that reads no charges
    least_d0_error: Tensor  # MAX_VALUE if there is no track
    least_dz: Tensor  # in size; likewise


class RangedFigure(NamedTuple):
    """Its range in training is widened by `factor` and then by `slack`, on both sides."""

    meaning: str
    advice: str
    factor: float = 1
    slack: float = 0


_TRAIN = "or train a model on such jets"
_IN_GEV = "give momenta in GeV"
_IN_ORDER = "give px, py, pz and energy in that order, and in one unit"
# The margins leave room for another simulation of the same jets, and stop a wrong unit or order.
FIGURES = {
    "pt": RangedFigure("a pT in GeV", factor=1.2, advice=f"{_IN_GEV}, {_TRAIN}"),
    "eta": RangedFigure("an |η|", slack=0.6, advice=f"check px, py and pz, {_TRAIN}"),
    "mass": RangedFigure("a mass / pT", factor=1.5, slack=0.05, advice=f"check the energies, {_TRAIN}"),
    "particles": RangedFigure(
        "a number of particles", factor=1.5, slack=3, advice=f"remove pile-up, {_TRAIN}"
    ),
    "copies": RangedFigure("a share of repeated particles", slack=0.25, advice="list each particle once"),
    "mass_shell": RangedFigure("a ΣE / Σ|p| − 1", factor=2, slack=0.005, advice=_IN_ORDER),
    "particle_id": RangedFigure(
        "a mean sum of |charge| and type flags",
        factor=1.2,
        slack=0.1,
        advice="give charges of 0 or ±1, and flags of 0 or 1",
    ),
    "track_error": RangedFigure(
        "a least d0 error in mm",
        factor=3,
        advice="give impact parameters with errors, in mm, or use a model without them",
    ),
    "track_dz": RangedFigure(
        "a least |dz| in mm", factor=3, slack=0.1, advice="give dz from the primary vertex, not the origin"
    ),
    "radius": RangedFigure("a radius", advice=f"use jets of the model's radius, {_TRAIN}"),
    "softest": RangedFigure(
        "a typical pT in GeV of the softest particle",
        advice=f"give all of a jet's particles, not only the hardest, {_TRAIN}",
    ),
    "prompt_tracks": RangedFigure(
        "a typical share of tracks from the primary vertex",
        advice="give d0 and dz in mm from the primary vertex, not divided by their errors",
    ),
}
assert (*JetFigures._fields, *BATCH_RULES) == tuple(FIGURES)
PT = JetFigures._fields.index("pt")
JET_FIGURES = len(JetFigures._fields)  # the batch's follow them

TAIL = 1e-4  # the share of training jets on each side that a range ignores, so that a few corrupt ones do not count
FEW_TRACKS = 4  # so few can all come from one decay far from the collision

WRONG_UNIT = 100  # jets this many times harder or softer than any in training are in MeV or TeV
MIN_PT_GEV = 2  # too little to make a jet
MAX_PT_GEV = 50_000  # half the energy of the largest collider that anyone plans
MAX_OFF_SHELL = 0.02  # Σ|p| exceeds ΣE by more only if the columns are mixed up, and not by rounding


def momentum_size(particle: FourMomentum) -> Tensor:
    return (particle.px * particle.px + particle.py * particle.py + particle.pz * particle.pz).sqrt()


def is_copy(particle: FourMomentum, before: FourMomentum) -> Tensor:
    """1 or 0. Once particles are sorted by pT, a copy follows its original."""
    apart = (
        (particle.px - before.px).abs() + (particle.py - before.py).abs() + (particle.pz - before.pz).abs()
    )
    return 1 - (apart / MIN_MOMENTUM).clamp_max(1.0)


def jet_figures(jet: WholeJet, kept: KeptParticles) -> JetFigures:
    """Compiled like the formulas of `features`. A jet with neither charges nor tracks has a `track_error` of NaN."""
    pt = transverse_momentum(jet)
    error_of_any_track = kept.least_d0_error.where(kept.least_d0_error < MAX_VALUE, math.nan)
    dz_of_any_track = kept.least_dz.where(kept.least_dz < MAX_VALUE, math.nan)
    return JetFigures(
        pt=pt,
        eta=(jet.pz.abs() / pt).asinh(),
        mass=jet.mass / pt,
        particles=jet.particles,
        copies=kept.copies / kept.number,
        mass_shell=kept.energy / kept.momentum - 1,
        particle_id=kept.identity / kept.number,
        track_error=kept.least_d0_error.where(kept.charged > 0, error_of_any_track),
        track_dz=dz_of_any_track.where(kept.charged > FEW_TRACKS, math.nan),
    )


def measure_ranges(figures: np.ndarray, inputs: TaggerInputs) -> Ranges:
    """The ranges for a tagger with these `inputs`, margins included, from its training jets' (jets, FIGURES)."""
    ranges = {}
    for name, values in zip(FIGURES, figures.T.astype(float), strict=True):
        values = values[np.abs(values) < MAX_VALUE]
        if not len(values) or (name == "particle_id" and not inputs.identity):
            continue
        if name in BATCH_RULES:
            low, high = batch_range(name, values)
        else:
            low, high = _widened(name, *np.quantile(values, [TAIL, 1 - TAIL]))
        if name != "mass_shell":  # the others cannot be negative
            low = max(low, 0)
        ranges[name] = float(f"{low:.4g}"), float(f"{high:.4g}")
    return ranges


def _widened(name: str, low: float, high: float) -> tuple[float, float]:
    _, _, factor, slack = FIGURES[name]
    return min(low * factor, low / factor) - slack, max(high * factor, high / factor) + slack


def check_training_jets(figures: np.ndarray) -> None:
    """Refuse to train on jets, given as their (jets, FIGURES), that cannot be what they are said to be."""
    named = dict(zip(FIGURES, figures.T, strict=True))
    for impossible, fault, advice in (
        (named["mass_shell"] < -MAX_OFF_SHELL, "less energy than momentum", _IN_ORDER),
        (named["pt"] > MAX_PT_GEV, f"a pT above {MAX_PT_GEV:,} GeV", _IN_GEV),
    ):
        if impossible.sum() > TAIL * len(figures):
            raise GyrotrackError(f"{impossible.sum()} of {len(figures)} jets have {fault}; {advice}")
    if np.mean(named["pt"] < MIN_PT_GEV) > 0.5:
        raise GyrotrackError(f"most jets have a pT below {MIN_PT_GEV} GeV; {_IN_GEV}")


def ranges_of_format_1(jet_pt_gev: tuple[float, float], inputs: TaggerInputs) -> tuple[Ranges, Ranges]:
    """For a model that stores only its pT: the range that jets are counted against, and those that refuse them.

    The latter stop only what no such model can have known: another unit, order, or no tracks at all.
    """
    low, high = jet_pt_gev
    impossible = {
        "pt": (low / WRONG_UNIT, high * WRONG_UNIT),
        "mass_shell": (-MAX_OFF_SHELL, math.inf),
    }
    if inputs.displaced:
        impossible["track_error"] = (0.0, MAX_VALUE / 2)
    return {"pt": _widened("pt", low, high)}, impossible


def limits(ranges: Mapping[str, tuple[float, float]]) -> np.ndarray:
    """(2, JetFigures, 1): the lowest and highest allowed value of each."""
    bounds = [ranges.get(name, (-math.inf, math.inf)) for name in JetFigures._fields]
    return np.array(bounds, np.float32).T[..., None]


@lru_cache
def _cached_limits(ranges: tuple[tuple[str, tuple[float, float]], ...]) -> tuple[np.ndarray, ...]:
    return tuple(limits(dict(ranges)))


class RangeCheck:
    """Finds the jets outside `ranges`, in the successive batches of one file or array."""

    def __init__(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        self.low, self.high = _cached_limits(tuple(ranges.items()))
        self.ranges = ranges
        self.sampled = np.empty((len(BATCH_RULES), 0), np.float32)

    def __call__(self, figures: np.ndarray) -> np.ndarray:
        """(FIGURES, jets): which ranges each jet is outside of, from `figures` (jets, FIGURES)."""
        by_figure = figures.T
        outside = np.zeros(by_figure.shape, bool)
        of_jets = by_figure[:JET_FIGURES]
        outside[:JET_FIGURES] = (of_jets < self.low) | (of_jets > self.high)
        of_batch = by_figure[JET_FIGURES:]
        is_sampled = of_batch[RADIUS] >= 0
        new = of_batch.compress(is_sampled, 1)
        if np.count_nonzero(outside[PT]):  # jets in MeV must not cost the others their scores
            new[SOFTEST, outside[PT, is_sampled]] = np.nan
        # A short batch, such as a file's last, is judged together with the jets before it.
        self.sampled = np.concatenate([self.sampled, new], 1)[:, -max(new.shape[1], SAMPLED_JETS) :]
        if self.sampled.shape[1] >= MIN_JUDGED_JETS:
            for row, name in enumerate(BATCH_RULES):
                allowed = self.ranges.get(name)
                if allowed and refuses_batch(name, self.sampled[row], allowed, np.count_nonzero):
                    outside[JET_FIGURES + row] = ~np.isnan(by_figure[PT])
        return outside
