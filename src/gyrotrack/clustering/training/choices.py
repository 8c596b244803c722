"""The choices that a preset leaves to the data: the kind of starting graph, its density, patches, and sizes.

HyperTrack asks about every pair of a cluster, so its cost grows with the square of a cluster's size. That suits
tracks of a dozen hits. Clusters of many dozens, in clouds of thousands, are instead followed from neighbour to
neighbour and joined, at a cost that grows only with the number of points.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gyrotrack.clustering.graph.graphs import GraphMaker, GraphSettings
from gyrotrack.clustering.labelled import LabelledCloud, cluster_sizes
from gyrotrack.clustering.search.trials import SearchSettings
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.voxels import measure

FULL_POINTS = 400  # up to here a fully connected graph costs less than it would lose
LARGE_CLUSTER = (
    40  # points, for the median point; in silicon trackers it has about 10, and in a TPC 50 or more
)
MANY_TRUE_PAIRS = 100_000  # in a cloud; with the false ones, that is already seconds for a step of training
EDGE_LIMIT_SHARE = 0.25  # of `max_edges`, for the largest training cloud: room for one twice its size
NEIGHBOURS_TRIED = (6, 8, 12, 16, 24, 32)
NEIGHBOUR_CLOUDS = 3  # on which they are tried; such clouds are large
PATCHES_IN_BATCH = 4  # from different places, which steadies the gradient

MEMBER_ROOM = 2  # a micro-graph holds this many times the largest cluster
FULL_SHARE = 0.6  # a cluster that fills this much of a micro-graph may have been cut short by it


def resolved(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> ClustererSettings:
    """`settings` with nothing left open, for these scaled `clouds`."""
    if settings.graph.estimator == "auto":
        settings = replace(settings, graph=_suitable_graph(settings.graph, clouds))
    if settings.graph.estimator == "neighbours":
        settings = _for_neighbours(settings, clouds)
    return replace(settings, search=_sized(settings.search, clouds))


def _suitable_graph(graph: GraphSettings, clouds: Sequence[LabelledCloud]) -> GraphSettings:
    most_points = max(len(cloud.label) for cloud in clouds)
    if most_points <= FULL_POINTS:
        return replace(graph, estimator="full")

    sizes = np.concatenate([cluster_sizes(cloud.label) for cloud in clouds])
    true_pairs = np.square(sizes).sum() / 2 / len(clouds)
    if true_pairs > MANY_TRUE_PAIRS and np.median(np.repeat(sizes, sizes)) >= LARGE_CLUSTER:
        return replace(graph, estimator="neighbours")

    affordable_rate = EDGE_LIMIT_SHARE * graph.max_edges / (most_points**2 / 2)
    return replace(
        graph, estimator="voxels", false_positive_rate=min(graph.false_positive_rate, affordable_rate)
    )


def _for_neighbours(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> ClustererSettings:
    """No micro-graph of neighbours holds a cluster, so joining takes the place of the trials."""
    graph = settings.graph
    if graph.connectivity == "hyper":
        graph = replace(graph, connectivity="cricket")  # its double hops let a chain survive a missed edge
    if not graph.neighbours:
        for neighbours in NEIGHBOURS_TRIED:
            graph = replace(graph, neighbours=neighbours)
            edges = measure(GraphMaker(settings.inputs, graph), clouds[:NEIGHBOUR_CLOUDS])
            if edges["efficiency"] >= graph.efficiency:
                break

    plan = settings.training
    if not plan.patch_points:
        edges_of_point = graph.neighbours / 2  # or a few more, since nearness is not always mutual
        patch_points = int(plan.batch_edges / PATCHES_IN_BATCH / edges_of_point)
        plan = replace(plan, patch_points=max(patch_points, FULL_POINTS))
    return replace(
        settings, graph=graph, training=plan, search=replace(settings.search, trials=0, join_from=1)
    )


def _sized(search: SearchSettings, clouds: Sequence[LabelledCloud]) -> SearchSettings:
    if not search.max_members:
        largest = max(int(cluster_sizes(cloud.label).max()) for cloud in clouds)
        search = replace(search, max_members=MEMBER_ROOM * largest + search.pivots)
    if not search.join_from:
        search = replace(search, join_from=int(FULL_SHARE * search.max_members) if search.trials else 1)
    return search
