"""How many K⁰s and Λ get a secondary vertex, and how sharp their peaks are. `docs/vertices.md` has the method."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from benchmarks.tracks_bench import SEED, simulated_files
from gyrotrack import Tracker, find_secondary_vertices
from gyrotrack.io.hits import read_labelled, read_particles
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.peaks import KNOWN_MASS_GEV
from gyrotrack.tracking.matching import core_width, match_tracks
from gyrotrack.tracking.simulation.samples import Conditions
from gyrotrack.tracking.vertices.secondary import HYPOTHESES

EVENTS = 10
WINDOW_GEV = {"k0s": 0.015, "lambda": 0.005}  # to either side of the known mass, for the purity
TRUE_MASS_TOLERANCE_GEV = 5e-4
CENTRAL_ETA = 2.0


def true_decays(particles: Columns, name: str) -> np.ndarray:
    """(n, 2) ids of the only two particles from one point, if they have the parent's mass. The positive is first."""
    origin = np.column_stack([particles[axis] for axis in ("vx", "vy", "vz")])
    _, vertex, size = np.unique(origin, axis=0, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(size[vertex] == 2)
    pairs = rows[np.lexsort((-particles["q"][rows], vertex[rows]))].reshape(-1, 2)
    momenta = np.column_stack([particles[axis] for axis in ("px", "py", "pz")])[pairs]
    energy = np.sqrt((momenta**2).sum(2) + np.square(HYPOTHESES[name])).sum(1)
    mass = np.sqrt(energy**2 - (momenta.sum(1) ** 2).sum(1))
    neutral = particles["q"][pairs].sum(1) == 0
    return particles["particle_id"][
        pairs[neutral & (np.abs(mass - KNOWN_MASS_GEV[f"mass_{name}"]) < TRUE_MASS_TOLERANCE_GEV)]
    ]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks secondary", description=__doc__)
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks"), help="where simulated events are kept"
    )
    parser.add_argument("--tracker", default="accurate")
    options = parser.parse_args(arguments)
    tracker = Tracker.load(options.tracker, "cpu")
    findable = dict.fromkeys(WINDOW_GEV, 0)
    events = []
    for file in simulated_files(options.cache / str(EVENTS), range(EVENTS), Conditions(seed=SEED)):
        ((hits, truth),) = read_labelled(file)
        labels = tracker.find(hits.xyz)
        fits = tracker.fit(hits.xyz, labels)
        matches = match_tracks(labels, truth.particle_id)
        found = find_secondary_vertices(fits, tracker.field_tesla)
        tracks = np.column_stack([found["positive_track"], found["negative_track"]])
        found["central"] = np.abs(fits["eta"][tracks]).max(1) < CENTRAL_ETA
        owners = np.where(matches.matched, matches.majority, 0)[tracks].tolist()
        for name in WINDOW_GEV:
            decays = true_decays(next(read_particles(file)).columns, name)
            decays = decays[np.isin(decays, matches.particle_id[matches.found]).all(1)].tolist()
            findable[name] += len(decays)
            found[f"is_{name}"] = np.array([pair in decays for pair in owners])
        events.append(found)

    table = {column: np.concatenate([event[column] for event in events]) for column in events[0]}
    rows = []
    for name, window in WINDOW_GEV.items():
        error = table[f"mass_{name}"] - KNOWN_MASS_GEV[f"mass_{name}"]
        for label, chosen in (("all", table["is_best"] >= 0), ("is_best", table["is_best"] > 0)):
            true = chosen & table[f"is_{name}"]
            rows.append(
                [
                    f"{name}, {label}",
                    f"{true.sum() / findable[name]:.1%} of {findable[name]:,}",
                    f"{true[chosen & (np.abs(error) < window)].mean():.0%}",
                    f"{1000 * core_width(error[true]):.1f}",
                    f"{1000 * core_width(error[true & table['central']]):.1f}",
                    f"{1000 * np.median(error[true]):+.1f}",
                    f"{core_width((error / table[f'mass_{name}_error'])[true]):.2f}",
                ]
            )
    print_table(("Vertices", "Efficiency", "Purity", "Width, MeV", "Central", "Bias", "Pull width"), rows)
