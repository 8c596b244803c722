"""What `tracks adapt` recovers, on changed simulations and on real events. `docs/tracks-adapt.md` has the method."""

from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import print_table, seconds
from benchmarks.tracks_bench import Bench, Rows, figures, parser_for, positions
from gyrotrack import adapt_tracker
from gyrotrack.io.hits import read_hits
from gyrotrack.tracking.adaptation.check import DecoyCheck

CHANGES = {
    "unchanged": {},
    "shifts": {"misalignment_mm": 0.3},
    "field": {"field_tesla": 3.8},
    "material": {"material": 3.0},
}
ADAPTING, REPORTING = 8, 4  # events, with other collisions in each set
KAGGLE_ADAPTING, KAGGLE_REPORTING = (1001, 1003, 1005, 1009), (1010, 1012)


def simulated(bench: Bench, change: str) -> list[str]:
    conditions, model = CHANGES[change], bench.options.model
    events, test = bench.sample(ADAPTING, 100, **conditions), bench.sample(REPORTING, **conditions)
    old = bench.tracker(model)
    new = adapt_tracker([events], bench.scratch / change, model, device=bench.options.device)
    usual = figures(old, bench.sample(REPORTING))["score"]
    before, after = figures(old, test), figures(new, test)
    gain = after["score"] - before["score"]
    find_as_before = partial(old.find, force=True)
    return [
        ", ".join(f"{name} = {value}" for name, value in conditions.items()) or change,
        *(f"{before[name]:.4f} → {after[name]:.4f}" for name in ("score", "fake_rate")),
        f"{gain / (usual - before['score']):.0%}" if conditions else "",
        f"{median(seconds(new.find, xyz) / seconds(find_as_before, xyz) for xyz in positions(test)):.1f}×",
        ", ".join(new.card.training["adaptations"][-1]["kept"]) or "nothing",
    ]


def kaggle(bench: Bench) -> Rows:
    def hits(number: int) -> str:
        return f"kaggle/event{number:09d}-hits.csv.gz"

    data, model = bench.options.data, bench.options.model
    files = [data / hits(number) for number in KAGGLE_ADAPTING]
    new = adapt_tracker(files, bench.scratch / "kaggle", model, device=bench.options.device)
    events = [event for number in KAGGLE_REPORTING for event in read_hits(data / hits(number))]
    check = DecoyCheck(bench.tracker(model), events, np.random.default_rng(0))
    kept = ", ".join(new.card.training["adaptations"][-1]["kept"]) or "nothing"
    for name, tracker in (("As shipped", bench.tracker(model)), (f"Adapted, keeping {kept}", new)):
        scores = (
            bench.real_score(tracker, hits(n), f"kaggle/barrel-labels-{n}.csv.gz") for n in KAGGLE_REPORTING
        )
        yield [name, f"{fmean(scores):.4f}", f"{check(tracker).explained:.4f}"]


def main(argv: list[str]) -> None:
    parser = parser_for("adapt", __doc__)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--changes", nargs="*", choices=CHANGES, default=list(CHANGES))
    options = parser.parse_args(argv)
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        header = ["Detector", "Score", "Fake rate", "Loss recovered", "Time", "Kept"]
        print_table(header, (simulated(bench, change) for change in options.changes))
        if options.data:
            print_table(["Kaggle events", "Barrel score", "Label-free check"], kaggle(bench))
