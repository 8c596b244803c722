"""Displaced particles, and the fit's resolutions, pulls, probabilities and time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.measure import seconds
from benchmarks.tracks_bench import (
    FULL,
    PIXEL_LABELS,
    REPEATS,
    THINNED,
    THINNED_TRUTH,
    Bench,
    Rows,
    positions,
)
from gyrotrack import Tracker
from gyrotrack.core.events import rows_of
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits, read_particles, read_truth, truth_beside
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.fit.perigee import PARAMETERS
from gyrotrack.tracking.matching import Matches, core_width, kinematics, match_tracks, residuals

DISPLACED_MM, DISPLACED_HITS = (10, 100), 6
CHANCES = (0.0, 0.7, 0.9, 0.99, 1.0)


def _matched(
    tracker: Tracker, file: Path, truth_file: Path | None = None
) -> tuple[Columns, Matches, Columns]:
    """An event's fitted tracks, their matches on its labelled hits, and its particles."""
    (hits,), (truth,) = read_hits(file), read_truth(truth_file or truth_beside(file))
    labels = tracker.find(hits.xyz)
    matches = match_tracks(labels[rows_of(truth.hit_id, hits.hit_id)], truth.particle_id)
    return tracker.fit(hits.xyz, labels), matches, next(read_particles(file)).columns


def displaced_efficiency(tracker: Tracker, folder: Path) -> float:
    found = []
    for file in find_files([folder], "hits"):
        _, matches, particles = _matched(tracker, file)
        radius = kinematics(particles)["radius"][rows_of(matches.particle_id, particles["particle_id"])]
        wanted = (matches.hits >= DISPLACED_HITS) & (radius >= DISPLACED_MM[0]) & (radius <= DISPLACED_MM[1])
        found += list(matches.found[wanted])
    return float(np.mean(found))


def _resolution(name: str, table: Columns) -> Iterator[tuple[str, str]]:
    eta = np.abs(table["eta"])
    central, accepted = (eta < 1) & (table["pt"] > 1) & (table["pt"] < 10), table["right_charge"][eta < 2.5]
    yield f"{name}: pT resolution", f"{core_width(table['error_pt'][central]):.2%} of {central.sum():,}"
    yield f"{name}: right charge", f"{accepted.mean():.2%} of {len(accepted):,}"
    yield f"{name}: pull widths", ", ".join(f"{core_width(table[f'pull_{p}']):.2f}" for p in PARAMETERS)


def _column(bench: Bench, tracker: Tracker) -> Iterator[tuple[str, str]]:
    events = [_matched(tracker, file) for file in find_files([bench.sample(10)], "hits")]
    tables = [residuals(*event, tracker.field_tesla) for event in events]
    table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    yield from _resolution("Simulated", table)
    chance = np.concatenate([fits["probability"] for fits, _, _ in events])
    real = np.concatenate([matches.of_tracks(fits["track_id"])[0] > 0 for fits, matches, _ in events])
    for low, high in pairwise(CHANCES):
        kept = (chance > low) & (chance <= high)
        yield (
            f"Probability {low:g} to {high:g}: said, found",
            f"{chance[kept].mean():.4f}, {real[kept].mean():.4f}",
        )
    data = bench.options.data
    for name, hits, truth in (("Event 21000", FULL, PIXEL_LABELS), ("Thinned event", THINNED, THINNED_TRUTH)):
        if data:
            table = residuals(*_matched(tracker, data / hits, data / truth), tracker.field_tesla)
            yield from _resolution(name, table)
    xyz = positions(data / FULL if data else bench.sample(10))[0]
    labels = tracker.find(xyz)
    turns = [(seconds(tracker.find, xyz), seconds(tracker.fit, xyz, labels)) for _ in range(REPEATS)]
    finding, fitting = map(median, zip(*turns, strict=True))
    yield "Time to fit, and over the time to find", f"{1e3 * fitting:.0f} ms, {fitting / finding:.0%}"


def fit_rows(bench: Bench, models: Sequence[str]) -> Rows:
    for cells in zip(*(_column(bench, bench.tracker(model)) for model in models), strict=True):
        yield [cells[0][0], *(value for _, value in cells)]
