"""The GNN that scores each triplet in the light of the triplets around it.

Its nodes are triplets. Two kinds of other node say whether one is real:

- its *neighbours*, which continue it: the second doublet of one is the first doublet of the other;
- its *competitors*, which want the same hit, or the same doublet in the same place.

No edge is ever listed. Each node sends its state to its doublets and hits, which keep the maximum of what they
get, and then reads back from them. The cost is so in proportion to the nodes, however many share a hit.
"""

from typing import Annotated, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.core.settings import Settings
from gyrotrack.kernels.launch import Array, kernel, on_gpu, run
from gyrotrack.kernels.segments import segment_max
from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.finding.triplets import FIRST_DOUBLET, NODE_FEATURES

EMPTY_MESSAGE = -3.0  # what a doublet holds if no triplet starts or ends with it


class GNNSettings(Settings, frozen=True):
    width: Annotated[int, msgspec.Meta(ge=8, multiple_of=8)] = 16
    hidden: Annotated[int, msgspec.Meta(ge=1)] = 32
    layers: Annotated[int, msgspec.Meta(ge=1)] = 2


class TripletGraph(NamedTuple):
    """Each node's three `hits` (3, t) and two `doublets` (2, t), numbered below the two counts."""

    hits: Array
    doublets: Array
    hit_count: int
    doublet_count: int


class TripletGNN(nn.Module):
    """A node's state is also its message, in three parts.

    The first three eighths are for the neighbours inwards, and the last three for those outwards. The two eighths
    between are for competitors, and go with both.
    """

    def __init__(self, settings: GNNSettings) -> None:
        super().__init__()
        width = settings.width
        eighth = width // 8
        self.inwards = range(5 * eighth)
        self.outwards = range(3 * eighth, width)
        self.to_hits = range(3 * eighth, 5 * eighth)
        inputs = width + 4 * len(self.inwards) + 3 * len(self.to_hits)
        self.encode = MLP(NODE_FEATURES, settings.hidden, width)
        self.updates = nn.ModuleList(
            MLP(inputs, settings.hidden, width, residual=True) for _ in range(settings.layers - 1)
        )
        self.updates.append(MLP(inputs, settings.hidden, width, 1))

    def forward(self, nodes: Tensor | Features, graph: TripletGraph) -> Tensor:
        """(t,) logits that a triplet's hits are one particle's."""
        first, second = graph.doublets
        state = self.encode(nodes)
        for update in self.updates:
            starting = segment_max(state, self.inwards, first[None], graph.doublet_count, EMPTY_MESSAGE)
            ending = segment_max(state, self.outwards, second[None], graph.doublet_count, EMPTY_MESSAGE)
            at_hit = segment_max(state, self.to_hits, graph.hits, graph.hit_count, EMPTY_MESSAGE)
            neighbours = [(ending, first), (starting, second)]
            competitors = [(starting, first), (ending, second), *((at_hit, hit) for hit in graph.hits)]
            state = update(state, *neighbours, *competitors)
        return state[:, 0]


def triplet_graph(members: Tensor, hits: int, doublets: int) -> TripletGraph:
    """The graph of these (5, t) triplets. Most doublets are in none, and get no row in the tables of messages."""
    used, count = renumber(members[FIRST_DOUBLET:], doublets)
    return TripletGraph(members[:FIRST_DOUBLET], used, hits, count)


def renumber(ids: Tensor, bound: int) -> tuple[Tensor, int]:
    """(m, t) `ids` below `bound`, renumbered from 0 without gaps, and how many there are."""
    if on_gpu(ids.device):
        used = torch.zeros(bound, dtype=torch.int32, device=ids.device).index_fill_(
            0, ids.flatten().long(), 1
        )
        new = used.cumsum(0, dtype=torch.int32) - used
        return new[ids], int(used.sum())
    out = torch.empty_like(ids)
    return out, run(_number_as_they_come, out, ids, torch.zeros(bound, dtype=torch.int32))


@kernel
def _number_as_they_come(out: Array, ids: Array, new: Array) -> int:
    """This order keeps the rows that are used together near each other in memory. `new` counts from 1."""
    count = 0
    for i in range(ids.shape[1]):
        for row in range(len(ids)):
            old = ids[row, i]
            is_fresh = new[old] == 0
            count += is_fresh
            new[old] |= count & -is_fresh  # an `if` would be mispredicted half of the time
            out[row, i] = new[old] - 1
    return count
