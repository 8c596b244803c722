"""A cluster's properties, from a Deep Set over its points.

Many properties are corrected sums, as a shower's energy is of its cells'. So beside means and maxima it pools
*amounts*: each point's features, and a 1 that counts it, times weights of its own choosing. Each cluster then
hears from those that it touches, and so can tell that a neighbour lacks what it has too much of.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.clustering.describing.found import group_sums
from gyrotrack.clustering.describing.groups import GroupedPoints, amount_count, amounts, feature_width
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


class TargetNetwork(nn.Module):
    """The plain columns go in as well, since a property such as px need not share the clouds' symmetries.

    A sum is made point by point, of each amount times a factor. The network gives how far those factors differ from
    the `usual_factors` (sums, amounts), which fit all points best.
    """

    def __init__(self, settings: ClustererSettings, targets: Sequence[ClusterTarget]) -> None:
        super().__init__()
        self.targets = targets
        self.roles = settings.inputs
        columns = len(self.roles.columns)
        totals = WEIGHTINGS * amount_count(self.roles)
        sums = sum(target.kind == "sum" for target in targets)
        self.members = MLP(feature_width(settings) + columns, WIDTH, WIDTH + WEIGHTINGS)
        self.alone = MLP(2 * WIDTH + totals + columns, WIDTH, WIDTH + totals)
        self.together = MLP(2 * WIDTH + 2 * totals, WIDTH, WIDTH)
        self.outputs = nn.Linear(WIDTH + totals + columns, sum(len(target.columns) for target in targets))
        self.usual_factors = nn.Buffer(torch.zeros(sums, amount_count(self.roles)))
        self.factor_units = nn.Buffer(torch.ones_like(self.usual_factors))
        self.factors = MLP(2 * WIDTH + columns, WIDTH, self.usual_factors.numel()) if sums else None

    def standardise(self, points: GroupedPoints, shares: Tensor) -> None:
        """For typical `points`, and their true (n, sums) `shares`."""
        self.members.standardise(torch.cat([points.features.float(), points.scaled], 1))
        own = amounts(points.scaled, self.roles)
        self.usual_factors.copy_(torch.from_numpy(np.linalg.lstsq(own.numpy(), shares.numpy())[0].T))
        # A small change of a factor adds up over a group's many points, so its unit is smaller by as much.
        of_sums, of_amounts = (
            group_sums(each.abs(), points.group, points.groups).norm(dim=0) for each in (shares, own)
        )
        self.factor_units.copy_((of_sums[:, None] / of_amounts.clamp(min=LEAST_AMOUNT)).clamp(max=1))

    def forward(self, points: GroupedPoints) -> tuple[list[Tensor], Tensor]:
        """For each target (groups, columns): the classes' logits, or the value and the logarithm of its error.

        With them come the points' (n, sums) shares of the sums.
        """
        features, scaled, group, groups = points[:4]
        hidden, weightings = self.members(torch.cat([features.float(), scaled], 1)).split(
            [WIDTH, WEIGHTINGS], 1
        )
        hidden = hidden.relu()
        own_amounts = amounts(scaled, self.roles)
        weighted = (weightings.sigmoid()[:, :, None] * own_amounts.abs()[:, None]).flatten(1)
        totals = group_sums(weighted, group, groups)
        sizes = torch.bincount(group, minlength=groups).clamp(min=1)[:, None]
        plain = torch.cat([(totals + LEAST_AMOUNT).log(), group_sums(scaled, group, groups) / sizes], 1)
        maxima = hidden.new_zeros(groups, WIDTH).scatter_reduce(
            0, group[:, None].expand_as(hidden), hidden, "amax"
        )
        alone = self.alone(torch.cat([group_sums(hidden, group, groups) / sizes, maxima, plain], 1))
        context = self._with_neighbours(points, alone, totals)

        shares = scaled[:, :0]
        if self.factors:
            changes = self.factors(torch.cat([hidden, context.index_select(0, group), scaled], 1))
            factors = self.usual_factors + self.factor_units * changes.unflatten(1, self.usual_factors.shape)
            shares = (factors * own_amounts[:, None]).sum(2)
        sums = iter(group_sums(shares, group, groups).split(1, 1))
        widths = [len(target.columns) for target in self.targets]
        outputs = []
        for target, part in zip(
            self.targets, self.outputs(torch.cat([context, plain], 1)).split(widths, 1), strict=True
        ):
            if target.kind != "class":
                value = next(sums) if target.kind == "sum" else part[:, :1]
                part = torch.cat([value, part[:, 1:].clamp(*LOG_ERROR_RANGE)], 1)
            outputs.append(part)
        return outputs, shares

    def _with_neighbours(self, points: GroupedPoints, alone: Tensor, totals: Tensor) -> Tensor:
        """(groups, width). `alone` has each group's state, and then a logit for how far each total counts."""
        state, logits = alone[:, :WIDTH].relu(), alone[:, WIDTH:]
        offered = totals * logits.sigmoid()
        receiver, sender = points.links
        sent = torch.cat([state, offered], 1).index_select(0, sender) * points.strength.sqrt()
        heard = group_sums(sent, receiver, points.groups)
        amounts_heard = torch.cat([offered, heard[:, WIDTH:]], 1)
        return state + self.together(
            torch.cat([state, heard[:, :WIDTH], (amounts_heard + LEAST_AMOUNT).log()], 1)
        )

    @torch.no_grad()
    def columns(self, points: GroupedPoints) -> dict[str, np.ndarray]:
        """Of one cloud's groups. Only a sum means anything for the last, its noise."""
        table: dict[str, np.ndarray] = {}
        for target, output in zip(self.targets, self(points)[0], strict=True):
            if target.kind != "sum":
                output[-1] = torch.nan
            table |= target.decoded(output)
        return table
