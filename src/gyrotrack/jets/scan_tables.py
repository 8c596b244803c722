"""What a scan keeps of each run, and the tables that it makes of them."""

import csv
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import blame
from gyrotrack.jets.metrics import background_efficiency, bootstrap_error, roc_curve
from gyrotrack.jets.training import Outcome, correct
from gyrotrack.jets.verdicts import Entrant, judge

TABLES = SUMMARY, SEEDS, ROC = "summary.csv", "seeds.csv", "roc.csv"
CHANCE = 0.55  # a seed at or below this accuracy, on two classes of equal size, has learnt nothing
ROC_EFFICIENCIES = np.arange(5, 101) / 100

Row = dict[str, Any]


class _Run(msgspec.Struct):
    about: Row  # the columns that all tables share
    best: int
    seeds: list[Row]
    chosen: Row
    passing: list[float]  # the best seed's background efficiency at ROC_EFFICIENCIES


def record_run(outcome: Outcome, first_seed: int, folder: Path) -> None:
    """Write all that the tables need of one geometry and signal, whole or not at all."""
    scores, labels, signature = outcome.test_scores, outcome.test_labels, outcome.model.product.signature
    right, figures = correct(scores, labels), outcome.tagger.card.training["test"]
    about = {
        "signal": outcome.tagger.classes[1],
        "dimension": sum(signature.dimensions),
        "family": signature.family,
        "geometry": str(signature),
    }
    curvatures = np.array([space.curvature.flatten().tolist() for space in outcome.model.product]).T
    seeds = [
        {
            "seed": first_seed + copy,
            "validation_accuracy": float(outcome.validation[copy]),
            "test_accuracy": float(right[copy].mean()),
            **{
                f"curvature_{factor + 1}": k
                for factor, k in enumerate(np.nan_to_num(curvatures[copy]).tolist())
            },
        }
        for copy in range(len(right))
    ]
    chosen = {
        "parameters": sum(weight.numel() for weight in outcome.tagger.network.parameters()),
        "chosen_seed": first_seed + outcome.best,
        "accuracy": figures["accuracy"],
        "accuracy_error": bootstrap_error(right[outcome.best]),
        "auc": figures["auc"],
        "rejection_50": figures["rejection_50"],
    }
    passing = background_efficiency(roc_curve(scores[outcome.best], labels, 1, 0), ROC_EFFICIENCIES)
    with atomic(folder) as draft:
        outcome.tagger.save(draft / "model")
        (draft / "run.json").write_bytes(
            msgspec.json.encode(_Run(about, outcome.best, seeds, chosen, passing.tolist()))
        )
        right.mean(0, dtype=np.float32).tofile(draft / "right.bin")


def write_tables(folders: Sequence[Path], output: Path) -> list[Row]:
    """Judge the runs of each signal and dimension against each other, and return the summary."""
    groups: dict[tuple[str, int], list[tuple[_Run, Path]]] = {}
    for folder in folders:
        run = msgspec.json.decode((folder / "run.json").read_bytes(), type=_Run)
        groups.setdefault((run.about["signal"], run.about["dimension"]), []).append((run, folder))
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    for _, group in sorted(groups.items()):
        entrants = [_entrant(run, folder) for run, folder in group]
        for (run, folder), entrant, (verdict, gap, margin) in zip(
            group, entrants, judge(entrants), strict=True
        ):
            model = f"models/{re.sub(r'[^A-Za-z0-9_]', '_', run.about['signal'])}-{run.about['geometry']}"
            shutil.copytree(folder / "model", output / model)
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


def _entrant(run: _Run, folder: Path) -> Entrant:
    validation, test = (
        np.array([s[name] for s in run.seeds]) for name in ("validation_accuracy", "test_accuracy")
    )
    return Entrant(validation, test, np.fromfile(folder / "right.bin", np.float32).astype(float))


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
    file: Path, text: Sequence[str] = ("signal", "family", "geometry", "verdict", "model")
) -> list[Row]:
    """One of a scan's tables. Columns other than `text` are floats, and NaN where they are empty."""
    with (
        blame(file, OSError, ValueError, TypeError, csv.Error),
        file.open(encoding="utf-8-sig", newline="") as stream,
    ):
        rows = csv.DictReader(stream)
        return [
            {name: value if name in text else float(value or "nan") for name, value in row.items()}
            for row in rows
        ]
