"""Events' positions on the tracker's device, in an order that depends on the positions alone.

Whatever a file's order says about the truth ends here, and so does a heap of hits at one place: an event's *rows*
become its distinct *points*.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import COPIES_PER_THREAD, argsort, group, owners, starts_of

MAX_COORDINATE_MM = 1e9  # its square is still finite in float32
GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing
_HALF = np.uint64(32)  # of a key's bits


class BatchPoints(NamedTuple):
    """`xyz` (n, 3) in mm and single precision, and each one's `event` (n,), which rises and is below `events`."""

    xyz: Array
    event: Array
    events: int

    @classmethod
    def of(cls, events: Sequence[np.ndarray], device: torch.device) -> "BatchPoints":
        """The rows of these (n, 3) arrays, one event after another."""
        starts = np.cumsum([0, *map(len, events)], dtype=np.int32)
        is_pinned = device.type == "cuda"  # a GPU copies such memory while Python carries on
        xyz = torch.empty(starts[-1], 3, dtype=torch.float32, pin_memory=is_pinned)
        for given, rows in zip(events, np.split(xyz.numpy(), starts[1:-1]), strict=True):
            np.clip(given, -MAX_COORDINATE_MM, MAX_COORDINATE_MM, out=rows, casting="same_kind")
        if len(events) == 1:
            event = torch.zeros(len(xyz), dtype=torch.int32, device=device)
        else:
            event = owners(torch.from_numpy(starts).to(device), len(xyz))
        return cls(xyz.to(device, non_blocking=True), event, len(events))

    def of_event(self, event: int) -> np.ndarray:
        """(n, 3), on the CPU."""
        return self.xyz[self.event == event].numpy(force=True)


def distinct_points(rows: BatchPoints) -> tuple[BatchPoints, Tensor]:
    """Each event's distinct points, sorted by their bits, and which of them each row is (n,)."""
    count = len(rows.xyz)
    device = rows.xyz.device
    keys = empty(count, torch.int64, device)
    launch(_key, count, keys, rows.xyz.view(torch.int32), grain=COPIES_PER_THREAD)
    order = argsort(keys)
    if rows.events > 1:
        order = order.index_select(0, group(rows.event.index_select(0, order), rows.events)[0])

    is_new = empty(count, torch.int32, device)
    launch(_mark_new, count, is_new, order, keys, rows.event, grain=COPIES_PER_THREAD)
    points_before = starts_of(is_new)
    total = int(points_before[-1])
    points = BatchPoints(
        empty((total, 3), torch.float32, device), empty(total, torch.int32, device), rows.events
    )
    point_of_row = empty(count, torch.int32, device)
    launch(_keep_new, count, points, point_of_row, points_before, order, rows, grain=COPIES_PER_THREAD)
    return points, point_of_row


def values_at_points(of_rows: Tensor, point_of_row: Tensor, points: int) -> Tensor:
    """(points, k) from the (n, k) values of the rows. Rows at one point share the greatest, whatever their order."""
    of_points = of_rows.new_full((points, of_rows.shape[1]), -np.inf)
    return of_points.scatter_reduce_(0, point_of_row.long()[:, None].expand_as(of_rows), of_rows, "amax")


@kernel
def _key(i: int, keys: Array, bits: Array) -> None:
    """One 64-bit key sorts several times as fast as three columns: x's bits, and then a hash of y's and z's."""
    y = np.uint64(np.uint32(bits[i, 1]))
    z = np.uint64(np.uint32(bits[i, 2]))
    hash_of_yz = np.int64(((y << _HALF | z) * GOLDEN_RATIO_BITS) >> _HALF)
    x = np.int64(np.uint32(bits[i, 0])) - (1 << 31)  # centred, so that it fits a signed key
    keys[i] = x << 32 | hash_of_yz


@kernel
def _mark_new(j: int, is_new: Array, order: Array, keys: Array, event: Array) -> None:
    """Sorting has left the events in their places, so `event` needs no `order`."""
    is_new[j] = j == 0 or keys[order[j]] != keys[order[j - 1]] or event[j] != event[j - 1]


@kernel
def _keep_new(
    j: int, points: BatchPoints, point_of_row: Array, points_before: Array, order: Array, rows: BatchPoints
) -> None:
    point = points_before[j + 1] - 1
    point_of_row[order[j]] = point
    if point == points_before[j]:
        points.event[point] = rows.event[j]
        for axis in range(3):
            points.xyz[point, axis] = rows.xyz[order[j], axis]
