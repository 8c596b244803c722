"""The headline speeds in one table, each with its peer's in the same run. `docs/benchmarks.md` has the method."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks import jets_speed
from benchmarks.measure import command_cost, print_table, seconds
from benchmarks.tracks_bench import REPEATS, Bench, Rows, parser_for, positions
from gyrotrack import Tracker
from gyrotrack.core.devices import allowed_cores
from gyrotrack.io.discovery import find_files

TRACKERS = ("fast", "accurate", "thorough")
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


def many_events(bench: Bench) -> Rows:
    """`find_many` beside `find` on small events, and on all cores beside one on whole events."""
    tracker = bench.tracker("fast")
    one_thread = Tracker.load("fast", "cpu", threads=1)
    small = positions(bench.sample(100, pileup=0))
    whole = positions(bench.sample(10))

    def one_by_one(events: list) -> None:
        for xyz in events:
            tracker.find(xyz)

    for work, events, name, peer in (
        ("100 events without pile-up", small, "`find` on each", one_by_one),
        ("10 events at pile-up 200", whole, "One thread", one_thread.find_many),
    ):
        turns = [(seconds(tracker.find_many, events), seconds(peer, events)) for _ in range(REPEATS)]
        ours, theirs = map(median, zip(*turns, strict=True))
        yield [
            f"`find_many` with `fast`, {work}",
            f"{ours:.2f} s",
            f"{name}: {theirs:.2f} s",
            f"{ours / theirs:.2f}",
        ]


def commands(bench: Bench) -> Rows:
    time = median(command_cost("--help").seconds for _ in range(REPEATS))
    yield ["`--help`", f"{time:.2f} s"]
    file = find_files([bench.sample(10)], "hits")[0]
    time = median(bench.find_cost("accurate", file).seconds for _ in range(3))
    yield ["`tracks find` with `accurate`, one event", f"{time:.1f} s"]
    time = bench.find_cost("accurate", file, NUMBA_CACHE_DIR=str(bench.scratch / "cold")).seconds
    yield ["The same, first after installing", f"{time:.0f} s"]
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
    options = parser_for("speed", __doc__).parse_args(argv)
    options.cache.mkdir(parents=True, exist_ok=True)
    print(f"{allowed_cores()} cores, device {options.device}")
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        rows = (row for part in (finding, many_events, commands, jets) for row in part(bench))
        print_table(["Work", "Time", "Peer", "Ratio"], rows)
