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
STEPS_BEFORE_CAPTURE = 3  # compilation and the optimiser's first allocations must be over by then


class Schedule(Settings, frozen=True):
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
    optimizer: torch.optim.Optimizer | None = None,
    max_norm: float | None = 1.0,
    draw: Callable[[int, torch.Generator], None] | None = None,
) -> None:
    """Minimise `loss(step, generator)` over the parameters of `model`, on the device where they are.

    `loss` draws its batch with the generator, which depends on the seed and the step alone. A run that
    resumes from `checkpoint` therefore ends where an unbroken one does. The optimiser is AdamW unless given.

    A loss of shape (copies,) trains independent copies, stacked along each parameter's first dimension.
    Each copy's gradient is clipped to `max_norm` on its own.

    If `draw` instead puts each batch into the same tensors, and `loss` uses neither argument, a GPU replays
    the whole step as one CUDA graph.
    """
    from lightning_fabric import Fabric  # takes seconds, and inference imports this module's settings

    parameters = list(model.parameters())
    device = parameters[0].device
    fabric = Fabric(accelerator=device.type, devices=[device.index] if device.type == "cuda" else 1)
    optimizer = optimizer or torch.optim.AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)
    first = load_checkpoint(checkpoint, model, optimizer) if checkpoint and checkpoint.exists() else 0
    generator, saved_at = torch.Generator(device), time.monotonic()
    rate = optimizer.param_groups[0]["lr"] = torch.zeros((), device=device)

    def update(step: int) -> Tensor:
        optimizer.zero_grad()
        value = loss(step, generator)
        fabric.backward(value.sum())
        if max_norm is not None:
            _clip([p.grad for p in parameters if p.grad is not None], value.numel(), max_norm)
        optimizer.step()
        return value.detach()

    with torch.enable_grad(), torch.cuda.device(device.index if device.type == "cuda" else -1):
        advance = _Replayed(update) if draw and device.type == "cuda" else update
        for step in progress.track(range(first, schedule.steps), label):
            generator.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
            rate.fill_(schedule.rate(step))
            if draw:
                draw(step, generator)
            value = advance(step)
            if step + 1 == schedule.steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                if not value.isfinite().any():
                    raise GyrotrackError(
                        f"{label}: the loss is {value.sum().item()}; lower the learning rate"
                    )
                if checkpoint:
                    save_checkpoint(checkpoint, step + 1, model, optimizer)
                saved_at = time.monotonic()


def _clip(gradients: list[Tensor], copies: int, max_norm: float) -> None:
    norms = torch.cat([gradient.reshape(copies, -1) for gradient in gradients], 1).norm(dim=1)
    factors = (max_norm / norms).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factors.view(-1, *[1] * (gradient.dim() - 1)) if copies > 1 else factors[0])


class _Replayed:
    """Runs `update` as usual at first, on a side stream as capture demands, and then as a CUDA graph."""

    def __init__(self, update: Callable[[int], Tensor]) -> None:
        self.update, self.calls, self.graph = update, 0, torch.cuda.CUDAGraph()
        self.stream = torch.cuda.Stream()

    def __call__(self, step: int) -> Tensor:
        self.calls += 1
        if self.calls <= STEPS_BEFORE_CAPTURE:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.value = self.update(step)
            torch.cuda.current_stream().wait_stream(self.stream)
            return self.value
        if self.calls == STEPS_BEFORE_CAPTURE + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.value = self.update(step)
        self.graph.replay()
        return self.value
