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
from gyrotrack.core.schedule import Schedule
from gyrotrack.training.loop import fit

MAX_PAIRS = 2_000_000  # of which the features are kept: about 320 MB
FALSE_PER_TRUE, BATCH = 3, 2048


def fit_two_point(
    maker: GraphMaker,
    clouds: Iterable[LabelledCloud],
    held: Iterable[LabelledCloud],
    seed: int,
    progress: Progress,
) -> GraphMaker:
    """`maker` with a network that thins its candidates, as far as the settings' targets ask on `held`."""
    network, (features, true) = two_point_network(maker.inputs, maker.settings), _pairs(maker, clouds, seed)
    network.standardise(features)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = torch.randint(len(true), (BATCH,), generator=generator)
        return binary_cross_entropy_with_logits(network(features[rows])[:, 0], true[rows].float())

    schedule = Schedule(steps=maker.settings.neural_steps)
    fit(network, loss, schedule, seed=seed, label="two-point estimator", progress=progress)
    maker = replace(maker, two_point=network)
    return replace(maker, cut=_cut(maker, held))


def _marked(maker: GraphMaker, cloud: LabelledCloud) -> tuple[Tensor, np.ndarray, EdgeCounts]:
    edges, coordinates = maker.candidates(cloud.values), cloud.values[:, : len(maker.inputs.coordinates)]
    return edges, *mark_edges(edges.numpy(), coordinates, cloud.label, maker.settings.connectivity)


def _cut(maker: GraphMaker, clouds: Iterable[LabelledCloud]) -> float:
    """The highest logit at which the efficiency is reached, or the false-positive rate used up."""
    logits, truths, wanted, unwanted = [], [], 0, 0
    for cloud in clouds:
        edges, true, counts = _marked(maker, cloud)
        logits.append(maker.logits(cloud.values, edges).numpy())
        truths.append(true)
        wanted, unwanted = wanted + counts.true, unwanted + counts.pairs - counts.true
    logit, true, targets = np.concatenate(logits), np.concatenate(truths), maker.settings
    room = (
        (logit[true], int(targets.efficiency * wanted)),
        (logit[~true], int(targets.false_positive_rate * unwanted)),
    )
    return max(
        (float(-np.partition(-some, most)[most]) for some, most in room if most < len(some)), default=-np.inf
    )


def _pairs(maker: GraphMaker, clouds: Iterable[LabelledCloud], seed: int) -> tuple[Tensor, Tensor]:
    """Features (m, f) and truth (m,) of the true candidates, and of a sample of the false ones."""
    features, truths, rng, room = [], [], np.random.default_rng(seed), MAX_PAIRS
    for cloud in clouds:
        edges, true, _ = _marked(maker, cloud)
        kept = true | (rng.random(len(true)) * np.sum(~true) < FALSE_PER_TRUE * true.sum())
        rows = rng.permutation(np.flatnonzero(kept))[:room]
        features.append(Frames(maker.inputs, torch.from_numpy(cloud.values)).pairs(*edges[:, rows]))
        truths.append(torch.from_numpy(true[rows]))
        if not (room := room - len(rows)):
            break
    if not torch.cat(truths).any():
        raise GyrotrackError("the graph holds no true edge; training needs more clouds")
    return torch.cat(features), torch.cat(truths)
