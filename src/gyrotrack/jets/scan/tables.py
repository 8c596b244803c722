"""The tables that a scan makes of its trials."""

import csv
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import error_context
from gyrotrack.jets.scan.comparison import judge
from gyrotrack.jets.scan.trials import ROC_EFFICIENCIES, Row, Trial

TABLES = SUMMARY, SEEDS, ROC = "summary.csv", "seeds.csv", "roc.csv"
FRONT, ROUNDS = "front.csv", "rounds.csv"  # of a search within a budget
CHANCE = 0.55  # a seed at or below this accuracy, on two classes of equal size, has learnt nothing


def write_tables(trials: Sequence[Trial], output: Path) -> list[Row]:
    """Judge the trials of each signal and dimension against each other, and return the summary."""
    groups: dict[tuple[str, int], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.signal, trial.record().about["dimension"]), []).append(trial)
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    for _, group in sorted(groups.items()):
        entrants = [trial.entrant() for trial in group]
        for trial, entrant, (verdict, gap, margin) in zip(group, entrants, judge(entrants), strict=True):
            run = trial.record()
            model = f"models/{re.sub(r'[^A-Za-z0-9_]', '_', run.about['signal'])}-{run.about['geometry']}"
            shutil.copytree(trial.folder / "model", output / model)
            judged = {"gap": gap, "margin": margin, "verdict": verdict, "model": model}
            tables[SUMMARY].append(run.about | run.chosen | _spread(entrant.test) | judged)
            tables[SEEDS] += [run.about | seed for seed in run.seeds]
            points = zip(ROC_EFFICIENCIES.tolist(), run.passing, strict=True)
            tables[ROC] += [
                run.about | {"signal_efficiency": s, "background_efficiency": b} for s, b in points
            ]
    for name, rows in tables.items():
        write_rows(output / name, rows)
    return tables[SUMMARY]


def _spread(accuracies: np.ndarray) -> Row:
    quantiles = np.quantile(accuracies, [0, 0.25, 0.5, 0.75, 1]).tolist()
    names = ["lowest", "lower_quartile", "median", "upper_quartile", "highest"]
    counts = {"seeds": len(accuracies), "seeds_at_chance": int((accuracies <= CHANCE).sum())}
    return counts | dict(zip(names, quantiles, strict=True)) | {"mean": float(accuracies.mean())}


def write_rows(file: Path, rows: Sequence[Row]) -> None:
    """A CSV file. Text that a spreadsheet would run as a formula gets a leading quote."""

    def cell(value: object) -> object:
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
            return f"'{value}"
        return f"{value:.6g}" if isinstance(value, float) else value

    with atomic(file) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(
            stream, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)


def read_rows(
    file: Path, text: Sequence[str] = ("signal", "family", "geometry", "flat_geometry", "verdict", "model")
) -> list[Row]:
    """One of a scan's tables. Columns other than `text` are floats, and NaN where they are empty."""
    with (
        error_context(file, OSError, ValueError, TypeError, csv.Error),
        file.open(encoding="utf-8-sig", newline="") as stream,
    ):
        rows = csv.DictReader(stream)
        return [
            {name: value if name in text else float(value or "nan") for name, value in row.items()}
            for row in rows
        ]
