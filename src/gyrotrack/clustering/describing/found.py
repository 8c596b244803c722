"""A cloud with its found clusters, and with what the GNN made of its points."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.frames import Frames
from gyrotrack.clustering.graph.graphs import CloudGraph
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.events import NOISE

TIE = 1e-4  # in scaled units


class FoundCloud(NamedTuple):
    """For each distinct point: its `scaled` columns, its `latent` vector, its label and the probability of that.

    It keeps the (2, m) `edges` with their `logits`.
    Its *groups* are its clusters, and last the points that are left as noise.
    """

    scaled: Tensor
    latent: Tensor
    labels: Tensor
    probability: Tensor
    edges: Tensor
    logits: Tensor

    @classmethod
    def of(cls, network: HyperTrack, graph: CloudGraph, settings: ClustererSettings) -> "FoundCloud":
        points = len(graph.scaled)
        if not graph.edges.numel():
            latent = torch.zeros(points, settings.gnn.latent_width)
            labels = torch.full((points,), NOISE)
            return cls(graph.scaled, latent, labels, torch.zeros(points), graph.edges, torch.empty(0))
        encoded = network.encode(graph)
        labels, probability = network.cluster(graph, encoded, settings.search)
        return cls(graph.scaled, encoded.latent.cpu(), labels, probability, graph.edges, encoded.logits.cpu())

    @property
    def clusters(self) -> int:
        return int(self.labels.numpy().max(initial=NOISE)) + 1

    @property
    def group(self) -> Tensor:
        """(n,)."""
        return torch.where(self.labels == NOISE, self.clusters, self.labels).long()

    def sizes(self) -> Tensor:
        """(groups,)."""
        return torch.bincount(self.group, minlength=self.clusters + 1)

    def means(self, values: Tensor) -> Tensor:
        """(groups, k) of (n, k) `values`."""
        return group_sums(values, self.group, self.clusters + 1) / self.sizes().clamp(min=1)[:, None]

    def seen_from_centres(self, roles: ColumnRoles) -> Tensor:
        """(n, features): each point as the most central point of its group sees it."""
        group = self.group
        position = self.scaled[:, : len(roles.coordinates)]
        distance = (position - self.means(position)[group]).norm(dim=1)
        # Of two points that are equally central, as in a pair, rounding must not choose. The inner one is first.
        order = np.lexsort([(distance / TIE).round().numpy(), group.numpy()])
        central = torch.from_numpy(order[np.searchsorted(group.numpy()[order], group.numpy())])
        return Frames(roles, self.scaled).pairs(central, torch.arange(len(group)))


def group_sums(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """(groups, k) of (n, k) `values`."""
    return values.new_zeros(groups, values.shape[1]).index_add_(0, group, values)
