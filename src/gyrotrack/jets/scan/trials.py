"""One geometry's seeds trained for one signal: the unit of a scan's work, and what is kept of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from gyrotrack.core.atomic import atomic
from gyrotrack.core.devices import pick_device
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import Unfinished
from gyrotrack.geometry import Signature
from gyrotrack.jets.analysis.metrics import ROC_EFFICIENCIES, jet_influence, roc_curve
from gyrotrack.jets.scan.comparison import SeedResults, live_seeds
from gyrotrack.jets.scan.folders import Row
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.training.sample import TEST, JetSample
from gyrotrack.jets.training.seeds import TrainedSeeds, train_seeds
from gyrotrack.jets.training.stack import TrainingRun
from gyrotrack.jets.training.training_set import TrainingSet

_RECORD = "record.json"
_CORRECT = "correct.npy"  # (seeds, test jets)


class TrialRecord(msgspec.Struct):
    """A trial's part of the scan's tables."""

    key: Row  # the columns that all tables share
    seeds: list[Row]
    chosen: Row  # the best seed's figures
    is_useful: bool  # whether the best seed is better than chance
    background_efficiencies: list[float]  # the best seed's, at ROC_EFFICIENCIES


@dataclass(frozen=True)
class Trial:
    """It is `done` once its `folder` exists, which appears whole or not at all."""

    sample: JetSample
    background: str
    signal: str
    settings: TaggerSettings
    seed: int
    device: str
    work: Unfinished

    def __str__(self) -> str:
        return f"{self.settings.architecture.name} for {self.signal}"

    def jets(self) -> TrainingSet:
        return TrainingSet(self.sample, [self.background, self.signal])

    @property
    def folder(self) -> Path:
        signal = list(self.sample.sizes).index(self.signal)  # its name may not suit a file
        return self.work.folder / f"{signal}-{self.settings.architecture.name}-{self.settings.schedule.steps}"

    @property
    def model_folder(self) -> Path:
        return self.folder / "model"

    @property
    def done(self) -> bool:
        return self.folder.exists()

    @property
    def cost(self) -> tuple[int, int]:
        """Orders trials by their time, in which a curved factor counts double."""
        signature = Signature.parse(self.settings.architecture.geometry)
        factors = sum(1 if factor.kind == "R" else 2 for factor in signature.factors)
        return factors, sum(signature.dimensions)

    def shortened(self, factor: int) -> "Trial":
        """The same schedule in fewer steps."""
        steps = max(1, self.settings.schedule.steps // factor)
        schedule = msgspec.structs.replace(self.settings.schedule, steps=steps)
        return replace(self, settings=msgspec.structs.replace(self.settings, schedule=schedule))

    @plain_torch()
    def run(self, progress: Progress = SILENT) -> None:
        if self.done:
            return
        jets = self.jets()
        run = TrainingRun(self.seed, self.work.checkpoint(self.folder.name), progress)
        trained = train_seeds(jets, self.settings, pick_device(self.device), run)
        with atomic(self.folder) as draft:
            trained.tagger.save(draft / self.model_folder.name)
            (draft / _RECORD).write_bytes(msgspec.json.encode(_record(trained, jets)))
            np.save(draft / _CORRECT, trained.test_correct)

    def record(self) -> TrialRecord:
        return msgspec.json.decode((self.folder / _RECORD).read_bytes(), type=TrialRecord)

    def results(self) -> SeedResults:
        """Of the seeds that have learned."""
        seeds = self.record().seeds
        validation = np.array([seed["validation_accuracy"] for seed in seeds])
        test = np.array([seed["test_accuracy"] for seed in seeds])
        live = live_seeds(validation)
        share_correct = np.load(self.folder / _CORRECT)[live].mean(0)
        jets = self.jets()
        influence = jet_influence(share_correct, jets.labels(TEST), jets.weights(TEST))
        return SeedResults(validation[live], test[live], influence)


def _record(trained: TrainedSeeds, jets: TrainingSet) -> TrialRecord:
    network = trained.network
    training = trained.tagger.card.training
    signature = network.product.signature
    key = {
        "signal": trained.tagger.classes[1],
        "dimension": sum(signature.dimensions),
        "family": network.settings.name.replace(network.settings.geometry, signature.family, 1),
        "geometry": network.settings.name,
    }
    curvatures = np.nan_to_num([space.curvature.flatten().tolist() for space in network.spaces]).T
    seeds = [
        {
            "seed": training["first_seed"] + copy,
            "validation_accuracy": float(trained.validation_accuracy[copy]),
            "test_accuracy": float(trained.test_accuracy[copy]),
            "validation_loss": training["validation_loss_by_seed"][copy],
            "best_step": training["best_step_by_seed"][copy],
            **{f"curvature_{factor}": value for factor, value in enumerate(curvatures[copy].tolist(), 1)},
        }
        for copy in range(network.copies)
    ]
    figures = training["test"]
    chosen = {
        "parameters": network.size,
        "chosen_seed": training["chosen_seed"],
        "accuracy": figures["balanced_accuracy"],
        "accuracy_error": figures["balanced_accuracy_error"],
        "auc": figures["auc"],
        "rejection_50": figures["rejection_50"],
        "rejection_50_error": figures["rejection_50_error"],
    }
    if "bit_operations" in training:
        chosen["bit_operations"] = training["bit_operations"]
    chosen |= {f"{name}_resolution": figures[f"{name}_resolution"] for name in jets.targets}
    curve = roc_curve(trained.test_scores, jets.labels(TEST), jets.weights(TEST), signal=1, background=0)
    return TrialRecord(key, seeds, chosen, trained.is_useful, curve.background_at(ROC_EFFICIENCIES).tolist())
