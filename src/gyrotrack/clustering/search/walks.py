"""From the cut graph to micro-graphs: components, pivot walks, and the points around the pivots."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import group, owners, spans, starts_of

Reach = Literal["pivots", "component"]
CLAIM = 0.5  # a point this likely to be with some walk's pivots waits for that walk's verdict


class CutGraph(NamedTuple):
    """Point p's neighbours are `neighbour[starts[p]:starts[p + 1]]`, each with the edge's `chance`."""

    starts: Array
    neighbour: Array
    chance: Array

    @classmethod
    def of(cls, points: int, edges: Tensor, chance: Tensor) -> "CutGraph":
        """From (2, m) edges that stand once each."""
        order, starts = group(edges.flatten().int(), points)
        return cls(
            starts, *(both.index_select(0, order) for both in (edges.flip(0).flatten(), chance.repeat(2)))
        )

    def components(self) -> Tensor:
        """(n,) the connected component of each point."""
        matrix = csr_array(tuple(part.numpy() for part in self[::-1]), shape=(len(self.starts) - 1,) * 2)
        return torch.from_numpy(connected_components(matrix, directed=False)[1])


class Micrographs(NamedTuple):
    """Sets end to end: each member's `point` (n,) and the `chance` (n, pivots) of its edge to each pivot.

    `pivots` (sets, pivots) are rows among the members. A walk that ends early repeats its last pivot.
    """

    starts: Tensor
    point: Tensor
    chance: Tensor
    pivots: Tensor

    def to(self, device: torch.device) -> "Micrographs":
        return Micrographs(*(part.to(device) for part in self))


@kernel
def _step(graph: CutGraph, path: Array, length: int, closed: Array, luck: Array, draw: int) -> int:
    """The edge that leaves `path[length - 1]`, or -1. Of chances over exponential `luck`, the largest wins in
    proportion to its chance; a `luck` of ones is greedy.
    """
    best, top = -1, 0.0
    for edge in range(graph.starts[path[length - 1]], graph.starts[path[length - 1] + 1]):
        bid, fresh = graph.chance[edge] / luck[(draw + edge) % len(luck)], not closed[graph.neighbour[edge]]
        for k in range(length):
            fresh &= path[k] != graph.neighbour[edge]
        if fresh and bid > top:
            best, top = edge, bid
    return best


@kernel
def _walk(
    pivots: Array, path: Array, seeds: Array, graph: CutGraph, closed: Array, luck: Array, walks: int
) -> int:
    found = draw = 0
    for seed in seeds:
        top, path[0] = 0.0, seed
        for _ in range(0 if closed[seed] else walks):
            length, weight = 1, 0.0
            while length < len(path):
                draw += 7919  # a prime, so that no two steps share their luck
                edge = _step(graph, path, length, closed, luck, draw)
                if edge < 0:
                    break
                path[length], weight, length = graph.neighbour[edge], weight + graph.chance[edge], length + 1
            if weight > top:
                top = weight
                for k in range(len(path)):
                    pivots[found, k] = path[min(k, length - 1)]
        if top > 0:
            for pivot in pivots[found]:
                closed[pivot] = True
                for edge in range(graph.starts[pivot], graph.starts[pivot + 1]):
                    closed[graph.neighbour[edge]] |= graph.chance[edge] > CLAIM
            found += 1
    return found


def walk(
    graph: CutGraph, seeds: Tensor, closed: Tensor, pivots: int, walks: int, rng: np.random.Generator
) -> Tensor:
    """(sets, pivots) points: a walk from each of `seeds`, in turn, that no earlier walk has claimed.

    It is greedy if `walks` is 0, and else the strongest of that many Monte Carlo walks. It avoids `closed` (n,).
    """
    luck = (
        rng.exponential(size=len(graph.chance) + 1021).astype(np.float32) + 1e-20
        if walks
        else np.ones(1, "f4")
    )
    found, path = torch.empty(len(seeds), pivots, dtype=torch.int64), torch.empty(pivots, dtype=torch.int64)
    return found[: run(_walk, found, path, seeds, graph, closed.clone(), luck, max(walks, 1))]


def micrographs(graph: CutGraph, pivots: Tensor, most: int, component: Tensor | None = None) -> Micrographs:
    """The pivots and their neighbours, or all of their `component`: up to `most` a set, the best linked."""
    (sets, each), points, flat = pivots.shape, len(graph.starts) - 1, pivots.flatten()
    edge, starts = spans(graph.starts[flat], graph.starts.diff()[flat])
    slot = torch.cat([torch.arange(len(flat)), owners(starts)])
    keys = [slot // each * points + torch.cat([flat, graph.neighbour.index_select(0, edge)])]
    if component is not None:
        order, bounds = group(component.int(), points)
        own = component[pivots[:, 0]]
        place, starts = spans(bounds[own], bounds.diff()[own])
        keys.append(owners(starts).long() * points + order[place])
    key, row = map(torch.from_numpy, np.unique(torch.cat(keys).numpy(), return_inverse=True))
    chance, pivot_rows = torch.zeros(len(key), each), row[: len(flat)]
    chance[row[: len(slot)], slot % each] = torch.cat(
        [torch.ones(len(flat)), graph.chance.index_select(0, edge)]
    )
    owner, strength = key // points, chance.mean(1).index_fill(0, pivot_rows, 2)
    ranked, sizes = (
        (4 * owner - strength.double()).argsort(stable=True),
        torch.bincount(owner, minlength=sets),
    )
    kept = ranked[torch.arange(len(key)) - starts_of(sizes)[owner] < most]
    new_row = torch.empty_like(key).index_copy(0, kept, torch.arange(len(kept)))
    return Micrographs(
        starts_of(sizes.clamp(max=most)),
        key[kept] % points,
        chance[kept],
        new_row[pivot_rows].view(sets, each),
    )
