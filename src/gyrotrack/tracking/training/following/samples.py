"""What the stages of the general pass learn from, and the loss that most of them share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.core.settings import Schedule
from gyrotrack.nn.mlp import MLP
from gyrotrack.tracking.following.general import VoxelledHits
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.training.loop import draw_rows


class LabelledBatch(NamedTuple):
    """A batch of events, and its truth in the batch's order."""

    batch: VoxelledHits
    paths: TruePaths


@dataclass(frozen=True)
class StageBatches:
    """A stage learns from the `training` ones, and keeps the step that does best on those `held_out`."""

    training: Sequence[LabelledBatch]
    held_out: Sequence[LabelledBatch]
    context: StageContext

    @property
    def hits(self) -> int:
        return sum(each.batch.size for each in self.training)

    def named(self, stage: str) -> "StageBatches":
        return StageBatches(self.training, self.held_out, self.context.named(stage))

    def sample(self, of: Callable[[LabelledBatch], Sequence[Tensor]]) -> tuple[list[Tensor], list[Tensor]]:
        """The tables that `of` gives for each batch, joined: for training, and for validation."""
        training = self.context.progress.track(self.training, f"{self.context.name}: sampling")
        parts = [[of(each) for each in batches] for batches in (training, self.held_out)]
        first, second = ([torch.cat(tables) for tables in zip(*part, strict=True)] for part in parts)
        return first, second


def classification_loss(
    network: MLP, samples: Sequence[Tensor], batch: int, generator: torch.Generator, offset: float = 0.0
) -> Tensor:
    """`samples` are features and labels. `offset` is the logarithm of how much they overstate the true ones."""
    features, is_true = samples[:2]
    rows = draw_rows(len(is_true), batch, generator)
    logit = network(features.index_select(0, rows))[:, 0] + offset
    return binary_cross_entropy_with_logits(logit, is_true[rows].float())


def train_classifier(
    network: MLP,
    samples: tuple[list[Tensor], list[Tensor]],
    schedule: Schedule,
    context: StageContext,
    offset: float = 0.0,
) -> None:
    """With no samples at all, the network is made to answer no."""
    training, held_out = samples
    if not len(training[0]):
        network.layers[-1].weight.zero_()
        network.layers[-1].bias.fill_(-10)
        return

    def loss(given: Sequence[Tensor], step: int, generator: torch.Generator) -> Tensor:
        return classification_loss(network, given, schedule.batch, generator, offset)

    network.standardise(training[0])
    context.fit_best(network, loss, training, held_out if len(held_out[0]) else None, schedule)
