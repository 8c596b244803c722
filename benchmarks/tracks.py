"""Accuracy, speed and memory of the shipped trackers, beside a peer. `docs/tracks-benchmarks.md` has the method."""

import argparse
import gzip
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import command_cost, print_table, seconds
from gyrotrack import Tracker
from gyrotrack.clustering.score import summarise, tally
from gyrotrack.core.devices import allowed_cores
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits, read_labelled
from gyrotrack.tracking.files import find_tracks
from gyrotrack.tracking.scoring import score_tracks
from gyrotrack.tracking.simulation.events import Conditions, simulate

MODELS = ("fast", "accurate")
SEED = 2027  # kept for this report: no model was trained or tuned on its events
REPEATS = 5
FULL, PIXEL_LABELS = "full/event000021000-hits.csv.gz", "full/pixel-labels-21000.csv.gz"
THINNED, THINNED_TRUTH = "thinned/event000000001-hits.csv.gz", "thinned/event000000001-truth.csv.gz"
SYMMETRIES = {
    "rotated by 1 rad": np.array([[np.cos(1), np.sin(1), 0], [-np.sin(1), np.cos(1), 0], [0, 0, 1]]),
    "mirrored in y": np.diag([1, -1, 1]),
    "mirrored in z": np.diag([1, 1, -1]),
}
Rows = Iterator[list[str]]


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.result = options, scratch / "result.csv"
        self.trackers = [Tracker.load(name, options.device) for name in MODELS]

    def sample(self, events: int, **conditions: float) -> Path:
        """A folder of simulated events, made on first use."""
        name = "-".join([str(events), *(f"{key}-{value}" for key, value in conditions.items())])
        folder = self.options.cache / name
        if len(list(folder.glob("*-hits.csv"))) < events:
            simulate(folder, range(events), Conditions(seed=SEED, **conditions), overwrite=True)
        return folder

    def figures(self, folder: Path, matrix: np.ndarray | None = None) -> list[dict]:
        events = [event for file in find_files([folder], "hits") for event in read_labelled(file)]
        events = [(hits.xyz if matrix is None else hits.xyz @ matrix, truth) for hits, truth in events]
        return [
            summarise([tally(truth.particle_id, truth.weight, tracker.find(xyz)) for xyz, truth in events])
            for tracker in self.trackers
        ]

    def run_peer(self, hits: Path) -> float:
        """Have the peer write `self.result`, and return the time that it reports."""
        command = [word.format(hits=hits, out=self.result) for word in shlex.split(self.options.peer)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return float(re.findall(r"^seconds: (\S+)$", output, re.MULTILINE)[-1])

    def find_cost(self, model: str, hits: Path, **environment: str) -> tuple[float, float]:
        options = ("-o", self.result, "--model", model, "--device", self.options.device, "--overwrite")
        return command_cost("tracks", "find", hits, *options, environment=os.environ | environment)

    def simulated(self) -> Rows:
        usual = self.figures(self.sample(10))
        for name in ("score", "efficiency", "fake_rate", "duplicate_rate"):
            yield [f"Simulated: {name.replace('_', ' ')}", *(f"{model[name]:.4f}" for model in usual)]
        changed = {
            "2% of modules dead": (self.sample(10, dead_modules=0.02),),
            "σz 5.5 mm": (self.sample(10, beam_length_mm=5.5),),
            **{name: (self.sample(10), matrix) for name, matrix in SYMMETRIES.items()},
        }
        for name, arguments in changed.items():
            pairs = zip(self.figures(*arguments), usual, strict=True)
            yield [f"Change in score, {name}", *(f"{new['score'] - old['score']:+.4f}" for new, old in pairs)]

    def real(self) -> Rows:
        data, peer = self.options.data, self.options.peer
        for name, hits, truth in (
            ("Event 21000: pixel", FULL, PIXEL_LABELS),
            ("Thinned event:", THINNED, THINNED_TRUTH),
        ):
            row = [f"{name} score"]
            for tracker in [*self.trackers, *[None] * bool(peer)]:
                find_tracks(tracker, [data / hits], self.result) if tracker else self.run_peer(data / hits)
                row.append(f"{score_tracks([data / truth], self.result)['score']:.4f}")
            yield row
        (event,) = read_hits(data / FULL)
        turns = [
            [seconds(t.find, event.xyz) for t in self.trackers]
            + ([self.run_peer(data / FULL)] if peer else [])
            for _ in range(REPEATS)
        ]
        times = list(map(median, zip(*turns, strict=True)))
        yield ["Event 21000: time", *(f"{time:.3f} s" for time in times)]
        if peer:
            yield ["Event 21000: time over the peer's", *(f"{time / times[-1]:.2f}" for time in times)]
        yield ["Event 21000: peak memory", *(f"{self.find_cost(m, data / FULL)[1]:.2f} GB" for m in MODELS)]

    def growth(self) -> Rows:
        for pileup in self.options.pileups:
            folder = (
                self.sample(10) if pileup == 200 else self.sample(10 if pileup < 200 else 1, pileup=pileup)
            )
            files = find_files([folder], "hits")
            events = [hits.xyz for file in files for hits in read_hits(file)]
            row = [f"{pileup:g}", f"{np.mean(list(map(len, events))):,.0f}"]
            for name, tracker, figures in zip(MODELS, self.trackers, self.figures(folder), strict=True):
                time = median(seconds(tracker.find, xyz) for xyz in events)
                row += [
                    f"{figures['score']:.4f}",
                    f"{time * 1e3:,.0f} ms",
                    f"{self.find_cost(name, files[0])[1]:.2f} GB",
                ]
            yield row

    def command(self) -> Rows:
        files, scratch = find_files([self.sample(10)], "hits"), self.result.parent
        packed = [gzip.compress(file.read_bytes(), 6) for file in files]
        (scratch / "many").mkdir()
        for number in range(50):
            (scratch / f"many/event{number:09d}-hits.csv.gz").write_bytes(packed[number % len(packed)])
        first = scratch / "many/event000000000-hits.csv.gz"
        yield ["`--help`", *[f"{median(command_cost('--help').seconds for _ in range(REPEATS)):.2f} s"] * 2]
        cold = [self.find_cost(model, first, NUMBA_CACHE_DIR=str(scratch / model))[0] for model in MODELS]
        yield ["One event, first run after installing", *(f"{time:.1f} s" for time in cold)]
        one = [sorted(self.find_cost(model, first) for _ in range(3))[1] for model in MODELS]
        yield ["One event", *(f"{time:.1f} s, {memory:.2f} GB" for time, memory in one)]
        many = [self.find_cost(model, scratch / "many") for model in MODELS]
        yield ["50 `.csv.gz` events", *(f"{time:.1f} s, {memory:.2f} GB" for time, memory in many)]
        events = [hits.xyz for file in files for hits in read_hits(file)]
        alone = [sum(seconds(tracker.find, xyz) for xyz in (events * 5)[1:]) for tracker in self.trackers]
        ratios = ((a[0] - b[0]) / c for a, b, c in zip(many, one, alone, strict=True))
        yield ["The last 49, over `Tracker.find` alone", *(f"{ratio:.2f}" for ratio in ratios)]


def main(argv: list[str]) -> None:
    parts = ["simulated", "real", "growth", "command"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks tracks", description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of public TrackML events, with full/ and thinned/")
    parser.add_argument("--peer", help="command that tracks {hits} into {out} and prints 'seconds: T'")
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks"), help="where simulated events are kept"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--pileups", type=float, nargs="+", default=[20, 200, 1000])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args(argv)
    print(f"{allowed_cores()} cores, device {options.device}")
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        if "simulated" in options.only:
            print_table(["", *MODELS], bench.simulated())
        if "real" in options.only and options.data:
            print_table(["", *MODELS, *["peer"] * bool(options.peer)], bench.real())
        if "growth" in options.only:
            columns = (f"{model} {figure}" for model in MODELS for figure in ("score", "time", "memory"))
            print_table(["Pile-up", "Hits", *columns], bench.growth())
        if "command" in options.only:
            print_table(["`tracks find`", *MODELS], bench.command())
