"""Aggregating the messages on edges at their points.

An edge stands once, from the point nearer the origin to the further one. A point aggregates its outward and its
inward edges apart, which tells it on which side its neighbours lie.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gyrotrack.kernels.segments import group


class Incidence:
    """The (2, m) `edges` of n `points` in 2 n bags: bag p has p's outward edges, and bag n + p its inward ones.

    `bag` (2 m,) holds the two bags of each edge. Bag b's edges are `edge[starts[b]:starts[b + 1]]`.
    """

    def __init__(self, edges: Tensor, points: int) -> None:
        self.edges = edges
        self.points = points
        self.bag = torch.cat([edges[0], edges[1] + points])
        order, self.starts = group(self.bag.int(), 2 * points)
        self.edge = order % max(edges.shape[1], 1)

    def degrees(self) -> Tensor:
        """(n, 2): how many outward and inward edges each point has."""
        return self.starts.diff().view(2, -1).T

    def maximum(self, messages: Tensor) -> Tensor:
        """(n, 2 w) from (m, w), with 0 for no edge."""
        maxima = embedding_bag(self.edge, messages, self.starts, mode="max", include_last_offset=True)
        return _by_point(maxima)

    def mean(self, messages: Tensor, weights: Tensor, prior: float) -> tuple[Tensor, Tensor]:
        """Σ weight × message / (`prior` + Σ weight) as (n, 2 w), and Σ weight as (n, 2)."""
        total = weights.new_zeros(2 * self.points).index_add(0, self.bag, weights.repeat(2))[:, None]
        sums = _WeightedSums.apply(messages, weights, self)
        return _by_point(sums / (total + prior)), _by_point(total)


def _by_point(bags: Tensor) -> Tensor:
    """(n, 2 w) from (2 n, w): each point's two bags side by side."""
    return torch.cat(bags.tensor_split(2), 1)


class _WeightedSums(torch.autograd.Function):
    """Σ weight × message in each bag, with no weighted copy of the messages.

    The gradient is written out because it is only a gather, where torch's own for `embedding_bag` would sort.
    """

    @staticmethod
    def forward(context: Any, messages: Tensor, weights: Tensor, incidence: Incidence) -> Tensor:
        context.incidence = incidence
        context.save_for_backward(messages, weights)
        return embedding_bag(
            incidence.edge,
            messages,
            incidence.starts,
            mode="sum",
            per_sample_weights=weights.index_select(0, incidence.edge),
            include_last_offset=True,
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        messages, weights = context.saved_tensors
        outward, inward = context.incidence.bag.tensor_split(2)
        at_edges = gradient.index_select(0, outward).add_(gradient.index_select(0, inward))
        for_weights = torch.linalg.vecdot(at_edges, messages)
        for_messages = at_edges.mul_(weights[:, None])
        return for_messages, for_weights, None
