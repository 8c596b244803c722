"""Training the filters of doublets and of triplets.

True candidates are weighted by what finding them is worth, and false ones by the stage's price. The network then
spends itself where the cut will be, and its output is the logarithm that inference compares with the price.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, thin
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.training.loop import draw_rows

TRUE_SHARE = 1 / 3  # of the samples, however rare true candidates are


class FilterInput(NamedTuple):
    """An event in the order that a round gives its hits, with the `hits` (k, m) and features of its candidates."""

    event: LabelledHits
    hits: Tensor
    features: Features


class FilterSamples(NamedTuple):
    features: Tensor
    is_true: Tensor
    weight: Tensor


def train_filter(
    network: MLP, candidates: Callable[[LabelledHits], FilterInput], price: float, context: StageContext
) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> FilterSamples:
        event, hits, features = candidates(event)
        is_true = event.is_true(hits)
        rarity = torch.where(is_true, is_true.sum() / TRUE_SHARE, (~is_true).sum() / (1 - TRUE_SHARE))
        rows, weight = thin(context.samples_per_event / rarity, generator)
        weight *= torch.where(is_true[rows], event.weight[hits[:, rows]].mean(0), price)
        return FilterSamples(features.table()[rows], is_true[rows].float(), weight)

    def loss(samples: FilterSamples, step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(samples.weight), schedule.batch, generator)
        logit = network(samples.features.index_select(0, rows))[:, 0] - math.log(price)
        return binary_cross_entropy_with_logits(logit, samples.is_true[rows], samples.weight[rows])

    schedule = context.settings.filters
    training, held_out = context.collect(sample)
    if not training.is_true.any():
        raise NothingToLearn(context.name)
    training.weight.div_(training.weight.mean())
    network.standardise(training.features)
    context.fit_best(network, loss, training, held_out, schedule)
