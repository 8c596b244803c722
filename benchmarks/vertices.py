"""Pile-up decomposition against tuned clustering in z. `docs/vertices.md` has the method."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from benchmarks.tracks_bench import SEED, Rows, simulated_files
from benchmarks.vertices_baselines import METHODS, TUNED, cluster, tune
from gyrotrack import Tracker
from gyrotrack.core.events import NOISE
from gyrotrack.io.hits import read_particles
from gyrotrack.io.table.reading import Columns, File
from gyrotrack.tracking.matching import core_width
from gyrotrack.tracking.simulation.samples import Conditions
from gyrotrack.tracking.training.vertices import COLLISION_BIT, labelled_tracks
from gyrotrack.tracking.vertices.score import CLEAN, FAKE, KINDS, MERGED, classify, count_kinds
from gyrotrack.tracking.vertices.vertexer import Vertexer, Vertices, select

TEST = (range(30), Conditions(seed=SEED))
TUNING = (range(24), Conditions(seed=103, dead_modules=0.02))


def mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():+.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def comparison(events: Sequence[Columns], found: Sequence[Vertices], tuned: dict[str, dict]) -> Rows:
    methods = {"gyrotrack": [np.where(each.in_fit, each.vertex, NOISE) for each in found]}
    for method, aims in tuned.items():
        for aim, best in aims.items():
            methods[f"{method}, for {aim}"] = [cluster(method, e, *best) for e in events]
    methods["The truth, on the precise tracks"] = [
        np.where(select(e)[1], e["collision"], NOISE) for e in events
    ]
    ours = None
    for name, labels in methods.items():
        kinds = np.array(
            [count_kinds(v, e["collision"], e["pt"]) for v, e in zip(labels, events, strict=True)]
        )
        row = [
            name,
            *(f"{n:.1f}" for n in kinds.mean(0)),
            f"{np.mean([np.sum(v != NOISE) for v in labels]):,.0f}",
        ]
        yield (
            row if ours is None else [*row, *(mean_and_error((ours - kinds)[:, k]) for k in (CLEAN, MERGED))]
        )
        ours = kinds if ours is None else ours


def quality(files: Sequence[File], events: Sequence[Columns], found: Sequence[Vertices]) -> Rows:
    misses, errors, right, chance, in_fit, primary = [], [], [], [], [], 0
    for file, tracks, each in zip(files, events, found, strict=True):
        kind, leading = classify(np.where(each.in_fit, each.vertex, NOISE), tracks["collision"], tracks["pt"])
        particles = next(read_particles(file)).columns
        z = [
            np.median(particles["vz"][particles["particle_id"] >> COLLISION_BIT == c])
            for c in leading[kind == CLEAN]
        ]
        misses += list(each.position[kind == CLEAN, 2] - z)
        errors += list(np.sqrt(each.covariance[kind == CLEAN, 2, 2]))
        own = each.vertex != NOISE
        right += list(
            (leading[each.vertex[own]] == tracks["collision"][own]) & (kind[each.vertex[own]] != FAKE)
        )
        chance += list(each.probability[own])
        in_fit += list(each.in_fit[own])
        primary += leading[0] == 1
    correct, sure = np.array(right), np.array(chance) > 0.9
    yield ["Resolution in z of clean vertices", f"{1000 * core_width(np.array(misses)):.0f} µm"]
    yield ["Width of their pulls", f"{core_width(np.divide(misses, errors)):.2f}"]
    yield ["Events whose first vertex is the top-quark pair's", f"{primary} of {len(events)}"]
    for name, kept in (
        ("in the fit", np.array(in_fit)),
        ("with a probability over 0.9", sure),
        ("with any vertex", sure | True),
    ):
        yield [
            f"Tracks {name}, per event",
            f"{kept.sum() / len(events):,.0f}, of which {correct[kept].mean():.1%} are right",
        ]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks vertices", description=__doc__)
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks"), help="where simulated events are kept"
    )
    parser.add_argument("--tune", action="store_true", help="tune the baselines again")
    parser.add_argument("--tracker", default="fast")
    parser.add_argument("--model", default="collisions")
    options = parser.parse_args(arguments)
    tracker, vertexer, tuned = (
        Tracker.load(options.tracker, "cpu"),
        Vertexer.load(options.model, "cpu", 1),
        TUNED,
    )
    if options.tune:
        validation = list(labelled_tracks(tracker, simulated_files(options.cache / "vertex-tuning", *TUNING)))
        tuned = {method: tune(method, validation) for method in METHODS}
        print(tuned)
    files = simulated_files(options.cache / "30", *TEST)
    events = list(labelled_tracks(tracker, files))
    vertexer.find(events[0])
    start = time.process_time()
    found = [vertexer.find(tracks) for tracks in events]
    speed = ["Time for an event on one core", f"{(time.process_time() - start) / len(events):.2f} s"]
    header = ("Method", *map(str.title, KINDS), "Tracks used", "Our gain in clean", "In merged")
    print_table(header, comparison(events, found, tuned))
    print_table(("Figure", "Value"), [*quality(files, events, found), speed])
