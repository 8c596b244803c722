"""This checkout's speed beside that of an earlier commit, measured in turns in one run.

Each side is a process that stays warm and does one piece of work whenever it is asked (see `release_work.py`).
They alternate, so a machine that speeds up or slows down affects both alike.

Both run in this environment, so install what the earlier commit needs too: for 0.1.0's trainings, lightning-fabric.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measure import print_table
from benchmarks.release_work import INPUTS, WORK

PROJECT = Path(__file__).parents[1]
SECONDS_PER_ROW = 6.0  # quick work gets more turns, until it has had this long


def make_inputs(folder: Path, inputs: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, command in inputs.items():
        if not (folder / name).exists():
            arguments = [*command.split(), "-o", folder / name]
            subprocess.run([sys.executable, "-m", "gyrotrack", *arguments], check=True)


def unpack(commit: str, folder: Path) -> Path:
    """The commit's `src`. It is kept, so that its kernels compile only once."""
    git = ["git", "-C", PROJECT]
    folder /= subprocess.check_output([*git, "rev-parse", "--verify", commit], text=True).strip()
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.check_output([*git, "archive", commit, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


@contextmanager
def worker(source: Path, inputs: Path) -> Iterator[subprocess.Popen]:
    with (
        TemporaryDirectory() as scratch,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.release_work", inputs],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [source, PROJECT]))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        yield process


def ask(process: subprocess.Popen, work: str) -> float:
    """The seconds that the worker takes over it."""
    print(work, file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        raise SystemExit(f"{work}: the worker failed")
    return float(answer)


def compare(work: str, earlier: subprocess.Popen, current: subprocess.Popen, least_turns: int) -> list[str]:
    times: dict[subprocess.Popen, list[float]] = {earlier: [], current: []}
    order = [earlier, current]
    for process in order:
        ask(process, work)  # compiles, and fills the caches
    while len(times[earlier]) < least_turns or sum(map(sum, times.values())) < SECONDS_PER_ROW:
        for process in order:
            times[process].append(ask(process, work))
        order.reverse()
    ratios = [now / before for before, now in zip(times[earlier], times[current], strict=True)]
    medians = (f"{1e3 * median(seconds):,.1f} ms" for seconds in times.values())
    return [work, *medians, f"{median(ratios):.2f}", str(len(ratios))]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks release", description=__doc__)
    parser.add_argument("commit", nargs="?", default="da4d58b", help="by default, that of release 0.1.0")
    parser.add_argument("--only", default="", help="the rows whose names hold this text")
    parser.add_argument("--turns", type=int, default=3, help="the fewest for each row")
    parser.add_argument("--cache", type=Path, default=Path(".benchmarks"), help="where inputs are kept")
    options = parser.parse_args(argv)
    folder = options.cache.resolve() / "release"
    make_inputs(folder, INPUTS)
    with (
        worker(unpack(options.commit, folder), folder) as earlier,
        worker(PROJECT / "src", folder) as current,
    ):
        print_table(
            ["Work", options.commit, "This checkout", "Median ratio", "Turns"],
            (compare(work, earlier, current, options.turns) for work in WORK if options.only in work),
        )
