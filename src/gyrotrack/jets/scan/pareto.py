"""What a search within a budget found: accuracy against size and latency, beside the flat model of each size."""

import time
from collections.abc import Sequence

import numpy as np

from gyrotrack.jets.scan.candidates import flat_twin, on_front
from gyrotrack.jets.scan.comparison import BEHIND, TIE, gap_and_margin
from gyrotrack.jets.scan.trials import Row, Trial
from gyrotrack.jets.tagger import Tagger
from gyrotrack.jets.training.sample import VALIDATION
from gyrotrack.jets.training.stack import stack_scores
from gyrotrack.kernels.threads import use_threads

AHEAD, FLAT = "ahead", "flat"
TIMED_JETS, TIMINGS = 2048, 5
_COMPARED = ("geometry", "parameters", "latency_us", "accuracy")


def front_rows(finalists: Sequence[Trial]) -> list[Row]:
    """A row for each, by signal and size. The front is drawn on validation jets, and measured on test jets."""
    rows = []
    for signal in dict.fromkeys(trial.signal for trial in finalists):
        own = {trial.settings.architecture: trial for trial in finalists if trial.signal == signal}
        found = {architecture: _measured(trial) for architecture, trial in own.items()}
        costs = [
            (-row["validation_accuracy"], row["parameters"], row["latency_us"]) for row in found.values()
        ]
        for (architecture, trial), leads in zip(own.items(), on_front(np.array(costs)), strict=True):
            flat = flat_twin(trial.settings).architecture
            gap, margin = (
                gap_and_margin(trial.entrant(), own[flat].entrant()) if flat != architecture else (0.0, 0.0)
            )
            verdict = (
                FLAT if flat == architecture else TIE if abs(gap) <= margin else AHEAD if gap > 0 else BEHIND
            )
            beside = {f"flat_{name}": found[flat][name] for name in _COMPARED}
            judged = {"gap": gap, "margin": margin, "verdict": verdict}
            rows.append(found[architecture] | {"on_front": int(leads)} | beside | judged)
    return sorted(rows, key=lambda row: (row["signal"], row["parameters"]))


def _measured(trial: Trial) -> Row:
    entrant = trial.entrant()
    return {
        "signal": trial.signal,
        "geometry": trial.settings.architecture.name,
        "parameters": trial.record().chosen["parameters"],
        "latency_us": _latency_us(trial),
        "validation_accuracy": float(entrant.validation.mean()),
        "accuracy": float(entrant.test.mean()),
    }


def _latency_us(trial: Trial) -> float:
    """The network's processor time for each jet of a batch, on one thread: the least of a few tries."""
    network, sample, times = Tagger.load(trial.folder / "model").network, trial.sample, []
    clouds = sample.read(trial.signal, VALIDATION, 0, min(TIMED_JETS, sample.sizes[trial.signal][VALIDATION]))
    with use_threads(1):
        for _ in range(TIMINGS):
            start = time.thread_time()
            stack_scores(network, clouds)
            times.append(time.thread_time() - start)
    return 1e6 * min(times) / len(clouds)
