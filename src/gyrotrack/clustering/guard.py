"""Refusing a cloud that the model does not suit, by figures that need no labels.

Networks answer confidently about anything. So a model remembers what its training clouds looked like: the range,
mean and standard deviation of each column, where the points lay, their spacing, how many there were, how many
it clustered, and how confidently. A small cloud's figures scatter widely, so there are bounds for each *size class*:
class k holds the clouds of 2^k to 2^(k+1) - 1 points. `training/guard.py` chooses the bounds.

Columns are first *compressed* as asinh(value / knee), which is linear below the knee and a logarithm above it.
A wrong unit then shifts the mean, and a long tail matters little.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from scipy.spatial import KDTree

from gyrotrack.clustering.graph.inputs import ColumnRoles, ColumnScaling
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE

T = TypeVar("T")

# Stored bounds depend on these.
LEAST_DEVIATION = 0.02  # keeps the logarithm of a constant column's standard deviation finite
LEAST_SPACING = 1e-5  # the same, for points with equal coordinates
SAMPLED_POINTS = 256  # of a cloud, which give its spacing and its remoteness to about 5%
NEAR_SHARE = 0.3  # of the spacing of landmarks: about how far an ordinary point is from the nearest
FEW_POINTS = 20  # up to here only ranges are checked: any few rows of an ordinary cloud must pass

# Chosen on simulated clouds of the shipped models' four tasks, as docs/clusters-benchmarks.md describes.
STRAY_SHARE = 0.25  # of a cloud's points may lie outside a range
STRAY_POINTS = 2  # and this many in any case
UNLUCKY_CLUSTERS = 2  # in any cloud, this many may get no confidence at all
SPARE_NOISE = 50  # points: a quiet event may keep this much noise beyond its share
HOPELESS_CROWDING = 2  # times `crowded_points`, from which the networks are not even asked

_REMEDY = "or train a model on such clouds; --force, or force=True, answers anyway"


def quantities(roles: ColumnRoles, scaled: np.ndarray) -> np.ndarray:
    """(quantities, n): what the symmetries leave of the (n, columns) points, in the order of `_meanings`."""
    column = dict(zip(roles.columns, scaled.T, strict=True))
    # The coordinates are folded as the voxels' are, but in NumPy, which is quicker than torch for a small cloud.
    rows = [np.hypot(*(column[name] for name in roles.rotation))] if roles.rotation else []
    for name in (*roles.unrotated, *roles.features):
        rows.append(np.abs(column[name]) if name in roles.mirrors else column[name])
    if roles.momentum:
        px, py, pz, energy = (column[name] for name in roles.momentum)
        mass_shell_angle = np.arctan2(np.sqrt(px**2 + py**2 + pz**2), energy)  # π/4 for a massless particle
        rows += [energy, mass_shell_angle]
    return np.array(rows, np.float64)


def _meanings(roles: ColumnRoles, scaling: ColumnScaling) -> list[tuple[str, float, float]]:
    """For each of `quantities`: its name, and the unit and centre that give it back in the user's terms."""

    def like(column: str, name: str) -> tuple[str, float, float]:
        index = roles.columns.index(column)
        return name, scaling.unit[index], scaling.centre[index]

    meanings = list(map(like, [*roles.rotation[:1], *roles.unrotated], roles.folded_names))
    meanings += [like(name, name) for name in roles.features]
    if roles.momentum:
        energy = roles.momentum[-1]
        meanings += [like(energy, energy), (f"atan(|momentum| / {energy})", 1.0, 0.0)]
    return meanings


def compressed_quantities(roles: ColumnRoles, scaled: np.ndarray, knees: tuple[float, ...]) -> np.ndarray:
    """(quantities, n), each compressed with its own knee."""
    return np.arcsinh(quantities(roles, scaled) / np.array(knees)[:, None])


def folded_coordinates(roles: ColumnRoles, scaled: np.ndarray) -> np.ndarray:
    """(n, k): those of `quantities` that come from the coordinates."""
    return quantities(roles, scaled)[: len(roles.folded_names)].T


class Landmarks(msgspec.Struct, frozen=True, dict=True):
    """Centres of the training points, with one row of `axes` for each of `folded_coordinates`.

    A detector's points lie on its layers or in its cells. Another origin or unit moves them into the gaps,
    long before it shows in a mean.
    """

    axes: tuple[tuple[float, ...], ...]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(np.transpose(self.axes))

    @cached_property
    def _near(self) -> float:
        return NEAR_SHARE * float(np.median(self._tree.query(self._tree.data, [2])[0]))

    def remoteness(self, folded: np.ndarray) -> float:
        """How far the (n, k) points are from the nearest landmark. The logarithm makes a few strays matter little."""
        return float(np.log1p(self._tree.query(folded)[0] / self._near).mean())


def cloud_figures(
    roles: ColumnRoles, scaled: np.ndarray, compressed: np.ndarray, landmarks: Landmarks
) -> np.ndarray:
    """Each compressed quantity's mean, each one's log standard deviation, the log spacing, and the remoteness."""
    sample = scaled[:: 1 + len(scaled) // SAMPLED_POINTS]
    tree = KDTree(roles.coordinates_of(scaled), balanced_tree=False, compact_nodes=False)
    to_nearest, _ = tree.query(roles.coordinates_of(sample), [2])
    spacing = np.log(to_nearest + LEAST_SPACING).mean()
    remoteness = landmarks.remoteness(folded_coordinates(roles, sample))
    return np.r_[compressed.mean(1), np.log(compressed.std(1) + LEAST_DEVIATION), spacing, remoteness]


class Confidence(NamedTuple):
    """The `mean` probability of the `clustered` points, which make that many `clusters`, among all `points`."""

    mean: float
    clustered: int
    clusters: int
    points: int

    @classmethod
    def of(cls, labels: np.ndarray, probability: np.ndarray) -> "Confidence":
        rows = np.flatnonzero(labels != NOISE)
        mean = float(probability[rows].sum()) / max(len(rows), 1)
        return cls(mean, len(rows), len(np.unique(labels[rows])), len(labels))

    def is_clearly_below(self, bound: float) -> bool:
        """By more than a few hard clusters could explain."""
        return (bound - self.mean) * self.clusters > UNLUCKY_CLUSTERS


class Interval(msgspec.Struct, frozen=True):
    """Bounds on several numbers."""

    low: tuple[float, ...]
    high: tuple[float, ...]


class CloudGuard(msgspec.Struct, frozen=True):
    """What a model knows of ordinary clouds. Lists by size class begin at class 0, and their last entry goes on."""

    knees: tuple[float, ...]
    landmarks: Landmarks
    ranges: Interval  # of single points' `compressed_quantities`
    figures: tuple[Interval, ...]  # of `cloud_figures`, by size class; none if training had only few points
    least_confidence: tuple[float, ...]  # by the size class of the clustered points
    crowded_points: int  # more than any cloud had in training
    usual_confidence: float  # about the largest clouds
    least_clustered: tuple[float, ...] = (0.0,)  # the share of the points, by their size class

    def check_input(self, roles: ColumnRoles, scaling: ColumnScaling, scaled: np.ndarray) -> None:
        """Refuse the distinct `scaled` (n, columns) points if they are unlike those of training."""
        if len(scaled) > HOPELESS_CROWDING * self.crowded_points:
            raise self._too_dense(len(scaled))
        compressed = compressed_quantities(roles, scaled, self.knees)
        finding = self._out_of_range(roles, scaling, compressed)
        if not finding and self.figures and len(scaled) > FEW_POINTS:
            figures = cloud_figures(roles, scaled, compressed, self.landmarks)
            finding = self._unusual_figure(roles, scaling, figures, _for_size(self.figures, len(scaled)))
        if finding:
            raise GyrotrackError(
                f"is unlike the model's training clouds: {finding}. "
                f"Check the units, the origin and the order of {', '.join(roles.columns)}, {_REMEDY}"
            )

    def check_answer(self, labels: np.ndarray, probability: np.ndarray) -> None:
        """Refuse the (n,) answer for a cloud's distinct points if the model itself doubts it unusually.

        A crowded cloud passes only if the model is as confident as usual, as it is where clusters lie well apart.
        """
        confidence = Confidence.of(labels, probability)
        is_crowded = len(labels) > self.crowded_points
        if is_crowded and confidence.is_clearly_below(self.usual_confidence):
            raise self._too_dense(len(labels))
        least = _for_size(self.least_confidence, confidence.clustered)
        if confidence.is_clearly_below(least):
            raise GyrotrackError(
                f"is unlike the model's training clouds: its clusters have a mean probability of "
                f"{confidence.mean:.2f}, and theirs about {least:.2f} or more. "
                f"Check its units, origin, resolution and density, {_REMEDY}"
            )
        least = _for_size(self.least_clustered, len(labels))
        if confidence.clustered + SPARE_NOISE < least * len(labels):
            raise GyrotrackError(
                f"is unlike the model's training clouds: only {confidence.clustered / len(labels):.0%} of its points "
                f"are in clusters, and of theirs about {least:.0%} or more. "
                f"Check its units, origin, resolution and noise, {_REMEDY}"
            )

    def _too_dense(self, points: int) -> GyrotrackError:
        return GyrotrackError(
            f"is too dense for the model: it has {points:,} points, and the model knows clouds of up to about "
            f"{self.crowded_points:,}. Check that it is one event, {_REMEDY}"
        )

    def _out_of_range(self, roles: ColumnRoles, scaling: ColumnScaling, compressed: np.ndarray) -> str | None:
        points = compressed.shape[1]
        strays = np.sum(compressed.T.clip(self.ranges.low, self.ranges.high) != compressed.T, axis=0)
        worst = strays.argmax()
        if strays[worst] <= max(STRAY_SHARE * points, STRAY_POINTS):
            return None
        ends = [self.ranges.low[worst], self.ranges.high[worst]]
        name, (low, high) = self._describe(roles, scaling, worst, ends)
        return f"{name} is outside {low:.3g} to {high:.3g} in {strays[worst]:,} of {points:,} points"

    def _unusual_figure(
        self, roles: ColumnRoles, scaling: ColumnScaling, figures: np.ndarray, bounds: Interval
    ) -> str | None:
        """A mean says most about the cause, so those come first."""
        excess = figures - figures.clip(bounds.low, bounds.high)
        means, deviations, (spacing, remoteness) = np.split(excess, [len(self.knees), 2 * len(self.knees)])
        if means.any():
            worst = np.abs(means).argmax()
            shown = [figures[worst], bounds.low[worst], bounds.high[worst]]
            name, (found, low, high) = self._describe(roles, scaling, worst, shown)
            return f"{name} is typically {found:.3g}, where {low:.3g} to {high:.3g} would be ordinary"
        if spacing:
            return f"its points lie much {'further apart' if spacing > 0 else 'closer together'}"
        if deviations.any():
            worst = np.abs(deviations).argmax()
            name, _ = self._describe(roles, scaling, worst, [])
            return f"{name} varies much {'more' if deviations[worst] > 0 else 'less'}"
        if remoteness > 0:  # to lie nearer than usual does no harm
            return f"its points lie where theirs did not, in {' and '.join(roles.folded_names)}"
        return None

    def _describe(
        self, roles: ColumnRoles, scaling: ColumnScaling, quantity: np.intp, compressed: list[float]
    ) -> tuple[str, np.ndarray]:
        """A quantity's name, and `compressed` values of it in the user's own unit."""
        name, unit, centre = _meanings(roles, scaling)[quantity]
        return name, np.sinh(compressed) * self.knees[quantity] * unit + centre


def _for_size(by_class: Sequence[T], points: int) -> T:
    return by_class[min(max(points, 1).bit_length(), len(by_class)) - 1]
