"""One round of track finding: its networks, and a method for each stage from hits to candidates.

`docs/how-it-works.md` shows each stage on a small event.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.hypertrack.assignment import Candidates, merge
from gyrotrack.hypertrack.rings import index_rings
from gyrotrack.hypertrack.voxels import Links, find_pairs
from gyrotrack.kernels.launch import empty, on_gpu
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.kernels.threads import parallel
from gyrotrack.nn.mlp import MLP, sigmoid
from gyrotrack.nn.set_transformer import SetTransformer
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import EVENT, LAYER_BIN, HitTable, extra_width
from gyrotrack.tracking.finding.doublets import DOUBLET_FEATURES, Doublets, doublet_features
from gyrotrack.tracking.finding.extrapolation import Crossings, extrapolate
from gyrotrack.tracking.finding.gates import GATE_FEATURES, GATE_OUTPUTS, gate_ends, gate_features, join
from gyrotrack.tracking.finding.gnn import TripletGNN, triplet_graph
from gyrotrack.tracking.finding.micrographs import HIT, TOKEN_FEATURES, Micrographs, assemble, token_features
from gyrotrack.tracking.finding.pivots import Pivots, find_pivots
from gyrotrack.tracking.finding.reseeding import reseed
from gyrotrack.tracking.finding.roads import (
    ROAD_FEATURES,
    ROAD_OUTPUTS,
    SortedHits,
    gather,
    road_features,
    sort_into_rings,
)
from gyrotrack.tracking.finding.sensors import keep_one_hit_per_sensor
from gyrotrack.tracking.finding.triplets import TRIPLET_FEATURES, Triplets, node_features, triplet_features
from gyrotrack.tracking.helix import PHI
from gyrotrack.tracking.settings import RoundSettings

SETS_PER_CHUNK = 384  # on the CPU, so many micro-graphs' activations stay in the cache from layer to layer
SET_SCORES = 2  # whether a candidate is real, and whether it is whole


class ScoredCandidates(NamedTuple):
    """Candidates over a table's hits, and the probability (c,) that each has all of its particle's hits there."""

    candidates: Candidates
    whole: Tensor


Observer = Callable[[HitTable, Micrographs, ScoredCandidates], None]


class Round(nn.Module):
    """`cells` gives each layer bin's voxel, and `links` the voxel graph. The networks start untrained."""

    def __init__(self, settings: RoundSettings, detector: Detector, cells: Tensor, links: Links) -> None:
        super().__init__()
        self.settings = settings
        self.layers = detector.layers
        self.cells = cells
        self.links = links
        self.extra_inputs = len(detector.centre)
        extra_of_two = extra_width(self.extra_inputs, 2)
        extra_of_three = extra_width(self.extra_inputs, 3)
        self.doublet_filter = MLP(DOUBLET_FEATURES + extra_of_two, *settings.doublet_hidden, 1)
        self.gate = MLP(GATE_FEATURES, *settings.gate_hidden, GATE_OUTPUTS)
        self.triplet_filter = MLP(TRIPLET_FEATURES + extra_of_three, *settings.triplet_hidden, 1)
        self.gnn = TripletGNN(settings.gnn)
        self.road = MLP(ROAD_FEATURES, *settings.road_hidden, ROAD_OUTPUTS)
        self.scorers: Any = self.new_scorers()
        self.to(cells.device)

    def new_scorers(self) -> nn.ModuleList:
        """An untrained Set Transformer for each trial."""
        features = TOKEN_FEATURES + extra_width(self.extra_inputs, 3)
        return nn.ModuleList(
            SetTransformer(features, SET_SCORES, self.settings.transformer)
            for _ in range(self.settings.trials)
        )

    def forward(
        self, hit_table: HitTable, observe: Observer | None = None
    ) -> tuple[HitTable, ScoredCandidates]:
        """The table, reordered, and the candidates of all trials. `observe` is shown the first trial."""
        hit_table, pivots = self.seed(hit_table)
        scored: list[ScoredCandidates] = []
        for _ in self.trials(hit_table, pivots, scored, observe):
            pass
        candidates, whole = zip(*scored, strict=True)
        return hit_table, ScoredCandidates(merge(candidates), torch.cat(whole))

    def seed(self, hit_table: HitTable) -> tuple[HitTable, Pivots]:
        """All the stages up to the pivots."""
        hit_table, pairs = self.pairs(hit_table)
        doublets = self.doublets(hit_table, pairs)
        del pairs  # the largest table of all
        triplets = self.triplets(hit_table, doublets, self.joins(hit_table, doublets))
        return hit_table, self.pivots(hit_table, doublets, triplets)

    def pairs(self, hit_table: HitTable) -> tuple[HitTable, Tensor]:
        """The table in the order that all later stages use, and the (3, m) pairs that the voxels connect."""
        cell = self.cells.index_select(0, hit_table.tags[LAYER_BIN])
        ring = cell.add_(hit_table.tags[EVENT], alpha=self.links.cells)
        order, index = index_rings(ring, hit_table.hits[PHI], hit_table.events * self.links.cells)
        hit_table = hit_table.take(order)
        return hit_table, find_pairs(ring.index_select(0, order), hit_table.hits[PHI], index, self.links)

    def doublets(self, hit_table: HitTable, pairs: Tensor) -> Doublets:
        logit = self.doublet_filter(doublet_features(hit_table.hits, pairs, self.links.log_odds))
        return Doublets(*_above_price(pairs, logit[:, 0], self.settings.doublet_price))

    def joins(self, hit_table: HitTable, doublets: Doublets) -> Tensor:
        """The (5, t) triplets that pass the gates."""
        ends = gate_ends(self.gate, gate_features(hit_table.hits, doublets, self.links.log_odds))
        return join(doublets.pairs, ends, hit_table.size)

    def triplets(self, hit_table: HitTable, doublets: Doublets, joins: Tensor) -> Triplets:
        logit = self.triplet_filter(triplet_features(hit_table.hits, joins, doublets.logit))
        return Triplets(*_above_price(joins, logit[:, 0], self.settings.triplet_price))

    def pivots(self, hit_table: HitTable, doublets: Doublets, triplets: Triplets) -> Pivots:
        graph = triplet_graph(triplets.members, hit_table.size, len(doublets.logit))
        logit = self.gnn(node_features(hit_table.hits, triplets, doublets.logit), graph)
        scored = Triplets(torch.cat([graph.hits, graph.doublets]), logit)
        return find_pivots(hit_table, scored, graph.doublet_count, self.settings.own_share)

    def trials(
        self,
        hit_table: HitTable,
        pivots: Pivots,
        scored: list[ScoredCandidates],
        observe: Observer | None = None,
    ) -> Iterator[Micrographs]:
        """Yield each trial's micro-graphs, and when resumed, score them and append to `scored`.

        Training stops at the trial whose Set Transformer it is about to train.
        """
        rings = sort_into_rings(hit_table, self.layers)
        for trial in range(self.settings.trials):
            graphs = self.micrographs(hit_table, rings, pivots)
            yield graphs
            found, whole = self.score(hit_table, graphs, trial)
            if observe and trial == 0:
                observe(hit_table, graphs, ScoredCandidates(found, whole))
            if trial + 1 < self.settings.trials:
                earlier = [each.candidates for each in scored]
                again, pivots = reseed(graphs, found, whole < self.settings.retry_below, earlier)
                found = found._replace(real=found.real.masked_fill(again, 0))  # the next trial replaces them
            scored.append(ScoredCandidates(found, whole))

    def crossings(self, hit_table: HitTable, pivots: Pivots) -> Crossings:
        settings = self.settings
        return extrapolate(hit_table, pivots.paths, self.layers, settings.reach, settings.outer_holes)

    def micrographs(self, hit_table: HitTable, rings: SortedHits, pivots: Pivots) -> Micrographs:
        crossings = self.crossings(hit_table, pivots)
        roads = self.road(road_features(hit_table.hits, crossings, self.layers))
        gathered = gather(roads, crossings, rings, self.layers, self.settings.road_width)
        return assemble(pivots, crossings, roads, gathered)

    def score(self, hit_table: HitTable, graphs: Micrographs, trial: int) -> ScoredCandidates:
        """The trial's Set Transformer on every micro-graph."""

        def logits(tokens: range, starts: Tensor) -> tuple[Tensor, Tensor]:
            return self.scorers[trial](token_features(hit_table.hits, graphs, self.layers, tokens), starts)

        def score_chunk(first: int, stop: int) -> None:
            starts = graphs.starts[first : stop + 1]
            tokens = range(int(starts[0]), int(starts[-1]))
            of_tokens[tokens.start : tokens.stop], of_sets[first:stop] = logits(tokens, starts - tokens.start)

        if on_gpu(graphs.tokens.device):
            of_tokens, of_sets = logits(range(graphs.tokens.shape[1]), graphs.starts)
        else:
            of_tokens = empty(graphs.tokens.shape[1], torch.float32)
            of_sets = empty((len(graphs.summary), SET_SCORES), torch.float32)
            parallel(score_chunk, len(of_sets), SETS_PER_CHUNK, even=True)
        real, whole = sigmoid(of_sets.T.contiguous())
        member = sigmoid(of_tokens)
        if self.settings.sensor_gap_mm:
            keep_one_hit_per_sensor(member, hit_table.hits, graphs, self.layers, self.settings.sensor_gap_mm)
        return ScoredCandidates(Candidates(graphs.starts, graphs.tokens[HIT], member, real), whole)


def _above_price(table: Tensor, logit: Tensor, price: float) -> tuple[Tensor, Tensor]:
    """A filter learns the log of a candidate's expected weight over its fake probability. Keep what pays its price."""
    kept = where(logit > math.log(price))
    return take_columns(table, kept), take_columns(logit[None], kept)[0]
