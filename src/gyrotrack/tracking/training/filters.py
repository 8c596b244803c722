"""Teaching the filters of doublets and of triplets."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, draw, thin
from gyrotrack.tracking.training.labelled import LabelledHits

Stage = Callable[[LabelledHits], tuple[LabelledHits, Tensor, Features]]


def train_filter(network: MLP, candidates: Stage, price: float, context: StageContext) -> None:
    """`candidates` gives an event's reordered pool, its candidates' hits (k, m), and their features.

    False candidates are weighted by the price, so that the network spends itself where the cut will be.
    """

    def sample(event: LabelledHits, generator: torch.Generator) -> tuple[Tensor, ...]:
        event, hits, features = candidates(event)
        true = event.is_true(hits)
        rows, weight = thin(context.quota / torch.where(true, 3 * true.sum(), 1.5 * (~true).sum()), generator)
        weight *= torch.where(true[rows], event.worth[hits[:, rows]].mean(0), price)
        return features.table()[rows], true[rows].float(), weight

    x, true, weight = context.collect(sample)
    if not true.any():
        raise NothingToLearn(context.name)
    weight /= weight.mean()
    network.standardise(x)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw(len(x), context.settings.filters.batch, generator)
        logit = network(x.index_select(0, rows))[:, 0] - math.log(price)
        return binary_cross_entropy_with_logits(logit, true[rows], weight[rows])

    context.fit(network, loss, context.settings.filters)
