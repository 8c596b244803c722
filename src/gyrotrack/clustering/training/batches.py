"""Clouds drawn afresh for each step: thinned to a pile-up, mirrored, and joined into one graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.graphs import CloudGraph, GraphMaker, join
from gyrotrack.clustering.graph.inputs import ColumnRoles, canonical_order
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.events import NOISE

RESAMPLES = 40  # the fewest draws of a sample, when reduction makes each draw a new event


class CloudBatch(NamedTuple):
    """`label` (n,) counts on through all `clouds`, and `weight` (n,) averages 1 in each."""

    clouds: list[LabelledCloud]
    graph: CloudGraph
    label: Tensor
    weight: Tensor

    def to(self, device: torch.device) -> "CloudBatch":
        return CloudBatch(self.clouds, self.graph.to(device), self.label.to(device), self.weight.to(device))

    def by_cloud(self, values: np.ndarray) -> list[np.ndarray]:
        """(n,) `values` of all the points, split into each cloud's."""
        return np.split(values, np.cumsum([len(cloud.label) for cloud in self.clouds[:-1]], dtype=int))


@dataclass(frozen=True)
class CloudSplit:
    """The scaled `clouds` of one of the disjoint splits."""

    clouds: Sequence[LabelledCloud]
    settings: ClustererSettings

    def stream(self, done: float, rng: np.random.Generator) -> Iterator[LabelledCloud]:
        """Random clouds or patches of them without end, for when the share `done` of training is over."""
        plan = self.settings.training
        while True:
            pileup = plan.thinning.draw_pileup(done, rng.random()) if plan.thinning else None
            cloud = self._prepared(int(rng.integers(len(self.clouds))), pileup, rng)
            if plan.patch_clusters:
                cloud = cloud.patch(plan.patch_clusters, len(self.settings.inputs.coordinates), rng)
            if plan.patch_points:
                cloud = cloud.ball(plan.patch_points, len(self.settings.inputs.coordinates), rng)
            yield cloud

    def sample(self, pileup: float | None = None) -> Iterator[LabelledCloud]:
        """The same whole clouds on each call, by default at the highest pile-up."""
        draws = len(self.clouds)
        if reduction := self.settings.training.thinning:
            pileup = pileup or reduction.high
            draws = max(draws, RESAMPLES)
        rng = np.random.default_rng(0)
        return (self._prepared(draw % len(self.clouds), pileup, rng) for draw in range(draws))

    def _prepared(self, index: int, pileup: float | None, rng: np.random.Generator) -> LabelledCloud:
        """One cloud at `pileup`, in a random mirror image and in canonical order."""
        cloud = self.clouds[index]
        roles = self.settings.inputs
        reduction = self.settings.training.thinning
        if reduction and pileup:
            cloud = cloud.reduced(pileup / reduction.source, reduction.noise_share, rng)
        mirrored = cloud._replace(values=cloud.values * rng.choice(roles.reflections()))
        return in_canonical_order(roles, mirrored)


def in_canonical_order(roles: ColumnRoles, scaled: LabelledCloud) -> LabelledCloud:
    return scaled.take(canonical_order(roles, scaled.values))


def gather(clouds: Iterable[LabelledCloud], maker: GraphMaker, edges: int) -> CloudBatch:
    """As many of `clouds` as it takes to have that many `edges`."""
    return batch_of(((cloud, maker(cloud.values)) for cloud in clouds), edges)


def batch_of(examples: Iterable[tuple[LabelledCloud, CloudGraph]], edges: int) -> CloudBatch:
    """`gather`, for clouds that have their graphs."""
    taken = []
    graphs = []
    labels = []
    clusters = 0
    for cloud, graph in examples:
        taken.append(cloud)
        graphs.append(graph)
        labels.append(np.where(cloud.label == NOISE, NOISE, cloud.label + clusters))
        clusters += cloud.clusters
        edges -= max(graph.edges.shape[1], len(cloud.label))  # so that clouds with no edges fill a batch too
        if edges <= 0:
            break
    label = np.concatenate(labels)
    weight = np.concatenate([cloud.weight / (cloud.weight.mean() or 1) for cloud in taken])
    return CloudBatch(taken, join(graphs), torch.from_numpy(label).long(), torch.from_numpy(weight))
