"""What happens between the steps of the training loop: validation, early stopping, keeping the best step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Hook:
    """Base of what `loop.fit` calls between steps. A subclass overrides the methods that it needs.

    The methods run without gradients, and in a distributed training on rank 0 alone. They run outside any CUDA
    graph, but must change tensors in place, since a graph holds on to their addresses.
    """

    def state(self) -> dict[str, Tensor]:
        """The tensors that checkpoints store, and restore in place. All ranks have them once training ends."""
        return {}

    def shared_state(self) -> dict[str, Tensor]:
        """The tensors that the loss reads, which rank 0 therefore sends to all ranks before every step."""
        return {}

    def on_start(self, step: int) -> None:
        """Called before the first step. `step` is 0, or the number of steps that a checkpoint had behind it."""

    def after_step(self, step: int, loss: Tensor) -> bool:
        """Called once `step` steps are done; True ends the training.

        With n processes `step` grows by n at a time, so test it with >= and not with %.
        """
        return False

    def on_end(self, step: int) -> None:
        """Called after the last step. It comes after the last checkpoint, so a resumed run calls it again."""


class KeepBest(Hook):
    """Validates every so often and after the last step, and leaves the model with its best weights.

    Parameters
    ----------
    model
        What is trained. Its parameters are kept, and its buffers too unless it is a stack of copies.
    validate
        From the number of steps done to a score, higher being better: a number, or shape (copies,).
        NaN is never best, and of equal scores the later one is.
    every
        Steps between validations.
    copies
        How many independent copies are stacked along each parameter's first dimension. Each keeps its own best.
    patience
        End the training after this many validations in a row in which no copy improved.
    include_start
        Validate the weights that the training starts from too, so that it cannot make them worse.

    Attributes
    ----------
    best_score, best_step
        Shape (copies,). A copy that never had a score has -inf and -1, and keeps its last weights.

    Example
    -------
    >>> best = KeepBest(model, lambda step: accuracy(model), every=100)
    >>> fit(model, loss, schedule, seed=0, label="tagger", hooks=[best])
    >>> int(best.best_step)
    """

    def __init__(
        self,
        model: nn.Module,
        validate: Callable[[int], float | Tensor],
        every: int,
        *,
        copies: int = 1,
        patience: int | None = None,
        include_start: bool = False,
    ) -> None:
        self.validate = validate
        self.every = every
        self.copies = copies
        self.patience = patience
        self.include_start = include_start
        self.best_score = torch.full((copies,), -torch.inf, dtype=torch.float64)
        self.best_step = torch.full((copies,), -1)
        self._validated_step = torch.tensor(0)
        self._validations_without_gain = torch.tensor(0)
        self._weights = [*model.parameters(), *(model.buffers() if copies == 1 else ())]
        self._best_weights = [weight.detach().clone() for weight in self._weights]

    def state(self) -> dict[str, Tensor]:
        return {
            "best_score": self.best_score,
            "best_step": self.best_step,
            "validated_step": self._validated_step,
            "validations_without_gain": self._validations_without_gain,
            **{f"best_weights.{index}": weight for index, weight in enumerate(self._best_weights)},
        }

    def on_start(self, step: int) -> None:
        if self.include_start and step == 0:
            self._validate(step)

    def after_step(self, step: int, loss: Tensor) -> bool:
        if step // self.every > int(self._validated_step) // self.every:
            self._validate(step)
        return self.patience is not None and int(self._validations_without_gain) >= self.patience

    def on_end(self, step: int) -> None:
        if step > int(self._validated_step):
            self._validate(step)
        self._copy(self._best_weights, self._weights, self.best_step >= 0)

    def _validate(self, step: int) -> None:
        score = torch.as_tensor(self.validate(step), dtype=torch.float64).cpu().reshape(self.copies)
        if (score > self.best_score).any():
            self._validations_without_gain.zero_()
        else:
            self._validations_without_gain.add_(1)
        is_best = score >= self.best_score
        self.best_score[is_best] = score[is_best]
        self.best_step[is_best] = step
        self._validated_step.fill_(step)
        self._copy(self._weights, self._best_weights, is_best)

    def _copy(self, sources: list[Tensor], targets: list[Tensor], chosen: Tensor) -> None:
        """Copy the weights of the `chosen` (copies,) in place."""
        for source, target in zip(sources, targets, strict=True):
            if chosen.all():
                target.copy_(source)
            elif chosen.any():
                target[chosen] = source[chosen]
