"""One round of track finding: its networks, and a method for each stage from hits to candidates."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.clustering.assignment import Candidates, merge
from gyrotrack.clustering.set_transformer import SetTransformer
from gyrotrack.clustering.voxels import Links, find_pairs, index_rings
from gyrotrack.core.kernels import empty
from gyrotrack.core.mlp import MLP
from gyrotrack.core.segments import take_columns, where
from gyrotrack.core.threads import parallel
from gyrotrack.tracking.detector import Detector
from gyrotrack.tracking.doublets import DOUBLET_FEATURES, Doublets, doublet_features, gate_features
from gyrotrack.tracking.gates import GATE_OUTPUTS, join
from gyrotrack.tracking.gnn import TripletGNN, triplet_graph
from gyrotrack.tracking.helix import PHI
from gyrotrack.tracking.micrographs import HIT, TOKEN_FEATURES, Micrographs, assemble, token_features
from gyrotrack.tracking.pivots import Pivots, find_pivots
from gyrotrack.tracking.pool import SITE, Pool, extra_width
from gyrotrack.tracking.probes import probe
from gyrotrack.tracking.retrials import retry
from gyrotrack.tracking.roads import (
    ROAD_FEATURES,
    ROAD_OUTPUTS,
    Rings,
    gather,
    road_features,
    sort_into_rings,
)
from gyrotrack.tracking.settings import RoundSettings
from gyrotrack.tracking.triplets import TRIPLET_FEATURES, Triplets, node_features, triplet_features

SETS_PER_CHUNK = {"cpu": 384, "cuda": 32768}  # to stay in the cache; to bound the padded attention's memory


class Verdicts(NamedTuple):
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
        self.judges: Any = nn.ModuleList(
            SetTransformer(TOKEN_FEATURES + of_three, 2, settings.transformer) for _ in range(settings.trials)
        )
        self.to(cells.device)

    def pairs(self, pool: Pool) -> tuple[Pool, Tensor]:
        """The pool in the order that all later stages use, and the (3, m) pairs that the voxels connect."""
        cell = self.cells.index_select(0, pool.tags[SITE])
        order, index = index_rings(cell, pool.hits[PHI], len(self.links.starts) - 1)
        pool = pool.take(order)
        return pool, find_pairs(cell.index_select(0, order), pool.hits[PHI], index, self.links)

    def doublets(self, pool: Pool, pairs: Tensor) -> Doublets:
        logit = self.doublet_filter(doublet_features(pool.hits, pairs, self.links.log_odds))
        return Doublets(*_worth_keeping(pairs, logit[:, 0], self.settings.doublet_price))

    def joins(self, pool: Pool, doublets: Doublets) -> Tensor:
        """The (5, t) triplets that pass the gates."""
        return join(
            pool.hits, doublets.pairs, self.gate(gate_features(pool.hits, doublets, self.links.log_odds))
        )

    def triplets(self, pool: Pool, doublets: Doublets, joins: Tensor) -> Triplets:
        logit = self.triplet_filter(triplet_features(pool.hits, joins, doublets.logit))
        return Triplets(*_worth_keeping(joins, logit[:, 0], self.settings.triplet_price))

    def pivots(self, pool: Pool, doublets: Doublets, triplets: Triplets) -> Pivots:
        graph = triplet_graph(triplets.members, pool.size, len(doublets.logit))
        logit = self.gnn(node_features(pool.hits, triplets, doublets.logit), graph)
        return find_pivots(
            pool, Triplets(torch.cat([graph.hits, graph.doublets]), logit), graph.doublet_count
        )

    def seed(self, pool: Pool) -> tuple[Pool, Pivots]:
        """All the stages up to the pivots."""
        pool, pairs = self.pairs(pool)
        doublets = self.doublets(pool, pairs)
        del pairs
        return pool, self.pivots(pool, doublets, self.triplets(pool, doublets, self.joins(pool, doublets)))

    def micrographs(self, pool: Pool, rings: Rings, pivots: Pivots) -> Micrographs:
        probes = probe(pool, pivots.paths, self.layers, self.settings.reach)
        roads = self.road(road_features(pool.hits, probes, self.layers))
        return assemble(
            pivots, probes, roads, gather(roads, probes, rings, self.layers, self.settings.road_width)
        )

    def judge(self, pool: Pool, graphs: Micrographs, trial: int) -> Verdicts:
        device, starts = pool.hits.device, graphs.starts.cpu()
        member, verdict = (
            empty(int(starts[-1]), torch.float32, device),
            torch.empty(len(starts) - 1, 2, device=device),
        )

        def judge_chunk(first: int, stop: int) -> None:
            tokens = range(int(starts[first]), int(starts[stop]))
            member[tokens.start : tokens.stop], verdict[first:stop] = self.judges[trial](
                token_features(pool.hits, graphs, self.layers, tokens),
                graphs.starts[first : stop + 1] - tokens.start,
            )

        parallel(judge_chunk, len(verdict), SETS_PER_CHUNK[device.type], even=True)
        real, whole = verdict.sigmoid().cpu().T.contiguous()
        return Verdicts(Candidates(starts, graphs.tokens[HIT].cpu(), member.sigmoid().cpu(), real), whole)

    def trials(self, pool: Pool, pivots: Pivots, verdicts: list[Verdicts]) -> Iterator[Micrographs]:
        """Yield each trial's micro-graphs, and when resumed, judge them and append to `verdicts`."""
        rings = sort_into_rings(pool, self.layers)
        for trial in range(self.settings.trials):
            graphs = self.micrographs(pool, rings, pivots)
            yield graphs
            found, whole = self.judge(pool, graphs, trial)
            if trial + 1 < self.settings.trials:
                earlier = [verdict.candidates for verdict in verdicts]
                again, pivots = retry(graphs, found, whole < self.settings.retry_below, earlier)
                found = found._replace(real=found.real * ~again)
            verdicts.append(Verdicts(found, whole))

    def forward(self, pool: Pool) -> tuple[Pool, Verdicts]:
        """The pool, reordered, and the candidates of all trials."""
        pool, pivots = self.seed(pool)
        verdicts: list[Verdicts] = []
        for _ in self.trials(pool, pivots, verdicts):
            pass
        candidates, whole = zip(*verdicts, strict=True)
        return pool, Verdicts(merge(candidates), torch.cat(whole))


def _worth_keeping(table: Tensor, logit: Tensor, price: float) -> tuple[Tensor, Tensor]:
    """A filter learns the log of the expected worth, over the chance of being false. Keep what pays its price."""
    kept = where(logit > math.log(price))
    return take_columns(table, kept), take_columns(logit[None], kept)[0]
