"""Messages on edges, gathered at their points. A point hears its inward and its outward edges apart."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gyrotrack.kernels.segments import group


class Incidence:
    """The (2, m) `edges` of n `points` in 2 n bags: first by their lower end, then by their higher one."""

    def __init__(self, edges: Tensor, points: int) -> None:
        self.edges, self.points = edges, points
        self.bag = torch.cat([edges[0], edges[1] + points])
        order, self.starts = group(self.bag.int(), 2 * points)
        self.edge = order % max(edges.shape[1], 1)

    def _side_by_side(self, bags: Tensor) -> Tensor:
        return torch.cat(bags.tensor_split(2), 1)

    def maximum(self, messages: Tensor) -> Tensor:
        """(n, 2 w) from (m, w), with 0 for no edge."""
        return self._side_by_side(
            embedding_bag(self.edge, messages, self.starts, mode="max", include_last_offset=True)
        )

    def mean(self, messages: Tensor, weights: Tensor, prior: float) -> tuple[Tensor, Tensor]:
        """Σ weight × message / (`prior` + Σ weight) as (n, 2 w), and Σ weight as (n, 2)."""
        total = weights.new_zeros(2 * self.points).index_add(0, self.bag, weights.repeat(2))[:, None]
        sums = _WeightedSums.apply(messages, weights, self)
        return self._side_by_side(sums / (total + prior)), self._side_by_side(total)


class _WeightedSums(torch.autograd.Function):
    """Keeps no weighted copy of the messages. Its gradient is a gather, where torch's own would sort."""

    @staticmethod
    def forward(context: Any, messages: Tensor, weights: Tensor, bags: Incidence) -> Tensor:
        context.bags = bags
        context.save_for_backward(messages, weights)
        each = weights.index_select(0, bags.edge)
        return embedding_bag(
            bags.edge, messages, bags.starts, mode="sum", per_sample_weights=each, include_last_offset=True
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        messages, weights = context.saved_tensors
        lower, higher = context.bags.bag.tensor_split(2)
        heard = gradient.index_select(0, lower).add_(gradient.index_select(0, higher))
        for_weights = torch.linalg.vecdot(heard, messages)
        return heard.mul_(weights[:, None]), for_weights, None
