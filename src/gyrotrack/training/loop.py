"""The one training loop."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import Settings
from gyrotrack.training.checkpoints import load_checkpoint, save_checkpoint

CHECKPOINT_SECONDS = 20.0  # the most work that a kill can cost
WARM_UP = 0.05  # share of the steps over which the learning rate rises


class Schedule(Settings):
    """How long and how fast one network learns."""

    steps: Annotated[int, msgspec.Meta(ge=1)] = 1500
    batch: Annotated[int, msgspec.Meta(ge=1)] = 4096
    learning_rate: Annotated[float, msgspec.Meta(gt=0)] = 1e-2
    weight_decay: Annotated[float, msgspec.Meta(ge=0)] = 1e-3

    def rate(self, step: int) -> float:
        """A linear warm-up, then half a cosine down to zero."""
        done = (step + 1) / (self.steps + 1)
        return self.learning_rate * min(done / WARM_UP, 0.5 + 0.5 * math.cos(math.pi * done))


def fit(
    model: nn.Module,
    loss: Callable[[int, torch.Generator], Tensor],
    schedule: Schedule,
    *,
    seed: int,
    label: str,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> None:
    """Minimise `loss(step, generator)` over the parameters of `model`, on the device where they are.

    `loss` draws its batch with the generator, which depends on the seed and the step alone. A run that
    resumes from `checkpoint` therefore ends where an unbroken one does.
    """
    from lightning_fabric import Fabric  # takes seconds, and inference imports this module's settings

    device = next(model.parameters()).device
    fabric = Fabric(accelerator=device.type, devices=[device.index] if device.type == "cuda" else 1)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=schedule.weight_decay, fused=True)
    first = load_checkpoint(checkpoint, model, optimizer) if checkpoint and checkpoint.exists() else 0
    generator, saved_at = torch.Generator(device), time.monotonic()
    with torch.enable_grad():
        for step in progress.track(range(first, schedule.steps), label):
            generator.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
            optimizer.param_groups[0]["lr"] = schedule.rate(step)
            optimizer.zero_grad()
            value = loss(step, generator)
            fabric.backward(value)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if step + 1 == schedule.steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                if not value.isfinite():
                    raise GyrotrackError(f"{label}: the loss is {value.item()}; lower the learning rate")
                if checkpoint:
                    save_checkpoint(checkpoint, step + 1, model, optimizer)
                saved_at = time.monotonic()
