"""Every tracking command on a tiny input, a usual one and ten times that, with start-up and peak memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import command_cost, print_table
from benchmarks.tracks_bench import Bench, Rows, parser_for


def rows(bench: Bench) -> Rows:
    samples = [(1, 2, bench.sample(1, pileup=2)), (1, 200, bench.sample(1)), (10, 200, bench.sample(10))]
    cells: dict[str, list[str]] = {}
    for i, (count, pileup, events) in enumerate(samples):
        tracks, fits, out = (bench.scratch / f"{name}{i}" for name in ("tracks", "fits", "out"))
        tracks, fits, fast = tracks.with_suffix(".csv"), fits.with_suffix(".parquet"), ("--model", "fast")
        for name, arguments in {
            "find": ("find", events, "-o", tracks, *fast),
            "find --fit, to ROOT": ("find", events, "-o", out / "tracks.root", "--fit", *fast),
            "fit": ("fit", events, tracks, "-o", fits, *fast),
            "vertices": ("vertices", fits, "-o", out / "vertices.parquet"),
            "score": ("score", events, tracks),
            "report": ("report", events, tracks, "-o", out / "report", *fast),
            "simulate": ("simulate", "-o", out / "events", "--events", count, "--pileup", pileup),
        }.items():
            cost = command_cost("tracks", *arguments)
            cells.setdefault(name, []).append(f"{cost.seconds:.1f} s, {cost.gigabytes:.2f} GB")
    return ([f"`tracks {name}`", *row] for name, row in cells.items())


def main(argv: list[str]) -> None:
    options = parser_for("commands", __doc__).parse_args(argv)
    with TemporaryDirectory() as scratch:
        header = ["", "1 event at pile-up 2", "1 at pile-up 200", "10 at pile-up 200"]
        print_table(header, rows(Bench(options, Path(scratch))))
