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

# Edges in a block: what fits a core's cache, what is worth keeping for the gradient, and what fills a GPU.
CPU_BLOCK, CPU_TRAINING_BLOCK, GPU_BLOCK = 4096, 65_536, 2_000_000


def over_edges(
    function: Callable[..., Tensor], edges: Tensor, *states: Tensor, width: int, out: Tensor | None = None
) -> Tensor:
    """(m, width): `function(lower, higher, *states)` on blocks of the (2, m) `edges` and of (m, w) `states`.

    Without gradients the result may overwrite a state, given as `out`. With them, a graph of several blocks
    keeps none of their activations, and computes them again on the way back.
    """
    learning = torch.is_grad_enabled()
    size = (CPU_TRAINING_BLOCK if learning else CPU_BLOCK) if edges.is_cpu else GPU_BLOCK
    if learning and edges.shape[1] <= size:
        return function(*edges, *states).float()
    blocks = list(zip(*(part.split(size) for part in (*edges, *states)), strict=True))
    if learning:
        return torch.cat([checkpoint(function, *block, use_reentrant=False).float() for block in blocks])
    result = empty((edges.shape[1], width), torch.float32, edges.device) if out is None else out

    def fill(start: int, stop: int) -> None:
        result[start:stop] = function(*blocks[start // size])

    # A block stays in one core's cache, so the threads share out the blocks and torch does not split them.
    with use_threads(None if edges.is_cpu else 1, torch_count=1):
        parallel(fill, len(result), size, even=True)
    return result


class SuperEdgeConv(nn.Module):
    """The message is MLP([xi, xi - xj, xi ⊙ xj, e]). It is added to e, which the next layer reads.

    The terms that are linear in xi and xj are computed once for each point, not for each edge. With
    `attention`, a message's first number is the logit of its weight.
    """

    def __init__(self, width: int, aggregation: Aggregation) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.norm = nn.LayerNorm(width)
        self.ends = nn.Linear(width, 2 * width)
        self.product, self.edge = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.message = nn.Linear(width, width)
        self.update = MLP(3 * width + 2, width, width, residual=True)

    def forward(self, x: Tensor, e: Tensor, bags: Incidence) -> tuple[Tensor, Tensor]:
        """The next states of points (n, width) and edges (m, width). Without gradients, `e` is overwritten."""
        normal = self.norm(x).float()
        as_lower, as_higher = (part.float().contiguous() for part in self.ends(normal).tensor_split(2, 1))

        def message(i: Tensor, j: Tensor, e: Tensor) -> Tensor:
            hidden = as_lower.index_select(0, i).add_(as_higher.index_select(0, j))
            hidden = hidden.addmm(
                normal.index_select(0, i) * normal.index_select(0, j), self.product.weight.T
            )
            hidden = hidden.addmm(e, self.edge.weight.T).relu_()
            return linear(hidden, self.message.weight, self.message.bias).float().add_(e)

        e = over_edges(message, bags.edges, e, width=e.shape[1], out=e)
        return self.update(x, torch.cat(self._heard(e, bags), 1)).float(), e

    def _heard(self, e: Tensor, bags: Incidence) -> tuple[Tensor, Tensor]:
        if self.aggregation == "max":
            return bags.maximum(e), bags.starts.diff().view(2, -1).T.log1p()
        attends = self.aggregation == "attention"
        # Attention's prior lets a point whose edges are all unlikely hear nothing.
        mean, total = bags.mean(
            e, e[:, 0].sigmoid() if attends else e.new_ones(len(e)), 0.3 if attends else 1e-9
        )
        return mean, total.log1p()
