"""Voxel-Dynamics with no symmetry assumed: the pairs of hits whose voxels the C-matrix connects.

The voxels are the leaves of a k-d tree, and hold similar shares of the training hits. So they follow surfaces of any
shape and orientation, and fill a gas volume as well.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import GRAIN, Array, empty, kernel, launch
from gyrotrack.tracking.following.frame import Traits, comes_first, step_xyz
from gyrotrack.tracking.following.tables import MAX_ROWS, add_row, collect

TOGETHER = 64  # hits
PAIRS_PER_HIT = 64  # a first guess


class VoxelTree(NamedTuple):
    """Node i, from 1, splits at `cut[i]` along `axis[i]` into 2 i and 2 i + 1. Both are (voxels,)."""

    axis: Array
    cut: Array


class VoxelRuns(NamedTuple):
    """Voxel c links to the ranges of voxels `runs[starts[c]:starts[c + 1]]`, each a first and an end.

    A link is listed once, under the lower of its voxels.
    """

    starts: Array
    runs: Array


def voxels_of(hits: Tensor, tree: VoxelTree) -> Tensor:
    """(n,) for a table whose first rows are x, y and z."""
    voxel = empty(hits.shape[1], torch.int32)
    launch(_descend, (len(voxel) + TOGETHER - 1) // TOGETHER, voxel, hits, tree, grain=GRAIN // TOGETHER)
    return voxel


@kernel
def _descend(group: int, voxel: Array, hits: Array, tree: VoxelTree) -> None:
    """A group of hits goes down a level at a time, so that no step waits for the one before."""
    first = np.uint32(group * TOGETHER)
    stop = np.uint32(min((group + 1) * TOGETHER, len(voxel)))
    for i in range(first, stop):
        voxel[i] = 1
    while voxel[first] < len(tree.cut):
        for i in range(first, stop):
            node = np.uint32(voxel[i])
            voxel[i] = 2 * node + (hits[np.uint32(tree.axis[node]), i] > tree.cut[node])
    for i in range(first, stop):
        voxel[i] -= len(tree.cut)


def linked_pairs(hits: Tensor, key: Tensor, key_starts: Tensor, links: VoxelRuns, traits: Traits) -> Tensor:
    """(m, 2) pairs of hits. The hits are sorted by their `key`, which is event × voxels + voxel."""
    return collect(_pairs, 2, PAIRS_PER_HIT * len(key), "pairs of hits", hits, key, key_starts, links, traits)


@kernel
def _pairs(pairs: Array, hits: Array, key: Array, key_starts: Array, links: VoxelRuns, traits: Traits) -> int:
    count = 0
    for a in range(len(key)):
        voxel = key[a] % (len(links.starts) - 1)
        first_key = key[a] - voxel
        for link in range(np.uint64(links.starts[voxel]), np.uint64(links.starts[voxel + 1])):
            b = max(key_starts[np.uint64(first_key + links.runs[link, 0])], a + 1)
            stop = key_starts[np.uint64(first_key + links.runs[link, 1])]
            while b < stop:
                x, y, z = step_xyz(hits, a, b)
                first = a if comes_first(hits, a, b, traits) else b
                add_row(pairs, count, (first, a + b - first))
                # A pair that is too long is written over, which costs less than a mispredicted branch.
                count += x * x + y * y + z * z < traits.longest_step * traits.longest_step
                b += 1
        if count > MAX_ROWS:
            break
    return count
