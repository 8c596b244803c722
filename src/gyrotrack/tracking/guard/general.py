"""When a tracker without layers refuses an event.

It knows no residuals or holes, only where hits used to lie and how well they used to form tracks. Whatever spoils
the search (another unit or origin, misalignment, another field, too many hits) leaves fewer hits on tracks, or
shorter or less probable tracks. So one *yield* is made of those three, and compared with that in training.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import HOST, Array, empty, float32, kernel, launch
from gyrotrack.kernels.segments import sums_by_key
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.following.frame import STEP
from gyrotrack.tracking.following.general import GeneralPass, VoxelledHits
from gyrotrack.tracking.guard.figures import EventFigures
from gyrotrack.tracking.guard.inputs import TRIED_HITS, in_other_units
from gyrotrack.tracking.guard.rules import CROWDED, Limit, refused
from gyrotrack.tracking.guard.sums import TRACK_COLUMNS, EventSums

# A hit is an outlier if it is outside the box of its voxel's training hits by this share of the box, and of a step.
BOX_MARGIN = float32(0.5)
STEP_MARGIN = float32(0.04)
MOST_OUTLIERS = Limit(0.5, 2.5)  # share of the hits, beyond which the search is not even tried
MOST_LOST = 0.12  # of the yield, in a large event
LEAST_SCATTER = 1.0
SCATTER_MARGIN = 1.3  # over the worst of the reference's events


def outliers(follower: GeneralPass, batch: VoxelledHits) -> Tensor:
    """(n,) 1 for each of the batch's hits that lies where training had none, else 0."""
    flags = empty(batch.size, torch.float32)
    launch(_is_outlier, batch.size, flags, batch.hits, batch.voxel, follower.boxes)
    return flags


@kernel
def _is_outlier(i: int, flags: Array, hits: Array, voxel: Array, boxes: Array) -> None:
    flags[i] = 0.0
    for axis in range(3):
        low = boxes[0, axis, voxel[i]]
        high = boxes[1, axis, voxel[i]]
        margin = BOX_MARGIN * (high - low) + STEP_MARGIN * STEP
        if not low - margin <= hits[axis, i] <= high + margin:
            flags[i] = 1.0


def check_places(follower: GeneralPass, batch: VoxelledHits, flags: Tensor, xyz: Tensor) -> None:
    """Refuse an event most of whose hits are `outliers`. `xyz` (n, 3) are the points that the batch was made from."""
    counted = torch.stack([torch.ones_like(flags), flags])
    for event, (size, far) in enumerate(sums_by_key(counted, batch.event, batch.events).tolist()):
        if far > size * MOST_OUTLIERS.at(size) > 0:
            remedy = _misreading(follower, xyz.numpy()[batch.event.numpy() == event])
            raise refused(f"{far / size:.0%} of the hits lie where the model has seen none: {remedy}")


def check_event_places(follower: GeneralPass, points: np.ndarray) -> None:
    """`check_places` for the (n, 3) hits of one event that is not searched."""
    given = BatchPoints.of([points], HOST)
    batch = follower.voxelise(given.xyz, torch.zeros(len(points), len(follower.frame.centre)), given.event, 1)
    check_places(follower, batch, outliers(follower, batch), given.xyz)


def _misreading(follower: GeneralPass, points: np.ndarray) -> str:
    some = points[:: 1 + len(points) // TRIED_HITS]
    extra = torch.zeros(len(some), len(follower.frame.centre))
    event = torch.zeros(len(some), dtype=torch.int32)
    for xyz, remedy in in_other_units(some):
        if outliers(follower, follower.voxelise(torch.tensor(xyz.copy()), extra, event, 1)).mean() < 0.1:
            return remedy
    return "check the coordinates' origin, order and unit, or train a model for this detector"


def general_sums(flags: Tensor, labels: Tensor, probability: Tensor, event: Tensor, events: int) -> Tensor:
    """(events, fields of `EventSums`) from each point's (n,) label, probability and event; most are left at 0."""
    on_track = (labels >= 0).float()
    sizes = torch.zeros(len(labels) + 1).scatter_add_(0, labels + 1, on_track)
    track_share = on_track / sizes.index_select(0, labels + 1).clamp(min=1)
    columns = (
        torch.ones_like(flags),
        flags,
        on_track,
        probability,
        torch.zeros_like(flags),
        track_share,
        on_track,
    )
    return torch.nn.functional.pad(sums_by_key(torch.stack(columns), event, events), (0, TRACK_COLUMNS - 2))


def _loss(sums: EventSums, usual: EventFigures) -> tuple[float, float]:
    """The share of the usual yield that an event lacks, and the number of tracks that its hits would usually make."""
    event = EventFigures.of(sums)
    shorter = min(event.track_length / usual.track_length, 1.0)
    kept = event.on_tracks / usual.on_tracks * event.probability / usual.probability * math.sqrt(shorter)
    return 1 - kept, sums.hits * usual.on_tracks / usual.track_length


def yield_scatter(events: Sequence[EventSums], usual: EventFigures) -> float:
    """How far the yield of ordinary events strays, times the root of their number of tracks."""
    worst = max(loss * math.sqrt(tracks) for loss, tracks in (_loss(sums, usual) for sums in events))
    return max(SCATTER_MARGIN * worst, LEAST_SCATTER)


def general_refusal(sums: EventSums, usual: EventFigures) -> str | None:
    loss, tracks = _loss(sums, usual)
    if not loss > Limit(MOST_LOST, usual.yield_scatter).at(tracks):
        return None
    event = EventFigures.of(sums)
    likely = "Check the coordinates' origin and unit, the alignment and the field"
    if event.hits > CROWDED * usual.hits:
        likely = (
            f"It has {event.hits:,.0f} hits where training had {usual.hits:,.0f}; check that it is one event"
        )
    return (
        f"tracks are being lost: {event.on_tracks:.0%} of the hits are on tracks of {event.track_length:.1f} hits, "
        f"with a probability of {event.probability:.2f}, against {usual.on_tracks:.0%}, {usual.track_length:.1f} "
        f"and {usual.probability:.2f} in training. {likely}, or train a model on such events"
    )
