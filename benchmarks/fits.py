"""The fit for detectors without layers, on the toys' true tracks: its bias, its pulls and its cost on one core."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.detectors import pairs_in, toys
from benchmarks.measure import print_table
from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.events import rows_of
from gyrotrack.core.progress import SILENT
from gyrotrack.io.names import AS_GIVEN
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.evaluation.histograms import PT
from gyrotrack.tracking.evaluation.resolutions import core_width
from gyrotrack.tracking.fit.perigee import polar_angle
from gyrotrack.tracking.training.samples import TrainingEvent, read_training_events
from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter
from gyrotrack.tracking.trajectories.learning import learn_trajectories

MAX_EVENTS = 1000
MIN_TRACKS = 30  # in a bin, as in the report
COLUMNS = ["Detector", "Tracks", "Field", "Largest bias", "Resolution", "Pull widths", "Training", "An event"]


def compared(fitter: TrajectoryFitter, event: TrainingEvent) -> dict[str, np.ndarray]:
    """Each particle's pulls, and its true and fitted momentum: pT in a barrel."""
    track = rows_of(event.truth.particle_id, event.particles["particle_id"])
    rows = np.flatnonzero(track >= 0)
    start = time.process_time()
    fits = fitter(event.hits.xyz, rows, track[rows], len(event.particles["q"]))
    table = {"seconds": np.array([time.process_time() - start])}
    if "eta" in fits:
        fits["theta"] = polar_angle(fits["eta"])
    true = fitter.true_parameters(event.particles)
    for name, values in true.items():
        miss = wrap_angle(fits[name] - values) if name == "phi" else fits[name] - values
        table[name] = miss / np.sqrt(fits[f"cov_{name}_{name}"])
    if fitter.bends:
        table["true"] = np.sin(true.get("theta", np.pi / 2)) / np.abs(true["qop"])
        table["error"] = fits["pt" if "pt" in fits else "p"] / table["true"] - 1
    return table


def row(name: str, training: Sequence[TrainingEvent], test: Sequence[TrainingEvent]) -> list[str]:
    start = time.process_time()
    fitter = learn_trajectories(training)
    seconds = time.process_time() - start
    assert fitter is not None
    tables = [compared(fitter, event) for event in test]
    table = {column: np.concatenate([each[column] for each in tables]) for column in tables[0]}
    pulls = [table[each][np.isfinite(table[each])] for each in fitter.parameters]
    widths = [core_width(each) for each in pulls]
    momenta = ["", ""]
    if fitter.bends:
        known = np.isfinite(table["error"])
        which, errors = np.digitize(table["true"][known], PT.edges), table["error"][known]
        bins = [errors[which == k] for k in np.unique(which) if np.sum(which == k) >= MIN_TRACKS]
        worst = max(bins, key=lambda each: abs(np.median(each)))
        error = 1.253 * core_width(worst) / np.sqrt(len(worst))
        momenta = [f"{100 * np.median(worst):+.2f} ± {error:.2%}", f"{core_width(errors):.2%}"]
    return [
        name,
        f"{len(pulls[0]):,}",
        f"{fitter.field_tesla:.3f} T",
        *momenta,
        f"{min(widths):.2f} to {max(widths):.2f}",
        f"{seconds:.0f} s",
        f"{1e3 * np.median(table['seconds']):.1f} ms",
    ]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks fits", description=__doc__)
    parser.add_argument("--toys", type=Path, help="a folder of NAME-train.parquet and NAME-test.parquet")
    parser.add_argument("--cache", type=Path, default=Path(".benchmarks/detectors"), help="for toy events")
    parser.add_argument("--only", nargs="+", default=[], help="these detectors")
    options = parser.parse_args(argv)
    sets = pairs_in(options.toys) if options.toys else toys(options.cache, options.only)

    def events(file: Path) -> list[TrainingEvent]:
        return read_training_events([file], (), AS_GIVEN, MAX_EVENTS, 0, SILENT)

    with use_threads(1):
        names = options.only or sets
        print_table(COLUMNS, (row(name, events(sets[name].train), events(sets[name].test)) for name in names))
