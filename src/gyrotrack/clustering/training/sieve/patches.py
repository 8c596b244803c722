"""Patches of sieved graphs, for the GNN to learn from.

The sieve's cuts depend on the whole cloud, so each cloud is sieved once, and steps take parts of its graph. A patch
is made of whole *chains*, the components of the likely edges: some random ones, and those that doubtful edges tie to
them. It thus holds the choices that the GNN has to make, and no truth has a part in where it ends.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gyrotrack.clustering.graph.graphs import CloudGraph, GraphMaker
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.sieve.edges import own_logit
from gyrotrack.core.events import NOISE

MOST_EDGES = 1_500_000  # that are held; a usual training sees each of them a few times
SEED_POINTS = 400  # in the chains that a patch starts from
PATCH_EDGES = 4000  # about the most; a larger patch is cut to a ball
HOPS = 2  # from those to further chains


class _Chained(NamedTuple):
    """Each point's `chain` (n,), and the (2, k) chains at the ends of the edges between two."""

    cloud: LabelledCloud
    graph: CloudGraph
    chain: np.ndarray
    ties: np.ndarray

    @classmethod
    def of(cls, cloud: LabelledCloud, graph: CloudGraph) -> "_Chained":
        edges = graph.edges.numpy()
        likely = edges[:, own_logit(graph.evidence).numpy() > 0]
        matrix = coo_array((np.ones(likely.shape[1], bool), likely), (len(cloud.label),) * 2)
        chain = connected_components(matrix, directed=False)[1]
        return cls(cloud, graph, chain, chain[edges[:, chain[edges[0]] != chain[edges[1]]]])

    def patch(self, dimensions: int, rng: np.random.Generator) -> tuple[LabelledCloud, CloudGraph]:
        is_taken = rng.random(self.chain.max() + 1) * len(self.chain) < SEED_POINTS
        is_taken[rng.choice(self.chain)] = True
        for _ in range(HOPS):
            is_taken[self.ties[:, is_taken[self.ties].any(0)]] = True
        has_point = is_taken[self.chain]
        most = PATCH_EDGES * len(self.chain) // max(len(self.graph.evidence), 1)
        if has_point.sum() > most:  # a dense core can tie most chains together
            position = self.cloud.values[has_point, :dimensions]
            distance = np.linalg.norm(position - rng.choice(position), axis=1)
            has_point[has_point] = distance <= np.partition(distance, most)[most]
        points = np.flatnonzero(has_point)
        lower, higher = self.graph.edges.numpy()
        rows = np.flatnonzero(has_point[lower])
        rows = rows[has_point[higher[rows]]]
        edges = torch.from_numpy(np.searchsorted(points, self.graph.edges[:, rows].numpy()))
        cloud = self.cloud.take(points)
        cloud = cloud.subset(np.unique(cloud.label[cloud.label != NOISE]), cloud.noise_rows)
        return cloud, CloudGraph(
            self.graph.scaled[points], edges, self.graph.degree[points], self.graph.evidence[rows]
        )


class GraphPatches:
    """Of scaled `clouds` in canonical order."""

    def __init__(self, clouds: Iterable[LabelledCloud], maker: GraphMaker) -> None:
        self._chained = []
        room = MOST_EDGES
        for cloud in clouds:
            self._chained.append(_Chained.of(cloud, maker(cloud.values)))
            room -= len(self._chained[-1].graph.evidence)
            if room <= 0:
                break
        self._dimensions = len(maker.roles.coordinates)
        self._reflections = maker.roles.reflections()
        # Between drawing every cloud alike and every point alike.
        weights = np.sqrt([len(each.chain) for each in self._chained])
        self._shares = weights / weights.sum()

    def stream(self, rng: np.random.Generator) -> Iterator[tuple[LabelledCloud, CloudGraph]]:
        """Without end, each in a random mirror image, to which the sieve is blind."""
        while True:
            cloud, graph = self._chained[rng.choice(len(self._shares), p=self._shares)].patch(
                self._dimensions, rng
            )
            yield cloud, graph._replace(scaled=graph.scaled * torch.from_numpy(rng.choice(self._reflections)))
