"""Scores on the held-out split, the cuts that do best there, and the refusal of a useless model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gyrotrack.clustering.networks.gnn import EncodedGraph
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.search.trials import SearchSettings
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.batches import CloudBatch
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.hypertrack.score import summarise

CUTS_TRIED = {
    "edge_cut": (0.05, 0.1, 0.2, 0.35, 0.5),
    "member_cut": (0.3, 0.4, 0.5, 0.6),
    "real_cut": (0.05, 0.2, 0.5),
    "join_from": (1,),
}
JOIN_CUTS_TRIED = {
    "join_cut": (0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
}  # with no trials, no other has an effect
PURE = 0.7  # LHCb's rule for a track
SCORE_WEIGHT = 0.5
MIN_MERGING_GAIN = 0.01  # it takes time, so it must earn more than a cut
MIN_CUT_GAIN = 5e-4  # a smaller gain in score is taken for a fluctuation

# A model is useless if its score is low, or no better than that of calling each cloud one cluster.
MIN_SCORE = 0.4  # the hardest worked application reaches 0.6, and shuffled labels of many clusters 0.1
MIN_GAIN_OVER_ONE_CLUSTER = 0.02
GOOD_SCORE = 0.9  # where clouds are mostly one cluster, no model can gain on that
POOR_GRAPH_EFFICIENCY = 0.5  # the double majority rule needs over half of a cluster
POOR_AUC = 0.6  # guessing gives 0.5


class ValidationFigures(NamedTuple):
    edge_auc: float
    score: float


def _mean_score(batch: CloudBatch, found: np.ndarray) -> float:
    """Of the labels `found` (n,) for all of the batch's points."""
    tallies = [cloud.tally(labels) for cloud, labels in zip(batch.clouds, batch.by_cloud(found), strict=True)]
    return summarise(tallies)["score"]


def _search_score(
    network: HyperTrack, batch: CloudBatch, encoded: EncodedGraph, settings: SearchSettings
) -> float:
    labels, _ = network.cluster(batch.graph, encoded, settings)
    return _mean_score(batch, labels.numpy())


def validate(network: HyperTrack, batch: CloudBatch, settings: SearchSettings) -> ValidationFigures:
    encoded = network.encode(batch.graph)
    histograms = logit_histograms(encoded.logits.cpu(), true_edges(batch.graph.edges, batch.label))
    return ValidationFigures(auc(histograms), _search_score(network, batch, encoded, settings))


def _merit_of_thin_clusters(batch: CloudBatch, found: np.ndarray) -> float:
    """The share of true clusters that have a pure one, less that of found ones that are not, plus some of the score.

    The score alone forgives a cluster that is nearly half wrong, and a track like that is useless. Purity alone
    would leave every cluster in pieces.
    """
    pure = [
        cloud.tally(labels, PURE) for cloud, labels in zip(batch.clouds, batch.by_cloud(found), strict=True)
    ]
    figures = summarise(pure)
    matched = figures["tracks"] * (1 - figures["fake_rate"] - figures["duplicate_rate"])
    efficiency = matched / max(sum(cloud.clusters for cloud in batch.clouds), 1)
    return SCORE_WEIGHT * _mean_score(batch, found) + efficiency - figures["fake_rate"]


def tune_cuts(
    network: HyperTrack, batches: Sequence[CloudBatch], settings: ClustererSettings
) -> SearchSettings:
    """The search with each cut in turn moved to where it does best, and with the network's merger if that helps."""
    encoded = [(batch, network.encode(batch.graph)) for batch in batches]
    merit_of = _merit_of_thin_clusters if settings.graph.sieve else _mean_score

    def merit(tried: SearchSettings) -> float:
        found = ((batch, network.cluster(batch.graph, graph, tried)[0]) for batch, graph in encoded)
        return float(np.mean([merit_of(batch, labels.numpy()) for batch, labels in found]))

    def tuned(search: SearchSettings) -> tuple[SearchSettings, float]:
        best = merit(search)
        for cut, values in (CUTS_TRIED if search.trials else JOIN_CUTS_TRIED).items():
            for value in [value for value in values if value != getattr(search, cut)]:
                tried = replace(search, **{cut: value})
                if (reached := merit(tried)) > best + MIN_CUT_GAIN:
                    best = reached
                    search = tried
        return search, best

    plain, plain_merit = tuned(settings.search)
    if network.merger is None:
        return plain
    merging, merging_merit = tuned(replace(plain, merges=True))
    return merging if merging_merit > plain_merit + MIN_MERGING_GAIN else plain


def refuse_useless(
    batches: Sequence[CloudBatch], figures: Sequence[ValidationFigures], graph_efficiency: float
) -> None:
    """Raise, with the likeliest cause, if the model whose `figures` these are has learnt nothing of use."""
    edge_auc, score = np.mean(figures, axis=0)
    one_cluster = np.mean([_mean_score(batch, np.zeros(len(batch.label), int)) for batch in batches])
    if score >= max(MIN_SCORE, min(one_cluster + MIN_GAIN_OVER_ONE_CLUSTER, GOOD_SCORE)):
        return

    if score < MIN_SCORE:
        finding = f"its validation score is {score:.2f}, and a useful one has {MIN_SCORE} or more"
    else:
        finding = (
            f"its validation score is {score:.2f}, and calling each cloud one cluster gives {one_cluster:.2f}"
        )
    if graph_efficiency < POOR_GRAPH_EFFICIENCY:
        cause = (
            f"The starting graph holds only {graph_efficiency:.0%} of the true pairs: "
            "give more clouds, declare their symmetries, or use fewer graph.cells"
        )
    elif edge_auc < POOR_AUC:
        cause = (
            f"It tells true pairs from false ones no better than by guessing (AUC {edge_auc:.2f}): "
            "check the labels, the noise label and the columns, or train for longer"
        )
    else:
        cause = (
            f"It has begun to learn (edge AUC {edge_auc:.2f}): train for longer, or on more clouds or columns"
        )
    raise GyrotrackError(f"the model is useless: {finding}. {cause}. --force, or force=True, keeps it anyway")
