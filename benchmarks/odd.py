"""The `odd` tracker on ColliderML's events beside ACTS's own tracks, and on our simulation of that detector.

`--data` is a folder with detectors.csv.gz, and with tracker_hits/, particles/ and ckf_tracks/ as ColliderML has them.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

from benchmarks.detectors import PURITY, TimedFinder, milliseconds
from benchmarks.measure import print_table
from benchmarks.tracks_bench import simulated_files
from gyrotrack import Conditions, ScoringRules, Tracker, find_tracks, score_tracks
from gyrotrack.core.events import rows_of
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits, read_labelled_with_particles
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.matching import match_tracks

MIN_HITS = 7
RULES = ScoringRules(PURITY, MIN_HITS, MIN_HITS, "radius < 24 and abs(eta) < 3", {"hard": "pt > 1"})
SEED = 2027
SIMULATED_EVENTS = {0: 30, 60: 2, 200: 1}  # at each pile-up
COLUMNS = [
    "Events",
    "Finder",
    "Particles",
    "Above 1 GeV",
    "All",
    "Ghosts",
    "Hit efficiency",
    "pT / true",
    "One core",
]


def scored(events: Path, result: Path) -> list[str]:
    figures = score_tracks(events, result, rules=RULES)
    rates = (figures["categories"]["hard"], "efficiency"), (figures, "efficiency"), (figures, "ghost_rate")
    cells = [f"{own[name]:.3f} ± {own[f'{name}_error']:.3f}" for own, name in rates]
    return [f"{figures['particles']:,}", *cells, f"{figures['hit_efficiency']:.3f}"]


def median_pt_ratio(tracker: Tracker, events: Path) -> float:
    """Over the tracks that count, each against the particle that has most of its hits."""
    ratios = []
    for file in find_files([events], "hits"):
        for hits, truth, particles in read_labelled_with_particles(file):
            labels = tracker.find(hits.xyz)
            fits = tracker.fit(hits.xyz, labels)
            true = particles.columns
            rows = rows_of(match_tracks(labels, truth.particle_id).majority, true["particle_id"])
            counts = (rows >= 0) & (fits["hits"] >= MIN_HITS) & (np.hypot(true["vx"], true["vy"])[rows] < 24)
            ratios.append((fits["pt"] / np.hypot(true["px"], true["py"])[rows])[counts])
    return float(np.nanmedian(np.concatenate(ratios)))


def ours(tracker: Tracker, events: Path, result: Path) -> list[str]:
    find_tracks(tracker, events, result, shared_hits=True, threads=1, overwrite=True)
    positions = [(hits.xyz,) for file in find_files([events], "hits") for hits in read_hits(file)]
    (time_ms,) = milliseconds([TimedFinder(tracker.find, positions)])
    return [*scored(events, result), f"{median_pt_ratio(tracker, events):.4f}", f"{time_ms:,.0f} ms"]


def write_acts_tracks(data: Path, result: Path) -> None:
    """As a result of ours, which also lists the hits that are on no track."""
    tracks = {row["event_id"]: row["hit_ids"] for row in pq.read_table(data / "ckf_tracks").to_pylist()}
    rows = []
    for file in find_files([data / "tracker_hits"], "hits"):
        for hits in read_hits(file):
            own = [(hit, track) for track, ids in enumerate(tracks[hits.event_id], 1) for hit in set(ids)]
            unused = np.setdiff1d(hits.hit_id, [hit for hit, _ in own])
            rows += [(hits.event_id, *pair) for pair in (*own, *((hit, 0) for hit in unused))]
    write_table(result, dict(zip(("event_id", "hit_id", "track_id"), np.array(rows).T.copy(), strict=True)))


def rows(options: argparse.Namespace, scratch: Path) -> Iterator[list[str]]:
    tracker = Tracker.load(options.model, "cpu", threads=1)
    real = options.data / "tracker_hits"
    write_acts_tracks(options.data, scratch / "acts.parquet")
    yield ["ColliderML", "ACTS", *scored(real, scratch / "acts.parquet")]
    yield ["ColliderML", "`odd`", *ours(tracker, real, scratch / "ours.parquet")]
    detector = {"geometry": options.data / "detectors.csv.gz", "setup": "odd", "field_tesla": 3}
    for pileup, count in SIMULATED_EVENTS.items():
        folder = options.cache / f"pileup-{pileup}"
        simulated_files(folder, range(count), Conditions(pileup, seed=SEED, **detector))
        yield [f"Simulated, pile-up {pileup}", "`odd`", *ours(tracker, folder, scratch / "ours.parquet")]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks odd", description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="ColliderML's events and the table of modules"
    )
    parser.add_argument("--model", default="odd", help="a shipped model or a folder")
    parser.add_argument("--cache", type=Path, default=Path(".benchmarks/odd"), help="for simulated events")
    with TemporaryDirectory() as scratch:
        print_table(COLUMNS, rows(parser.parse_args(argv), Path(scratch)))
