"""Trials: cut the graph, judge micro-graphs in all its components at once, and try again on what is left."""

from collections.abc import Callable
from typing import Annotated, Literal

import msgspec
import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.graphs import Count, Share
from gyrotrack.clustering.search.thresholds import otsu_thresholds
from gyrotrack.clustering.search.walks import CutGraph, Micrographs, Reach, micrographs, walk
from gyrotrack.core.events import NOISE
from gyrotrack.core.settings import Settings
from gyrotrack.hypertrack.assignment import Candidates, assign
from gyrotrack.kernels.segments import owners


class SearchSettings(Settings, frozen=True):
    """`walks` is 0 for greedy walks. A `max_members` of 0 is set from the largest cluster in training."""

    edge_cut: Share = 0.2
    smallest: Annotated[int, msgspec.Meta(ge=2)] = 2
    pivots: Annotated[int, msgspec.Meta(ge=2)] = 3
    walks: Annotated[int, msgspec.Meta(ge=0)] = 0
    reach: Reach = "pivots"
    max_members: Annotated[int, msgspec.Meta(ge=0)] = 0
    threshold: Literal["fixed", "otsu"] = "fixed"
    member_cut: Share = 0.5
    real_cut: Share = 0.2
    trials: Count = 8
    max_failures: Count = 2

    def __post_init__(self) -> None:
        if 0 < self.max_members < self.pivots:
            raise ValueError(f"max_members must leave room for {self.pivots} pivots")


def cut_edges(edges: Tensor, logits: Tensor, cut: float) -> tuple[Tensor, Tensor]:
    """The (2, k) edges likelier than `cut`, and their chances, on the CPU."""
    chance = logits.detach().sigmoid()
    kept = (chance > cut).nonzero()[:, 0]
    return edges[:, kept].cpu(), chance[kept].cpu()


def propose(
    edges: Tensor,
    chance: Tensor,
    failures: Tensor,
    settings: SearchSettings,
    rng: np.random.Generator,
    varied: bool = False,
) -> Micrographs:
    """One trial's micro-graphs. The best linked points seed first, and those with more `failures` (n,) later.

    With `varied`, as in training, the order of the seeds is partly random and so are the walks.
    """
    points = len(failures)
    graph = CutGraph.of(points, edges, chance)
    component = graph.components()
    closed = (torch.bincount(component)[component] < settings.smallest) | (failures >= settings.max_failures)
    strength = torch.zeros(points).index_add(0, edges.flatten(), chance.square().repeat(2)).numpy()
    seeds = np.lexsort((-strength * (rng.random(points) if varied else 1), failures.numpy()))
    walks = settings.walks or int(varied and rng.random() < 0.5)
    pivots = walk(graph, torch.from_numpy(seeds), closed, settings.pivots, walks, rng)
    if settings.reach == "pivots":
        return micrographs(graph, pivots, settings.max_members)
    first = np.unique(component[pivots[:, 0]].numpy(), return_index=True)[1]
    return micrographs(graph, pivots[first], settings.max_members, component)


def search(
    points: int,
    edges: Tensor,
    logits: Tensor,
    judge: Callable[[Micrographs], tuple[Tensor, Tensor]],
    settings: SearchSettings,
) -> tuple[Tensor, Tensor]:
    """Each point's cluster or `NOISE`, and its chance of belonging there. `judge` gives member and set logits."""
    labels, chances, clusters = torch.full((points,), NOISE), torch.zeros(points), 0
    failures, rng = torch.zeros(points, dtype=torch.int64), np.random.default_rng(0)
    edges, chance = cut_edges(edges, logits, settings.edge_cut)
    for _ in range(settings.trials):
        sets = propose(edges, chance, failures, settings, rng)
        if not len(sets.pivots):
            break
        member, real = (part.sigmoid().cpu() for part in judge(sets))
        cut = settings.member_cut
        if settings.threshold == "otsu":
            member, cut = member * (member > otsu_thresholds(member, sets.starts)[owners(sets.starts)]), 0.0
        found = Candidates(sets.starts, sets.point.int(), member, real)
        new, new_chances = assign(points, found, cut, settings.real_cut, settings.smallest)
        labels, chances = torch.where(new == NOISE, labels, new + clusters), chances + new_chances
        clusters += int(new.max()) + 1
        failures[sets.point[sets.pivots]] += 1  # those that succeeded have left the graph
        free = (labels == NOISE)[edges].all(0)
        edges, chance = edges[:, free], chance[free]
    return labels, chances
