"""Electrons' momenta, fitted as pions and with radiation. `docs/tracks-fit.md` has the method."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from benchmarks.tracks_bench import SEED, simulated_files
from gyrotrack import Tracker
from gyrotrack.io.hits import read_labelled, read_particles
from gyrotrack.tracking.matching import core_width, match_tracks, residuals
from gyrotrack.tracking.simulation.hard_particles import COLLISION, ELECTRON
from gyrotrack.tracking.simulation.particles import TRACKML_VERTEX, is_secondary
from gyrotrack.tracking.simulation.samples import Conditions

EVENTS = 25
CONDITIONS = Conditions(pileup=60, seed=SEED, hard_particles=("electrons",))
MASSES_GEV = {"Pions": None, "Electrons": ELECTRON[1]}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks electrons", description=__doc__)
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks"), help="where simulated events are kept"
    )
    parser.add_argument("--tracker", default="accurate")
    options = parser.parse_args(arguments)
    tracker = Tracker.load(options.tracker, "cpu")
    tables = {name: [] for name in MASSES_GEV}
    for file in simulated_files(options.cache / "electrons", range(EVENTS), CONDITIONS):
        ((hits, truth),) = read_labelled(file)
        particles = next(read_particles(file)).columns
        labels = tracker.find(hits.xyz)
        particle_id = truth.particle_id
        is_electron = (particle_id >> TRACKML_VERTEX == COLLISION["electrons"]) & ~is_secondary(particle_id)
        matches = match_tracks(labels, np.where(is_electron, particle_id, 0))
        for name, mass_gev in MASSES_GEV.items():
            fits = tracker.fit(hits.xyz, labels, mass_gev=mass_gev)
            tables[name].append(residuals(fits, matches, particles, tracker.field_tesla))
    rows = []
    for name, events in tables.items():
        error, pull = (
            np.concatenate([each[column] for each in events]) for column in ("error_pt", "pull_qop")
        )
        shares = (f"{share:.1%}" for share in (np.mean(error < -0.2), np.mean(error > 0.2)))
        rows.append([name, f"{len(error):,}", *shares, f"{core_width(pull):.2f}"])
    print_table(("Fitted as", "Tracks", "Under 0.8 of their pT", "Over 1.2", "Pull width of q/p"), rows)
