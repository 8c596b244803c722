"""A batch's points through the general pass: all of them, or those that the layered rounds left open."""

import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.assignment import Candidates, merge
from gyrotrack.kernels.segments import group, where
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.following.building.tracks import Memberships, resolve
from gyrotrack.tracking.following.general import GeneralPass, VoxelledHits


def follow(follower: GeneralPass, batch: VoxelledHits) -> Memberships:
    """The tracks of the points that the batch was made from, in their own order."""
    return resolve(batch.size, _over_points(follower, batch, batch.point))


def follow_the_rest(
    follower: GeneralPass,
    points: BatchPoints,
    extra: Tensor,
    labels: Tensor,
    probability: Tensor,
    is_open: Tensor,
) -> Memberships:
    """The rounds' tracks, as each point's (n,) label and probability, compete with those among the open points."""
    rest = where(is_open)
    xyz, extra, event = (column.index_select(0, rest) for column in (points.xyz, extra, points.event))
    batch = follower.voxelise(xyz, extra, event, points.events)
    found = _over_points(follower, batch, rest.index_select(0, batch.point))

    on_tracks = where(labels != NOISE)
    tracks = int(labels.max()) + 1 if len(labels) else 0
    order, starts = group(labels.index_select(0, on_tracks).int(), tracks)
    point = on_tracks.index_select(0, order)
    known = Candidates(starts, point, probability.index_select(0, point), torch.ones(tracks))
    return resolve(len(labels), merge([known, found]), exclusive=True)


def _over_points(follower: GeneralPass, batch: VoxelledHits, point_of_hit: Tensor) -> Candidates:
    found = follower(batch)
    return found._replace(point=point_of_hit.index_select(0, found.point))
