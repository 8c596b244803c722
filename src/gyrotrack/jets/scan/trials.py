"""One geometry's seeds trained for one signal: the unit of a scan's work, and what is kept of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gyrotrack.core.atomic import atomic
from gyrotrack.core.devices import pick_device
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.geometry import Signature
from gyrotrack.jets.analysis.metrics import roc_curve
from gyrotrack.jets.scan.comparison import Entrant
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.training.sample import Sample
from gyrotrack.jets.training.train import Outcome, correct, train_seeds
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.checkpoints import Workspace

ROC_EFFICIENCIES = np.arange(5, 101) / 100

Row = dict[str, Any]


class Record(msgspec.Struct):
    about: Row  # the columns that all tables share
    seeds: list[Row]
    chosen: Row
    passing: list[float]  # the best seed's background efficiency at ROC_EFFICIENCIES


@dataclass(frozen=True)
class Trial:
    """It is `done` once its `folder` exists, which appears whole or not at all."""

    sample: Sample
    background: str
    signal: str
    settings: TaggerSettings
    seed: int
    device: str
    workspace: Workspace

    def __str__(self) -> str:
        return f"{self.settings.architecture.name} for {self.signal}"

    @property
    def folder(self) -> Path:
        signal, settings = self.sample.stored.index(self.signal), self.settings
        return self.workspace.folder / f"{signal}-{settings.architecture.name}-{settings.schedule.steps}"

    @property
    def done(self) -> bool:
        return self.folder.exists()

    @property
    def cost(self) -> tuple[int, int]:
        """Orders trials by their time: curved factors count double."""
        signature = Signature.parse(self.settings.architecture.geometry)
        return sum(1 + (factor.kind != "R") for factor in signature.factors), sum(signature.dimensions)

    def run(self, progress: Progress = SILENT, threads: int | None = None) -> None:
        if self.done:
            return
        classes, checkpoint = [self.background, self.signal], self.workspace.checkpoint(self.folder.name)
        with use_threads(threads):
            device = pick_device(self.device)
            outcome = train_seeds(
                self.sample, classes, self.settings, self.seed, device, checkpoint, progress
            )
        right = correct(outcome.test_scores, outcome.test_labels)
        with atomic(self.folder) as draft:
            outcome.tagger.save(draft / "model")
            (draft / "run.json").write_bytes(msgspec.json.encode(_record(outcome, right, self.seed)))
            right.mean(0, dtype=np.float32).tofile(draft / "right.bin")

    def record(self) -> Record:
        return msgspec.json.decode((self.folder / "run.json").read_bytes(), type=Record)

    def entrant(self) -> Entrant:
        seeds = self.record().seeds
        validation, test = (
            np.array([s[f"{part}_accuracy"] for s in seeds]) for part in ("validation", "test")
        )
        return Entrant(validation, test, np.fromfile(self.folder / "right.bin", np.float32).astype(float))


def _record(outcome: Outcome, right: np.ndarray, first_seed: int) -> Record:
    model, figures = outcome.model, outcome.tagger.card.training["test"]
    signature = model.product.signature
    about = {
        "signal": outcome.tagger.classes[1],
        "dimension": sum(signature.dimensions),
        "family": model.settings.name.replace(model.settings.geometry, signature.family, 1),
        "geometry": model.settings.name,
    }
    curvatures = np.nan_to_num([space.curvature.flatten().tolist() for space in model.spaces]).T.tolist()
    seeds = [
        {
            "seed": first_seed + copy,
            "validation_accuracy": float(outcome.validation[copy]),
            "test_accuracy": float(right[copy].mean()),
            **{f"curvature_{factor}": k for factor, k in enumerate(curvatures[copy], 1)},
        }
        for copy in range(len(right))
    ]
    chosen = {"parameters": model.size, "chosen_seed": first_seed + outcome.best}
    chosen |= {name: figures[name] for name in ("accuracy", "accuracy_error", "auc", "rejection_50")}
    curve = roc_curve(outcome.test_scores[outcome.best], outcome.test_labels, 1, 0)
    return Record(about, seeds, chosen, curve.background_at(ROC_EFFICIENCIES).tolist())
