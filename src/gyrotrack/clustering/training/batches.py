"""Events drawn afresh for each step: thinned to a pile-up, mirrored, and joined into one graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.graphs import Graph, GraphMaker, join
from gyrotrack.clustering.graph.inputs import canonical_order
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.events import NOISE

RESAMPLES = 40  # the fewest draws of a sample when reduction makes each draw a new event


class Batch(NamedTuple):
    """`label` (n,) counts on through all `clouds`, and `weight` (n,) averages 1 in each."""

    clouds: list[LabelledCloud]
    graph: Graph
    label: Tensor
    weight: Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.clouds, self.graph.to(device), self.label.to(device), self.weight.to(device))


@dataclass(frozen=True)
class Split:
    """The scaled `clouds` of one of the disjoint splits."""

    clouds: Sequence[LabelledCloud]
    settings: ClustererSettings

    def prepared(self, index: int, pileup: float | None, rng: np.random.Generator) -> LabelledCloud:
        """One cloud at `pileup`, in a random mirror image and in canonical order."""
        cloud, inputs, reduction = self.clouds[index], self.settings.inputs, self.settings.training.reduction
        if reduction and pileup:
            cloud = cloud.reduced(pileup / reduction.source, reduction.noise_share, rng)
        cloud = cloud._replace(values=cloud.values * rng.choice(inputs.reflections()))
        return cloud.take(canonical_order(inputs, cloud.values))

    def stream(self, done: float, rng: np.random.Generator) -> Iterator[LabelledCloud]:
        """Random clouds without end, for when the share `done` of training is over."""
        reduction, pileup = self.settings.training.reduction, None
        while True:
            if reduction:
                reached = min(done / reduction.slide, 1) if reduction.slide else 1
                pileup = reduction.low + (reduction.high - reduction.low) * reached * rng.random()
            cloud = self.prepared(int(rng.integers(len(self.clouds))), pileup, rng)
            most = self.settings.training.patch_clusters
            yield cloud.patch(most, len(self.settings.inputs.coordinates), rng) if most else cloud

    def sample(self, pileup: float | None = None) -> Iterator[LabelledCloud]:
        """The same clouds on each call, by default at the highest pile-up."""
        reduction, rng = self.settings.training.reduction, np.random.default_rng(0)
        pileup = pileup or (reduction.high if reduction else None)
        draws = (self.prepared(i % len(self.clouds), pileup, rng) for i in count())
        return islice(draws, max(len(self.clouds), RESAMPLES if reduction else 0))


def gather(clouds: Iterable[LabelledCloud], maker: GraphMaker, edges: int) -> Batch:
    """As many of `clouds` as it takes to have that many `edges`."""
    taken, graphs, labels, clusters = [], [], [], 0
    for cloud in clouds:
        taken.append(cloud)
        graphs.append(maker(cloud.values))
        labels.append(np.where(cloud.label == NOISE, NOISE, cloud.label + clusters))
        clusters += cloud.clusters
        edges -= max(graphs[-1].edges.shape[1], len(cloud.label))
        if edges <= 0:
            break
    weight = np.concatenate([cloud.weight / (cloud.weight.mean() or 1) for cloud in taken])
    return Batch(
        taken, join(graphs), torch.from_numpy(np.concatenate(labels)).long(), torch.from_numpy(weight)
    )
