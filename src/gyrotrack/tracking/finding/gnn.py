"""The GNN whose nodes are triplets: neighbours on a track speak through doublets, and rivals through hits."""

from typing import Annotated, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.core.settings import Settings
from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import segment_max
from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.finding.triplets import TRIPLET_FEATURES

SILENCE = -3.0  # the message from nobody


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


@kernel
def _renumber(out: Array, ids: Array, new: Array) -> int:
    count = 0
    for i in range(ids.shape[1]):
        for row in range(len(ids)):
            old = ids[row, i]
            fresh = new[old] == 0
            count += fresh
            new[old] += fresh * count
            out[row, i] = new[old] - 1
    return count


def renumber(ids: Tensor, bound: int) -> tuple[Tensor, int]:
    """(m, t) `ids` below `bound`, renumbered from 0 without gaps, and how many there are."""
    if not ids.is_cpu:
        distinct, out = ids.unique(return_inverse=True)
        return out.int(), len(distinct)
    out = torch.empty_like(ids)
    return out, run(_renumber, out, ids, torch.zeros(bound, dtype=torch.int32))


def triplet_graph(members: Tensor, hits: int, doublets: int) -> TripletGraph:
    """Most doublets are in no triplet, and get no place in the tables of messages."""
    used, count = renumber(members[3:], doublets)
    return TripletGraph(members[:3], used, hits, count)


class TripletGNN(nn.Module):
    """A node's state is its message: three eighths go inwards, two to its rivals, and three outwards."""

    def __init__(self, settings: GNNSettings) -> None:
        super().__init__()
        width, hidden, eighth = settings.width, settings.hidden, settings.width // 8
        self.inwards, self.outwards = range(5 * eighth), range(3 * eighth, width)
        self.rivalry = range(3 * eighth, 5 * eighth)
        heard = width + 4 * len(self.inwards) + 3 * len(self.rivalry)
        self.encode = MLP(TRIPLET_FEATURES + 1, hidden, width)
        self.updates = nn.ModuleList(
            MLP(heard, hidden, width, residual=True) for _ in range(settings.layers - 1)
        )
        self.updates.append(MLP(heard, hidden, width, 1))

    def forward(self, nodes: Tensor | Features, graph: TripletGraph) -> Tensor:
        """(t,) logits that a triplet's hits are one particle's."""
        state, (first, second) = self.encode(nodes), graph.doublets
        for update in self.updates:
            starting = segment_max(state, self.inwards, graph.doublets[:1], graph.doublet_count, SILENCE)
            ending = segment_max(state, self.outwards, graph.doublets[1:], graph.doublet_count, SILENCE)
            at_hit = segment_max(state, self.rivalry, graph.hits, graph.hit_count, SILENCE)
            neighbours = (ending, first), (starting, second)
            rivals = (starting, first), (ending, second), *((at_hit, hit) for hit in graph.hits)
            state = update(state, *neighbours, *rivals)
        return state[:, 0]
