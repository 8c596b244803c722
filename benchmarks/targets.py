"""The speed targets in one table, with the peers measured in the same run. `docs/benchmarks.md` has the method."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import jets_speed
from benchmarks.measure import command_cost, print_table, seconds
from benchmarks.tracks_bench import FULL, PIXEL_LABELS, REPEATS, Bench, figures, parser_for, positions
from gyrotrack import Tracker
from gyrotrack.core.devices import allowed_cores
from gyrotrack.io.discovery import find_files
from gyrotrack.kernels.launch import has_cuda_kernels

Row = tuple[str, str, str, bool | None]  # the work, its target, what was measured, and whether that meets it
GPU = torch.cuda.is_available() and has_cuda_kernels()
# For each model: the most time over the peer's, and the least pixel and simulated scores.
TRACKERS = {"fast": (0.5, 0.970, 0.960), "accurate": (2, 0.982, 0.960), "thorough": (10, 0.986, 0.985)}
SPEED_UPS = {"cpu": {"H4": 30, "H32": 10, "H16xH16": 10}, "cuda": {"H4": 300, "H32": 100}}


def against_peer(bench: Bench) -> Iterator[Row]:
    times = bench.in_turns(list(TRACKERS)) if bench.options.data and bench.options.peer else None
    for i, (model, (ratio, pixel, simulated)) in enumerate(TRACKERS.items()):
        work = f"`{model}` on event 21000"
        target = f"≤ {ratio}× FASTrack; pixel score ≥ {pixel:.3f}, simulated ≥ {simulated:.3f}"
        if not times:
            yield work, target, "needs --data and --peer", None
            continue
        tracker = bench.tracker(model)
        scores = bench.real_score(tracker, FULL, PIXEL_LABELS), figures(tracker, bench.sample(10))["score"]
        said = f"{times[i] / times[-1]:.2f}× ({times[i]:.3f} s, {times[-1]:.3f} s); {scores[0]:.4f}, {scores[1]:.4f}"
        yield (
            work,
            target,
            said,
            times[i] <= ratio * times[-1] and scores[0] >= pixel and scores[1] >= simulated,
        )


def on_a_gpu(bench: Bench) -> Iterator[Row]:
    work, target = "`fast` on a GPU, transfers included", "≤ 15 ms; ≥ 200 events/s; the CPU's tracks"
    if not GPU:
        yield work, target, "no GPU", None
        return
    tracker, events = Tracker.load("fast", "cuda"), positions(bench.sample(10))
    tracks = [len(np.unique(finder.find(events[0]))) for finder in (tracker, bench.tracker("fast"))]
    times = [seconds(tracker.find, xyz) for xyz in events * 2]
    rate = len(times) / sum(times)
    said = f"{1e3 * median(times):.0f} ms; {rate:.0f} events/s; {tracks[0]:,} tracks against {tracks[1]:,}"
    yield work, target, said, median(times) <= 0.015 and rate >= 200


def sizes(bench: Bench) -> Iterator[Row]:
    time = bench.at_pileup("fast", 20)[2]
    yield "`fast` at pile-up 20", "≤ 30 ms", f"{1e3 * time:.0f} ms", time <= 0.03
    _, score, time, memory = bench.at_pileup("fast", 1000)
    yield "`fast` at pile-up 1000", "≤ 8 GB", f"{memory:.1f} GB; {time:.1f} s; score {score:.3f}", memory <= 8


def commands(bench: Bench) -> Iterator[Row]:
    one, many, ratio = bench.fifty_files("fast")
    said = f"{ratio:.2f}×; {many.gigabytes:.2f} GB, and {one.gigabytes:.2f} GB for one"
    yield "`tracks find`, 50 `.csv.gz` events", "≤ 1.25× the tracking alone", said, ratio <= 1.25
    time = median(command_cost("--help").seconds for _ in range(REPEATS))
    yield "`--help`", "≤ 0.3 s", f"{time:.2f} s", time <= 0.3
    file = find_files([bench.sample(10)], "hits")[0]
    time = median(bench.find_cost("accurate", file).seconds for _ in range(3))
    yield "`tracks find`, one event", "≤ 4 s", f"{time:.1f} s", time <= 4
    time = bench.find_cost("accurate", file, NUMBA_CACHE_DIR=str(bench.scratch / "cold")).seconds
    yield "The same, first after installing", "≤ 30 s", f"{time:.0f} s", time <= 30


def jets(bench: Bench) -> Iterator[Row]:
    file = jets_speed.sample_file(bench.options.cache)
    for device, targets in SPEED_UPS.items():
        for geometry, least in targets.items():
            work, target = (
                f"PM-MLP training, {geometry}, {'CPU' if device == 'cpu' else 'GPU'}",
                f"≥ {least}× geoopt",
            )
            if device == "cuda" and not GPU:
                yield work, target, "no GPU", None
                continue
            ours, peer = jets_speed.against_geoopt(file, geometry, torch.device(device))["training step"]
            yield (
                work,
                target,
                f"{peer / ours:.0f}× ({1e3 * ours:.2f} ms, {1e3 * peer:.0f} ms)",
                peer >= least * ours,
            )
    for how, (ours, peer) in jets_speed.tagging(file, bench.scratch).items():
        said = f"{ours / peer:.1f}× ({ours:.2f} s, {peer:.2f} s)"
        yield f"`jets tag`, a million jets, {how}", "≤ 2× pyarrow's read", said, ours <= 2 * peer
    rate = min(jets_speed.delta_rates(file).values())
    yield "`jets delta`, from Parquet", "≥ 100,000 jets/s", f"{round(rate, -4):,.0f} jets/s", rate >= 100_000


def main(argv: list[str]) -> None:
    options = parser_for("targets", __doc__).parse_args(argv)
    options.cache.mkdir(parents=True, exist_ok=True)
    print(f"{allowed_cores()} cores" + (f", {torch.cuda.get_device_name()}" if GPU else ""))
    verdicts = {True: "met", False: "**missed**", None: "not measured"}
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        rows = (row for part in (against_peer, on_a_gpu, sizes, commands, jets) for row in part(bench))
        print_table(["Work", "Target", "Measured", ""], ([*row[:3], verdicts[row[3]]] for row in rows))
