"""One round of track finding: its networks, and a method for each stage from hits to candidates."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.hypertrack.assignment import Candidates, merge
from gyrotrack.hypertrack.voxels import Links, find_pairs, index_rings
from gyrotrack.kernels.launch import empty
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.kernels.threads import parallel
from gyrotrack.nn.mlp import MLP
from gyrotrack.nn.set_transformer import SetTransformer
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable, extra_width
from gyrotrack.tracking.finding.doublets import DOUBLET_FEATURES, Doublets, doublet_features, gate_features
from gyrotrack.tracking.finding.extrapolation import extrapolate
from gyrotrack.tracking.finding.gates import GATE_OUTPUTS, join
from gyrotrack.tracking.finding.gnn import TripletGNN, triplet_graph
from gyrotrack.tracking.finding.micrographs import HIT, TOKEN_FEATURES, Micrographs, assemble, token_features
from gyrotrack.tracking.finding.pivots import Pivots, find_pivots
from gyrotrack.tracking.finding.reseeding import reseed
from gyrotrack.tracking.finding.roads import (
    ROAD_FEATURES,
    ROAD_OUTPUTS,
    Rings,
    gather,
    road_features,
    sort_into_rings,
)
from gyrotrack.tracking.finding.triplets import TRIPLET_FEATURES, Triplets, node_features, triplet_features
from gyrotrack.tracking.helix import PHI
from gyrotrack.tracking.settings import RoundSettings

SETS_PER_CHUNK = {"cpu": 384, "cuda": 32768}  # to stay in the cache; to bound the padded attention's memory


class ScoredCandidates(NamedTuple):
    """Candidates over a pool's hits, and the chance (c,) that each holds all of its particle's hits there."""

    candidates: Candidates
    whole: Tensor


class Round(nn.Module):
    """`cells` gives each site's voxel, and `links` the voxel graph. The networks start untrained."""

    def __init__(self, settings: RoundSettings, detector: Detector, cells: Tensor, links: Links) -> None:
        super().__init__()
        self.settings, self.layers, self.cells, self.links = settings, detector.layers, cells, links
        of_two, of_three = (extra_width(len(detector.centre), hits) for hits in (2, 3))
        self.doublet_filter = MLP(DOUBLET_FEATURES + of_two, *settings.doublet_hidden, 1)
        self.gate = MLP(DOUBLET_FEATURES + 1, *settings.gate_hidden, GATE_OUTPUTS)
        self.triplet_filter = MLP(TRIPLET_FEATURES + of_three, *settings.triplet_hidden, 1)
        self.gnn = TripletGNN(settings.gnn)
        self.road = MLP(ROAD_FEATURES, *settings.road_hidden, ROAD_OUTPUTS)
        self.scorers: Any = nn.ModuleList(
            SetTransformer(TOKEN_FEATURES + of_three, 2, settings.transformer) for _ in range(settings.trials)
        )
        self.to(cells.device)

    def pairs(self, hit_table: HitTable) -> tuple[HitTable, Tensor]:
        """The pool in the order that all later stages use, and the (3, m) pairs that the voxels connect."""
        cell = self.cells.index_select(0, hit_table.tags[LAYER_BIN])
        order, index = index_rings(cell, hit_table.hits[PHI], len(self.links.starts) - 1)
        hit_table = hit_table.take(order)
        return hit_table, find_pairs(cell.index_select(0, order), hit_table.hits[PHI], index, self.links)

    def doublets(self, hit_table: HitTable, pairs: Tensor) -> Doublets:
        logit = self.doublet_filter(doublet_features(hit_table.hits, pairs, self.links.log_odds))
        return Doublets(*_worth_keeping(pairs, logit[:, 0], self.settings.doublet_price))

    def joins(self, hit_table: HitTable, doublets: Doublets) -> Tensor:
        """The (5, t) triplets that pass the gates."""
        return join(
            hit_table.hits,
            doublets.pairs,
            self.gate(gate_features(hit_table.hits, doublets, self.links.log_odds)),
        )

    def triplets(self, hit_table: HitTable, doublets: Doublets, joins: Tensor) -> Triplets:
        logit = self.triplet_filter(triplet_features(hit_table.hits, joins, doublets.logit))
        return Triplets(*_worth_keeping(joins, logit[:, 0], self.settings.triplet_price))

    def pivots(self, hit_table: HitTable, doublets: Doublets, triplets: Triplets) -> Pivots:
        graph = triplet_graph(triplets.members, hit_table.size, len(doublets.logit))
        logit = self.gnn(node_features(hit_table.hits, triplets, doublets.logit), graph)
        return find_pivots(
            hit_table, Triplets(torch.cat([graph.hits, graph.doublets]), logit), graph.doublet_count
        )

    def seed(self, hit_table: HitTable) -> tuple[HitTable, Pivots]:
        """All the stages up to the pivots."""
        hit_table, pairs = self.pairs(hit_table)
        doublets = self.doublets(hit_table, pairs)
        del pairs
        return hit_table, self.pivots(
            hit_table, doublets, self.triplets(hit_table, doublets, self.joins(hit_table, doublets))
        )

    def micrographs(self, hit_table: HitTable, rings: Rings, pivots: Pivots) -> Micrographs:
        crossings = extrapolate(hit_table, pivots.paths, self.layers, self.settings.reach)
        roads = self.road(road_features(hit_table.hits, crossings, self.layers))
        return assemble(
            pivots, crossings, roads, gather(roads, crossings, rings, self.layers, self.settings.road_width)
        )

    def judge(self, hit_table: HitTable, graphs: Micrographs, trial: int) -> ScoredCandidates:
        device, starts = hit_table.hits.device, graphs.starts.cpu()
        member, verdict = (
            empty(int(starts[-1]), torch.float32, device),
            torch.empty(len(starts) - 1, 2, device=device),
        )

        def judge_chunk(first: int, stop: int) -> None:
            tokens = range(int(starts[first]), int(starts[stop]))
            member[tokens.start : tokens.stop], verdict[first:stop] = self.scorers[trial](
                token_features(hit_table.hits, graphs, self.layers, tokens),
                graphs.starts[first : stop + 1] - tokens.start,
            )

        parallel(judge_chunk, len(verdict), SETS_PER_CHUNK[device.type], even=True)
        real, whole = verdict.sigmoid().cpu().T.contiguous()
        return ScoredCandidates(
            Candidates(starts, graphs.tokens[HIT].cpu(), member.sigmoid().cpu(), real), whole
        )

    def trials(
        self, hit_table: HitTable, pivots: Pivots, verdicts: list[ScoredCandidates]
    ) -> Iterator[Micrographs]:
        """Yield each trial's micro-graphs, and when resumed, judge them and append to `verdicts`."""
        rings = sort_into_rings(hit_table, self.layers)
        for trial in range(self.settings.trials):
            graphs = self.micrographs(hit_table, rings, pivots)
            yield graphs
            found, whole = self.judge(hit_table, graphs, trial)
            if trial + 1 < self.settings.trials:
                earlier = [verdict.candidates for verdict in verdicts]
                again, pivots = reseed(graphs, found, whole < self.settings.retry_below, earlier)
                found = found._replace(real=found.real * ~again)
            verdicts.append(ScoredCandidates(found, whole))

    def forward(self, hit_table: HitTable) -> tuple[HitTable, ScoredCandidates]:
        """The pool, reordered, and the candidates of all trials."""
        hit_table, pivots = self.seed(hit_table)
        verdicts: list[ScoredCandidates] = []
        for _ in self.trials(hit_table, pivots, verdicts):
            pass
        candidates, whole = zip(*verdicts, strict=True)
        return hit_table, ScoredCandidates(merge(candidates), torch.cat(whole))


def _worth_keeping(table: Tensor, logit: Tensor, price: float) -> tuple[Tensor, Tensor]:
    """A filter learns the log of the expected worth, over the chance of being false. Keep what pays its price."""
    kept = where(logit > math.log(price))
    return take_columns(table, kept), take_columns(logit[None], kept)[0]
