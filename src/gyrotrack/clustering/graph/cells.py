"""Voronoi cells for any cloud, and the pairs of points that a C-matrix over them links.

The cells are fitted in *folded* coordinates: the radius in place of a rotation's plane, and the absolute value of
each mirrored coordinate. All images of a point under the symmetries thus share one centre, and little data
fills the C-matrix.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gyrotrack.clustering.graph.frames import cylindrical
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.hypertrack.rings import index_rings
from gyrotrack.hypertrack.voxels import Links, find_pairs
from gyrotrack.kernels.launch import Array, float32, kernel, run

# The cells need only follow the density, not converge.
LLOYD_STEPS = 8
POINTS_PER_CELL = 64
TURN = float32(2 * math.pi)


class Folded(NamedTuple):
    """Points' folded `position` (n, k), their `side` of each mirror as the bits of one number (n,), and `phi` (n,)."""

    position: np.ndarray
    side: np.ndarray
    phi: np.ndarray


def mirrored_axes(roles: ColumnRoles) -> list[int]:
    """Which of `cylindrical`'s coordinates may change sign. A mirror in a rotation's plane only turns φ round."""
    first = 1 if roles.rotation else 0
    return [axis for axis, name in enumerate(roles.unrotated, first) if name in roles.mirrors]


def fold(roles: ColumnRoles, scaled: np.ndarray) -> Folded:
    """The (n, columns) points in folded coordinates."""
    position, phi = (part.numpy() for part in cylindrical(roles, torch.from_numpy(scaled)))
    axes = mirrored_axes(roles)
    side = (position[axes] < 0).T @ (1 << np.arange(len(axes)))
    position[axes] = np.abs(position[axes])
    return Folded(position.T, side, phi)


def centroids(points: np.ndarray, group: np.ndarray) -> np.ndarray:
    """(groups, k): the mean of the (n, k) `points` of each `group` (n,) that has any, in the groups' order."""
    size = np.bincount(group)
    sums = np.stack([np.bincount(group, axis) for axis in points.T], 1)
    return sums[size > 0] / size[size > 0, None]


def k_means(points: np.ndarray, cells: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `cells` centres of (n, k) `points`. A k-d tree keeps Lloyd's steps near linear in the number of cells."""
    points = points[rng.permutation(len(points))[: cells * POINTS_PER_CELL]]
    centres = np.unique(points[:cells], axis=0)
    for _ in range(LLOYD_STEPS):
        centres = centroids(points, KDTree(centres).query(points)[1])
    return centres.astype(np.float32)


class Cells:
    """Each of the (c, k) `centres` stands for one cell on each side of the mirrors, so `count` is c × 2 ** mirrors."""

    def __init__(self, roles: ColumnRoles, centres: np.ndarray) -> None:
        self.roles = roles
        self.centres = centres
        self.count = len(centres) * 2 ** len(mirrored_axes(roles))
        self._tree = KDTree(centres)

    def locate(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (n,) cell and the (n,) azimuth of each point."""
        folded = fold(self.roles, scaled)
        centre = self._tree.query(folded.position)[1]
        return (centre + folded.side * len(self.centres)).astype(np.int32), folded.phi

    def linked_pairs(self, links: Links, scaled: np.ndarray, limit: int, sources: int) -> Iterator[Tensor]:
        """Blocks of (2, m) int32 points, lower index first, each of that many `sources` and within the `limit`.

        `links` runs from lower cells to higher ones.
        """
        cell, phi = map(torch.from_numpy, self.locate(scaled))
        order, index = index_rings(cell, phi, self.count)
        cell, phi = cell[order], phi[order]
        for first in range(0, max(len(cell), 1), sources):
            block = slice(first, first + sources)
            found = find_pairs(cell[block], phi[block], index, links, limit)
            yield found[:2, : run(_keep_inside, found, first, order, phi, links.window_rad)]


@kernel
def _keep_inside(found: Array, first: int, order: Array, phi: Array, window_rad: Array) -> int:
    """Move the pairs that count to the front of `found`, in the cloud's own numbers, and return how many.

    The search rounds windows outwards to sectors, and meets the pairs within one cell twice.
    """
    kept = np.uint64(0)
    for pair in range(found.shape[1]):
        source, target = np.uint32(first + found[0, pair]), np.uint32(found[1, pair])
        delta_phi = abs(phi[source] - phi[target])
        is_inside = min(delta_phi, TURN - delta_phi) <= window_rad[np.uint32(found[2, pair])]
        a, b = order[source], order[target]
        found[0, kept] = min(a, b)
        found[1, kept] = max(a, b)
        kept += np.uint64(is_inside & (source < target))
    return int(kept)
