"""The headline speeds in one table, each with its peer's in the same run. `docs/benchmarks.md` has the method."""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import jets_speed
from benchmarks.measure import command_cost, print_table, seconds
from benchmarks.tracks_bench import REPEATS, Bench, Rows, parser_for, positions
from gyrotrack import Tracker
from gyrotrack.core.devices import allowed_cores
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_labelled

TRACKERS = ("fast", "accurate", "thorough")
SMALL_EVENT_PARTICLES = 31
GEOMETRIES = ("H4", "H32", "H16xH16")


def finding(bench: Bench) -> Rows:
    if not bench.options.data:
        return
    times = bench.in_turns(TRACKERS)
    for model, time in zip(TRACKERS, times, strict=False):
        row = [f"`{model}` on event 21000", f"{time:.3f} s"]
        if bench.options.peer:
            row += [f"FASTrack: {times[-1]:.3f} s", f"{time / times[-1]:.2f}"]
        yield row


def small_events(bench: Bench) -> Rows:
    """A hit of an event of about 300 beside one of a whole event, on one thread."""
    tracker = Tracker.load("fast", "cpu", threads=1)
    hits, truth = next(iter(read_labelled(find_files([bench.sample(10)], "hits")[0])))
    particles = np.random.default_rng(0).permutation(np.unique(truth.particle_id[truth.particle_id > 0]))
    small = hits.xyz[np.isin(truth.particle_id, particles[:SMALL_EVENT_PARTICLES])]
    ours, whole = (
        1e6 * median(seconds(tracker.find, xyz) for _ in range(repeats)) / len(xyz)
        for xyz, repeats in ((small, 100), (hits.xyz, REPEATS))
    )
    work = f"A hit of an event of {len(small)}, with `fast` on one thread"
    yield [work, f"{ours:.1f} µs", f"Of a whole event: {whole:.1f} µs", f"{ours / whole:.2f}"]


def many_events(bench: Bench) -> Rows:
    """`find_many` on all cores beside one."""
    trackers = bench.tracker("fast"), Tracker.load("fast", "cpu", threads=1)
    finders = [
        partial(each.find_many, force=True) for each in trackers
    ]  # `fast` refuses a few lone collisions
    for work, events in (
        ("100 events without pile-up", positions(bench.sample(100, pileup=0))),
        ("10 events at pile-up 200", positions(bench.sample(10))),
    ):
        turns = [[seconds(find, events) for find in finders] for _ in range(REPEATS)]
        ours, theirs = map(median, zip(*turns, strict=True))
        yield [
            f"`find_many` with `fast`, {work}",
            f"{ours:.2f} s",
            f"One thread: {theirs:.2f} s",
            f"{ours / theirs:.2f}",
        ]


def commands(bench: Bench) -> Rows:
    time = median(command_cost("--help").seconds for _ in range(REPEATS))
    yield ["`--help`", f"{time:.2f} s"]
    small, whole = (
        find_files([folder], "hits")[0] for folder in (bench.sample(100, pileup=0), bench.sample(10))
    )
    for work, file in (("without pile-up", small), ("at pile-up 200", whole)):
        time = median(bench.find_cost("accurate", file).seconds for _ in range(REPEATS))
        yield [f"`tracks find` with `accurate`, one event {work}", f"{time:.2f} s"]
    time = bench.find_cost("accurate", small, NUMBA_CACHE_DIR=str(bench.scratch / "cold")).seconds
    yield ["The first of these after installing", f"{time:.0f} s"]
    _, many, ratio = bench.fifty_files("fast")
    yield [
        "`tracks find` with `fast`, 50 `.csv.gz` events",
        f"{many.seconds:.1f} s",
        "The tracking alone",
        f"{ratio:.2f}",
    ]


def jets(bench: Bench) -> Rows:
    file = jets_speed.sample_file(bench.options.cache)
    device = torch.device(bench.options.device)
    for geometry in GEOMETRIES:
        ours, peer = jets_speed.against_geoopt(file, geometry, device)["training step"]
        work = f"A training step of a PM-MLP in {geometry}"
        yield [work, f"{1e3 * ours:.2f} ms", f"geoopt: {1e3 * peer:.0f} ms", f"1 / {peer / ours:.0f}"]
    for how, (ours, peer) in jets_speed.tagging(file, bench.scratch).items():
        work = f"`jets tag`, a million jets, {how}"
        yield [work, f"{ours:.2f} s", f"pyarrow's read: {peer:.2f} s", f"{ours / peer:.1f}"]
    rate = min(jets_speed.delta_rates(file).values())
    yield ["`jets delta`, from Parquet", f"{1e6 / rate:.1f} µs a jet"]


def main(argv: list[str]) -> None:
    parts = {part.__name__: part for part in (finding, small_events, many_events, commands, jets)}
    parser = parser_for("speed", __doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args(argv)
    options.cache.mkdir(parents=True, exist_ok=True)
    print(f"{allowed_cores()} cores, device {options.device}")
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        rows = (row for name in options.only for row in parts[name](bench))
        print_table(["Work", "Time", "Peer", "Ratio"], rows)
