"""The pairs of points of which one is among the other's nearest neighbours."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor


def nearest_pairs(coordinates: np.ndarray, neighbours: int) -> Tensor:
    """(2, m), lower index first, for (n, d) points that each have up to that many `neighbours`."""
    points = len(coordinates)
    ranks = np.arange(1, max(min(neighbours + 1, points), 1) + 1)
    near = KDTree(coordinates).query(coordinates, ranks)[1]
    own = np.arange(points)[:, None]
    keys = np.minimum(own, near) * points + np.maximum(own, near)
    return torch.from_numpy(np.stack(np.divmod(np.unique(keys[near != own]), max(points, 1))))
