"""The GNN that scores each triplet in the light of those that continue it and those that compete with it.

As in `finding/gnn.py`, no edge is listed: a triplet sends its state to its doublets and hits, which keep the maximum
of what they get. But here a triplet has no direction. It sends to the *end* of each doublet that is at its middle
hit. What gathers at that end are its competitors, and what gathers at the other end are its continuations.
"""

from typing import NamedTuple

from torch import Tensor, nn

from gyrotrack.kernels.launch import Array
from gyrotrack.kernels.segments import segment_max
from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.following.seeding.seeds import FIRST_END
from gyrotrack.tracking.following.settings import FollowerSettings

EMPTY_MESSAGE = -3.0

# The columns of the answer.
TOGETHER = 0
IN_A_ROW = 1


class SeedGraph(NamedTuple):
    """Each triplet's `hits` (3, t) and doublet `ends` (2, t), numbered below the two counts."""

    hits: Array
    ends: Array
    hit_count: int
    end_count: int

    @classmethod
    def of(cls, triplets: Tensor, hit_count: int, end_count: int) -> "SeedGraph":
        columns = triplets.T.contiguous()
        return cls(columns[:FIRST_END], columns[FIRST_END:], hit_count, end_count)


class SeedGNN(nn.Module):
    """The first half of a triplet's state is its message to doublets, and the next quarter that to hits."""

    def __init__(self, inputs: int, settings: FollowerSettings) -> None:
        super().__init__()
        width = settings.gnn_width
        hidden = settings.gnn_hidden
        self.to_ends = range(width // 2)
        self.to_hits = range(width // 2, 3 * width // 4)
        gathered = width + 4 * len(self.to_ends) + 3 * len(self.to_hits)
        self.encode = MLP(inputs, hidden, width)
        self.updates = nn.ModuleList(
            MLP(gathered, hidden, width, residual=True) for _ in range(settings.gnn_layers - 1)
        )
        self.updates.append(MLP(gathered, hidden, width, 2))

    def forward(self, nodes: Tensor | Features, graph: SeedGraph) -> Tensor:
        """(t, 2) logits: that a triplet's hits are one particle's, and that they also follow one another on it."""
        far_ends = graph.ends ^ 1
        state = self.encode(nodes)
        for update in self.updates:
            at_end = segment_max(state, self.to_ends, graph.ends, graph.end_count, EMPTY_MESSAGE)
            at_hit = segment_max(state, self.to_hits, graph.hits, graph.hit_count, EMPTY_MESSAGE)
            continuations = [(at_end, end) for end in far_ends]
            competitors = [*((at_end, end) for end in graph.ends), *((at_hit, hit) for hit in graph.hits)]
            state = update(state, *continuations, *competitors)
        return state
