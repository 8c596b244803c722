"""Choosing pivots: short walks along the likeliest edges of the cut graph.

A walk that follows likely edges probably stays in one cluster, so its points can stand for that cluster. It
claims their close neighbours, and the next walk starts from the best seed that is still unclaimed. One pass thus
puts about one walk into every cluster, even where false edges join them all into one component.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import group

CLAIM_PROBABILITY = 0.5  # a point more likely than not to be with a pivot waits for that micro-graph's score

# Random steps read one table of numbers, at an offset that moves on with each step.
OFFSET_STRIDE = 7919  # a prime, so that successive steps read different numbers
SPARE_NUMBERS = 1021  # beyond one for each edge, so that small graphs have enough


class CutGraph(NamedTuple):
    """Point p's neighbours are `neighbour[starts[p]:starts[p + 1]]`, each with the edge's `probability`."""

    starts: Array
    neighbour: Array
    probability: Array

    @classmethod
    def of(cls, points: int, edges: Tensor, probability: Tensor) -> "CutGraph":
        """From (2, m) edges that stand once each, and their (m,) probabilities."""
        order, starts = group(edges.flatten().int(), points)
        other_end = edges.flip(0).flatten()
        return cls(starts, other_end.index_select(0, order), probability.repeat(2).index_select(0, order))

    @property
    def points(self) -> int:
        return len(self.starts) - 1

    def components(self) -> Tensor:
        """(n,) the connected component of each point."""
        arrays = (self.probability.numpy(), self.neighbour.numpy(), self.starts.numpy())
        matrix = csr_array(arrays, shape=(self.points, self.points))
        return torch.from_numpy(connected_components(matrix, directed=False)[1])


@kernel
def _next_edge(graph: CutGraph, path: Array, length: int, closed: Array, divisors: Array, offset: int) -> int:
    """The edge by which to leave `path[length - 1]` for a point that is neither closed nor on the path, or -1.

    It has the largest probability / divisor. With exponentially distributed divisors, that draws an edge in
    proportion to its probability; with divisors of 1, it is the likeliest.
    """
    here = path[length - 1]
    best_edge = -1
    best_key = 0.0
    for edge in range(graph.starts[here], graph.starts[here + 1]):
        key = graph.probability[edge] / divisors[(offset + edge) % len(divisors)]
        is_open = not closed[graph.neighbour[edge]]
        for k in range(length):
            is_open &= path[k] != graph.neighbour[edge]
        if is_open and key > best_key:
            best_edge = edge
            best_key = key
    return best_edge


@kernel
def _claim(graph: CutGraph, pivots: Array, closed: Array) -> None:
    """Close one walk's pivots, and their likely neighbours, to later walks."""
    for pivot in pivots:
        closed[pivot] = True
        for edge in range(graph.starts[pivot], graph.starts[pivot + 1]):
            closed[graph.neighbour[edge]] |= graph.probability[edge] > CLAIM_PROBABILITY


@kernel
def _walk_from_seeds(
    pivots: Array, path: Array, seeds: Array, graph: CutGraph, closed: Array, divisors: Array, walks: int
) -> int:
    """Fill rows of `pivots` with each open seed's strongest walk, and return how many. `path` is scratch."""
    rows = 0
    offset = 0
    for seed in seeds:
        if closed[seed]:
            continue
        path[0] = seed
        best_strength = 0.0
        for _ in range(walks):
            length = 1
            strength = 0.0  # the sum of the edges' probabilities
            while length < len(path):
                offset += OFFSET_STRIDE
                edge = _next_edge(graph, path, length, closed, divisors, offset)
                if edge < 0:
                    break
                path[length] = graph.neighbour[edge]
                strength += graph.probability[edge]
                length += 1
            if strength > best_strength:
                best_strength = strength
                for k in range(len(path)):
                    pivots[rows, k] = path[min(k, length - 1)]
        if best_strength > 0:
            _claim(graph, pivots[rows], closed)
            rows += 1
    return rows


def walk(
    graph: CutGraph, seeds: Tensor, closed: Tensor, pivots: int, walks: int, rng: np.random.Generator
) -> Tensor:
    """(sets, pivots) points: a walk from each of `seeds`, in turn, that no earlier walk has claimed.

    It is greedy if `walks` is 0, and else the strongest of that many Monte Carlo walks. It avoids `closed` (n,),
    and repeats its last point if it ends early.
    """
    if walks:
        divisors = rng.exponential(size=len(graph.probability) + SPARE_NUMBERS).astype(np.float32) + 1e-20
    else:
        divisors = np.ones(1, np.float32)
    found = torch.empty(len(seeds), pivots, dtype=torch.int64)
    path = torch.empty(pivots, dtype=torch.int64)
    rows = run(_walk_from_seeds, found, path, seeds, graph, closed.clone(), divisors, max(walks, 1))
    return found[:rows]
