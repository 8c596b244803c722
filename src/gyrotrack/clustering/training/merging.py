"""Training the network that merges pieces, once the GNN is done."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.labelled import LabelledCloud, first_clouds
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.search.merging import SURE_CUT, ScoredGraph, merge_network, piece_pairs
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.nn.mlp import MLP
from gyrotrack.training.loop import draw_rows, fit

MOST_POINTS = 500_000  # bounds time and memory
LOOSER_CUTS = (0.8, 0.65, 0.5)  # these make pieces like those of the later rounds
BATCH_PAIRS = 1024
FEWEST_PAIRS = 1000  # with fewer, the edges have left nothing to learn


def fit_merger(
    network: HyperTrack, maker: GraphMaker, clouds: Iterable[LabelledCloud], seed: int, progress: Progress
) -> MLP | None:
    """On the CPU, from scaled `clouds` in canonical order. None if they have too few pairs of pieces."""
    parts = []
    for cloud, looser in zip(progress.track(first_clouds(clouds, MOST_POINTS), "pieces"), cycle(LOOSER_CUTS)):
        graph = maker(cloud.values)
        if graph.edges.numel():
            scored = ScoredGraph.of(maker.roles, graph, network.encode(graph).logits)
            parts += [_labelled_pairs(scored, scored.pieces(cut), cloud.label) for cut in (SURE_CUT, looser)]
    if sum(len(features) for features, _, _ in parts) < FEWEST_PAIRS:
        return None
    features, is_true, weight = (
        torch.from_numpy(np.concatenate(column, dtype=np.float32)) for column in zip(*parts, strict=True)
    )
    merger = merge_network()
    merger.standardise(features)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(features), BATCH_PAIRS, generator)
        return binary_cross_entropy_with_logits(merger(features[rows])[:, 0], is_true[rows], weight[rows])

    fit(
        merger,
        loss,
        Schedule(steps=maker.settings.sieve_steps),
        seed=seed,
        label="merging",
        progress=progress,
    )
    return merger


def _labelled_pairs(graph: ScoredGraph, piece: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pairs' features, whether most of both pieces are of one cluster, and weights that grow with the stakes."""
    smaller, larger, features = piece_pairs(graph, piece)
    (owner, cluster), shared = np.unique([piece, label], axis=1, return_counts=True)
    order = np.lexsort([-shared, owner])
    majority = cluster[order][np.flatnonzero(np.diff(owner[order], prepend=-1))]
    is_true = (majority[smaller] == majority[larger]) & (majority[smaller] != NOISE)
    return features, is_true, np.sqrt(np.bincount(piece)[smaller])
