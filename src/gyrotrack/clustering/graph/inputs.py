"""What a cloud's columns mean, the symmetries that the user declares, and the scaling learnt from data."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import msgspec
import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings
from gyrotrack.io.table.memory import as_points

# A model with no guard refuses a cloud if many of its points lie far outside a column's range in training.
FAR_MARGIN = 0.25  # of that range; an ordinary cloud's tails reach less far
FAR_SHARE = 0.1  # of the cloud's points
FAR_POINTS = 20  # so that one stray cluster does not condemn a small cloud
NEARLY_ZERO = 1e-12


class ColumnRoles(Settings, frozen=True):
    """A cloud's columns are its `coordinates`, its `features` and its `momentum` (px, py, pz, E), in order.

    `rotation` names two coordinates whose plane may turn about its origin. Each of `mirrors` may change sign.
    The features that are `optional` belong to only some kinds of point, and the others have NaN for them.
    """

    coordinates: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    momentum: tuple[str, ...] = ()
    rotation: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.coordinates + self.features + self.momentum

    @property
    def unrotated(self) -> list[str]:
        """The coordinates outside the plane of the rotation."""
        return [name for name in self.coordinates if name not in self.rotation]

    @property
    def folded_names(self) -> list[str]:
        """What the symmetries leave of the coordinates: a rotation's radius, and the size of mirrored ones."""
        radius = [f"radius in {', '.join(self.rotation)}"] if self.rotation else []
        return radius + [f"|{name}|" if name in self.mirrors else name for name in self.unrotated]

    def indices(self, names: Sequence[str]) -> list[int]:
        """Where each of `names` stands among the columns."""
        return [self.columns.index(name) for name in names]

    def coordinates_of(self, values: np.ndarray) -> np.ndarray:
        """(n, coordinates) from (n, columns)."""
        return values[:, : len(self.coordinates)]

    def check(self) -> None:
        """Refuse roles that contradict each other."""
        if not self.coordinates:
            raise GyrotrackError(
                "no coordinates are named; give them as in --coordinates x,y,z, or coordinates=['x', 'y', 'z']"
            )
        for names in (self.columns, self.rotation, self.mirrors):
            for name in names:
                if names.count(name) > 1:
                    raise GyrotrackError(f"column {name} is named twice in {', '.join(names)}")
        for name in self.rotation + self.mirrors:
            if name not in self.coordinates:
                raise GyrotrackError(
                    f"a symmetry names {name}, which is not among the coordinates {', '.join(self.coordinates)}"
                )
        if not set(self.optional) <= set(self.features):
            raise GyrotrackError(
                f"only features can be optional, and not all of {', '.join(self.optional)} are"
            )
        if len(self.rotation) not in (0, 2) or len(self.momentum) not in (0, 4):
            raise GyrotrackError("a rotation takes two columns (x,y), and a momentum four (px,py,pz,energy)")

    def reflections(self) -> np.ndarray:
        """(2 ** mirrors, columns) signs: every mirror image of a cloud, beginning with itself."""
        signs = np.ones((2 ** len(self.mirrors), len(self.columns)), np.float32)
        signs[:, self.indices(self.mirrors)] = list(product((1, -1), repeat=len(self.mirrors)))
        return signs

    def table(self, points: Any) -> np.ndarray:
        """(n, columns) floats from a table in memory that has our columns, or an array that has them in order."""
        wanted = self.columns
        array = as_points(points, wanted, self.optional)
        if array.shape == (0,):
            return array.reshape(0, len(wanted))
        if array.ndim != 2 or array.shape[1] != len(wanted):
            raise GyrotrackError(
                f"has the shape {array.shape}, not (n, {len(wanted)}); "
                f"the model reads {', '.join(wanted)}, in that order"
            )
        if not np.isfinite(array).all():
            is_bad = np.where(np.isin(wanted, self.optional), np.isinf(array), ~np.isfinite(array))
            for row, column in np.argwhere(is_bad)[:1]:
                raise GyrotrackError(f"{wanted[column]} is not finite at index {row}")
        return array


class ColumnScaling(msgspec.Struct, frozen=True):
    """For each column: networks see (value - `centre`) / `unit`, and training saw `low` to `high`.

    In the columns that are `optional`, they see exactly 0 for a missing value, and for no other.
    """

    centre: tuple[float, ...]
    unit: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    optional: tuple[int, ...] = ()

    @classmethod
    def learn(cls, roles: ColumnRoles, values: np.ndarray) -> "ColumnScaling":
        """From (n, columns). Symmetries keep their origin, and so do features, whose logarithm may matter."""
        for name in np.array(roles.columns)[np.isnan(values).all(0)]:
            raise GyrotrackError(f"no point has a value for {name}")
        free = [name for name in roles.unrotated if name not in roles.mirrors]
        centre = np.where(np.isin(roles.columns, free), values.mean(0), 0.0)

        # The components of a vector share one unit, or scaling would distort its angles and invariants.
        plane = roles.indices(roles.rotation)
        mean_square = np.nanmean(np.square(values - centre), 0)
        for vector in (plane, roles.indices(roles.momentum)):
            mean_square[vector] = mean_square[vector].sum()
        unit = np.sqrt(np.where(mean_square > 0, mean_square, 1))

        # The range covers every image of the data under the symmetries.
        low, high = np.nanmin(values, 0), np.nanmax(values, 0)
        symmetric = roles.indices(roles.rotation + roles.mirrors)
        high[symmetric] = np.maximum(high, -low)[symmetric]
        high[plane] = np.linalg.norm(values[:, plane], axis=1).max()
        low[symmetric] = -high[symmetric]
        optional = np.array(roles.indices(roles.optional), int)
        return cls(*(tuple(row.tolist()) for row in (centre, unit, low, high, optional)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """(n, columns) as the networks see them."""
        scaled = ((values - self.centre) / self.unit).astype(np.float32)
        for column in self.optional:
            scaled[scaled[:, column] == 0, column] = NEARLY_ZERO
            scaled[np.isnan(scaled[:, column]), column] = 0
        return scaled

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        """(n, columns) in the user's units again. A missing value comes back as 0."""
        return scaled * self.unit + self.centre

    def refuse_far_outside(self, roles: ColumnRoles, scaled: np.ndarray) -> None:
        """Catch most swapped columns and larger units in (n, columns) points, from the ranges alone."""
        values = self.undo(scaled)
        low, high = np.array(self.low), np.array(self.high)
        margin = FAR_MARGIN * (high - low)
        outside = ((values < low - margin) | (values > high + margin)).sum(0)
        worst = outside.argmax()
        if outside[worst] > max(FAR_SHARE * len(values), FAR_POINTS):
            raise GyrotrackError(
                f"is unlike the model's training clouds: {roles.columns[worst]} is far outside "
                f"{low[worst]:.4g} to {high[worst]:.4g} in {outside[worst]:,} points. "
                f"Check the units, and the order of {', '.join(roles.columns)}; "
                "--force, or force=True, answers anyway"
            )


def canonical_order(roles: ColumnRoles, scaled: np.ndarray) -> np.ndarray:
    """The rows outwards from the origin, with ties broken by value, so that no stage sees a file's order."""
    squared_distance = np.square(roles.coordinates_of(scaled), dtype=np.float64).sum(1)
    return np.lexsort((*scaled.T, squared_distance))


def distinct_rows(roles: ColumnRoles, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of (n, columns) in canonical order, and the (n,) index of each row among them."""
    order = canonical_order(roles, scaled)
    is_new = np.diff(scaled[order], axis=0, prepend=np.nan).any(1)
    node = np.empty_like(order)
    node[order] = is_new.cumsum() - 1
    return scaled[order[is_new]], node
