"""The graph of nearest neighbours, and how well each of its edges lines up with others.

Long, thin clusters are followed from point to point, and where two cross, only straightness tells them apart.
That is a property of three points, which a network that sees pairs is slow to discover. So each edge is given
its *kinks*: at each end, the smallest angle between its line and a further neighbour, ahead and behind.
"""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

KINKS = 4  # for each edge
SMALLEST_KINK = 1e-5  # of 1 - cos, which is 4 mrad; straighter than this is rounding
KINK_BLOCK = 16_384  # edges whose neighbours are in memory at once


def nearest(coordinates: np.ndarray, neighbours: int) -> np.ndarray:
    """(n, k): for each of the (n, d) points, itself and up to that many `neighbours`."""
    ranks = np.arange(1, max(min(neighbours + 1, len(coordinates)), 1) + 1)
    return KDTree(coordinates).query(coordinates, ranks)[1]


def nearest_pairs(near: np.ndarray) -> Tensor:
    """(2, m), lower index first: the pairs of points of which one is `near` the other."""
    own = np.arange(len(near))[:, None]
    keys = np.minimum(own, near) * len(near) + np.maximum(own, near)
    return torch.from_numpy(np.stack(np.divmod(np.unique(keys[near != own]), max(len(near), 1))))


def kinks(coordinates: np.ndarray, near: np.ndarray, edges: Tensor) -> Tensor:
    """(m, `KINKS`): log(1 - cos) of the best aligned neighbour ahead of and behind the lower end, then the higher."""
    position = torch.from_numpy(coordinates)
    neighbour = torch.from_numpy(near)
    to_neighbours = normalize(position[neighbour] - position[:, None], dim=2)  # 0 for the point itself

    def at_end(end: Tensor, other: Tensor) -> Tensor:
        along = normalize(position.index_select(0, other) - position.index_select(0, end), dim=1)
        cosines = (to_neighbours.index_select(0, end) * along[:, None]).sum(2)
        cosines.masked_fill_(neighbour.index_select(0, end) == other[:, None], 0)
        return torch.stack([cosines.amax(1), -cosines.amin(1)], 1)

    best = [torch.cat([at_end(i, j), at_end(j, i)], 1) for i, j in edges.split(KINK_BLOCK, 1)]
    return (1 - torch.cat(best)).clamp(min=SMALLEST_KINK).log()
