"""SuperEdgeConv (the slides' equation 1), a block of edges at a time."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from gyrotrack.clustering.networks.pooling import Incidence
from gyrotrack.kernels.launch import empty
from gyrotrack.kernels.threads import parallel, use_threads
from gyrotrack.nn.mlp import MLP

Aggregation = Literal["mean", "max", "attention"]

# Edges in a block.
CPU_BLOCK = 4096  # fits a core's cache
CPU_TRAINING_BLOCK = 65_536  # activations up to this size are cheaper to keep than to compute again
GPU_BLOCK = 2_000_000  # fills a GPU

# Added to the sum of a point's weights.
ATTENTION_PRIOR = 0.3  # an empty message of this weight, which wins where all edges are unlikely
MEAN_PRIOR = 1e-9  # only keeps a point with no edge from dividing by 0


def over_edges(
    function: Callable[..., Tensor], edges: Tensor, *states: Tensor, width: int, out: Tensor | None = None
) -> Tensor:
    """(m, width): `function(lower, higher, *states)` on blocks of the (2, m) `edges` and of (m, w) `states`.

    Without gradients the result may overwrite a state, given as `out`. With them, a graph of several blocks
    keeps none of their activations, and computes them again on the way back.
    """
    is_training = torch.is_grad_enabled()
    if not edges.is_cpu:
        size = GPU_BLOCK
    elif is_training:
        size = CPU_TRAINING_BLOCK
    else:
        size = CPU_BLOCK

    if is_training and edges.shape[1] <= size:
        return function(*edges, *states).float()
    blocks = list(zip(*(part.split(size) for part in (*edges, *states)), strict=True))
    if is_training:
        return torch.cat([checkpoint(function, *block, use_reentrant=False).float() for block in blocks])

    result = empty((edges.shape[1], width), torch.float32, edges.device) if out is None else out

    def fill(start: int, stop: int) -> None:
        result[start:stop] = function(*blocks[start // size])

    # A block stays in one core's cache, so the threads share out the blocks and torch does not split them.
    with use_threads(None if edges.is_cpu else 1, torch_count=1):
        parallel(fill, len(result), size, even=True)
    return result


class SuperEdgeConv(nn.Module):
    """One round of message passing between points' states x and edges' states e.

    The message of the edge (i, j) is MLP([xi, xi - xj, xi ⊙ xj, e]), and is added to e. Each point aggregates
    the new e of its edges, and updates x. With `attention`, e's first number is the logit of its weight.

    The MLP's first layer is split by input: `ends` holds the terms that are linear in xi and xj, and runs once
    for each point, not for each edge; `product` reads xi ⊙ xj, and `edge` reads e. `message` is its second layer.
    """

    def __init__(self, width: int, aggregation: Aggregation) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.norm = nn.LayerNorm(width)
        self.ends = nn.Linear(width, 2 * width)
        self.product = nn.Linear(width, width, bias=False)
        self.edge = nn.Linear(width, width, bias=False)
        self.message = nn.Linear(width, width)
        # It reads x, the outward and the inward aggregate, and the total weight of each.
        self.update = MLP(3 * width + 2, width, width, residual=True)

    def forward(self, x: Tensor, e: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        """The next states of points (n, width) and edges (m, width). Without gradients, `e` is overwritten."""
        normalised = self.norm(x).float()
        as_lower, as_higher = (part.float().contiguous() for part in self.ends(normalised).tensor_split(2, 1))

        def add_message(i: Tensor, j: Tensor, e: Tensor) -> Tensor:
            hidden = as_lower.index_select(0, i).add_(as_higher.index_select(0, j))
            product = normalised.index_select(0, i) * normalised.index_select(0, j)
            hidden = hidden.addmm(product, self.product.weight.T)
            hidden = hidden.addmm(e, self.edge.weight.T).relu_()
            return linear(hidden, self.message.weight, self.message.bias).float().add_(e)

        e = over_edges(add_message, incidence.edges, e, width=e.shape[1], out=e)
        aggregates, total_weights = self._aggregate(e, incidence)
        x = self.update(x, torch.cat([aggregates, total_weights.log1p()], 1))
        return x.float(), e

    def _aggregate(self, e: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        """Each point's aggregates (n, 2 width) and their total weights (n, 2)."""
        if self.aggregation == "max":
            return incidence.maximum(e), incidence.degrees()
        if self.aggregation == "attention":
            return incidence.mean(e, e[:, 0].sigmoid(), ATTENTION_PRIOR)
        return incidence.mean(e, e.new_ones(len(e)), MEAN_PRIOR)
