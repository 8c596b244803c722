"""Learning curves: each copy's training and validation loss, for the log, the model and TensorBoard."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.training.hooks import Hook

LOGGED_POINTS = 10  # lines in the log of one training
STORED_POINTS = 100  # in `model.json`; as many as a plot resolves


class LearningCurves(Hook):
    """Validates for `KeepBest`, which must come after it among the hooks, and notes the losses as it does.

    The training loss at a point is the mean over the batches since the point before.
    """

    def __init__(
        self,
        validation_loss: Callable[[], Tensor],
        steps: int,
        interval: int,
        copies: int,
        device: torch.device,
        log: Progress = SILENT,
        tensorboard: Path | None = None,
    ) -> None:
        points = steps // interval + 2  # with one before the first step and one after the last
        self._validation_loss = validation_loss
        self._points_per_line = -(-points // LOGGED_POINTS)
        self._log = log
        self._tensorboard = tensorboard
        self._writer: Any = None
        self._steps = torch.full((points,), -1)
        self._training = torch.zeros(points, copies)
        self._validation = torch.zeros(points, copies)
        self._batch_losses = torch.zeros(copies, device=device)
        self._batches = torch.tensor(0)

    def state(self) -> dict[str, Tensor]:
        return {
            "steps": self._steps,
            "training": self._training,
            "validation": self._validation,
            "batch_losses": self._batch_losses,
            "batches": self._batches,
        }

    def on_start(self, step: int) -> None:
        if self._tensorboard is not None:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(self._tensorboard), purge_step=step + 1)

    def after_step(self, step: int, loss: Tensor) -> bool:
        self._batch_losses += loss
        self._batches += 1
        return False

    def score(self, step: int) -> Tensor:
        """(copies,): minus the validation loss, so that higher is better."""
        point = int((self._steps >= 0).sum())
        validation = self._validation_loss().cpu()
        training = self._batch_losses.cpu() / self._batches  # NaN before the first step
        self._steps[point] = step
        self._training[point] = training
        self._validation[point] = validation
        self._batch_losses.zero_()
        self._batches.zero_()

        if (point + 1) % self._points_per_line == 0 and step > 0:
            best = validation.nan_to_num(torch.inf).argmin()
            self._log.say(
                f"step {step}: the loss is {training[best]:.4f} in training and {validation[best]:.4f} in validation"
            )
        if self._writer is not None:
            for part, losses in (("training", training), ("validation", validation)):
                for copy, loss in enumerate(losses.tolist()):
                    self._writer.add_scalar(f"{part}_loss/copy_{copy}", loss, step)
        return -validation

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def of_copy(self, copy: int, best_step: int) -> dict[str, list[float | None]]:
        """Evenly thinned, but with the first, the last and the best point."""
        steps = self._steps[self._steps >= 0].numpy()
        even = np.linspace(0, len(steps) - 1, STORED_POINTS).round().astype(np.int64)
        points = np.union1d(even, np.flatnonzero(steps == best_step))

        def stored(losses: Tensor) -> list[float | None]:
            return [round(loss, 5) if np.isfinite(loss) else None for loss in losses[points, copy].tolist()]

        return {
            "step": steps[points].tolist(),
            "training_loss": stored(self._training),
            "validation_loss": stored(self._validation),
        }
