"""Labelled events of a toy detector, in memory or in a file."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.execution import HERE
from gyrotrack.batch.run import run_job
from gyrotrack.batch.simulations import SimulatePieces
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.toys.detectors import TOYS, ToyDetector
from gyrotrack.tracking.toys.flight import crossings

PIECE_EVENTS = 100  # simulated from one seed


def simulate_toy(
    name: str,
    output: str | Path,
    events: int,
    seed: int = 0,
    *,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write labelled events of a toy detector, with a row for each hit and its particle's origin and momentum.

    Parameters
    ----------
    name
        `telescope`: six planes in a parallel beam, with no field. `dipole`: ten planes behind a target, with 1 T
        along y. `tpc`: 48 pad rows in 1.4 T, with loopers. `five-layers`: a vertex detector in 1.5 T, with slow pions.
    output
        A .csv, .csv.gz, .parquet or .root file.
    events, seed
        How many. The same two give the same events.
    overwrite, progress
        As `find_tracks` takes them.

    Returns
    -------
    The number of events.

    Example
    -------
    >>> gyrotrack.simulate_toy("telescope", "telescope.parquet", 10)
    """
    if events < 1 or seed < 0:
        raise GyrotrackError(f"expected 1 or more events and a seed from 0, not {events} and {seed}")
    schema = pa.table(toy_events(name, 1)).schema
    pieces = [range(first, min(first + PIECE_EVENTS, events)) for first in range(0, events, PIECE_EVENTS)]
    piece = partial(toy_events, name, seed=seed)
    job = SimulatePieces("tracks toy", piece, {"detector": name, "seed": seed}, [schema], "events", len)
    with claim_outputs([Path(output)], [], HERE, overwrite) as destination:
        return run_job(job, pieces, destination, progress)


def toy_events(name: str, events: int | range, seed: int = 0) -> Columns:
    """The table that `simulate_toy` writes, for so many events or for those numbers. Noise has zeros for its truth."""
    if name not in TOYS:
        raise GyrotrackError(f"there is no toy detector {name}; choose from {', '.join(TOYS)}")
    return events_in(TOYS[name], events, seed)


def events_in(detector: ToyDetector, events: int | range, seed: int = 0) -> Columns:
    """`toy_events` for any such detector."""
    numbers = range(events) if isinstance(events, int) else events
    rng = np.random.default_rng([seed, numbers.start])
    counts = rng.poisson(detector.particles, len(numbers))
    vertex, momentum = map(np.concatenate, zip(*(detector.beam(rng, count) for count in counts), strict=True))
    charge = rng.choice([-1, 1], len(vertex))

    particle, surface, local = crossings(detector, vertex, momentum, charge, rng)
    seen = (np.abs(local) <= detector.half_sizes[surface]).all(1) & (
        rng.random(len(local)) < detector.efficiency
    )
    noise_counts = rng.poisson(detector.noise, (len(numbers), len(detector.places)))
    noise_event, noise_surface = np.divmod(
        np.repeat(np.arange(noise_counts.size), noise_counts.ravel()), len(detector.places)
    )
    noise = rng.uniform(-1, 1, (len(noise_surface), 2)) * detector.half_sizes[noise_surface]

    event = np.r_[np.repeat(numbers, counts)[particle[seen]], noise_event + numbers.start]
    surface = np.r_[surface[seen], noise_surface]
    xyz = detector.positions(surface, np.r_[rng.normal(local[seen], detector.errors), noise])
    particle_id = np.r_[particle[seen] + 1, np.zeros(len(noise), int)]
    origin = np.r_[np.zeros((1, 6)), np.c_[vertex, momentum]][particle_id]
    order = np.lexsort([rng.random(len(event)), event])  # so that the order of an event's rows tells nothing
    event = event[order]
    return {
        "event_id": event,
        "hit_id": np.arange(len(event)) - np.searchsorted(event, event) + 1,
        **dict(zip("xyz", xyz[order].T, strict=True)),
        "layer": surface[order],
        "particle_id": particle_id[order],
        **dict(zip(("vx", "vy", "vz", "px", "py", "pz"), origin[order].T, strict=True)),
        "q": np.r_[0, charge][particle_id[order]],
    }
