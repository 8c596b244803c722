"""What the general pass's two searches have in common: the frame, the voxels, and the form of their answer."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.launch import Array
from gyrotrack.kernels.segments import group
from gyrotrack.tracking.following.frame import Frame
from gyrotrack.tracking.following.seeding.cells import VoxelTree, voxels_of


class VoxelledHits(NamedTuple):
    """A batch's table of `hits`, sorted by event and voxel. `point` (n,) is where each stood before."""

    hits: Array
    point: Array
    voxel: Array
    event: Array
    events: int
    key_starts: Array

    @property
    def size(self) -> int:
        return len(self.point)


class GeneralPass(nn.Module):
    """A search, with the frame and the voxels that it was trained in."""

    def __init__(self, frame: Frame, tree: VoxelTree) -> None:
        super().__init__()
        self.frame = frame
        self.tree = tree
        self.boxes = nn.Buffer(torch.zeros(2, 3, len(tree.cut)))  # around each voxel's training hits

    def forward(self, batch: VoxelledHits) -> Candidates:
        """Possible tracks, as lists of the batch's hits. One that is below the cut has the probability 0."""
        raise NotImplementedError

    def voxelise(self, xyz: Tensor, extra: Tensor, event: Tensor, events: int) -> VoxelledHits:
        """From (n, 3) positions in mm, their (n, k) extra inputs, and each one's event, which rises."""
        hits = self.frame.place(xyz, extra)
        voxel = voxels_of(hits, self.tree)
        voxels = len(self.tree.cut)
        point, key_starts = group(event * voxels + voxel, events * voxels)
        return VoxelledHits(
            hits.index_select(1, point), point, voxel.index_select(0, point), event, events, key_starts
        )


def above(found: Candidates, least: float) -> Candidates:
    """With the probability 0 for each candidate that is no likelier."""
    return found._replace(real=found.real.masked_fill(found.real <= least, 0))


def logit_of(probability: float) -> float:
    bounded = min(max(probability, 1e-9), 1 - 1e-9)
    return math.log(bounded / (1 - bounded))
