"""Everything that can use a GPU, timed there and on this machine's CPU, in turns in one run.

Times are those of whole public calls, from arrays on the host to arrays on the host, after a first call that compiles.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np
import torch

import gyrotrack
from benchmarks.measure import print_table, seconds
from benchmarks.release import make_inputs
from benchmarks.release_work import TRACKER_PRESET, first_event
from gyrotrack.core.devices import allowed_cores
from gyrotrack.hypertrack.score import tally
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.kernels.launch import gpu

Work = Callable[[], object]

INPUTS = {
    "pileup200": "tracks simulate --events 1 --pileup 200 --seed 2028",
    "pileup20": "tracks simulate --events 12 --pileup 20 --seed 2028",
    "pileup2": "tracks simulate --events 1 --pileup 2 --seed 2028",
    "jets.parquet": "jets simulate --classes QCD,H4q,Tbqq --jets 1000 --seed 2028",
    "showers.parquet": "clusters simulate calorimeter --events 300 --seed 2028",
}
SECONDS_PER_ROW = 2.0  # quick work gets more turns, until it has had this long
tracker = cache(gyrotrack.Tracker.load)


def rotated_copies(xyz: np.ndarray, count: int) -> list[np.ndarray]:
    """Events that cost the same as this one, and share no hit."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return [
        xyz @ [[c, s, 0], [-s, c, 0], [0, 0, 1]] for c, s in zip(np.cos(angles), np.sin(angles), strict=True)
    ]


def finding(model: str, events: str, device: str) -> Work:
    return partial(tracker(model, device).find, first_event(events))


def finding_many(model: str, events: str, count: int, device: str) -> Work:
    return partial(tracker(model, device).find_many, rotated_copies(first_event(events), count))


def fitting(device: str) -> Work:
    xyz = first_event("pileup200")
    return partial(tracker("fast", device).fit, xyz, tracker("fast", device).find(xyz))


def tagging(model: str, copies: int, device: str) -> Work:
    jets = ak.concatenate([ak.from_parquet("jets.parquet")] * copies)
    return partial(gyrotrack.Tagger.load(model, device).predict, jets)


def clustering(model: str, events: str, device: str) -> Work:
    return partial(gyrotrack.Clusterer.load(model, device).find, first_event(events), force=True)


def into_a_new_folder(train: Callable[..., object], data: str, device: str, **options: object) -> Work:
    def work() -> None:
        with TemporaryDirectory() as scratch:
            train(data, Path(scratch, "model"), device=device, force=True, **options)

    return work


def training_a_tagger(steps: int, device: str) -> Work:
    settings = TaggerSettings.choose(geometry="H4", steps=steps)
    return partial(
        gyrotrack.train_tagger, "jets.parquet", ["QCD", "H4q"], settings, device=device, force=True
    )


# Each takes the device, prepares a piece of work, which is not timed, and returns it.
WORK: dict[str, Callable[[str], Work]] = {
    "`find`, `fast`, pile-up 2": partial(finding, "fast", "pileup2"),
    "`find`, `fast`, pile-up 200": partial(finding, "fast", "pileup200"),
    "`find`, `accurate`, pile-up 200": partial(finding, "accurate", "pileup200"),
    "`find`, `thorough`, pile-up 200": partial(finding, "thorough", "pileup200"),
    "`find_many`, `fast`, 2,000 events at pile-up 2": partial(finding_many, "fast", "pileup2", 2000),
    "`find_many`, `fast`, 96 events at pile-up 200": partial(finding_many, "fast", "pileup200", 96),
    "`find_many`, `accurate`, 48 events at pile-up 200": partial(finding_many, "accurate", "pileup200", 48),
    "`fit`, pile-up 200": fitting,
    "`Tagger.predict`, `top`, 120,000 jets": partial(tagging, "top", 40),
    "`Tagger.predict`, `jetclass`, 30,000 jets": partial(tagging, "jetclass", 10),
    "`Clusterer.find`, `tracks`, pile-up 20": partial(clustering, "tracks", "pileup20"),
    "`train_tracker`, a small model": partial(
        into_a_new_folder, gyrotrack.train_tracker, "pileup20", preset=TRACKER_PRESET.resolve()
    ),
    "`train_tagger`, 1,000 steps": partial(training_a_tagger, 1000),
    "`train_clusterer`, 200 steps": partial(
        into_a_new_folder, gyrotrack.train_clusterer, "showers.parquet", preset="calorimeter", steps=200
    ),
}


def compare(name: str) -> list[str]:
    works = [WORK[name](device) for device in ("cpu", "cuda")]
    for work in works:
        work()
    turns: list[list[float]] = []
    while sum(map(sum, turns)) < SECONDS_PER_ROW or (len(turns) < 3 and "train" not in name):
        turns.append([seconds(work) for work in works])
    on_cpu, on_gpu = map(median, zip(*turns, strict=True))
    return [name, f"{1e3 * on_cpu:,.1f} ms", f"{1e3 * on_gpu:,.1f} ms", f"{on_cpu / on_gpu:.1f}×"]


def passes() -> Iterator[list[str]]:
    """What one pass asks of the GPU, and how far its tracks are the CPU's."""
    xyz = first_event("pileup200")
    for model in ("fast", "accurate", "thorough"):
        expected = tracker(model, "cpu").find(xyz)
        agreement = tally(expected + 1, 1.0 * (expected >= 0), tracker(model, "cuda").find(xyz)).score
        gpu().launches.clear()
        with warnings.catch_warnings(record=True) as waits:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            waits.clear()
            tracker(model, "cuda").find(xyz)
            torch.cuda.set_sync_debug_mode("default")
        yield [f"`{model}`", str(gpu().launches.total()), str(len(waits)), f"{agreement:.5f}"]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks gpu", description=__doc__)
    parser.add_argument("--only", default="", help="the rows whose names hold this text")
    parser.add_argument("--cache", type=Path, default=Path(".benchmarks"), help="where inputs are kept")
    options = parser.parse_args(argv)
    folder = options.cache / "gpu"
    make_inputs(folder, INPUTS)
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA GPU")
    with chdir(folder):
        print_table(["Model", "Launches of our kernels", "Waits", "Hits on the CPU's tracks"], passes())
        header = ["Work", f"{allowed_cores()} CPU cores", torch.cuda.get_device_name(), "GPU's gain"]
        print_table(header, (compare(name) for name in WORK if options.only in name))
