"""Which rotations and mirrors leave the training clouds as they are.

An *example* is a point's coordinates and features, with the step to another point of its cluster. Half of the clouds
give examples to look up, and the other half give queries. If a symmetry holds, a query is as likely to have its
nearest neighbour among the transformed examples as among the plain ones. If it is broken, the plain ones win.

A small asymmetry passes, such as a gap between two sectors. The model then cannot use it, but learns from fewer clouds.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from scipy.spatial import KDTree

from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.events import NOISE

EXAMPLES = 6000  # in each half, which measure a share to about 0.01
FEWEST_EXAMPLES = 500
MOST_CLOUDS = 1000
MOST_COORDINATES = 4  # beyond this, nearest neighbours say too little
BLUR = 0.02  # of a column's standard deviation, so that a grid of cells does not break a rotation
MOST_PLAIN_WINS = 0.54
TINY = 1e-30


def with_symmetries(roles: ColumnRoles, clouds: Sequence[LabelledCloud]) -> ColumnRoles:
    """`roles` with the rotation and the mirrors that hold for these unscaled `clouds`."""
    if len(roles.coordinates) > MOST_COORDINATES:
        return roles
    test = _SymmetryTest(roles, clouds[:MOST_CLOUDS])
    if min(len(test.examples), len(test.queries)) < FEWEST_EXAMPLES:
        return roles
    axes = range(len(roles.coordinates))
    wins = {plane: test.plain_wins(test.rotated(plane)) for plane in combinations(axes, 2)}
    plane = min(wins, key=wins.__getitem__, default=())
    if plane and wins[plane] > MOST_PLAIN_WINS:
        plane = ()
    # With a rotation, either mirror in its plane gives the other.
    mirrors = [
        axis
        for axis in axes
        if axis not in plane[:1] and test.plain_wins(test.mirrored(axis)) <= MOST_PLAIN_WINS
    ]
    return replace(
        roles,
        rotation=tuple(roles.coordinates[axis] for axis in plane),
        mirrors=tuple(roles.coordinates[axis] for axis in mirrors),
    )


class _SymmetryTest:
    """An example's columns are the coordinates, the step, and the features."""

    def __init__(self, roles: ColumnRoles, clouds: Sequence[LabelledCloud]) -> None:
        self.rng = np.random.default_rng(0)
        self.dimensions = len(roles.coordinates)
        each = 1 + 2 * EXAMPLES // len(clouds)
        sampled = [self._sample(cloud, each, self.dimensions + len(roles.features)) for cloud in clouds]
        self.examples, self.queries = np.concatenate(sampled[::2]), np.concatenate(sampled[1::2])

    def _sample(self, cloud: LabelledCloud, count: int, columns: int) -> np.ndarray:
        rows = self.rng.permutation(np.flatnonzero(cloud.label != NOISE))
        rows = rows[cloud.label[rows].argsort(kind="stable")]
        pairs = self.rng.permutation(np.flatnonzero(np.diff(cloud.label[rows]) == 0))[:count]
        first, second = (np.nan_to_num(cloud.values[rows[pairs + end], :columns]) for end in (0, 1))
        position, features = np.split(first, [self.dimensions], 1)
        return np.c_[position, second[:, : self.dimensions] - position, features]

    def rotated(self, plane: tuple[int, int]) -> np.ndarray:
        turn = np.exp(2j * np.pi * self.rng.random(len(self.examples)))
        turned = self.examples.copy()
        for x, y in (plane, np.add(plane, self.dimensions)):
            vector = turn * (turned[:, x] + 1j * turned[:, y])
            turned[:, x], turned[:, y] = vector.real, vector.imag
        return turned

    def mirrored(self, axis: int) -> np.ndarray:
        flipped = self.examples.copy()
        flipped[:, [axis, axis + self.dimensions]] *= -1
        return flipped

    def _moments(self, examples: np.ndarray) -> np.ndarray:
        """Position × step, in each plane. It shows a slight bend, which the steps alone would hide."""
        position, step, _ = np.split(examples, [self.dimensions, 2 * self.dimensions], 1)
        i, j = np.triu_indices(self.dimensions, 1)
        return position[:, i] * step[:, j] - position[:, j] * step[:, i]

    def plain_wins(self, transformed: np.ndarray) -> float:
        """The share of the queries that lie nearer to a plain example than to a `transformed` one."""
        knee = np.median(np.abs(self._moments(self.examples)), 0) + TINY

        def extended(examples: np.ndarray) -> np.ndarray:
            return np.c_[examples, np.arcsinh(self._moments(examples) / knee)]

        deviation = extended(self.examples).std(0) + TINY

        def blurred(examples: np.ndarray) -> np.ndarray:
            return self.rng.normal(extended(examples) / deviation, BLUR)

        queries = blurred(self.queries)
        plain, other = (KDTree(blurred(each)).query(queries)[0] for each in (self.examples, transformed))
        return float(np.mean(plain < other))
