"""A tracker trained on detectors unlike TrackML's, by LHCb's metric and beside LHCb's own algorithm.

`--data` is a folder with velo/, velo-upgrade/ and mpd-tpc/, each with train-hits.parquet and test-hits.parquet.
Without it, only the toys are run. Models are kept in `--cache` by detector and preset, and trained if they are not.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.detectors_peer import module_planes, search_by_triplet
from benchmarks.measure import print_table
from gyrotrack import ScoringRules, Tracker, find_tracks, score_tracks, simulate_toy, train_tracker
from gyrotrack.cli.display import Bars
from gyrotrack.io.hits import read_hits
from gyrotrack.io.table.writers import write_table

PURITY = 0.7
TOY_RULES = ScoringRules(PURITY)
NO_ELECTRON = "abs(pdg_id) != 11"
VELO_RULES = ScoringRules(
    PURITY,
    min_hits=3,
    categories={
        "velo": f"is_velo and {NO_ELECTRON}",
        "long": f"is_long and {NO_ELECTRON}",
        "strange": f"is_long and from_strange and {NO_ELECTRON}",
        "electrons": "is_long and abs(pdg_id) == 11",
    },
)
TOY_EVENTS = {
    "telescope": 300,
    "dipole": 300,
    "tpc": 100,
    "five-layers": 500,
}  # to train on; a third as many test
TRAINING_SEED, TEST_SEED = 1, 2027
TIMED_EVENTS = 20
TIMED_RUNS = 5
PEER = "Search by triplet"
COLUMNS = ["Detector", "Finder", "Score", "Efficiency", "Ghosts", "Clones", "Hit efficiency", "One core"]


@dataclass(frozen=True)
class DataSet:
    """`clones_of` is the category whose clones are given, if not all particles'."""

    train: Path
    test: Path
    rules: ScoringRules = TOY_RULES
    inputs: tuple[str, ...] = ()
    clones_of: str | None = None
    has_peer: bool = False


class TimedFinder(NamedTuple):
    find: Callable[..., object]
    events: Sequence[tuple]


def experiments(folder: Path) -> dict[str, DataSet]:
    def files(name: str) -> tuple[Path, Path]:
        return folder / name / "train-hits.parquet", folder / name / "test-hits.parquet"

    tpc_rules = ScoringRules(PURITY, 9, 9, categories={"up to 60 hits": "hits <= 60"})
    return {
        "velo": DataSet(*files("velo"), VELO_RULES, clones_of="velo", has_peer=True),
        "velo-upgrade": DataSet(*files("velo-upgrade"), ScoringRules(PURITY, 4, 4), ("t",), has_peer=True),
        "mpd-tpc": DataSet(*files("mpd-tpc"), tpc_rules, clones_of="up to 60 hits"),
    }


def pairs_in(folder: Path) -> dict[str, DataSet]:
    names = sorted(file.name.removesuffix("-test.parquet") for file in folder.glob("*-test.parquet"))
    return {
        name: DataSet(folder / f"{name}-train.parquet", folder / f"{name}-test.parquet") for name in names
    }


def toys(cache: Path, wanted: Sequence[str]) -> dict[str, DataSet]:
    cache.mkdir(parents=True, exist_ok=True)
    for name in TOY_EVENTS.keys() & (wanted or TOY_EVENTS):
        events = TOY_EVENTS[name]
        for part, count, seed in (("train", events, TRAINING_SEED), ("test", events // 3, TEST_SEED)):
            if not (file := cache / f"{name}-{part}.parquet").exists():
                simulate_toy(name, file, count, seed)
    return pairs_in(cache)


def milliseconds(finders: Sequence[TimedFinder]) -> list[float]:
    """Each one's CPU time for an event, once all is compiled: the least of a few runs, in which they take turns."""
    least = np.full((len(finders), min(len(finders[0].events), TIMED_EVENTS)), np.inf)
    for _, (row, (find, events)) in product(range(TIMED_RUNS), enumerate(finders)):
        for column in range(least.shape[1]):
            start = time.thread_time()
            find(*events[column])
            least[row, column] = min(least[row, column], time.thread_time() - start)
    return list(1e3 * least.mean(1))


def run_ours(data: DataSet, preset: str | None, model: Path, result: Path) -> TimedFinder:
    if not model.exists():
        train_tracker(data.train, model, preset, inputs=data.inputs, progress=Bars())
    tracker = Tracker.load(model, "cpu", threads=1)
    find_tracks(tracker, data.test, result, shared_hits=True, threads=1, overwrite=True)
    return TimedFinder(tracker.find, [(hits.xyz, hits.extra) for hits in read_hits(data.test, data.inputs)])


def run_peer(data: DataSet, result: Path) -> TimedFinder:
    """It is told each hit's module, but not its time."""
    events = list(read_hits(data.test, ["module"]))
    modules = [hits.extra[:, 0].astype(int) for hits in events]
    planes = module_planes(np.concatenate([hits.xyz[:, 2] for hits in events]), np.concatenate(modules))
    arguments = [(hits.xyz, module, planes) for hits, module in zip(events, modules, strict=True)]
    parts = []
    for hits, given in zip(events, arguments, strict=True):
        track, rows = search_by_triplet(*given)
        unused = np.delete(hits.hit_id, rows)
        hit_id = np.r_[hits.hit_id[rows], unused]
        parts.append([np.full(len(hit_id), hits.event_id), hit_id, np.r_[track + 1, 0 * unused]])
    write_table(result, dict(zip(("event_id", "hit_id", "track_id"), np.hstack(parts), strict=True)))
    return TimedFinder(search_by_triplet, arguments)


def cells(data: DataSet, result: Path, time_ms: float) -> list[str]:
    figures = score_tracks(data.test, result, rules=data.rules)
    categories = figures["categories"]
    efficiency = f"{figures['efficiency']:.4f}"
    if len(categories) > 1:
        efficiency = ", ".join(f"{name} {own['efficiency']:.4f}" for name, own in categories.items())
    clones = f"{categories.get(data.clones_of, figures)['clone_rate']:.4f}"
    return [
        f"{figures['score']:.4f}",
        efficiency,
        f"{figures['ghost_rate']:.4f}",
        f"{clones} ({data.clones_of})" if data.clones_of else clones,
        f"{figures['hit_efficiency']:.3f}",
        f"{time_ms:.3g} ms",
    ]


def rows(sets: dict[str, DataSet], options: argparse.Namespace, scratch: Path) -> Iterator[list[str]]:
    for name, data in sets.items():
        finders = {}
        if not options.peer_only:
            model = options.cache / (f"{name}-{options.preset}" if options.preset else name)
            finders["gyrotrack"] = run_ours(data, options.preset, model, scratch / "gyrotrack.parquet")
        if data.has_peer:
            finders[PEER] = run_peer(data, scratch / f"{PEER}.parquet")
        for finder, time_ms in zip(
            finders, milliseconds(list(finders.values())) if finders else [], strict=True
        ):
            yield [name, finder, *cells(data, scratch / f"{finder}.parquet", time_ms)]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks detectors", description=__doc__)
    parser.add_argument("--data", type=Path, help="the experiments' events")
    parser.add_argument(
        "--toys", type=Path, help="a folder of NAME-train.parquet and NAME-test.parquet, in place of ours"
    )
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks/detectors"), help="for models and toy events"
    )
    parser.add_argument("--preset", help="to train with, in place of the default")
    parser.add_argument("--only", nargs="+", default=[], help="these detectors")
    parser.add_argument("--peer-only", action="store_true", help="run only Search by triplet")
    options = parser.parse_args(argv)
    sets = experiments(options.data) if options.data else {}
    if not options.peer_only:
        sets |= pairs_in(options.toys) if options.toys else toys(options.cache, options.only)
    if unknown := set(options.only) - sets.keys():
        parser.error(f"there are no events for {', '.join(sorted(unknown))}")
    with TemporaryDirectory() as scratch:
        print_table(
            COLUMNS, rows({name: sets[name] for name in options.only or sets}, options, Path(scratch))
        )
