"""How far training has come, and its learning curve. Both are held in tensors, so that checkpoints carry them."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import TrainingSettings
from gyrotrack.clustering.training.losses import LOSSES
from gyrotrack.training.hooks import Hook


class TrainingClock(Hook):
    """Ends training when its steps or its minutes are used up. It also holds the gate of the Transformer."""

    def __init__(self, plan: TrainingSettings) -> None:
        self.plan = plan
        self.minutes = torch.tensor(0.0, dtype=torch.float64)
        self.gate_open = torch.tensor(False)

    def shared_state(self) -> dict[str, Tensor]:
        return {"minutes": self.minutes, "gate_open": self.gate_open}

    def on_start(self, step: int) -> None:
        self._read_at = time.monotonic()

    def after_step(self, step: int, loss: Tensor) -> bool:
        now = time.monotonic()
        self.minutes.add_((now - self._read_at) / 60)
        self._read_at = now
        return self.share_done(step) >= 1

    def share_done(self, step: int) -> float:
        """The share of training that is over after `step` steps."""
        by_time = float(self.minutes) / self.plan.minutes if self.plan.minutes else 0
        return min(max(step / self.plan.steps, by_time), 1)


class LearningCurve(Hook):
    """A row for each validation: step, minutes, mean losses, its `figures`, and each layer's gradient."""

    def __init__(self, network: HyperTrack, rows: int, figures: Sequence[str]) -> None:
        self._layers = {name: part for name, part in network.named_modules() if isinstance(part, nn.Linear)}
        self.columns = [
            "step",
            "minutes",
            *(f"loss {name}" for name in LOSSES),
            *figures,
            *(f"gradient {name}" for name in self._layers),
        ]
        self.rows = torch.zeros(rows, len(self.columns))
        self.recorded = torch.tensor(0)
        # Since the last row. They stay on the network's device, so that no step waits for a GPU.
        self._loss_sums = torch.zeros(len(LOSSES), device=network.device)
        self._loss_steps = torch.zeros(len(LOSSES), device=network.device)

    def state(self) -> dict[str, Tensor]:
        return {
            "rows": self.rows,
            "recorded": self.recorded,
            "loss_sums": self._loss_sums,
            "loss_steps": self._loss_steps,
        }

    def add_losses(self, losses: Tensor) -> None:
        """The first few of `LOSSES`, of one step."""
        self._loss_sums[: len(losses)] += losses.detach()
        self._loss_steps[: len(losses)] += 1

    def record(self, step: int, minutes: float, figures: Sequence[float]) -> dict[str, float]:
        """Add a row, and return it by column."""
        losses = (self._loss_sums / self._loss_steps.clamp(min=1)).tolist()
        gradients = (layer.weight.grad for layer in self._layers.values())
        gradient_sizes = [0.0 if gradient is None else float(gradient.abs().mean()) for gradient in gradients]
        row = [step, minutes, *losses, *figures, *gradient_sizes]
        self.rows[self.recorded] = torch.tensor(row)
        self.recorded.add_(1)
        self._loss_sums.zero_()
        self._loss_steps.zero_()
        return dict(zip(self.columns, row, strict=True))

    def table(self) -> dict[str, list[float]]:
        """Each column, to the digits that a plot needs."""
        columns = dict(zip(self.columns, self.rows[: self.recorded].T.tolist(), strict=True))
        rounded = {name: [float(f"{value:.4g}") for value in values] for name, values in columns.items()}
        return rounded | {"step": columns["step"]}
