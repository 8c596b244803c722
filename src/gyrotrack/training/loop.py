"""The one training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.ranks import is_rank_zero, world_size
from gyrotrack.core.schedule import Schedule
from gyrotrack.training.checkpoints import load_checkpoint, save_checkpoint
from gyrotrack.training.distributed import fabric_for

if TYPE_CHECKING:
    from lightning_fabric import Fabric

CHECKPOINT_SECONDS = 20.0  # the most work that a kill can cost
STEPS_BEFORE_CAPTURE = 3  # compilation and the optimiser's first allocations must be over by then


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Networks made inside start from weights that depend on the seed alone. Torch's generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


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

    In a team of n processes, each takes one of n successive steps, and their mean gradient makes one update.
    Only the leader's `progress` sees the steps, and may end them early; the others follow its model's buffers.
    """
    parameters = list(model.parameters())
    device = parameters[0].device
    fabric, team = fabric_for(device), world_size()
    optimizer = optimizer or torch.optim.AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)
    first = load_checkpoint(checkpoint, model, optimizer) if checkpoint and checkpoint.exists() else 0
    generator, saved_at = torch.Generator(device), time.monotonic()
    rate = optimizer.param_groups[0]["lr"] = torch.zeros((), device=device)

    def update(step: int) -> Tensor:
        optimizer.zero_grad()
        value = loss(step, generator)
        fabric.backward(value.sum())
        if team > 1:
            value = _average(fabric, parameters, value.detach())
        if max_norm is not None:
            _clip([p.grad for p in parameters if p.grad is not None], value.numel(), max_norm)
        optimizer.step()
        return value.detach()

    with torch.enable_grad(), torch.cuda.device(device.index if device.type == "cuda" else -1):
        advance = _Replayed(update) if draw and device.type == "cuda" and team == 1 else update
        steps = range(first, schedule.steps, team)
        for turn in (
            _in_step(fabric, model, steps, progress, label) if team > 1 else progress.track(steps, label)
        ):
            step = turn + fabric.global_rank
            generator.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
            rate.fill_(schedule.rate(turn))
            if draw:
                draw(step, generator)
            value = advance(step)
            if is_rank_zero() and (turn == steps[-1] or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                if not value.isfinite().any():
                    raise GyrotrackError(
                        f"{label}: the loss is {value.sum().item()}; lower the learning rate"
                    )
                if checkpoint:
                    save_checkpoint(checkpoint, turn + team, model, optimizer)
                saved_at = time.monotonic()


def _in_step(
    fabric: "Fabric", model: nn.Module, steps: range, progress: Progress, label: str
) -> Iterator[int]:
    """The leader's steps in every process. All start from its weights, and have its buffers at each step."""
    coming = iter(progress.track(steps, label) if is_rank_zero() else ())
    shared = dict(model.state_dict())
    fabric.barrier()  # all have read the checkpoint before the leader can write the next
    while True:
        step, values = fabric.broadcast((next(coming, None), {n: t.cpu() for n, t in shared.items()}))
        for name, tensor in shared.items():
            tensor.copy_(values[name])
        if step is None:
            return
        yield step
        shared = {name: buffer.detach() for name, buffer in model.named_buffers()}


def _average(fabric: "Fabric", parameters: list[nn.Parameter], loss: Tensor) -> Tensor:
    """Replace each gradient by the team's mean, in one exchange, and return the mean loss."""
    used = loss.new_tensor([p.grad is not None for p in parameters])
    pieces = [used, loss, *(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)]
    mean = cast(Tensor, fabric.all_reduce(torch.cat([piece.flatten() for piece in pieces])))
    used, mean_loss, *gradients = mean.split([piece.numel() for piece in pieces])
    for parameter, gradient, share in zip(parameters, gradients, used.tolist(), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(gradient.view_as(parameter)) if share else None
    return mean_loss.view_as(loss)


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
