"""Fitting the neural two-point estimator, the slides' continuum version of the C-matrix."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.clustering.graph.connectivity import EdgeCounts, mark_edges
from gyrotrack.clustering.graph.frames import Frames
from gyrotrack.clustering.graph.graphs import GraphMaker, two_point_network
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.training.loop import draw_rows, fit

MAX_PAIRS = 2_000_000  # of which the features are kept: about 320 MB
FALSE_PER_TRUE = 3  # most false pairs are easy, and would only crowd out the true ones
BATCH_PAIRS = 2048


def fit_two_point(
    maker: GraphMaker,
    clouds: Iterable[LabelledCloud],
    held_out: Iterable[LabelledCloud],
    seed: int,
    progress: Progress,
) -> GraphMaker:
    """`maker` with a network that thins its candidates, as far as the settings' targets ask on `held_out`."""
    network = two_point_network(maker.roles, maker.settings)
    features, is_true = _training_pairs(maker, clouds, seed)
    network.standardise(features)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(is_true), BATCH_PAIRS, generator)
        return binary_cross_entropy_with_logits(network(features[rows])[:, 0], is_true[rows].float())

    schedule = Schedule(steps=maker.settings.neural_steps)
    fit(network, loss, schedule, seed=seed, label="two-point estimator", progress=progress)
    maker = replace(maker, two_point=network)
    return replace(maker, cut=_choose_cut(maker, held_out))


def _marked_candidates(maker: GraphMaker, cloud: LabelledCloud) -> tuple[Tensor, np.ndarray, EdgeCounts]:
    edges = maker.candidates(cloud.values)
    coordinates = maker.roles.coordinates_of(cloud.values)
    return edges, *mark_edges(edges.numpy(), coordinates, cloud.label, maker.settings.connectivity)


def _choose_cut(maker: GraphMaker, clouds: Iterable[LabelledCloud]) -> float:
    """The highest logit at which the efficiency is reached, or the false-positive rate used up."""
    true_logits = []
    false_logits = []
    true_pairs = 0
    false_pairs = 0
    for cloud in clouds:
        edges, is_true, counts = _marked_candidates(maker, cloud)
        logits = maker.two_point_logits(cloud.values, edges).numpy()
        true_logits.append(logits[is_true])
        false_logits.append(logits[~is_true])
        true_pairs += counts.true_pairs
        false_pairs += counts.pairs - counts.true_pairs
    return max(
        _cut_that_passes(int(maker.settings.efficiency * true_pairs), np.concatenate(true_logits)),
        _cut_that_passes(int(maker.settings.false_positive_rate * false_pairs), np.concatenate(false_logits)),
    )


def _cut_that_passes(count: int, logits: np.ndarray) -> float:
    if count >= len(logits):
        return -np.inf
    return float(-np.partition(-logits, count)[count])


def _training_pairs(maker: GraphMaker, clouds: Iterable[LabelledCloud], seed: int) -> tuple[Tensor, Tensor]:
    """Features (m, f) and truth (m,) of the true candidates, and of a sample of the false ones."""
    rng = np.random.default_rng(seed)
    features = []
    truths = []
    room = MAX_PAIRS
    for cloud in clouds:
        edges, is_true, _ = _marked_candidates(maker, cloud)
        is_sampled = rng.random(len(is_true)) * np.sum(~is_true) < FALSE_PER_TRUE * is_true.sum()
        rows = rng.permutation(np.flatnonzero(is_true | is_sampled))[:room]
        features.append(Frames(maker.roles, torch.from_numpy(cloud.values)).pairs(*edges[:, rows]))
        truths.append(torch.from_numpy(is_true[rows]))
        room -= len(rows)
        if not room:
            break
    if not torch.cat(truths).any():
        raise GyrotrackError("the graph holds no true edge; training needs more clouds")
    return torch.cat(features), torch.cat(truths)
