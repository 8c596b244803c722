"""What training has done so far. It is held in tensors, so that checkpoints carry it."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import TrainingSettings
from gyrotrack.clustering.training.losses import LOSSES


class History(nn.Module):
    """A row for each record: step, minutes, mean losses, the `figures` of validation, and gradient sizes."""

    def __init__(self, network: HyperTrack, settings: TrainingSettings, figures: Sequence[str]) -> None:
        super().__init__()
        self.network, self.settings, self._clock = network, settings, time.monotonic()
        gradients = [f"gradient {name}" for name in self._linear_layers()]
        self.columns = ["step", "minutes", *(f"loss {name}" for name in LOSSES), *figures, *gradients]
        self.rows = nn.Buffer(torch.zeros(settings.records, len(self.columns)))
        self.recorded, self.gate_open = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.tensor(False))
        self.minutes = nn.Buffer(torch.tensor(0.0, dtype=torch.float64))
        self.losses = nn.Buffer(torch.zeros(2, len(LOSSES), device=network.device))

    def _linear_layers(self) -> dict[str, nn.Linear]:
        return {name: part for name, part in self.network.named_modules() if isinstance(part, nn.Linear)}

    def tick(self) -> None:
        self.minutes.add_((time.monotonic() - self._clock) / 60)
        self._clock = time.monotonic()

    def done(self, step: int) -> float:
        """The share of training that is over after `step` steps."""
        by_clock = float(self.minutes) / self.settings.minutes if self.settings.minutes else 0
        return min(max(step / self.settings.steps, by_clock), 1)

    def is_due(self, step: int) -> bool:
        return self.done(step) * self.settings.records >= int(self.recorded) + 1

    def add(self, losses: Tensor) -> None:
        """The first few of `LOSSES`, of one step."""
        self.losses[0, : len(losses)] += losses.detach()
        self.losses[1, : len(losses)] += 1

    def record(self, step: int, figures: Sequence[float]) -> dict[str, float]:
        gradients = (layer.weight.grad for layer in self._linear_layers().values())
        sizes = [0.0 if gradient is None else float(gradient.abs().mean()) for gradient in gradients]
        losses = (self.losses[0] / self.losses[1].clamp(min=1)).tolist()
        row = [step, float(self.minutes), *losses, *figures, *sizes]
        self.rows[self.recorded] = torch.tensor(row)
        self.recorded.add_(1)
        self.losses.zero_()
        return dict(zip(self.columns, row, strict=True))

    def table(self) -> dict[str, list[float]]:
        """Each column, to the digits that a plot needs."""
        columns = zip(self.columns, self.rows[: self.recorded].T.tolist(), strict=True)
        return {
            name: [v if name == "step" else float(f"{v:.4g}") for v in values] for name, values in columns
        }
