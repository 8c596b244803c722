"""Voronoi cells for any cloud, folded by its symmetries, and the pairs that a C-matrix over them links."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gyrotrack.clustering.graph.frames import cylindrical
from gyrotrack.clustering.graph.inputs import Inputs
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.hypertrack.voxels import Links, find_pairs, index_rings

LLOYD_STEPS, POINTS_PER_CELL = 8, 64  # the cells need only follow the density, not converge


def mirrored_axes(inputs: Inputs) -> list[int]:
    """Which of `cylindrical`'s coordinates may change sign. A mirror in a rotation's plane only turns φ round."""
    rest = [name for name in inputs.coordinates if name not in inputs.rotation]
    return [bool(inputs.rotation) + axis for axis, name in enumerate(rest) if name in inputs.mirrors]


def fold(inputs: Inputs, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Folded coordinates (n, k), the side of all mirrors as bits (n,), and azimuths (n,)."""
    local, phi = (part.numpy() for part in cylindrical(inputs, torch.from_numpy(scaled)))
    axes = mirrored_axes(inputs)
    side = (local[axes] < 0).T @ (1 << np.arange(len(axes)))
    local[axes] = np.abs(local[axes])
    return local.T, side, phi


def k_means(points: np.ndarray, cells: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `cells` centres. A k-d tree keeps Lloyd's steps near linear in the number of cells."""
    points = points[rng.permutation(len(points))[: cells * POINTS_PER_CELL]]
    centres = np.unique(points[:cells], axis=0)
    for _ in range(LLOYD_STEPS):
        cell = KDTree(centres).query(points)[1]
        size = np.bincount(cell)
        centres = np.stack([np.bincount(cell, axis) for axis in points.T], 1)[size > 0] / size[size > 0, None]
    return centres.astype(np.float32)


class Cells:
    """Each of the (c, k) `centres` stands for one cell on each side of the mirrors."""

    def __init__(self, inputs: Inputs, centres: np.ndarray) -> None:
        self.inputs, self.centres, self._tree = inputs, centres, KDTree(centres)
        self.count = len(centres) << len(mirrored_axes(inputs))

    def locate(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's cell and azimuth."""
        local, side, phi = fold(self.inputs, scaled)
        return (self._tree.query(local)[1] + side * len(self.centres)).astype(np.int32), phi

    def linked_pairs(self, links: Links, scaled: np.ndarray, limit: int) -> Tensor:
        """(2, m) points, lower index first. `links` runs from lower cells to higher ones."""
        cell, phi = map(torch.from_numpy, self.locate(scaled))
        order, index = index_rings(cell, phi, self.count)
        cell, phi = cell[order], phi[order]
        a, b, link = find_pairs(cell, phi, index, links, limit)
        # The search rounds windows outwards to sectors, and meets the pairs within one cell twice.
        turn = (phi.index_select(0, a) - phi.index_select(0, b)).abs_()
        kept = (a < b) & (turn.minimum(2 * math.pi - turn) <= links.window_rad.index_select(0, link))
        a, b = (order.index_select(0, torch.from_numpy(end.numpy()[kept.numpy()])) for end in (a, b))
        return torch.stack([a.minimum(b), a.maximum(b)]).long()

    def check(self, links: Links) -> None:
        """Compiled loops do not check bounds, so a damaged model must not reach them."""
        sound = (
            links.starts.shape == (self.count + 1,)
            and links.starts.dtype == links.target.dtype == torch.int32
            and links.starts[0] == 0
            and (links.starts.diff() >= 0).all()
            and all(field.shape == (int(links.starts[-1]),) for field in links[1:])
            and ((links.target >= 0) & (links.target < self.count)).all()
            and ((links.window_rad >= 0) & (links.window_rad < math.pi)).all()
        )
        if not sound:
            raise GyrotrackError("its voxels are damaged")
