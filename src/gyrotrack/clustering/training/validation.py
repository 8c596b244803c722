"""Scores on the held-out split, and the cuts that do best there."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gyrotrack.clustering.networks.gnn import Encoded
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.search.trials import SearchSettings
from gyrotrack.clustering.training.batches import Batch
from gyrotrack.hypertrack.score import summarise

TRIED = {
    "edge_cut": (0.05, 0.1, 0.2, 0.35, 0.5),
    "member_cut": (0.3, 0.4, 0.5, 0.6),
    "real_cut": (0.05, 0.2, 0.5),
}
WORTHWHILE = 5e-4  # a smaller gain in score is taken for chance


def _score(network: HyperTrack, batch: Batch, encoded: Encoded, settings: SearchSettings) -> float:
    found = network.cluster(batch.graph, encoded, settings)[0].numpy()
    each = np.split(found, np.cumsum([len(cloud.label) for cloud in batch.clouds]))
    return summarise([cloud.tally(labels) for cloud, labels in zip(batch.clouds, each, strict=False)])[
        "score"
    ]


def validate(network: HyperTrack, batch: Batch, settings: SearchSettings) -> tuple[float, float]:
    """The edge AUC and the score."""
    encoded, true = network.encode(batch.graph), true_edges(batch.graph.edges, batch.label)
    return auc(logit_histograms(encoded.logits.cpu(), true)), _score(network, batch, encoded, settings)


def tune_cuts(network: HyperTrack, batches: Sequence[Batch], settings: SearchSettings) -> SearchSettings:
    """`settings` with each cut in turn moved to where the mean score is highest."""
    encoded = [network.encode(batch.graph) for batch in batches]

    def score(tried: SearchSettings) -> float:
        return float(np.mean([_score(network, *both, tried) for both in zip(batches, encoded, strict=True)]))

    best = score(settings)
    for name, values in TRIED.items():
        for tried in [replace(settings, **{name: v}) for v in values if v != getattr(settings, name)]:
            if (found := score(tried)) > best + WORTHWHILE:
                best, settings = found, tried
    return settings
