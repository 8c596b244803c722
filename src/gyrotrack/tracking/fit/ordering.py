"""Each track's hits in the order of its flight, and the helix through them that a fit starts from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import group, where
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.helix import position, through

MIN_HITS, MAX_HITS = 3, 256  # a longer list of hits is no track
TRACKS_PER_THREAD = 512


class OrderedHits(NamedTuple):
    """Track c has `sizes[c]` distinct hits from `rows[starts[c]]` on, innermost first; 0 if it cannot be fitted.

    `helix` (c, 4) is k, the direction and dz/ds at the outermost hit, and `middle` (c,) a hit halfway along.
    """

    starts: Array
    sizes: Array
    rows: Array
    helix: Array
    middle: Array


@kernel
def _distance(hits: Array, a: int, b: int) -> float:
    (xa, ya, za, _), (xb, yb, zb, _) = position(hits, a), position(hits, b)
    return (xa - xb) * (xa - xb) + (ya - yb) * (ya - yb) + (za - zb) * (za - zb)


@kernel
def _order(c: int, ordered_hits: OrderedHits, flown: Array, hits: Array) -> None:
    """Sort by distance from the innermost hit, which unlike r keeps rising for half a turn."""
    first, stop, rows = ordered_hits.starts[c], ordered_hits.starts[c + 1], ordered_hits.rows
    ordered_hits.sizes[c] = 0
    if not MIN_HITS <= stop - first <= MAX_HITS:
        return
    innermost, least = rows[first], np.float32(1e30)
    for i in range(first, stop):
        _, _, z, r = position(hits, rows[i])
        if r + 0.25 * abs(z) < least:
            innermost, least = rows[i], r + 0.25 * abs(z)
    end = first
    for i in range(first, stop):
        row, distance, fresh = rows[i], _distance(hits, rows[i], innermost), True
        for j in range(first, end):
            fresh &= flown[j] != distance
        if fresh:
            j, end = end, end + 1
            while j > first and flown[j - 1] > distance:
                rows[j], flown[j], j = rows[j - 1], flown[j - 1], j - 1
            rows[j], flown[j] = row, distance
    if end - first < MIN_HITS:
        return
    half, whole = first + 1, flown[end - 1]
    for i in range(first + 2, end - 1):
        half = i if abs(4.0 * flown[i] - whole) < abs(4.0 * flown[half] - whole) else half
    # A middle hit close to an end, as on two layers that overlap themselves, says less than the beam line does.
    third = innermost if 0.01 * whole < flown[half] < 0.81 * whole else -1
    k, tx, ty, slope = through(hits, rows[end - 1], rows[half] if third >= 0 else innermost, third)
    ordered_hits.helix[c, 0], ordered_hits.helix[c, 1], ordered_hits.helix[c, 2], ordered_hits.helix[c, 3] = (
        -k,
        -tx,
        -ty,
        -slope,
    )
    ordered_hits.sizes[c], ordered_hits.middle[c] = end - first, rows[half]


def order_hits(hit_table: HitTable, track: Tensor, tracks: int) -> OrderedHits:
    """`track` (n,) gives each hit of the pool a number below `tracks`, or a negative one."""
    used = where(track >= 0)
    order, starts = group(track.index_select(0, used), tracks)
    sizes, middle = empty((2, tracks), torch.int32)
    ordered_hits = OrderedHits(
        starts, sizes, used.index_select(0, order), empty((tracks, 4), torch.float32), middle
    )
    launch(
        _order, tracks, ordered_hits, empty(len(used), torch.float32), hit_table.hits, grain=TRACKS_PER_THREAD
    )
    return ordered_hits
