"""Fitting Voxel-Dynamics, and choosing how dense it is on clouds that the fit has not seen.

A pair of cells is linked if its true pairs outweigh its random ones at some *price* for each. A higher price
gives a sparser graph, so bisection finds the price that meets the settings' targets.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gyrotrack.clustering.graph.cells import Cells, fold, k_means
from gyrotrack.clustering.graph.connectivity import edge_table, mark_edges, true_pairs
from gyrotrack.clustering.graph.graphs import GraphMaker, GraphSettings, VoxelLevel
from gyrotrack.clustering.labelled import LabelledCloud, cluster_sizes
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.batches import in_canonical_order
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import Progress
from gyrotrack.hypertrack.link_learning import TruePairs, choose_links, count_links

WINDOWS_RAD = np.geomspace(0.005, 3.1, 63)  # nearly a whole turn, in steps of 11%
NEURAL_SLACK = 3  # how much looser the targets are when a two-point network follows
PART_POINTS = 3000  # beside which the pairs within clusters are few
SIEVE_MARGIN = 3  # steps by which windows are widened, since the best ends at a pair that happened to be seen
POOL_PAIRS = 2_000_000  # true pairs that are sorted at once

# Prices are in units of the share of pairs that are true. These ends link all cells that ever met, and none.
LOWEST_LOG_PRICE = -8.0
HIGHEST_LOG_PRICE = 14.0
BISECTIONS = 12  # finds the price to 0.5%


def measure(maker: GraphMaker, clouds: Sequence[LabelledCloud]) -> dict[str, float | int]:
    """The edge table of `clouds` that are scaled and in canonical order."""
    counts = []
    for cloud in clouds:
        edges = maker(cloud.values).edges.numpy()
        coordinates = maker.roles.coordinates_of(cloud.values)
        counts.append(mark_edges(edges, coordinates, cloud.label, maker.settings.connectivity)[1])
    return edge_table(counts)


def fit_voxels(
    settings: ClustererSettings,
    clouds: Sequence[LabelledCloud],
    held_out: Sequence[LabelledCloud],
    seed: int,
    progress: Progress,
) -> GraphMaker:
    """Cells and C-matrices from `clouds`, at the one price that meets the settings' targets on `held_out`.

    Fine cells miss the rare pairs that `clouds` happen to lack. A sieve does the fine work anyway, so its cells are
    halved until the targets can be met.
    """
    rng = np.random.default_rng(seed)
    graph = settings.graph
    if graph.sieve:  # whose candidates are too many to hold
        parts = (part for cloud in held_out for part in _parts(cloud, rng))
        held_out = [in_canonical_order(settings.inputs, part) for part in parts]
    cells = graph.cells
    maker_at = _count_pairs(settings, cells, clouds, rng, progress)
    while (
        graph.sieve and min(cells) > 1 and _falls_short(measure(maker_at(LOWEST_LOG_PRICE), held_out), graph)
    ):
        cells = tuple(count // 2 for count in cells)
        maker_at = _count_pairs(settings, cells, clouds, rng, progress)
    return maker_at(_choose_log_price(lambda at: measure(maker_at(at), held_out), graph, progress))


def _falls_short(table: dict[str, float | int], targets: GraphSettings) -> bool:
    """Whether a graph has neither the efficiency that is wanted, nor all the density that is allowed."""
    return (
        table["efficiency"] < targets.efficiency
        and table["false_positive_rate"] < targets.false_positive_rate
    )


def _count_pairs(
    settings: ClustererSettings,
    cell_counts: tuple[int, ...],
    clouds: Sequence[LabelledCloud],
    rng: np.random.Generator,
    progress: Progress,
) -> Callable[[float], GraphMaker]:
    """Returns the function that gives the graph at the logarithm of a price."""
    roles = settings.inputs
    margin = SIEVE_MARGIN if settings.graph.sieve else 0
    clustered = np.concatenate([cloud.values[cloud.label != NOISE] for cloud in clouds])
    folded = fold(roles, clustered).position
    pyramid = [Cells(roles, k_means(folded, count, rng)) for count in progress.track(cell_counts, "cells")]
    link_counts = [
        count_links(progress.track(_examples(settings, cells, clouds), "C-matrix"), cells.count, WINDOWS_RAD)
        for cells in pyramid
    ]
    first = link_counts[0]
    true_share = (first.true_weight.sum() + 1) / (first.all_pairs[first.link].sum() + 1)

    def maker_at(log_price: float) -> GraphMaker:
        price = true_share * math.exp(log_price)
        links = [choose_links(counts, price, margin) for counts in link_counts]
        return GraphMaker(roles, settings.graph, list(map(VoxelLevel, pyramid, links)))

    return maker_at


def _parts(cloud: LabelledCloud, rng: np.random.Generator) -> list[LabelledCloud]:
    """Its clusters and its noise dealt at random into small clouds, on which a graph has the same rates."""
    count = min(1 + len(cloud.label) // PART_POINTS, cloud.clusters)
    dealt = (np.array_split(rng.permutation(each), count) for each in (cloud.clusters, cloud.noise_rows))
    return list(map(cloud.subset, *dealt))


def _choose_log_price(
    edge_table_at: Callable[[float], dict[str, float | int]], targets: GraphSettings, progress: Progress
) -> float:
    """That of the sparsest graph that is efficient enough, or failing that of the densest that is allowed."""
    slack = NEURAL_SLACK if targets.neural else 1
    dense = LOWEST_LOG_PRICE
    sparse = HIGHEST_LOG_PRICE
    efficient = None
    for _ in progress.track(range(BISECTIONS), "choosing the density"):
        middle = (dense + sparse) / 2
        try:
            table = edge_table_at(middle)
        except GyrotrackError:  # past the limit on edges
            dense = middle
            continue
        if table["false_positive_rate"] > targets.false_positive_rate * slack:
            dense = middle
        elif (1 - table["efficiency"]) * slack <= 1 - targets.efficiency:
            dense = middle
            efficient = middle
        else:
            sparse = middle
    return sparse if efficient is None else efficient


def _examples(
    settings: ClustererSettings, cells: Cells, clouds: Sequence[LabelledCloud]
) -> Iterator[TruePairs]:
    """Pools of clouds in all their mirror images. Pooling smooths the count of random pairs, and saves time."""
    all_pairs = sum(int(np.square(cluster_sizes(cloud.label)).sum()) // 2 for cloud in clouds)
    pools = min(1 + all_pairs // POOL_PAIRS, len(clouds))
    for start in range(pools):
        pool = clouds[start::pools]
        cell, phi = cells.locate(np.concatenate([cloud.values for cloud in pool]))
        pairs = _pooled_true_pairs(settings, pool)
        side, centre = np.divmod(cell, len(cells.centres))
        for flipped_mirrors in range(cells.count // len(cells.centres)):
            image = (side ^ flipped_mirrors) * len(cells.centres) + centre
            first_cell, second_cell = image[pairs]
            lower_cell_first = np.where(first_cell <= second_cell, pairs, pairs[::-1])
            # Within one cell, the count of all pairs has each pair twice.
            weight = np.where(first_cell == second_cell, 2.0, 1.0)
            yield TruePairs(image, phi, lower_cell_first, weight)


def _pooled_true_pairs(settings: ClustererSettings, pool: Sequence[LabelledCloud]) -> np.ndarray:
    """(2, m), with the points counted on through all the clouds."""
    pairs = []
    first_point = 0
    for cloud in pool:
        coordinates = settings.inputs.coordinates_of(cloud.values)
        pairs.append(first_point + true_pairs(coordinates, cloud.label, settings.graph.connectivity))
        first_point += len(cloud.label)
    return np.hstack(pairs)
