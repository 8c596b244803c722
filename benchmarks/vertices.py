"""Pile-up decomposition against tuned clustering in z. `docs/vertices.md` has the method."""

import argparse
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.measure import print_table
from benchmarks.tracks_bench import SEED, Rows, simulated_files
from benchmarks.vertices_baselines import METHODS, TUNED, cluster, tune
from gyrotrack import Tracker
from gyrotrack.core.events import NOISE
from gyrotrack.io.hits import read_labelled, read_particles
from gyrotrack.io.table.reading import Columns, File, read_table
from gyrotrack.tracking.matching import core_width, match_tracks
from gyrotrack.tracking.simulation.samples import Conditions
from gyrotrack.tracking.training.variation import with_beam_and_field
from gyrotrack.tracking.training.vertices import COLLISION_BIT, labelled_tracks
from gyrotrack.tracking.vertices.assignment import AssignmentFeatures, likeliest_vertices
from gyrotrack.tracking.vertices.score import CLEAN, KINDS, MERGED, classify, count_kinds
from gyrotrack.tracking.vertices.selection import prompt_tracks
from gyrotrack.tracking.vertices.vertexer import Vertexer, Vertices, group_tracks

TEST = (range(30), Conditions(seed=SEED))
TUNING = (range(24), Conditions(seed=103, dead_modules=0.02))
OTHER_BEAMS = {
    "Pile-up 20": (range(30), Conditions(20, seed=SEED)),
    "Pile-up 200, σz = 5.5 mm": (range(3), Conditions(beam_length_mm=5.5, seed=SEED)),
}
CALIBRATION_EVENTS = {0: 60, 2: 60, 5: 40, 20: 20, 60: 8, 200: 4, 300: 2}  # by pile-up
CALIBRATION_SEED = 7000  # plus the pile-up
BEAM_SCALES = (1.0, 0.35, 0.1)
PROBABILITY_EDGES = (0.5, 0.6, 0.8, 0.95, 1.0)
NEWTON_STEPS = 10
OFF_AXIS_EVENTS = 10
BEAM_X_MM = 0.5
BARREL_VOLUMES = (8, 13, 17)


def mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():+.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def in_fit(found: Vertices) -> np.ndarray:
    return np.where(found.in_fit, found.vertex, NOISE)


def true_groups(tracks: Columns) -> np.ndarray:
    prompt = prompt_tracks(tracks)
    rows = prompt.rows[prompt.precise]
    vertex = np.full(len(tracks["z0"]), NOISE)
    vertex[rows] = tracks["collision"][rows]
    return vertex


def is_right(tracks: Columns, group: np.ndarray, vertex: np.ndarray) -> np.ndarray:
    """Whether each track's `vertex` has the track's own collision as the leading one of its `group`."""
    _, leading = classify(group, tracks["collision"], tracks["pt"])
    return (np.append(leading, NOISE)[vertex] == tracks["collision"]) & (tracks["collision"] != NOISE)


def comparison(events: Sequence[Columns], found: Sequence[Vertices], tuned: dict[str, dict]) -> Rows:
    methods = {"gyrotrack": list(map(in_fit, found))}
    for method, aims in tuned.items():
        for aim, best in aims.items():
            methods[f"{method}, for {aim}"] = [cluster(method, tracks, *best) for tracks in events]
    methods["The truth, on the precise tracks"] = list(map(true_groups, events))
    kinds = {
        name: np.array([count_kinds(v, e["collision"], e["pt"]) for v, e in zip(labels, events, strict=True)])
        for name, labels in methods.items()
    }
    for name, labels in methods.items():
        used = np.mean([np.sum(vertex != NOISE) for vertex in labels])
        gain = kinds["gyrotrack"] - kinds[name]
        gains = [mean_and_error(gain[:, kind]) for kind in (CLEAN, MERGED)]
        yield [name, *(f"{count:.1f}" for count in kinds[name].mean(0)), f"{used:,.0f}", *gains]


def true_positions(file: File, numbers: np.ndarray) -> np.ndarray:
    """(n, 3) of these collisions."""
    particles = next(read_particles(file)).columns
    origins = np.column_stack([particles[name] for name in ("vx", "vy", "vz")])
    collision = particles["particle_id"] >> COLLISION_BIT
    return np.array([np.median(origins[collision == number], 0) for number in numbers])


def quality(files: Sequence[File], events: Sequence[Columns], found: Sequence[Vertices]) -> Rows:
    residuals, errors = [], []
    right_primaries = 0
    for file, tracks, each in zip(files, events, found, strict=True):
        kind, leading = classify(in_fit(each), tracks["collision"], tracks["pt"])
        true_z = true_positions(file, leading[kind == CLEAN])[:, 2]
        residuals += list(each.position[kind == CLEAN, 2] - true_z)
        errors += list(np.sqrt(each.covariance[kind == CLEAN, 2, 2]))
        right_primaries += leading[0] == 1
    yield ["Resolution in z of clean vertices", f"{1000 * core_width(np.array(residuals)):.0f} µm"]
    yield ["Width of their pulls", f"{core_width(np.divide(residuals, errors)):.2f}"]
    yield ["Resolution of the beam's x and y", f"{1000 * np.std([each.beam for each in found]):.1f} µm"]
    yield ["Events whose first vertex is the top-quark pair's", f"{right_primaries} of {len(events)}"]


def off_axis(tracker: Tracker, vertexer: Vertexer, files: Sequence[File]) -> Rows:
    """Each particle's hits are moved as if it had come from a beam at x = `BEAM_X_MM`."""
    first, beams, pulls = [], [], []
    for file in files:
        ((hits, truth),) = read_labelled(file)
        is_barrel = np.isin(read_table(file, {"volume_id": int})["volume_id"], BARREL_VOLUMES)
        particle = np.where(truth.particle_id > 0, truth.particle_id, NOISE)
        xyz = with_beam_and_field(hits.xyz, particle, is_barrel, BEAM_X_MM, 1.0)
        labels = tracker.find(xyz)
        fits = tracker.fit(xyz, labels)
        found = vertexer.find(fits)
        majority = match_tracks(labels, truth.particle_id).majority
        collision = np.where(majority > 0, majority >> COLLISION_BIT, NOISE)
        kind, leading = classify(in_fit(found), collision, fits["pt"])
        true = true_positions(file, leading[kind == CLEAN]) + np.array([BEAM_X_MM, 0, 0])
        errors = np.sqrt(found.covariance[kind == CLEAN].diagonal(0, 1, 2))
        pulls.append((found.position[kind == CLEAN] - true) / errors)
        first.append(leading[0] == 1)
        beams.append(found.beam[0])
    name = f"With the beam at x = {BEAM_X_MM} mm"
    yield [f"{name}: that first vertex", f"{sum(first)} of {len(files)}"]
    yield [f"{name}: its x", f"{np.mean(beams):.4f} ± {np.std(beams, ddof=1):.4f} mm"]
    yield [f"{name}: pull widths", ", ".join(f"{core_width(each):.2f}" for each in np.concatenate(pulls).T)]


def calibration(name: str, events: Sequence[Columns], found: Sequence[Vertices]) -> list[str]:
    probability = np.concatenate([each.probability for each in found])
    right = np.concatenate(
        [is_right(tracks, in_fit(each), each.vertex) for tracks, each in zip(events, found, strict=True)]
    )
    prompt = sum(len(prompt_tracks(tracks).rows) for tracks in events)
    bins = [(probability > low) & (probability <= high) for low, high in pairwise(PROBABILITY_EDGES)]
    return [
        name,
        f"{np.sum(probability > 0) / prompt:.1%}",
        f"{right[probability > 0].mean():.1%}",
        *(f"{probability[rows].mean():.2f}, {right[rows].mean():.2f}" for rows in bins),
    ]


def with_beam_scaled(tracks: Columns, scale: float) -> Columns:
    """Each collision moves whole, by the z0 of its median precise track."""
    z0 = np.where(tracks["collision"] == NOISE, scale, 1) * tracks["z0"]
    group = true_groups(tracks)
    for number in np.unique(tracks["collision"][tracks["collision"] != NOISE]):
        own = tracks["collision"] == number
        z0[own] -= (1 - scale) * np.nanmedian(z0[group == number] if number in group else z0[own])
    return tracks | {"z0": z0}


def calibrate(vertexer: Vertexer, tracker: Tracker, cache: Path) -> AssignmentFeatures[float]:
    """The logistic regression of `assignment.py`."""
    features, right = [], []
    for pileup, count in CALIBRATION_EVENTS.items():
        conditions = Conditions(pileup, seed=CALIBRATION_SEED + pileup)
        files = simulated_files(cache / f"vertex-calibration-{pileup}", range(count), conditions)
        events = list(labelled_tracks(tracker, files))
        for prompt in (prompt_tracks(with_beam_scaled(e, scale)) for e in events for scale in BEAM_SCALES):
            group = group_tracks(vertexer.clusterer, prompt)
            vertex, own = likeliest_vertices(prompt, group)
            features.append(np.column_stack(own)[vertex != NOISE])
            right.append(is_right(prompt.columns, group, vertex)[vertex != NOISE])
    x, y = np.concatenate(features), np.concatenate(right)
    fitted = np.zeros(x.shape[1])
    for _ in range(NEWTON_STEPS):
        p = expit(x @ fitted)
        fitted += np.linalg.solve((x.T * p * (1 - p)) @ x, x.T @ (y - p))
    return AssignmentFeatures(*fitted.round(2).tolist())


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks vertices", description=__doc__)
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks"), help="where simulated events are kept"
    )
    parser.add_argument("--tune", action="store_true", help="tune the baselines again")
    parser.add_argument("--calibrate", action="store_true", help="only fit the probability's weights again")
    parser.add_argument("--tracker", default="fast")
    parser.add_argument("--model", default="collisions")
    options = parser.parse_args(arguments)
    tracker = Tracker.load(options.tracker, "cpu")
    vertexer = Vertexer.load(options.model, "cpu", 1)
    if options.calibrate:
        print(calibrate(vertexer, tracker, options.cache))
        return
    tuned = TUNED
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
    print_table(
        ("Figure", "Value"),
        [*quality(files, events, found), *off_axis(tracker, vertexer, files[:OFF_AXIS_EVENTS]), speed],
    )

    rows = [calibration("Pile-up 200", events, found)]
    for number, (name, sample) in enumerate(OTHER_BEAMS.items()):
        events = list(labelled_tracks(tracker, simulated_files(options.cache / f"beam-{number}", *sample)))
        rows.append(calibration(name, events, [vertexer.find(tracks) for tracks in events]))
    bins = (f"{low:g} to {high:g}: said, found" for low, high in pairwise(PROBABILITY_EDGES))
    print_table(("Events", "Prompt tracks with a vertex", "Of those, right", *bins), rows)
