"""The sieve's stages, each a tiny network and a cut.

1. Candidate pairs stream through a filter, so that they are never all in memory.
2. Each remaining pair chooses its best continuations at either end (`arms`), which makes triplets.
3. A filter scores each triplet alone (`triplets`), and then in rounds among its `surroundings`.
4. The likely triplets' edges are the starting graph (`edges`).

A cut drops what lies below nearly all true examples. In a crowded cloud it rises further, until the stage is within
its budget for each point. So time and memory grow with the number of points, once the candidates are scored.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.clustering.sieve.arms import TANGENT_OUTPUTS, Arms, arms_of, chosen_arms, continuations
from gyrotrack.clustering.sieve.edges import edges_of
from gyrotrack.clustering.sieve.steps import STEP_FEATURES, SievedPoints, step_features
from gyrotrack.clustering.sieve.surroundings import SURROUNDING_FEATURES, surroundings
from gyrotrack.clustering.sieve.triplets import (
    TRIPLET_FEATURES,
    SievedTriplets,
    likelier_than,
    triplet_features,
    triplets_of,
)
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.nn.mlp import MLP

# For each point of a cloud.
PAIR_BUDGET = 24
TRIPLET_BUDGET = 32

ROUNDS = 3
LEAST_LOGIT = -5.0  # of a triplet that goes on to the next round
LEAST_FINAL_LOGIT = -3.5  # and of one whose edges go on to the GNN


def cut_for(scores: Tensor, floor: float, budget: int) -> float:
    """The least cut from `floor` up that no more than `budget` of the (m,) `scores` exceed."""
    above = scores.numpy()[scores.numpy() > floor]
    if len(above) <= budget:
        return floor
    return float(np.partition(above, -budget - 1)[-budget - 1])


class Sieve(nn.Module):
    """It runs on the CPU, and without gradients. Training sets the two floors, below which the first cuts never go."""

    def __init__(self) -> None:
        super().__init__()
        self.pair_filter = MLP(STEP_FEATURES, 32, 16, 1)
        self.tangents = MLP(STEP_FEATURES, 32, 16, TANGENT_OUTPUTS)
        self.triplet_filter = MLP(TRIPLET_FEATURES, 32, 16, 1)
        self.rounds = nn.ModuleList(
            MLP(TRIPLET_FEATURES + SURROUNDING_FEATURES, 64, 32, 1) for _ in range(ROUNDS)
        )
        self.pair_floor = nn.Buffer(torch.tensor(-math.inf))
        self.continuation_floor = nn.Buffer(torch.tensor(-math.inf))

    @torch.no_grad()
    def forward(self, points: SievedPoints, candidates: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """`edges_of` one cloud, from one or more blocks of (2, k) int32 pairs, lower point first."""
        triplets = self.triplets(points, candidates)
        for network in self.rounds:
            triplets = next_round(network, triplets)
        return edges_of(likelier_than(triplets, LEAST_FINAL_LOGIT), len(points.x))

    def pairs(self, points: SievedPoints, candidates: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The (2, m) pairs that pass the filter, and their (m,) logits."""
        budget = PAIR_BUDGET * len(points.x)
        cut = float(self.pair_floor)
        kept = []
        for block in candidates:
            kept.append(_above(block, self.pair_filter(step_features(points, *block))[:, 0], cut))
            if sum(len(logits) for _, logits in kept) > 2 * budget:
                best, cut = _within_budget(kept, cut, budget)
                kept = [best]
        return _within_budget(kept, cut, budget)[0]

    def arms(self, points: SievedPoints, candidates: Iterable[Tensor]) -> Arms:
        return arms_of(points, *self.pairs(points, candidates), self.tangents)

    def continued(self, arms: Arms) -> Tensor:
        """(2, t): the two arms of each triplet that is worth scoring."""
        partner, score = continuations(arms)
        budget = TRIPLET_BUDGET * (len(arms.starts) - 1)
        return chosen_arms(
            arms, partner, score > cut_for(score.flatten(), float(self.continuation_floor), budget)
        )

    def triplets(self, points: SievedPoints, candidates: Iterable[Tensor]) -> SievedTriplets:
        """Those that pass their filter, before the first round."""
        arms = self.arms(points, candidates)
        both = self.continued(arms)
        logits = self.triplet_filter(triplet_features(points, arms, both))[:, 0]
        return triplets_of(points, arms, *_above(both, logits, LEAST_LOGIT))


def next_round(network: nn.Module, triplets: SievedTriplets) -> SievedTriplets:
    """The network's answer is added to each logit."""
    every_row = torch.arange(len(triplets.logit), dtype=torch.int32)
    logit = triplets.logit + network(triplets.features, surroundings(triplets, every_row))[:, 0]
    return likelier_than(triplets._replace(logit=logit), LEAST_LOGIT)


def _above(columns: Tensor, logits: Tensor, cut: float) -> tuple[Tensor, Tensor]:
    rows = where(logits > cut)
    return take_columns(columns, rows), logits.index_select(0, rows)


def _within_budget(
    blocks: list[tuple[Tensor, Tensor]], floor: float, budget: int
) -> tuple[tuple[Tensor, Tensor], float]:
    """The best of several blocks of pairs and their logits as one block, and the cut that chose them."""
    pairs, logits = (torch.cat(parts, -1) for parts in zip(*blocks, strict=True))
    cut = cut_for(logits, floor, budget)
    return _above(pairs, logits, cut), cut
