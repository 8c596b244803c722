"""Each track's hits in the order of its flight, and the helix through them that seeds a fit.

The radius does not give that order: it falls again once a slow track curls back. The distance from the track's
first hit does. After a transverse path s on a helix of curvature k, it is

    d² = (2 / k)² sin²(k s / 2) + (s cot θ)²,

which rises with s for half a turn at least. The first hit is the one with the least r + |z| / 4: the radius
alone could pick the last hit of a curling track, and |z| alone says nothing of a central one.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import group, where
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.helix import position, through

MIN_HITS = 3  # six coordinates, for a helix's five parameters
MAX_HITS = 256  # a longer list of hits is no track
TRACKS_PER_THREAD = 512
Z_WEIGHT = np.float32(0.25)  # of |z| beside r, in choosing the first hit
# The middle hit joins the seed if it lies from 0.1 to 0.9 of the way. These are the squares.
MIDDLE_FROM = np.float32(0.01)
MIDDLE_TO = np.float32(0.81)
BEAM_LINE = -1  # in place of a hit, for `through`


class OrderedHits(NamedTuple):
    """Track t has `sizes[t]` distinct hits from `rows[starts[t]]` on, innermost first; 0 if it cannot be fitted.

    `helix` (t, 4) is the seed: k, tx, ty and dz/ds at the outermost hit. `middle` (t,) is a hit halfway along.
    """

    starts: Array
    sizes: Array
    rows: Array
    helix: Array
    middle: Array

    @property
    def ndf(self) -> Tensor:
        """(t,) degrees of freedom: two for each hit, less a helix's five."""
        return (2 * self.sizes - 5).clamp(min=0)


def flight_order(xyz: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows of the hits (n, 3) whose label (n,) is 0 or more: by rising label, and then along the flight."""
    used = np.flatnonzero(labels >= 0)
    names, track = np.unique(labels[used], return_inverse=True)
    x, y, z = xyz[used].T
    hits = torch.from_numpy(np.stack([x, y, z, np.hypot(x, y)]).astype(np.float32, order="C"))
    rows, starts = group(torch.from_numpy(track).int(), len(names))
    distance2 = empty(len(used), torch.float32)
    launch(_sort_track, len(names), starts, rows, distance2, hits, grain=TRACKS_PER_THREAD)
    return used[rows.numpy()]


def order_hits(hit_table: HitTable, track: Tensor, tracks: int) -> OrderedHits:
    """`track` (n,) gives each hit of the table a number below `tracks`, or a negative one."""
    used = where(track >= 0)
    order, starts = group(track.index_select(0, used), tracks)
    ordered = OrderedHits(
        starts=starts,
        sizes=empty(tracks, torch.int32, track.device),
        rows=used.index_select(0, order),
        helix=empty((tracks, 4), torch.float32, track.device),
        middle=empty(tracks, torch.int32, track.device),
    )
    distance2 = empty(len(used), torch.float32, track.device)
    launch(_order_and_seed, tracks, ordered, distance2, hit_table.hits, grain=TRACKS_PER_THREAD)
    return ordered


@kernel
def _first_hit(rows: Array, first: int, stop: int, hits: Array) -> int:
    innermost = rows[first]
    least = np.float32(1e30)
    for i in range(first, stop):
        _, _, z, r = position(hits, rows[i])
        if r + Z_WEIGHT * abs(z) < least:
            innermost = rows[i]
            least = r + Z_WEIGHT * abs(z)
    return innermost


@kernel
def _sort_track(track: int, starts: Array, rows: Array, distance2: Array, hits: Array) -> None:
    """Sort one track's `rows` in place, and give each its squared distance from the first hit."""
    first, stop = starts[track], starts[track + 1]
    x0, y0, z0, _ = position(hits, _first_hit(rows, first, stop, hits))
    for i in range(first, stop):
        x, y, z, _ = position(hits, rows[i])
        distance2[i] = (x - x0) * (x - x0) + (y - y0) * (y - y0) + (z - z0) * (z - z0)

    # Shell's sort: plain insertion for a track of usual length, yet not quadratic for a heap of hits.
    gap = 1
    while 16 * gap < stop - first:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(first + gap, stop):
            row = rows[i]
            own = distance2[i]
            j = i
            while j - gap >= first and distance2[j - gap] > own:
                rows[j] = rows[j - gap]
                distance2[j] = distance2[j - gap]
                j -= gap
            rows[j] = row
            distance2[j] = own
        gap //= 3


@kernel
def _drop_repeats(rows: Array, distance2: Array, first: int, stop: int) -> int:
    """Keep one of the sorted hits at each distance, since a repeated hit measures nothing new. Returns the end."""
    end = first + 1
    for i in range(first + 1, stop):
        if distance2[i] != distance2[end - 1]:
            rows[end] = rows[i]
            distance2[end] = distance2[i]
            end += 1
    return end


@kernel
def _order_and_seed(track: int, ordered: OrderedHits, distance2: Array, hits: Array) -> None:
    rows = ordered.rows
    first, stop = ordered.starts[track], ordered.starts[track + 1]
    ordered.sizes[track] = 0
    if not MIN_HITS <= stop - first <= MAX_HITS:
        return
    _sort_track(track, ordered.starts, rows, distance2, hits)
    end = _drop_repeats(rows, distance2, first, stop)
    if end - first < MIN_HITS:
        return

    # Halfway along, the squared distance is a quarter of the whole.
    whole = distance2[end - 1]
    middle = first + 1
    for i in range(first + 2, end - 1):
        if abs(4.0 * distance2[i] - whole) < abs(4.0 * distance2[middle] - whole):
            middle = i

    # A middle hit close to an end, as on two layers that overlap themselves, says less than the beam line does.
    second = rows[first]
    third = BEAM_LINE
    if MIDDLE_FROM * whole < distance2[middle] < MIDDLE_TO * whole:
        second = rows[middle]
        third = rows[first]
    inwards = through(hits, rows[end - 1], second, third)
    for column in range(4):
        ordered.helix[track, column] = -inwards[column]  # flown the other way, all four change sign
    ordered.sizes[track] = end - first
    ordered.middle[track] = rows[middle]
