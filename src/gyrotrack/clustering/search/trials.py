"""Trials: cut the graph, score micro-graphs in all its components at once, and try again on what is left."""

from collections.abc import Callable
from typing import Annotated, Literal

import msgspec
import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.search.joining import join_pieces
from gyrotrack.clustering.search.micrographs import PivotedMicrographs, micrographs
from gyrotrack.clustering.search.thresholds import otsu_thresholds
from gyrotrack.clustering.search.walks import CutGraph, walk
from gyrotrack.core.events import NOISE
from gyrotrack.core.settings import Count, Settings, Share
from gyrotrack.hypertrack.assignment import Candidates, assign
from gyrotrack.kernels.segments import owners

# Gives the logits of members (members,) and of whole sets (sets,).
MicrographScorer = Callable[[PivotedMicrographs], tuple[Tensor, Tensor]]

# Of training steps, so that the Transformer also meets pivots from different clusters.
RANDOM_WALK_SHARE = 0.5


class SearchSettings(Settings, frozen=True):
    """`walks` is 0 for greedy walks. Training chooses `max_members` and `join_from` where they are 0.

    Clusters of `join_from` points or more may be pieces, and are joined at the end. In a model, 0 joins none.
    With no `trials`, single points are joined, and the Transformer has no part.
    A model that `merges` has a network for that, whose cut `join_cut` then is. Training decides on it.
    """

    edge_cut: Share = 0.2
    smallest: Annotated[int, msgspec.Meta(ge=2)] = 2
    pivots: Annotated[int, msgspec.Meta(ge=2)] = 3
    walks: Annotated[int, msgspec.Meta(ge=0)] = 0
    reach: Literal["pivots", "component"] = "pivots"
    max_members: Annotated[int, msgspec.Meta(ge=0)] = 0
    threshold: Literal["fixed", "otsu"] = "fixed"
    member_cut: Share = 0.5
    real_cut: Share = 0.2
    trials: Annotated[int, msgspec.Meta(ge=0)] = 8
    max_failures: Count = 2
    join_from: Annotated[int, msgspec.Meta(ge=0)] = 0
    join_cut: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.5
    merges: bool = False

    def __post_init__(self) -> None:
        if 0 < self.max_members < self.pivots:
            raise ValueError(f"max_members must leave room for {self.pivots} pivots")


def cut_edges(edges: Tensor, logits: Tensor, cut: float) -> tuple[Tensor, Tensor]:
    """The (2, k) edges likelier than `cut`, and their (k,) probabilities, on the CPU."""
    probability = logits.detach().sigmoid()
    kept = (probability > cut).nonzero()[:, 0]
    return edges[:, kept].cpu(), probability[kept].cpu()


def propose(
    edges: Tensor,
    probability: Tensor,
    failures: Tensor,
    settings: SearchSettings,
    rng: np.random.Generator,
    randomised: bool = False,
) -> PivotedMicrographs:
    """One trial's micro-graphs. The best linked points seed first, and those with more `failures` (n,) later.
    A point has failed each time that it was a pivot and stayed unclustered; after `max_failures` no walk visits it.

    With `randomised`, as in training, the order of the seeds is partly random and so are the walks.
    """
    points = len(failures)
    graph = CutGraph.of(points, edges, probability)
    component = graph.components()
    too_small = torch.bincount(component)[component] < settings.smallest
    closed = too_small | (failures >= settings.max_failures)

    strength = torch.zeros(points).index_add(0, edges.flatten(), probability.square().repeat(2)).numpy()
    walks = settings.walks
    if randomised:
        strength = strength * rng.random(points)
        if not walks and rng.random() < RANDOM_WALK_SHARE:
            walks = 1
    seeds = torch.from_numpy(np.lexsort((-strength, failures.numpy())))
    pivots = walk(graph, seeds, closed, settings.pivots, walks, rng)

    if settings.reach == "pivots":
        return micrographs(graph, pivots, settings.max_members)
    first_of_component = np.unique(component[pivots[:, 0]].numpy(), return_index=True)[1]
    return micrographs(graph, pivots[first_of_component], settings.max_members, component)


def _accept(
    points: int, sets: PivotedMicrographs, scorer: MicrographScorer, settings: SearchSettings
) -> tuple[Tensor, Tensor]:
    """One trial's clusters, as (n,) labels from 0 or `NOISE` and (n,) probabilities."""
    member, real = (logits.sigmoid().cpu() for logits in scorer(sets))
    member_cut = settings.member_cut
    if settings.threshold == "otsu":
        own_threshold = otsu_thresholds(member, sets.starts)[owners(sets.starts)]
        member = torch.where(member > own_threshold, member, 0.0)
        member_cut = 0.0
    candidates = Candidates(sets.starts, sets.point.int(), member, real)
    return assign(points, candidates, member_cut, settings.real_cut, settings.smallest)


def search(
    points: int, edges: Tensor, logits: Tensor, scorer: MicrographScorer, settings: SearchSettings
) -> tuple[Tensor, Tensor]:
    """Each point's cluster or `NOISE` (n,), and the probability that it belongs there (n,)."""
    labels, probability = _trials(points, edges, logits, scorer, settings)
    if not settings.join_from:
        return labels, probability
    scored_edges = (edges.cpu().numpy(), logits.cpu().numpy())
    joined = join_pieces(
        labels.numpy(),
        probability.numpy(),
        *scored_edges,
        settings.join_from,
        settings.join_cut,
        settings.smallest,
    )
    return torch.from_numpy(joined[0]), torch.from_numpy(joined[1])


def _trials(
    points: int, edges: Tensor, logits: Tensor, scorer: MicrographScorer, settings: SearchSettings
) -> tuple[Tensor, Tensor]:
    labels = torch.full((points,), NOISE)
    probabilities = torch.zeros(points)
    failures = torch.zeros(points, dtype=torch.int64)
    clusters = 0
    rng = np.random.default_rng(0)
    edges, edge_probability = cut_edges(edges, logits, settings.edge_cut)

    for _ in range(settings.trials):
        sets = propose(edges, edge_probability, failures, settings, rng)
        if not len(sets.pivots):
            break
        new_labels, new_probabilities = _accept(points, sets, scorer, settings)
        labels = torch.where(new_labels == NOISE, labels, new_labels + clusters)
        probabilities += new_probabilities
        clusters += int(new_labels.max()) + 1

        # Clustered points leave the graph, so a failure only counts against the pivots that stay.
        failures[sets.point[sets.pivots]] += 1
        both_free = (labels == NOISE)[edges].all(0)
        edges = edges[:, both_free]
        edge_probability = edge_probability[both_free]
    return labels, probabilities
