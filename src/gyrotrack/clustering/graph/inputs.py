"""What a cloud's columns mean, the symmetries that the user declares, and the scaling learnt from data."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import msgspec
import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings
from gyrotrack.io.table.memory import as_points, column_names

# A cloud is foreign if this share of it lies further than this many training ranges outside that range.
FOREIGN_SHARE, FOREIGN_MARGIN, FOREIGN_POINTS = 0.1, 0.25, 20


class Inputs(Settings, frozen=True):
    """A cloud's columns are its `coordinates`, its `features` and its `momentum` (px, py, pz, E), in order.

    `rotation` names two coordinates whose plane may turn about its origin. Each of `mirrors` may change sign.
    """

    coordinates: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    momentum: tuple[str, ...] = ()
    rotation: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.coordinates + self.features + self.momentum

    def places(self, names: Sequence[str]) -> list[int]:
        return [self.columns.index(name) for name in names]

    def check(self) -> None:
        if not self.coordinates:
            raise GyrotrackError("no coordinates are named; give them as in --coordinates x,y,z")
        for names in (self.columns, self.rotation, self.mirrors):
            if twice := [name for name in names if names.count(name) > 1]:
                raise GyrotrackError(f"column {twice[0]} is named twice in {', '.join(names)}")
        if strange := [name for name in self.rotation + self.mirrors if name not in self.coordinates]:
            raise GyrotrackError(
                f"a symmetry names {strange[0]}, which is not among the coordinates {', '.join(self.coordinates)}"
            )
        if len(self.rotation) not in (0, 2) or len(self.momentum) not in (0, 4):
            raise GyrotrackError("a rotation takes two columns (x,y), and a momentum four (px,py,pz,energy)")

    def reflections(self) -> np.ndarray:
        """(2 ** mirrors, columns) signs: every image of a cloud, beginning with itself."""
        signs = np.ones((2 ** len(self.mirrors), len(self.columns)), np.float32)
        signs[:, self.places(self.mirrors)] = list(product((1, -1), repeat=len(self.mirrors)))
        return signs

    def table(self, points: Any) -> np.ndarray:
        """(n, columns) floats from any array, or any table in memory that has our columns."""
        wanted, names = self.columns, column_names(points)
        expected = f"the model reads {', '.join(wanted)}, in that order"
        if missing := [name for name in wanted if names is not None and name not in names]:
            raise GyrotrackError(f"has no column {', '.join(missing)}; {expected}")
        if names is not None and names != wanted:
            raise GyrotrackError(f"has the columns {', '.join(names)}; {expected}")
        array = as_points(points, wanted)
        if array.shape != (0,) and (array.ndim != 2 or array.shape[1] != len(wanted)):
            raise GyrotrackError(f"has the shape {array.shape}, not (n, {len(wanted)}); {expected}")
        array = array.reshape(-1, len(wanted))
        if len(bad := np.argwhere(~np.isfinite(array))):
            raise GyrotrackError(f"{wanted[bad[0, 1]]} is not finite at index {bad[0, 0]}")
        return array


class Scaling(msgspec.Struct, frozen=True):
    """For each column: networks see (value - `centre`) / `unit`, and training saw `low` to `high`."""

    centre: tuple[float, ...]
    unit: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def learn(cls, inputs: Inputs, values: np.ndarray) -> "Scaling":
        """From (n, columns). Symmetries keep their origin, and so do features, whose logarithm may matter."""
        free = [name for name in inputs.coordinates if name not in inputs.rotation + inputs.mirrors]
        centre = values.mean(0) * np.isin(inputs.columns, free)
        square, low, high = np.square(values - centre).mean(0), values.min(0), values.max(0)
        plane, flipped = inputs.places(inputs.rotation), inputs.places(inputs.rotation + inputs.mirrors)
        for together in (plane, inputs.places(inputs.momentum)):
            square[together] = square[together].sum()
        high[flipped] = np.maximum(high, -low)[flipped]
        high[plane] = np.linalg.norm(values[:, plane], axis=1).max()
        low[flipped] = -high[flipped]
        unit = np.sqrt(np.where(square > 0, square, 1))
        return cls(*(tuple(row.tolist()) for row in (centre, unit, low, high)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / self.unit).astype(np.float32)

    def refuse_foreign(self, inputs: Inputs, values: np.ndarray) -> None:
        """Catch swapped columns and larger units in a bare (n, columns) array."""
        low, high = np.array(self.low), np.array(self.high)
        margin = FOREIGN_MARGIN * (high - low)
        outside = ((values < low - margin) | (values > high + margin)).sum(0)
        if outside[worst := outside.argmax()] > max(FOREIGN_SHARE * len(values), FOREIGN_POINTS):
            raise GyrotrackError(
                f"{inputs.columns[worst]} is far outside the {low[worst]:.4g} to {high[worst]:.4g} of training "
                f"in {outside[worst]} points; check the units, and the order {', '.join(inputs.columns)}"
            )


def canonical_order(inputs: Inputs, scaled: np.ndarray) -> np.ndarray:
    """The rows outwards from the origin, with ties broken by value, so that no stage sees a file's order."""
    return np.lexsort((*scaled.T, np.square(scaled[:, : len(inputs.coordinates)], dtype=np.float64).sum(1)))
