"""The tables that a scan makes of its trials."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gyrotrack.jets.analysis.metrics import ROC_EFFICIENCIES
from gyrotrack.jets.scan.comparison import CHANCE, SeedResults, compare_with_reference
from gyrotrack.jets.scan.folders import MODELS, ROC, SEEDS, SUMMARY, TABLES, Row, write_rows
from gyrotrack.jets.scan.trials import Trial, TrialRecord

_QUANTILES = {"lowest": 0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "highest": 1}


def write_tables(trials: Sequence[Trial], output: Path) -> list[Row]:
    """Compare the trials of each signal and dimension with each other, and return the summary's rows."""
    groups: dict[tuple[str, int], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.signal, trial.record().key["dimension"]), []).append(trial)
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    for _, group in sorted(groups.items()):
        results = [trial.results() for trial in group]
        for trial, own, comparison in zip(group, results, compare_with_reference(results), strict=True):
            record = trial.record()
            if not record.is_useful:
                comparison = comparison._replace(verdict=CHANCE)
            model = model_name(trial)
            shutil.copytree(trial.model_folder, output / model)
            figures = record.chosen | _over_seeds(record, own) | comparison._asdict()
            tables[SUMMARY].append(record.key | figures | {"model": model})
            tables[SEEDS] += [record.key | seed for seed in record.seeds]
            for signal, background in zip(
                ROC_EFFICIENCIES.tolist(), record.background_efficiencies, strict=True
            ):
                tables[ROC].append(
                    record.key | {"signal_efficiency": signal, "background_efficiency": background}
                )
    for name, rows in tables.items():
        write_rows(output / name, rows)
    return tables[SUMMARY]


def model_name(trial: Trial) -> str:
    """Where in a scan's folder the trial's tagger goes. Signals whose names give one file name are numbered."""
    classes = list(trial.sample.sizes)
    spellings = [re.sub("[^A-Za-z0-9_]", "_", name) for name in classes]
    place = classes.index(trial.signal)
    signal = spellings[place]
    if [spelling.lower() for spelling in spellings].count(signal.lower()) > 1:
        signal += f".{place}"
    return f"{MODELS}/{signal}-{trial.settings.architecture.name}"


def _over_seeds(record: TrialRecord, live: SeedResults) -> Row:
    """The quantiles show all seeds. The mean, which is what is compared, is that of the live ones."""
    accuracies = [seed["test_accuracy"] for seed in record.seeds]
    return {
        "seeds": len(accuracies),
        "seeds_at_chance": len(accuracies) - len(live.test) if record.is_useful else len(accuracies),
        **{name: float(np.quantile(accuracies, quantile)) for name, quantile in _QUANTILES.items()},
        "mean": float(live.test.mean()),
    }
