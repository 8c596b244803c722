"""Learning where the quick search looks: for each voxel and heading, the voxels in which the next hit may lie.

It is counted from three hits in a row on a particle, copied and varied as for the graph's links in `voxels.py`. A
link's price is the least probability, for each hit in its target, of being the next one, and a list's budget
is the most hits that it may have in a usual event.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.tracking.following.forwarding.windows import AHEAD, HEADINGS, RUN_BITS, Neighbourhoods, heading
from gyrotrack.tracking.following.frame import Traits, Vector
from gyrotrack.tracking.following.seeding.cells import VoxelTree, voxels_of
from gyrotrack.tracking.following.settings import ForwardingSettings, SweepSettings
from gyrotrack.tracking.training.following.paths import NO_HIT, TruePaths
from gyrotrack.tracking.training.following.voxels import COPIES_AT_ONCE, varied, voxel_boxes
from gyrotrack.training.loop import draw_rows

# These were chosen on the VELO's training events.
HEADING_WIDTH = 3.0  # of the middle heading, in a voxel's usual slopes from its axis
COPIES_PER_VOXEL = 3000
COPIES_PER_HIT = 20
DEFLECTED_SHARE = 0.3
BRIDGED_HITS = 4.0  # testing so many more costs less than beginning a new run


def learn_neighbourhoods(
    hits: Tensor,
    paths: TruePaths,
    tree: VoxelTree,
    traits: Traits,
    settings: ForwardingSettings,
    impacts: Sequence[float],
) -> Neighbourhoods:
    """From the table of the paths' hits, and each sweep's widest impact."""
    voxels = len(tree.cut)
    centres = voxel_boxes(hits, tree).mean(0).T
    axes = _voxel_axes(hits, paths.steps(), tree, centres)
    onwards = []
    seeds: list[list[Tensor]] = [[] for _ in impacts]
    for middle, last, first in _copies(hits, paths, tree, traits):
        at_first, at_middle, at_last = (voxels_of(each, tree).long() for each in (first, middle, last))
        step = middle - first
        onwards.append((_headings(axes, at_middle, step) * voxels + at_middle) * voxels + at_last)
        is_ahead = _headings(axes, at_first, step) < AHEAD
        impact = impact_of(first, middle)
        for keys, widest in zip(seeds, impacts, strict=True):
            keys.append((at_first * voxels + at_middle)[is_ahead & (impact < widest)])

    occupancy = (np.bincount(voxels_of(hits, tree), minlength=voxels) + 1) / paths.events
    kept = [_worth_having(onwards, occupancy, settings)]
    for number, (keys, sweep) in enumerate(zip(seeds, settings.sweeps, strict=True)):
        kept.append(_worth_having(keys, occupancy, sweep) + (HEADINGS + number) * voxels * voxels)
    starts, runs = _as_runs(np.concatenate(kept), occupancy, (HEADINGS + len(impacts)) * voxels)
    # Seeds begin far from the origin, where tracks have spread out.
    return Neighbourhoods(axes, centres.norm(dim=1).argsort(descending=True, stable=True).int(), starts, runs)


def impact_of(first: Tensor, second: Tensor) -> Tensor:
    """(m,) by how much the lines through two (3, m) points pass the z axis."""
    return (first[0] * second[1] - first[1] * second[0]).abs() / (torch.hypot(*(second - first)[:2]) + 1e-6)


def _voxel_axes(hits: Tensor, steps: Tensor, tree: VoxelTree, centres: Tensor) -> Tensor:
    """The principal directions of the steps that touch each voxel, scaled as `Neighbourhoods` says."""
    voxels = len(tree.cut)
    voxel = voxels_of(hits, tree)[steps.T.flatten()]
    way = normalize(hits[:3, steps[:, 1]] - hits[:3, steps[:, 0]], dim=0).T.repeat(2, 1)
    moments = torch.zeros(voxels, 3, 3).index_add_(0, voxel, way[:, :, None] * way[:, None])
    axes = torch.linalg.eigh(moments).eigenvectors.flip(2).mT.contiguous()
    axes[(axes[:, 0] * centres).sum(1) > 0] *= -1
    along, across = (axes[voxel] * way[:, None]).sum(2).abs().split([1, 2], 1)
    log_slopes = torch.zeros(voxels, 2).index_add_(0, voxel, (across / (along + 1e-6) + 1e-4).log())
    usual = (log_slopes / torch.bincount(voxel, minlength=voxels).clamp(min=1)[:, None]).exp()
    axes[:, 1:] /= HEADING_WIDTH * usual[:, :, None]
    return axes


def _copies(hits: Tensor, paths: TruePaths, tree: VoxelTree, traits: Traits) -> Iterator[Sequence[Tensor]]:
    """Three (3, m) points in a row, either way round, as the middle, the last and the first. The true ones lead."""
    middle = (paths.neighbours[:, 1] != NO_HIT).nonzero()[:, 0]
    one, other = paths.neighbours[middle, :2].T
    triplets = torch.cat([torch.stack([middle, one, other]), torch.stack([middle, other, one])], 1)
    yield [hits[:3, each] for each in triplets]

    sides = voxel_boxes(hits, tree).diff(dim=0)[0][:, voxels_of(hits, tree)]
    generator = torch.Generator().manual_seed(0)
    copies = min(COPIES_PER_VOXEL * len(tree.cut), COPIES_PER_HIT * len(middle))
    for done in range(0, copies, COPIES_AT_ONCE):
        count = min(copies - done, COPIES_AT_ONCE)
        chosen = triplets[:, draw_rows(triplets.shape[1], count, generator)]
        points = varied(hits[:3, chosen], sides[:, chosen[0]], traits, generator, DEFLECTED_SHARE)
        yield [each.contiguous() for each in points.unbind(1)]


def _headings(axes: Tensor, voxel: Tensor, step: Tensor) -> Tensor:
    headings = empty(len(voxel), torch.int64)
    launch(_heading, len(voxel), headings, axes, voxel, step)
    return headings


@kernel
def _heading(i: int, headings: Array, axes: Array, voxel: Array, step: Array) -> None:
    headings[i] = heading(axes, voxel[i], Vector(step[0, i], step[1, i], step[2, i]))


def _worth_having(
    keys: list[Tensor], occupancy: np.ndarray, limits: ForwardingSettings | SweepSettings
) -> np.ndarray:
    """The sorted keys, row × voxels + target, of the links that pay."""
    key, count = np.unique(torch.cat(keys).numpy(), return_counts=True)
    row, target = np.divmod(key, len(occupancy))
    probability = count / np.bincount(row, count)[row] / occupancy[target]
    order = np.lexsort((-probability, row))
    hits_before = np.r_[0, np.cumsum(occupancy[target[order]])]
    spent = hits_before[:-1] - hits_before[np.searchsorted(row, row)]  # in its row, on likelier links
    return np.sort(key[order[(probability[order] > limits.link_price) & (spent < limits.link_budget)]])


def _as_runs(keys: np.ndarray, occupancy: np.ndarray, rows: int) -> tuple[Tensor, Tensor]:
    row, target = np.divmod(keys, len(occupancy))
    hits_before = np.r_[0, np.cumsum(occupancy)]
    between = hits_before[target] - hits_before[np.roll(target, 1) + 1]
    begins = (np.diff(row, prepend=-1) != 0) | (between > BRIDGED_HITS)
    runs = target[begins] << RUN_BITS | target[np.roll(begins, -1)] + 1
    starts = np.searchsorted(row[begins], np.arange(rows + 1))
    return torch.tensor(starts, dtype=torch.int32), torch.tensor(runs, dtype=torch.int32)
