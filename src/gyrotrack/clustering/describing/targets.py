"""A cluster's properties, from a Deep Set over its points.

The network sees each point's latent vector, so it knows the cluster's surroundings too. Many properties are
corrected sums, as a shower's energy is of its cells'. So beside means and maxima it pools *amounts*: each point's
features, and a 1 that counts it, times weights of its own choosing.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.clustering.describing.found import FoundCloud, group_sums, member_width
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.nn.mlp import MLP

WIDTH = 64
WEIGHTINGS = 4  # of each amount
LEAST_AMOUNT = 1e-2  # keeps the logarithm of a sum finite
LOG_ERROR_RANGE = (-7.0, 5.0)


class ClusterTarget(msgspec.Struct, frozen=True):
    """A `number` or a `class` is that of the true cluster. A `sum` is over the points of the found one.

    The network gives (value - `centre`) / `unit`, of the value's logarithm if it `is_logarithmic`. Its errors are
    multiplied by `error_factor`, so that they covered 68% of the held-out clusters.
    """

    name: str
    kind: Literal["number", "class", "sum"]
    classes: tuple[str, ...] = ()
    centre: float = 0.0
    unit: float = 1.0
    is_logarithmic: bool = False
    error_factor: float = 1.0

    @property
    def columns(self) -> list[str]:
        """Of a result: each class's probability, or the value and its error."""
        if self.kind == "class":
            return [f"{self.name}_{each}" for each in self.classes]
        return [self.name, f"{self.name}_error"]

    def decoded(self, output: Tensor) -> dict[str, np.ndarray]:
        """From the network's (groups, columns)."""
        if self.kind == "class":
            return dict(zip(self.columns, output.softmax(1).T.numpy(), strict=True))
        value = self.centre + self.unit * output[:, 0]
        error = self.unit * self.error_factor * output[:, 1].exp()
        if self.is_logarithmic:
            value = value.exp()
            error = error * value
        return dict(zip(self.columns, (value.numpy(), error.numpy()), strict=True))


class GroupedPoints(NamedTuple):
    """The points of so many `groups`, which may come from several clouds."""

    features: Tensor
    scaled: Tensor
    group: Tensor
    groups: int

    @classmethod
    def of(cls, found: FoundCloud, roles: ColumnRoles) -> "GroupedPoints":
        return cls(found.member_features(roles), found.scaled, found.group, found.clusters + 1)


class TargetNetwork(nn.Module):
    """The plain columns go in as well, since a property such as px need not share the clouds' symmetries."""

    def __init__(self, settings: ClustererSettings, targets: Sequence[ClusterTarget]) -> None:
        super().__init__()
        self.targets = targets
        self.coordinates = len(settings.inputs.coordinates)
        columns = len(settings.inputs.columns)
        amounts = 1 + columns - self.coordinates
        plain = WEIGHTINGS * amounts + columns
        self.members = MLP(member_width(settings) + columns, WIDTH, WIDTH + WEIGHTINGS)
        self.context = MLP(2 * WIDTH + plain, WIDTH, WIDTH)
        self.outputs = nn.Linear(WIDTH + plain, sum(len(target.columns) for target in targets))
        sums = [target.name for target in targets if target.kind == "sum"]
        self.shares = nn.ModuleList(MLP(2 * WIDTH + columns, WIDTH // 2, amounts) for _ in sums)

    def standardise(self, points: GroupedPoints) -> None:
        self.members.standardise(torch.cat([points.features, points.scaled], 1))

    def forward(self, points: GroupedPoints) -> list[Tensor]:
        """For each target (groups, columns): the classes' logits, or the value and the logarithm of its error."""
        features, scaled, group, groups = points
        hidden, weightings = self.members(torch.cat([features, scaled], 1)).split([WIDTH, WEIGHTINGS], 1)
        hidden = hidden.relu()
        amounts = torch.cat([torch.ones(len(group), 1), scaled[:, self.coordinates :]], 1)
        weighted = (weightings.sigmoid()[:, :, None] * amounts.abs()[:, None]).flatten(1)
        sizes = torch.bincount(group, minlength=groups).clamp(min=1)[:, None]
        totals = (group_sums(weighted, group, groups) + LEAST_AMOUNT).log()
        plain = torch.cat([totals, group_sums(scaled, group, groups) / sizes], 1)
        maxima = hidden.new_zeros(groups, WIDTH).scatter_reduce(
            0, group[:, None].expand_as(hidden), hidden, "amax"
        )
        context = self.context(
            torch.cat([group_sums(hidden, group, groups) / sizes, maxima, plain], 1)
        ).relu()

        parts = self.outputs(torch.cat([context, plain], 1)).split(
            [len(each.columns) for each in self.targets], 1
        )
        shares = iter(self.shares)
        outputs = []
        for target, part in zip(self.targets, parts, strict=True):
            if target.kind != "class":
                value = part[:, :1]
                if target.kind == "sum":
                    factors = next(shares)(torch.cat([hidden, context.index_select(0, group), scaled], 1))
                    value = group_sums((factors * amounts).sum(1, keepdim=True), group, groups)
                part = torch.cat([value, part[:, 1:].clamp(*LOG_ERROR_RANGE)], 1)
            outputs.append(part)
        return outputs

    @torch.no_grad()
    def columns(self, points: GroupedPoints) -> dict[str, np.ndarray]:
        """Of one cloud's groups. Only a sum means anything for the last, its noise."""
        table: dict[str, np.ndarray] = {}
        for target, output in zip(self.targets, self(points), strict=True):
            if target.kind != "sum":
                output[-1] = torch.nan
            table |= target.decoded(output)
        return table
