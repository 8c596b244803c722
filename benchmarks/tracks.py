"""Accuracy and growth of the shipped trackers, beside a peer. `docs/benchmarks.md` has the method."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import print_table
from benchmarks.tracks_bench import (
    FULL,
    PIXEL_LABELS,
    THINNED,
    THINNED_TRUTH,
    Bench,
    Rows,
    figures,
    parser_for,
)
from benchmarks.tracks_physics import displaced_efficiency, fit_rows
from gyrotrack.core.devices import allowed_cores

MODELS = ("fast", "accurate", "thorough")
SYMMETRIES = {
    "rotated by 1 rad": np.array([[np.cos(1), np.sin(1), 0], [-np.sin(1), np.cos(1), 0], [0, 0, 1]]),
    "mirrored in y": np.diag([1, -1, 1]),
    "mirrored in z": np.diag([1, 1, -1]),
}


def simulated(bench: Bench) -> Rows:
    trackers = list(map(bench.tracker, MODELS))
    usual = [figures(tracker, bench.sample(10)) for tracker in trackers]
    for name in ("score", "efficiency", "fake_rate", "duplicate_rate"):
        yield [name.replace("_", " ").capitalize(), *(f"{model[name]:.4f}" for model in usual)]
    yield ["Efficiency, displaced", *(f"{displaced_efficiency(t, bench.sample(10)):.4f}" for t in trackers)]
    changed = {
        "2% of modules dead": (bench.sample(10, dead_modules=0.02),),
        "σz 5.5 mm": (bench.sample(10, beam_length_mm=5.5),),
        **{name: (bench.sample(10), matrix) for name, matrix in SYMMETRIES.items()},
    }
    for name, arguments in changed.items():
        changes = (
            figures(t, *arguments)["score"] - old["score"] for t, old in zip(trackers, usual, strict=True)
        )
        yield [f"Change in score, {name}", *(f"{change:+.4f}" for change in changes)]


def real(bench: Bench) -> Rows:
    finders = [*map(bench.tracker, MODELS), *[None] * bool(bench.options.peer)]
    for name, files in (
        ("Event 21000: pixel", (FULL, PIXEL_LABELS)),
        ("Thinned event:", (THINNED, THINNED_TRUTH)),
    ):
        yield [f"{name} score", *(f"{bench.real_score(finder, *files):.4f}" for finder in finders)]
    costs = (bench.find_cost(model, bench.options.data / FULL) for model in MODELS)
    yield ["Event 21000: peak memory", *(f"{cost.gigabytes:.2f} GB" for cost in costs)]


def growth(bench: Bench) -> Rows:
    for pileup in bench.options.pileups:
        measured = [bench.at_pileup(model, pileup) for model in MODELS[:2]]  # `thorough` refuses 1000
        cells = (f"{score:.4f}, {time * 1e3:,.0f} ms, {memory:.2f} GB" for _, score, time, memory in measured)
        yield [f"{pileup:g}", f"{measured[0][0]:,.0f}", *cells]


def main(argv: list[str]) -> None:
    parts, parser = ["simulated", "real", "growth", "fit"], parser_for("tracks", __doc__)
    parser.add_argument("--pileups", type=float, nargs="+", default=[20, 200, 1000])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args(argv)
    print(f"{allowed_cores()} cores, device {options.device}")
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        if "simulated" in options.only:
            print_table(["", *MODELS], simulated(bench))
        if "real" in options.only and options.data:
            print_table(["", *MODELS, *["peer"] * bool(options.peer)], real(bench))
        if "growth" in options.only:
            print_table(["Pile-up", "Hits", *MODELS[:2]], growth(bench))
        if "fit" in options.only:
            print_table(["", *MODELS], fit_rows(bench, MODELS))
