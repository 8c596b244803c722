"""How a trained model does on labelled clouds, stage by stage."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.graph.connectivity import EdgeCounts, edge_table, mark_edges
from gyrotrack.clustering.graph.graphs import Graph
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.roc import BINS, logit_histograms, true_edges
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.score import Tally


def thinned(
    model: Clusterer, clouds: Sequence[LabelledCloud], pileup: float | None, seed: int = 0
) -> list[LabelledCloud]:
    """The clouds that have points, reduced to `pileup` from that of the model's training data."""
    reduction, rng = model.card.settings.training.reduction, np.random.default_rng(seed)
    if not (clouds := [cloud for cloud in clouds if len(cloud.label)]):
        raise GyrotrackError("the data holds no points")
    if pileup is None:
        return clouds
    if reduction is None or pileup > reduction.source:
        raise GyrotrackError(f"the model's training.reduction cannot thin events to pile-up {pileup:g}")
    return [cloud.reduced(pileup / reduction.source, reduction.noise_share, rng) for cloud in clouds]


def _graphs(
    model: Clusterer, clouds: Iterable[LabelledCloud]
) -> Iterator[tuple[LabelledCloud, Graph, np.ndarray, np.ndarray]]:
    """Each cloud with its graph, the node of each row, and the label of each node."""
    for cloud in clouds:
        graph, node = model.graph(cloud.values)
        label = np.empty(len(graph.scaled), np.int64)
        label[node] = cloud.label
        yield cloud, graph, node, label


def _counts(model: Clusterer, graph: Graph, label: np.ndarray) -> EdgeCounts:
    settings = model.card.settings
    coordinates = graph.scaled[:, : len(settings.inputs.coordinates)].numpy()
    return mark_edges(graph.edges.numpy(), coordinates, label, settings.graph.connectivity)[1]


def graph_table(model: Clusterer, clouds: Iterable[LabelledCloud]) -> dict[str, float | int]:
    """The edge table of the starting graph."""
    return edge_table(_counts(model, graph, label) for _, graph, _, label in _graphs(model, clouds))


@dataclass
class Evaluation:
    """A list entry for each cloud. Sizes are those of its clusters, and `logits` are `roc`'s histograms."""

    edges: list[EdgeCounts] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    true_sizes: list[np.ndarray] = field(default_factory=list)
    found_sizes: list[np.ndarray] = field(default_factory=list)
    logits: np.ndarray = field(default_factory=lambda: np.zeros((2, BINS), np.int64))


def evaluate(model: Clusterer, clouds: Iterable[LabelledCloud]) -> Evaluation:
    result = Evaluation()
    for cloud, graph, node, label in _graphs(model, clouds):
        encoded = model.network.encode(graph)
        found = model.network.cluster(graph, encoded, model.card.settings.search)[0].numpy()[node]
        result.edges.append(_counts(model, graph, label))
        result.tallies.append(cloud.tally(found))
        result.true_sizes.append(np.bincount(cloud.label[cloud.label != NOISE]))
        result.found_sizes.append(np.bincount(found[found != NOISE]))
        result.logits += logit_histograms(
            encoded.logits.cpu(), true_edges(graph.edges, torch.from_numpy(label))
        )
    return result
