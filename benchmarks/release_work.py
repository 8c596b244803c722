"""The work that `release.py` times. It runs on two versions, so it uses only what release 0.1.0 made public.

As a program, it reads the name of a piece of work on each line, does it, and prints the seconds that it took.
"""

import contextlib
import io
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq

import gyrotrack
from benchmarks.measure import seconds

Work = Callable[[], object]

# The command that makes each input.
INPUTS = {
    "pileup200": "tracks simulate --events 4 --pileup 200 --seed 2027",
    "pileup20": "tracks simulate --events 12 --pileup 20 --seed 2027",
    "pileup2": "tracks simulate --events 4 --pileup 2 --seed 2027",
    "jets.parquet": "jets simulate --classes QCD,H4q,Tbqq --jets 4000 --seed 2027",
    "showers.parquet": "clusters simulate calorimeter --events 300 --seed 2027",
}
TRACKER_PRESET = Path(__file__).with_name("small_tracker.toml")


def first_event(folder: str) -> np.ndarray:
    return np.loadtxt(f"{folder}/event000000000-hits.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))


def finding(model: str, events: str) -> Work:
    return partial(gyrotrack.Tracker.load(model, "cpu").find, first_event(events))


def fitting() -> Work:
    tracker = gyrotrack.Tracker.load("fast", "cpu")
    xyz = first_event("pileup200")
    return partial(tracker.fit, xyz, tracker.find(xyz))


def vertexing() -> Work:
    return partial(gyrotrack.Vertexer.load(device="cpu").find, fitting()())


def tagging(model: str, copies: int) -> Work:
    jets = ak.concatenate([ak.from_parquet("jets.parquet")] * copies)
    return partial(gyrotrack.Tagger.load(model).predict, jets)


def clustering() -> Work:
    clusterer = gyrotrack.Clusterer.load("calorimeter", "cpu")
    tables = [pq.read_table("showers.parquet", filters=[("event_id", "=", number)]) for number in range(20)]
    clouds = [np.column_stack([table[name] for name in clusterer.columns]) for table in tables]
    return lambda: [clusterer.find(points) for points in clouds]


def in_this_process(line: str) -> Work:
    from gyrotrack.cli.main import main

    def run() -> None:
        said = io.StringIO()
        try:
            with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
                main([*line.split(), "--overwrite", "--device", "cpu"])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(said.getvalue()) from None

    return run


def in_a_new_process(line: str) -> Work:
    command = [sys.executable, "-m", "gyrotrack", *line.split()]
    return partial(subprocess.run, command, check=True, capture_output=True)


# Each prepares a piece of work, which is not timed, and returns it.
WORK: dict[str, Callable[[], Work]] = {
    "`Tracker.find`, `fast`, pile-up 2": partial(finding, "fast", "pileup2"),
    "`Tracker.find`, `fast`, pile-up 20": partial(finding, "fast", "pileup20"),
    "`Tracker.find`, `fast`, pile-up 200": partial(finding, "fast", "pileup200"),
    "`Tracker.find`, `accurate`, pile-up 200": partial(finding, "accurate", "pileup200"),
    "`Tracker.find`, `thorough`, pile-up 200": partial(finding, "thorough", "pileup200"),
    "`Tracker.fit`, pile-up 200": fitting,
    "`Vertexer.find`, pile-up 200": vertexing,
    "`Tagger.predict`, `top`, 120,000 jets": partial(tagging, "top", 10),
    "`Tagger.predict`, `jetclass`, 12,000 jets": partial(tagging, "jetclass", 1),
    "`Clusterer.find`, 20 calorimeter events": clustering,
    "`--help`, in a new process": partial(in_a_new_process, "--help"),
    "`tracks find --fit`, 4 events, in a new process": partial(
        in_a_new_process,
        "tracks find pileup200 -o tracks.parquet --model fast --fit --device cpu --overwrite",
    ),
    "`jets tag`, 12,000 jets, in a new process": partial(
        in_a_new_process, "jets tag jets.parquet -o scores.parquet --overwrite"
    ),
    "`tracks train`, a small model": partial(
        in_this_process, "tracks train pileup20 -o tracker --preset small.toml"
    ),
    "`jets train`, 500 steps": partial(
        in_this_process, "jets train jets.parquet -o tagger --signal H4q --geometry H4 --steps 500"
    ),
    "`clusters train`, 300 steps": partial(
        in_this_process, "clusters train showers.parquet -o clusterer --preset calorimeter --steps 300"
    ),
}


def serve(inputs: Path) -> None:
    for name in INPUTS:
        Path(name).symlink_to(inputs / name)
    Path("small.toml").symlink_to(TRACKER_PRESET)
    prepared = cache(lambda name: WORK[name]())
    for line in sys.stdin:
        print(seconds(prepared(line.strip())), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
