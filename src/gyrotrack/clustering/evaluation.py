"""How a trained model does on labelled clouds, stage by stage.

The truth shows what a model loses on a cloud that it does not suit, so no cloud is refused here.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.graph.connectivity import EdgeCounts, edge_table, mark_edges
from gyrotrack.clustering.graph.graphs import CloudGraph, VoxelLevel
from gyrotrack.clustering.jobs import read_examples
from gyrotrack.clustering.labelled import LabelledCloud, cluster_sizes
from gyrotrack.clustering.roc import BINS, auc, logit_histograms, roc, true_edges
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.hypertrack.score import for_clusters, summarise
from gyrotrack.io.clouds import Layout
from gyrotrack.io.discovery import Paths

MATRIX_BINS = 400  # along each side of the C-matrix: about a plot's pixels


def thinned(
    model: Clusterer, clouds: Sequence[LabelledCloud], pileup: float | None, seed: int = 0
) -> list[LabelledCloud]:
    """The clouds that have points, reduced to `pileup` from that of the model's training data."""
    clouds = [cloud for cloud in clouds if len(cloud.label)]
    if not clouds:
        raise GyrotrackError("the data holds no points")
    if pileup is None:
        return clouds
    reduction = model.card.settings.training.reduction
    if reduction is None or pileup > reduction.source:
        raise GyrotrackError(f"the model's training.reduction cannot thin events to pile-up {pileup:g}")
    rng = np.random.default_rng(seed)
    return [cloud.reduced(pileup / reduction.source, reduction.noise_share, rng) for cloud in clouds]


def read_thinned(
    model: Clusterer, data: Paths, layout: Layout, pileup: float | None, progress: Progress = SILENT
) -> list[LabelledCloud]:
    """The labelled clouds in `data`, with the model's columns and as `thinned` leaves them."""
    roles = model.card.settings.inputs
    layout = dataclasses.replace(layout, optional=roles.optional)
    return thinned(model, read_examples(data, roles.columns, layout, progress, roles.coordinates), pileup)


class _LabelledGraph(NamedTuple):
    graph: CloudGraph
    node: np.ndarray  # of each of the cloud's rows
    label: np.ndarray  # of each node
    counts: EdgeCounts


def _labelled_graph(model: Clusterer, cloud: LabelledCloud) -> _LabelledGraph:
    settings = model.card.settings
    graph, node = model.graph(cloud.values, force=True)
    label = np.empty(len(graph.scaled), np.int64)
    label[node] = cloud.label
    coordinates = settings.inputs.coordinates_of(graph.scaled.numpy())
    _, counts = mark_edges(graph.edges.numpy(), coordinates, label, settings.graph.connectivity)
    return _LabelledGraph(graph, node, label, counts)


def graph_table(model: Clusterer, clouds: Iterable[LabelledCloud]) -> dict[str, float | int]:
    """The edge table of the starting graph."""
    return edge_table(_labelled_graph(model, cloud).counts for cloud in clouds)


@dataclass(frozen=True)
class ClusterEvaluation:
    """What a report shows of a model on some clouds."""

    figures: dict[str, float | int]  # the score, with its rates and counts
    edges: dict[str, float | int]  # the edge table of the starting graph
    scores: list[float]  # of each cloud that has any weight
    true_sizes: list[np.ndarray]  # of each cloud's clusters
    found_sizes: list[np.ndarray]
    edge_roc: np.ndarray  # (2, cuts): the GNN's false-positive and true-positive rates
    edge_auc: float
    refusals: list[str]  # why, for each cloud that `find` would refuse


@plain_torch()
def evaluate(model: Clusterer, clouds: Iterable[LabelledCloud]) -> ClusterEvaluation:
    """Run `model` on each of one or more `clouds`, and compare each stage with the truth."""
    edge_counts = []
    tallies = []
    true_sizes = []
    found_sizes = []
    refusals = []
    histograms = np.zeros((2, BINS), np.int64)
    for cloud in clouds:
        graph, node, label, counts = _labelled_graph(model, cloud)
        encoded = model.network.encode(graph)
        labels, probability = model.network.cluster(graph, encoded, model.card.settings.search)
        found = labels.numpy()[node]
        try:
            model.card.check_input(graph.scaled.numpy())
            model.card.check_answer(labels.numpy(), probability.numpy())
        except GyrotrackError as refusal:
            refusals.append(str(refusal))
        edge_counts.append(counts)
        tallies.append(cloud.tally(found))
        true_sizes.append(cluster_sizes(cloud.label))
        found_sizes.append(cluster_sizes(found))
        histograms += logit_histograms(encoded.logits.cpu(), true_edges(graph.edges, torch.from_numpy(label)))
    return ClusterEvaluation(
        figures=for_clusters(summarise(tallies)),
        edges=edge_table(edge_counts),
        scores=[tally.score for tally in tallies if tally.particles],
        true_sizes=true_sizes,
        found_sizes=found_sizes,
        edge_roc=roc(histograms),
        edge_auc=auc(histograms),
        refusals=refusals,
    )


class VoxelMap(NamedTuple):
    """One level of voxels, in the first one or two folded coordinates."""

    axes: list[str]  # their names
    centres: np.ndarray  # (centres, axes), in the columns' own units
    unit: np.ndarray  # (axes,): distances are measured in these
    cells: int  # on all sides of the mirrors
    links: int
    linked_share: np.ndarray  # (bins, bins): of the pairs of cells in each block of the C-matrix


def voxel_map(model: Clusterer, level: VoxelLevel) -> VoxelMap:
    roles = model.card.settings.inputs
    scaling = model.card.scaling
    cells, links = level
    names = [*roles.rotation[:1], *roles.unrotated][:2]
    unit = np.array(scaling.unit)[roles.indices(names)]
    centre = np.array(scaling.centre)[roles.indices(names)]

    source = np.repeat(np.arange(cells.count), links.starts.diff())
    bins = min(cells.count, MATRIX_BINS)
    linked = np.histogram2d(source, links.target.numpy(), bins, [(0, cells.count)] * 2)[0]
    return VoxelMap(
        axes=roles.folded_names[:2],
        centres=cells.centres[:, :2] * unit + centre,
        unit=unit,
        cells=cells.count,
        links=len(links.target),
        linked_share=np.maximum(linked, linked.T) * (bins / cells.count) ** 2,
    )
