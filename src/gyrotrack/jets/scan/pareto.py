"""What a search within a budget found: accuracy against size and latency, beside the flat model of each size."""

import time
from collections.abc import Sequence

import numpy as np

from gyrotrack.jets.scan.candidates import better_half, flat_twin, on_pareto_front
from gyrotrack.jets.scan.comparison import FLAT, Comparison, compare_with_twin
from gyrotrack.jets.scan.folders import Row
from gyrotrack.jets.scan.trials import Trial
from gyrotrack.jets.tagger import Tagger
from gyrotrack.jets.training.sample import VALIDATION
from gyrotrack.jets.training.stack import stack_scores
from gyrotrack.kernels.threads import use_threads

TIMED_JETS = 2048  # enough to hide the cost of a call
TIMINGS = 5  # the least of these counts, since other work only ever adds time
_SHOWN_OF_TWIN = ("geometry", "parameters", "bit_operations", "latency_us", "accuracy")


def round_rows(trials: Sequence[Trial], halve: bool) -> list[Row]:
    """Each trial's standing after a round. With `halve`, only each signal's better half is `kept`."""
    rows = [
        {
            "signal": trial.signal,
            "steps": trial.settings.schedule.steps,
            "geometry": trial.settings.architecture.name,
            **_sizes(trial),
            "validation_accuracy": float(trial.results().validation.mean()),
            "kept": 1,
        }
        for trial in trials
    ]
    for signal in {trial.signal for trial in trials} if halve else ():
        own = [row for row in rows if row["signal"] == signal]
        kept = better_half([row["validation_accuracy"] for row in own], [_size(row) for row in own])
        for place, row in enumerate(own):
            row["kept"] = int(place in kept)
    return rows


def front_rows(finalists: Sequence[Trial]) -> list[Row]:
    """A row for each, by signal and size. The Pareto front is drawn on validation jets, and measured on test jets."""
    rows = []
    for signal in dict.fromkeys(trial.signal for trial in finalists):
        trials = {trial.settings.architecture: trial for trial in finalists if trial.signal == signal}
        measured = {architecture: _measure(trial) for architecture, trial in trials.items()}
        costs = [
            (-row["validation_accuracy"], _size(row), 0 if "bit_operations" in row else row["latency_us"])
            for row in measured.values()
        ]
        on_front = on_pareto_front(np.array(costs))
        for (architecture, trial), leads in zip(trials.items(), on_front, strict=True):
            flat = flat_twin(trial.settings).architecture
            if flat == architecture:
                comparison = Comparison(0.0, 0.0, FLAT)
            else:
                comparison = compare_with_twin(trial.results(), trials[flat].results())
            twin = {f"flat_{name}": measured[flat][name] for name in _SHOWN_OF_TWIN if name in measured[flat]}
            rows.append(measured[architecture] | {"on_front": int(leads)} | twin | comparison._asdict())
    return sorted(rows, key=lambda row: (row["signal"], _size(row)))


def _sizes(trial: Trial) -> Row:
    chosen = trial.record().chosen
    return {name: chosen[name] for name in ("parameters", "bit_operations") if name in chosen}


def _size(row: Row) -> int:
    """What the budget counts."""
    return row["bit_operations" if "bit_operations" in row else "parameters"]


def _measure(trial: Trial) -> Row:
    results = trial.results()
    return {
        "signal": trial.signal,
        "geometry": trial.settings.architecture.name,
        **_sizes(trial),
        "latency_us": _latency_us(trial),
        "validation_accuracy": float(results.validation.mean()),
        "accuracy": float(results.test.mean()),
    }


def _latency_us(trial: Trial) -> float:
    """The network's processor time for each jet of a batch, on one thread."""
    _, jets = next(trial.jets().batches(VALIDATION))
    jets = jets[:TIMED_JETS]
    runner = Tagger.load(trial.model_folder, device="cpu").runner
    seconds = []
    with use_threads(1):
        for _ in range(TIMINGS):
            start = time.thread_time()
            stack_scores(runner, jets)
            seconds.append(time.thread_time() - start)
    return 1e6 * min(seconds) / len(jets)
