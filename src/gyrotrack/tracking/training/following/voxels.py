"""Learning the voxels, and which of them to link.

A link is worth having if a pair of hits in its two voxels is often one step of a particle. Most links are too rare
to be counted directly. So each true step is copied many times, moved a little, and rotated or mirrored as the
detector allows, which smooths the counts without assuming how particles fly.
"""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.tracking.following.frame import Traits
from gyrotrack.tracking.following.seeding.cells import VoxelRuns, VoxelTree, voxels_of
from gyrotrack.tracking.following.settings import FollowerSettings
from gyrotrack.training.loop import draw_rows

MIN_VOXELS = 64
MAX_VOXELS = 8192  # whose links take about a megabyte
MIN_HITS_PER_VOXEL = 24
TREE_HITS = 400_000
MIN_GAP_SHARE = 0.1  # of a node's width: such a gap lies between two surfaces, and is the place to cut
COPIES_PER_VOXEL = 1000  # of true steps
COPIES_AT_ONCE = 1_000_000
DEFLECTED_SHARE = 0.15
DEFLECTION_RAD = 0.2
SHIFT_SHARE = 0.3  # of a voxel's sides


def voxel_count(hits: int, events: int) -> int:
    """A power of two that gives an event about one hit in two voxels, if there are hits enough to learn so many."""
    wanted = min(2 * hits / events, hits / MIN_HITS_PER_VOXEL)
    return int(np.clip(2 ** np.round(np.log2(wanted + 1)), MIN_VOXELS, MAX_VOXELS))


def grow_tree(points: np.ndarray, voxels: int) -> VoxelTree:
    """Halve the (n, 3) points along their widest side, again and again, up to a power of two of `voxels`."""
    voxels = 1 << (voxels - 1).bit_length()
    axis = np.zeros(voxels, np.int32)
    cut = np.zeros(voxels, np.float32)
    waiting = {1: points[:: 1 + len(points) // TREE_HITS].T.astype(np.float32)}
    for node in range(1, voxels):
        own = waiting.pop(node)
        if own.shape[1] > 1:
            axis[node] = np.ptp(own, axis=1).argmax()
            cut[node] = _best_cut(np.sort(own[axis[node]]))
        is_above = own[axis[node]] > cut[node]
        waiting[2 * node] = own[:, ~is_above]
        waiting[2 * node + 1] = own[:, is_above]
    return VoxelTree(torch.from_numpy(axis), torch.from_numpy(cut))


def _best_cut(values: np.ndarray) -> float:
    """Midway between two of the sorted values: at a wide gap if there is one, and otherwise nearest the median."""
    gaps = np.diff(values)
    balance = np.minimum(np.arange(1, len(values)), np.arange(len(values) - 1, 0, -1)) / len(values)
    is_wide = (gaps > MIN_GAP_SHARE * (values[-1] - values[0])) & (balance > 0.1)
    best = ((is_wide + 0.1 * (gaps > 0)) * balance).argmax()
    return float(values[best] + values[best + 1]) / 2


def voxel_boxes(hits: Tensor, tree: VoxelTree) -> Tensor:
    """(2, 3, voxels) the lowest and highest x, y and z of each voxel's hits. An empty voxel's box is a point at 0."""
    voxel = voxels_of(hits, tree).long().expand(3, -1)
    nothing = torch.zeros(3, len(tree.cut))
    return torch.stack(
        [nothing.scatter_reduce(1, voxel, hits[:3], way, include_self=False) for way in ("amin", "amax")]
    )


def learn_links(
    hits: Tensor, steps: Tensor, events: int, tree: VoxelTree, traits: Traits, settings: FollowerSettings
) -> VoxelRuns:
    """From the table of the hits of so many `events`, and their true (m, 2) `steps`."""
    voxels = len(tree.cut)
    voxel = voxels_of(hits, tree)
    sides = voxel_boxes(hits, tree).diff(dim=0)[0]
    generator = torch.Generator().manual_seed(0)
    keys = [_link_keys(voxel[steps[:, 0]], voxel[steps[:, 1]], voxels)]
    for _ in range(-(-COPIES_PER_VOXEL * voxels // COPIES_AT_ONCE)):
        chosen = steps[draw_rows(len(steps), COPIES_AT_ONCE, generator)].T
        ends = varied(hits[:3, chosen], sides[:, voxel[chosen[0]]], traits, generator, DEFLECTED_SHARE)
        first, second = (voxels_of(end.contiguous(), tree) for end in ends.unbind(1))
        keys.append(_link_keys(first, second, voxels))
    key, count = np.unique(np.concatenate(keys), return_counts=True)

    # What each link gives in a usual event: true steps, and pairs in all.
    low, high = np.divmod(key, voxels)
    occupancy = (np.bincount(voxel, minlength=voxels) + 1) / events
    true = count / count.sum() * len(steps) / events
    pairs = occupancy[low] * occupancy[high]
    order = np.argsort(-true / pairs, kind="stable")
    within_budget = np.cumsum(pairs[order]) <= settings.pair_budget * occupancy.sum()
    kept = np.sort(key[order[within_budget & (true / pairs > settings.voxel_price)[order]]])
    return _as_runs(kept, voxels)


def _link_keys(a: Tensor, b: Tensor, voxels: int) -> np.ndarray:
    return (a.minimum(b) * voxels + a.maximum(b)).numpy()


def varied(
    ends: Tensor, sides: Tensor, traits: Traits, generator: torch.Generator, deflected: float
) -> Tensor:
    """Stretches of k hits (3, k, m), each moved as a whole by a share of its voxel's (3, m) `sides`."""
    count = ends.shape[2]
    ends = ends + (SHIFT_SHARE * sides * torch.randn(3, count, generator=generator))[:, None]
    # Secondaries go in any direction, and are too few to show them all. So a share is also turned about its first hit.
    arms = ends - ends[:, :1]
    angle = DEFLECTION_RAD * torch.randn(3, count, generator=generator)
    angle *= torch.rand(count, generator=generator) < deflected
    ends += torch.linalg.cross(angle[:, None], arms, dim=0)
    x, y, z = ends
    if traits.has_beam or traits.rotation_symmetry:
        # Around a beam even a square detector is nearly round, so half of its copies are rotated all the same.
        angle = 2 * torch.pi * torch.rand(count, generator=generator)
        if not traits.rotation_symmetry:
            angle[::2] = 0
        x, y = x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()
    if traits.mirror_symmetry:
        z[:, ::2] *= -1
    return torch.stack([x, y, z])


def _as_runs(keys: np.ndarray, voxels: int) -> VoxelRuns:
    """From the sorted keys of the links."""
    source, target = np.divmod(keys, voxels)
    begins = (np.diff(keys, prepend=-2) != 1) | (np.diff(source, prepend=-1) != 0)
    runs = np.c_[target[begins], target[np.roll(begins, -1)] + 1]
    starts = np.searchsorted(source[begins], np.arange(voxels + 1))
    return VoxelRuns(torch.tensor(starts, dtype=torch.int32), torch.tensor(runs, dtype=torch.int32))
