"""Fitting Voxel-Dynamics, and choosing how dense it is on clouds that the fit has not seen."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gyrotrack.clustering.graph.cells import Cells, fold, k_means
from gyrotrack.clustering.graph.connectivity import edge_table, mark_edges, true_pairs
from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import Progress
from gyrotrack.hypertrack.voxels import Example, choose_links, count_links

WINDOWS_RAD = np.geomspace(0.005, 3.1, 63)  # nearly a whole turn, in steps of 11%
NEURAL_SLACK = 3  # how much looser the targets are when a two-point network follows
POOL_PAIRS = 2_000_000  # true pairs that are sorted at once
LOG_PRICES, BISECTIONS = (-8.0, 14.0), 12  # relative to the share of pairs that are true


def measure(maker: GraphMaker, clouds: Sequence[LabelledCloud]) -> dict[str, float | int]:
    """The edge table of `clouds` that are scaled and in canonical order."""
    dimensions, kind = len(maker.inputs.coordinates), maker.settings.connectivity
    return edge_table(
        mark_edges(maker(c.values).edges.numpy(), c.values[:, :dimensions], c.label, kind)[1] for c in clouds
    )


def fit_voxels(
    settings: ClustererSettings,
    clouds: Sequence[LabelledCloud],
    held: Sequence[LabelledCloud],
    seed: int,
    progress: Progress,
) -> GraphMaker:
    """Cells and C-matrices from `clouds`, at the one price that meets the settings' targets on `held`."""
    inputs, targets, rng = settings.inputs, settings.graph, np.random.default_rng(seed)
    folded = fold(inputs, np.concatenate([cloud.values[cloud.label != NOISE] for cloud in clouds]))[0]
    levels = [Cells(inputs, k_means(folded, count, rng)) for count in progress.track(targets.cells, "cells")]
    censuses = [
        count_links(progress.track(_examples(settings, cells, clouds), "C-matrix"), cells.count, WINDOWS_RAD)
        for cells in levels
    ]
    typical = (censuses[0].true.sum() + 1) / (censuses[0].meetings[censuses[0].link].sum() + 1)

    def at(log_price: float) -> GraphMaker:
        links = [choose_links(census, typical * math.exp(log_price), margin=0) for census in censuses]
        return GraphMaker(inputs, targets, list(zip(levels, links, strict=True)))

    (dense, sparse), slack, chosen = LOG_PRICES, NEURAL_SLACK if targets.neural else 1, LOG_PRICES[1]
    reached = False
    for _ in progress.track(range(BISECTIONS), "choosing the density"):
        middle = (dense + sparse) / 2
        try:
            table = measure(at(middle), held)
            allowed = table["false_positive_rate"] <= targets.false_positive_rate * slack
        except GyrotrackError:  # past the edge limit
            allowed = False
        enough = allowed and (1 - table["efficiency"]) * slack <= 1 - targets.efficiency
        # The sparsest graph that is efficient enough, or failing that the densest that is allowed.
        if enough or (allowed and not reached):
            chosen, reached = middle, enough
        dense, sparse = (middle, sparse) if enough or not allowed else (dense, middle)
    return at(chosen)


def _examples(
    settings: ClustererSettings, cells: Cells, clouds: Sequence[LabelledCloud]
) -> Iterator[Example]:
    """Pools of clouds in all their mirror images. Pooling smooths the count of random pairs, and saves time."""
    pairs = sum(np.square(np.bincount(cloud.label[cloud.label != NOISE])).sum() // 2 for cloud in clouds)
    pools, centres = min(1 + int(pairs) // POOL_PAIRS, len(clouds)), len(cells.centres)
    for pool in (clouds[start::pools] for start in range(pools)):
        cell, phi = cells.locate(np.concatenate([cloud.values for cloud in pool]))
        firsts = np.cumsum([0, *(len(cloud.label) for cloud in pool)])
        dimensions, kind = len(settings.inputs.coordinates), settings.graph.connectivity
        true = np.hstack(
            [
                true_pairs(c.values[:, :dimensions], c.label, kind) + first
                for c, first in zip(pool, firsts, strict=False)
            ]
        )
        for flip in range(cells.count // centres):
            image = (cell // centres ^ flip) * centres + cell % centres
            a, b = image[true]
            # Within one cell, the count of all pairs has each pair twice.
            yield Example(image, phi, np.where(a <= b, true, true[::-1]), 1.0 + (a == b))
