"""The choices that a preset leaves to the data: the kind of starting graph, its density, patches, and sizes.

HyperTrack asks about every pair of a cluster, so its cost grows with the square of a cluster's size. That suits
small clusters in small clouds. Thin clusters are instead followed from point to point through the sieve, and other
large ones from neighbour to neighbour. Both are then joined, at a cost that grows only with the number of points.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gyrotrack.clustering.graph.connectivity import successive_edges, true_pairs
from gyrotrack.clustering.graph.graphs import GraphMaker, GraphSettings
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.labelled import LabelledCloud, cluster_sizes, first_clouds
from gyrotrack.clustering.networks.gnn import EdgeGNNSettings
from gyrotrack.clustering.search.trials import SearchSettings
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.voxels import measure
from gyrotrack.core.events import NOISE

FULL_POINTS = 400  # up to here a fully connected graph costs less than it would lose
LARGE_CLUSTER = (
    40  # points, for the median point; in silicon trackers it has about 10, and in a TPC 50 or more
)
MANY_TRUE_PAIRS = 100_000  # in a cloud; with the false ones, that is already seconds for a step of training
EDGE_LIMIT_SHARE = 0.25  # of `max_edges`, for the largest training cloud: room for one twice its size
NEIGHBOURS_TRIED = (6, 8, 12, 16, 24, 32)
SAMPLE_POINTS = 40_000  # on which choices are tried
PATCHES_IN_BATCH = 4  # from different places, which steadies the gradient

SIEVE_DIMENSIONS = (2, 3)
STRAIGHT_COSINE = 0.9
THIN_SHARE = 0.4  # of `_straight_share`, which is 0.5 to 0.8 for three tracking detectors
BRANCH_WEIGHT = 3  # keeps blobs below that, even of cells that are six times as wide as deep
SIEVE_EFFICIENCY = 0.997  # of its candidates; a missed edge can cut a cluster in two
SIEVE_CANDIDATES = 500  # for each point of the largest cloud, which take as long as all the later stages
SIEVE_NEIGHBOURS = 12
SIEVED_BATCH_EDGES = 4000  # as many true ones as a usual batch has
SMALL_GNN = EdgeGNNSettings(layers=2, width=16, latent=16)
NEIGHBOURS_SUFFICE = 0.99  # voxels would be coarse beside neighbours that are as efficient as this

MEMBER_ROOM = 2  # a micro-graph holds this many times the largest cluster
FULL_SHARE = 0.6  # a cluster that fills this much of a micro-graph may have been cut short by it


def resolved(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> ClustererSettings:
    """`settings` with nothing left open, for these scaled `clouds`."""
    settings = replace(settings, search=replace(settings.search, merges=False))  # that comes after the GNN
    if settings.graph.estimator == "auto":
        settings = replace(settings, graph=_suitable_graph(settings, clouds))
    if settings.graph.estimator == "neighbours":
        settings = _for_neighbours(settings, clouds)
    if settings.graph.sieve:
        settings = _after_sieve(settings)
    if settings.graph.sieve or settings.graph.estimator == "neighbours":
        # No micro-graph of such edges holds a cluster, so joining takes the place of the trials.
        settings = replace(settings, search=replace(settings.search, trials=0, join_from=1))
    return replace(settings, search=_sized(settings.search, clouds))


def _suitable_graph(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> GraphSettings:
    graph = settings.graph
    most_points = max(len(cloud.label) for cloud in clouds)
    if most_points <= FULL_POINTS:
        return replace(graph, estimator="full")

    sample = first_clouds(clouds, SAMPLE_POINTS)
    may_sieve = not (graph.neural or settings.training.thinning)
    if graph.sieve or (may_sieve and _straight_share(settings.inputs, sample) >= THIN_SHARE):
        return _with_sieve(settings, sample, most_points)

    sizes = np.concatenate([cluster_sizes(cloud.label) for cloud in clouds])
    pairs = np.square(sizes).sum() / 2 / len(clouds)
    if pairs > MANY_TRUE_PAIRS and np.median(np.repeat(sizes, sizes)) >= LARGE_CLUSTER:
        return replace(graph, estimator="neighbours")
    return _voxels(graph, EDGE_LIMIT_SHARE * graph.max_edges, most_points)


def _voxels(graph: GraphSettings, edges: float, points: int) -> GraphSettings:
    """So sparse that a cloud of that many `points` has that many `edges` at most."""
    affordable_rate = edges / (points**2 / 2)
    return replace(
        graph, estimator="voxels", false_positive_rate=min(graph.false_positive_rate, affordable_rate)
    )


def _straight_share(roles: ColumnRoles, clouds: Sequence[LabelledCloud]) -> float:
    """Of the clustered points, those at which their cluster's minimum spanning tree goes nearly straight on.

    Branchings count against that, since the tree of a blob of cells runs straight along their rows.
    """
    if len(roles.coordinates) not in SIEVE_DIMENSIONS:
        return 0.0
    straight = 0
    for cloud in clouds:
        position = roles.coordinates_of(cloud.values)
        triplets = successive_edges(true_pairs(position, cloud.label, "eom"))
        straight -= BRANCH_WEIGHT * np.sum(np.diff(triplets[0]) == 0)
        middle, *tips = position[triplets]
        u, v = tips - middle
        straight += np.sum(-np.vecdot(u, v) > STRAIGHT_COSINE * np.sqrt(np.vecdot(u, u) * np.vecdot(v, v)))
    return straight / sum(np.sum(cloud.label != NOISE) for cloud in clouds)


def _with_sieve(
    settings: ClustererSettings, sample: Sequence[LabelledCloud], most_points: int
) -> GraphSettings:
    """Its candidates are neighbours where a few of those hold the clusters together, and else come from voxels."""
    graph = replace(
        settings.graph,
        sieve=True,
        connectivity="eom",
        efficiency=max(settings.graph.efficiency, SIEVE_EFFICIENCY),
    )
    near = replace(graph, estimator="neighbours", neighbours=graph.neighbours or SIEVE_NEIGHBOURS)
    if measure(GraphMaker(settings.inputs, near), sample)["efficiency"] >= NEIGHBOURS_SUFFICE:
        return near
    return _voxels(graph, SIEVE_CANDIDATES * most_points, most_points)


def _after_sieve(settings: ClustererSettings) -> ClustererSettings:
    """Where the sieve has seen every column, it leaves the GNN little to add."""
    plan = settings.training
    if plan.shrink_gnn and len(settings.inputs.columns) == len(settings.inputs.coordinates[:3]):
        settings = replace(settings, gnn=SMALL_GNN)
    return replace(
        settings,
        search=replace(settings.search, smallest=max(settings.search.smallest, 3)),
        training=replace(
            plan,
            steps=plan.steps_after_sieve or plan.steps,
            batch_edges=min(plan.batch_edges, SIEVED_BATCH_EDGES),
        ),
    )


def _for_neighbours(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> ClustererSettings:
    graph = settings.graph
    if graph.connectivity == "hyper":
        graph = replace(graph, connectivity="cricket")  # its double hops let a chain survive a missed edge
    if not graph.neighbours:
        sample = first_clouds(clouds, SAMPLE_POINTS)
        for neighbours in NEIGHBOURS_TRIED:
            graph = replace(graph, neighbours=neighbours)
            if measure(GraphMaker(settings.inputs, graph), sample)["efficiency"] >= graph.efficiency:
                break

    plan = settings.training
    if not (plan.patch_points or graph.sieve):
        edges_of_point = graph.neighbours / 2  # or a few more, since nearness is not always mutual
        patch_points = int(plan.batch_edges / PATCHES_IN_BATCH / edges_of_point)
        plan = replace(plan, patch_points=max(patch_points, FULL_POINTS))
    return replace(settings, graph=graph, training=plan)


def _sized(search: SearchSettings, clouds: Sequence[LabelledCloud]) -> SearchSettings:
    if not search.max_members:
        largest = max(int(cluster_sizes(cloud.label).max()) for cloud in clouds)
        search = replace(search, max_members=MEMBER_ROOM * largest + search.pivots)
    if not search.join_from:
        search = replace(search, join_from=int(FULL_SHARE * search.max_members) if search.trials else 1)
    return search
