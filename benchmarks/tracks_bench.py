"""What the tracking benchmarks share: their options, events, the peer, and the timings that two tables print."""

import argparse
import gzip
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.measure import Cost, command_cost, seconds
from gyrotrack import Tracker
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits, read_labelled
from gyrotrack.io.table.reading import File
from gyrotrack.tracking.evaluation.scoring import score_tracks
from gyrotrack.tracking.jobs import find_tracks
from gyrotrack.tracking.simulation.jobs import simulate_events
from gyrotrack.tracking.simulation.samples import Conditions

SEED = 2027  # kept for these reports: no model was trained or tuned on its events
REPEATS = 5
FULL, PIXEL_LABELS = "full/event000021000-hits.csv.gz", "full/pixel-labels-21000.csv.gz"
THINNED, THINNED_TRUTH = "thinned/event000000001-hits.csv.gz", "thinned/event000000001-truth.csv.gz"
Rows = Iterator[list[str]]


def parser_for(job: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks {job}", description=description)
    parser.add_argument("--data", type=Path, help="folder of public TrackML events: full/, thinned/, kaggle/")
    parser.add_argument("--peer", help="command that tracks {hits} into {out} and prints 'seconds: T'")
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks"), help="where simulated events are kept"
    )
    parser.add_argument("--device", default="cpu")
    return parser


def simulated_files(folder: Path, numbers: range, conditions: Conditions) -> list[File]:
    """The hits files of `folder`, which are made on first use."""
    if len(list(folder.glob("*-hits.csv"))) < len(numbers):
        simulate_events(folder, numbers, conditions, overwrite=True)
    return find_files([folder], "hits")


def positions(folder: Path) -> list[np.ndarray]:
    return [hits.xyz for file in find_files([folder], "hits") for hits in read_hits(file)]


def figures(tracker: Tracker, folder: Path, matrix: np.ndarray | None = None) -> dict:
    """`tracks score`'s figures, with the hits first multiplied by `matrix`. No event is refused."""
    events = (event for file in find_files([folder], "hits") for event in read_labelled(file))
    moved = ((hits.xyz if matrix is None else hits.xyz @ matrix, truth) for hits, truth in events)
    found = ((tracker.find(xyz, force=True), truth) for xyz, truth in moved)
    return summarise([tally(truth.particle_id, truth.weight, labels) for labels, truth in found])


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch, self.result = options, scratch, scratch / "result.csv"
        self.tracker = cache(lambda model: Tracker.load(model, options.device))

    def sample(self, events: int, first: int = 0, **conditions: float) -> Path:
        """A folder of simulated events, made on first use."""
        parts = [str(events), *[f"from-{first}"] * bool(first), *(f"{k}-{v}" for k, v in conditions.items())]
        folder = self.options.cache / "-".join(parts)
        simulated_files(folder, range(first, first + events), Conditions(seed=SEED, **conditions))
        return folder

    def run_peer(self, hits: Path) -> float:
        """Have the peer write `self.result`, and return the time that it reports."""
        command = [word.format(hits=hits, out=self.result) for word in shlex.split(self.options.peer)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return float(re.findall(r"^seconds: (\S+)$", output, re.MULTILINE)[-1])

    def real_score(self, tracker: Tracker | None, hits: str, truth: str) -> float:
        """The peer's, for no tracker."""
        file = self.options.data / hits
        find_tracks(tracker, file, self.result, overwrite=True) if tracker else self.run_peer(file)
        return score_tracks([self.options.data / truth], self.result)["score"]

    def in_turns(self, models: Sequence[str]) -> list[float]:
        """The median seconds of each model on event 21000, and last the peer's if there is one."""
        file = self.options.data / FULL
        (xyz,), peer = positions(file), [self.run_peer] * bool(self.options.peer)
        turns = [
            [seconds(self.tracker(model).find, xyz) for model in models] + [run(file) for run in peer]
            for _ in range(REPEATS)
        ]
        return list(map(median, zip(*turns, strict=True)))

    def find_cost(self, model: str, hits: Path, **environment: str) -> Cost:
        options = ("-o", self.result, "--model", model, "--device", self.options.device, "--overwrite")
        return command_cost("tracks", "find", hits, "--force", *options, environment=os.environ | environment)

    def at_pileup(self, model: str, pileup: float) -> tuple[float, float, float, float]:
        """Hits, score, median seconds, and the command's peak gigabytes."""
        folder = self.sample(10) if pileup == 200 else self.sample(10 if pileup < 200 else 1, pileup=pileup)
        tracker, events = self.tracker(model), positions(folder)
        score = figures(tracker, folder)["score"]
        time = median(seconds(partial(tracker.find, force=True), xyz) for xyz in events)
        memory = self.find_cost(model, find_files([folder], "hits")[0]).gigabytes
        return np.mean(list(map(len, events))), score, time, memory

    def fifty_files(self, model: str) -> tuple[Cost, Cost, float]:
        """`tracks find` on one `.csv.gz` event and on 50, and the last 49's time over `Tracker.find`'s alone."""
        packed = [gzip.compress(file.read_bytes(), 6) for file in find_files([self.sample(10)], "hits")]
        (folder := self.scratch / "many").mkdir(exist_ok=True)
        for number in range(50):
            (folder / f"event{number:09d}-hits.csv.gz").write_bytes(packed[number % len(packed)])
        one = sorted(self.find_cost(model, folder / "event000000000-hits.csv.gz") for _ in range(3))[1]
        many = self.find_cost(model, folder)
        alone = sum(seconds(self.tracker(model).find, xyz) for xyz in (positions(self.sample(10)) * 5)[1:])
        return one, many, (many.seconds - one.seconds) / alone
