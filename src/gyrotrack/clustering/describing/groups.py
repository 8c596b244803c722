"""What the network for the targets reads: points in their groups, and how the groups touch.

Where clusters overlap, one gains what another loses. The GNN's edges say where that may have happened, so each point
is told what its edges lead to, and each group which other groups its edges lead to.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gyrotrack.clustering.describing.found import FoundCloud
from gyrotrack.clustering.graph.frames import POINT_SCALES, feature_counts, signed_logs
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.settings import ClustererSettings

WEAKEST_LINK = 1e-3  # the mean probability between two groups' points; weaker links would only take time


class GroupedPoints(NamedTuple):
    """The points of so many `groups`, which may come from several clouds.

    `links` (2, k) are pairs of groups, in both orders. Their `strength` (k, 1) is the mean probability, over all
    pairs of their points, that the two belong together.
    """

    features: Tensor
    scaled: Tensor
    group: Tensor
    groups: int
    links: Tensor
    strength: Tensor

    @classmethod
    def of(cls, found: FoundCloud, roles: ColumnRoles) -> "GroupedPoints":
        group = found.group
        groups = found.clusters + 1
        first, second = torch.cat([found.edges, found.edges.flip(0)], 1).numpy()
        probability = found.logits.sigmoid().repeat(2).numpy()
        first_group, second_group = group.numpy()[first], group.numpy()[second]
        is_within = first_group == second_group

        own = torch.cat(
            [amounts(found.scaled, roles).abs(), found.scaled[:, roles.indices(roles.optional)] != 0], 1
        )
        features = [found.seen_from_centres(roles), found.latent, found.probability[:, None]]
        for chosen in (is_within, ~is_within):
            edges = csr_array((probability[chosen], (first[chosen], second[chosen])), (len(group),) * 2)
            features += signed_logs(torch.from_numpy(edges @ own.numpy()), POINT_SCALES)

        between = (first_group[~is_within], second_group[~is_within])
        sums = csr_array((probability[~is_within], between), (groups, groups)).tocoo()
        links = torch.from_numpy(np.stack([sums.row, sums.col])).long()
        strength = torch.from_numpy(sums.data) / found.sizes()[links].prod(0)
        kept = strength > WEAKEST_LINK
        stored = torch.cat(features, 1).half()  # training holds them for millions of points
        return cls(stored, found.scaled, group, groups, links[:, kept], strength[kept, None])

    @classmethod
    def join(cls, clouds: Sequence["GroupedPoints"]) -> "GroupedPoints":
        starts = np.cumsum([0, *(cloud.groups for cloud in clouds)]).tolist()
        return cls(
            features=torch.cat([cloud.features for cloud in clouds]),
            scaled=torch.cat([cloud.scaled for cloud in clouds]),
            group=torch.cat([cloud.group + start for cloud, start in zip(clouds, starts, strict=False)]),
            groups=starts[-1],
            links=torch.cat([cloud.links + start for cloud, start in zip(clouds, starts, strict=False)], 1),
            strength=torch.cat([cloud.strength for cloud in clouds]),
        )


def amounts(scaled: Tensor, roles: ColumnRoles) -> Tensor:
    """(n, `amount_count`): what can be added up. It is a 1 that counts the point, and its other columns."""
    return torch.cat([torch.ones(len(scaled), 1), scaled[:, len(roles.coordinates) :]], 1)


def amount_count(roles: ColumnRoles) -> int:
    return 1 + len(roles.columns) - len(roles.coordinates)


def feature_width(settings: ClustererSettings) -> int:
    """Of `GroupedPoints.features`."""
    roles = settings.inputs
    along_edges = 2 * len(POINT_SCALES) * (amount_count(roles) + len(roles.optional))
    return feature_counts(roles).pair + settings.gnn.latent_width + 1 + along_edges
