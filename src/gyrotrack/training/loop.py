"""The one training loop, which every network in the package learns through.

A trainer supplies the model and a loss; the loop supplies the optimiser, the learning rate, checkpoints and the
work of several processes. Each batch depends only on the seed and the step's number, never on what came before.
That is why a resumed training ends where an unbroken one does, and why processes can share out the steps.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import is_rank_zero, rank, world_size
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.training.checkpoints import load_checkpoint, save_checkpoint
from gyrotrack.training.collectives import average_gradients, barrier, broadcast
from gyrotrack.training.hooks import Hook

CHECKPOINT_SECONDS = 20.0  # the most work that a kill can cost
STEPS_BEFORE_CAPTURE = 3  # compilation and the optimiser's first allocations must be over by then


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Networks made inside start from weights that depend on the seed alone. Torch's generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def draw_rows(count: int, size: int, generator: torch.Generator) -> Tensor:
    """`size` random rows out of `count`, on the generator's device."""
    return torch.randint(count, (size,), generator=generator, device=generator.device)


def fit(
    model: nn.Module,
    loss: Callable[[int, torch.Generator], Tensor],
    schedule: Schedule,
    *,
    seed: int,
    label: str,
    hooks: Sequence[Hook] = (),
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
    open_ended: bool = False,
    optimizer: torch.optim.Optimizer | None = None,
    max_norm: float | None = 1.0,
    draw: Callable[[int, torch.Generator], None] | None = None,
) -> int:
    """Minimise a loss over the parameters of `model`, on the device where they are.

    With a world size of n, each rank takes one of n successive steps, and their mean gradient makes one update.
    Every step of the schedule is taken once. Before each, all ranks get rank 0's buffers.

    Parameters
    ----------
    model
        It is changed in place.
    loss
        `loss(step, generator)` draws its batch with the generator, which depends on `seed` and the step alone.
        A loss of shape (copies,) trains independent copies, stacked along each parameter's first dimension.
    schedule
        The number of steps, and the learning rate at each.
    seed
        Of the batches.
    label
        Names this training in progress bars and errors.
    hooks
        Called between steps, in this order. Any of them can end the training.
    checkpoint
        A file to save to now and then, and to resume from. A resumed run ends where an unbroken one does.
    progress
        Counts the steps.
    open_ended
        A hook will end the training long before the schedule does, so `progress` is given no total.
    optimizer
        AdamW unless given.
    max_norm
        Each copy's gradient is clipped to this on its own.
    draw
        If `draw(step, generator)` puts each batch into the same tensors, and `loss` uses neither of its
        arguments, a GPU replays the whole step as one CUDA graph.

    Returns
    -------
    The number of steps taken, those before a resumption included.

    Example
    -------
    >>> model = nn.Linear(2, 1)
    >>> def loss(step, generator):
    ...     x = torch.randn(64, 2, generator=generator)
    ...     return (model(x)[:, 0] - x.sum(1)).square().mean()
    >>> fit(model, loss, Schedule(steps=200), seed=0, label="a sum")
    200
    """
    parameters = list(model.parameters())
    device = parameters[0].device
    optimizer = optimizer or torch.optim.AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)
    generator = torch.Generator(device)
    stop = torch.tensor(False)  # a tensor, so that checkpoints and broadcasts carry it
    state = {"stop": stop} | _hook_state(hooks)
    done = 0
    if checkpoint and checkpoint.exists():
        done = load_checkpoint(checkpoint, model, optimizer, state)
    barrier()  # all have read the checkpoint before rank 0 can write the next
    learning_rate = torch.zeros((), device=device)  # a tensor, so that a CUDA graph sees it change
    for group in optimizer.param_groups:
        group["lr"] = learning_rate

    def update(first_step: int) -> Tensor:
        """One move of the weights, from a step of each rank. At the schedule's end, some ranks have none left."""
        optimizer.zero_grad()
        busy_ranks = min(world_size(), schedule.steps - first_step)
        is_busy = rank() < busy_ranks
        if is_busy:
            value = loss(first_step + rank(), generator)
            value.sum().backward()
            value = value.detach()
        if world_size() > 1:
            value = average_gradients(parameters, value if is_busy else None, busy_ranks)
        if max_norm is not None:
            _clip_gradients(parameters, value.numel(), max_norm)
        optimizer.step()
        return value

    own_hooks = hooks if is_rank_zero() else ()
    with torch.no_grad(), torch.cuda.device(device if device.type == "cuda" else -1):
        for hook in own_hooks:
            hook.on_start(done)
        broadcast([*model.state_dict().values(), *state.values()])

        replayable = draw is not None and device.type == "cuda" and world_size() == 1
        advance = _GraphReplay(update) if replayable else update
        first_steps: Iterable[int] = range(done, done if stop else schedule.steps, world_size())
        if open_ended:
            first_steps = (step for step in first_steps)  # a generator has no length for the bar to show
        saved_at = time.monotonic()
        for first_step in progress.track(first_steps, label):
            step = first_step + rank()
            generator.manual_seed(_batch_seed(seed, step))
            learning_rate.fill_(schedule.rate(first_step))
            if draw and step < schedule.steps:
                draw(step, generator)
            with torch.enable_grad():
                value = advance(first_step)
            done = min(first_step + world_size(), schedule.steps)

            for hook in own_hooks:
                if hook.after_step(done, value):
                    stop.fill_(True)
            is_last = done == schedule.steps or bool(stop)
            if is_rank_zero() and (is_last or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                _check_finite(value, label)  # only here, since it makes the CPU wait for a GPU
                if checkpoint:
                    save_checkpoint(checkpoint, done, model, optimizer, state)
                saved_at = time.monotonic()
            if world_size() > 1:
                shared = [tensor for hook in hooks for tensor in hook.shared_state().values()]
                broadcast([stop, *model.buffers(), *shared])
            if stop:
                break

        for hook in own_hooks:
            hook.on_end(done)
        broadcast([*model.state_dict().values(), *state.values()])
    return done


def _batch_seed(seed: int, step: int) -> int:
    """Mixed, so that seed 1 at step 0 has nothing in common with seed 0 at step 1."""
    return int(np.random.SeedSequence([seed, step]).generate_state(1)[0])


def _hook_state(hooks: Sequence[Hook]) -> dict[str, Tensor]:
    return {
        f"hook{index}.{name}": tensor
        for index, hook in enumerate(hooks)
        for name, tensor in (hook.state() | hook.shared_state()).items()
    }


def _check_finite(loss: Tensor, label: str) -> None:
    """A stack goes on for as long as one of its copies is sound."""
    if not loss.isfinite().any():
        raise GyrotrackError(f"{label}: the loss is {loss.sum().item()}; lower the learning rate")


def _clip_gradients(parameters: list[nn.Parameter], copies: int, max_norm: float) -> None:
    """As torch's `clip_grad_norm_`, but for each copy on its own, so that a wild one cannot slow the others."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norms = torch.cat([gradient.reshape(copies, -1) for gradient in gradients], 1).norm(dim=1)
    factors = (max_norm / norms).clamp(max=1)
    for gradient in gradients:
        if copies == 1:  # its parameters have no first dimension of copies
            gradient.mul_(factors[0])
        else:
            gradient.mul_(factors.view(copies, *[1] * (gradient.dim() - 1)))


class _GraphReplay:
    """Runs `update` as usual at first, on a side stream as capture demands, and then as a CUDA graph."""

    def __init__(self, update: Callable[[int], Tensor]) -> None:
        self.update = update
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()
        self.stream = torch.cuda.Stream()

    def __call__(self, step: int) -> Tensor:
        self.calls += 1
        if self.calls <= STEPS_BEFORE_CAPTURE:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.loss = self.update(step)
            torch.cuda.current_stream().wait_stream(self.stream)
            return self.loss
        if self.calls == STEPS_BEFORE_CAPTURE + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.update(step)
        self.graph.replay()
        return self.loss
