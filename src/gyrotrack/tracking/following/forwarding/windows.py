"""The hits in a window: those that might pair with a seed's first hit, or lie on a track's way.

The hits are sorted by voxel, so those that may follow one hit are a few stretches of the table. Each stretch is
tested a register at a time, which takes about a cycle for each hit, and only those in the window meet a network.
"""

from typing import Any, NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.simd import LANES, lanes_below, load, splat
from gyrotrack.tracking.following.building.curves import Curve
from gyrotrack.tracking.following.forwarding.lanes import lowest_bit, prefetch
from gyrotrack.tracking.following.frame import STEP, T, U, V, Vector, W
from gyrotrack.tracking.helix import X, Y

NEAR = float32(0.5 * STEP)  # a window is a cone, but is never narrower than at this distance
ARC_TERM = float32(0.2)  # the series has 1 / 6, and this makes up for its next terms

AHEAD = 9  # headings: three by three across a voxel's axis. As many more lead back
HEADINGS = 2 * AHEAD
RUN_BITS = 16


class Neighbourhoods(NamedTuple):
    """For each voxel, a list of other voxels for each of the `HEADINGS`, and then one for each sweep.

    A heading's are those that a track reaches next if it came that way, and a sweep's are those of a seed's partners.
    List l of voxel v is `runs[starts[row]:starts[row + 1]]` with row = l × voxels + v, which keeps the usual headings
    together in the cache. A run has its first voxel in the upper `RUN_BITS`, and its end in the lower.

    A voxel's `axes` (voxels, 3, 3) are the usual direction there, which faces the origin, and two across it, each
    divided by the slope that parts its headings. Seeds are sought in the voxels' `order`.
    """

    axes: Array
    order: Array
    starts: Array
    runs: Array


class FreeHits(NamedTuple):
    """Those of one event's hits that were free when the sweep began, side by side in a `table` (ROWS, slots).

    Each slot has the `hit`, and those of voxel v begin at `starts[v]`. Only the rows X, Y and T are filled.
    """

    table: Array
    hit: Array
    starts: Array


@kernel
def heading(axes: Array, voxel: int, step: Vector) -> int:
    along = step.x * axes[voxel, 0, 0] + step.y * axes[voxel, 0, 1] + step.z * axes[voxel, 0, 2]
    number = 1 if along < 0.0 else 0
    for axis in range(1, 3):
        across = step.x * axes[voxel, axis, 0] + step.y * axes[voxel, axis, 1] + step.z * axes[voxel, axis, 2]
        number = 3 * number + (across > abs(along)) + (across > -abs(along))
    return number


@kernel
def list_free(free: FreeHits, hits: Array, starts: Array, is_taken: Array, slot_of: Array) -> None:
    """`starts` are those of the event's voxels in `hits`, and `slot_of` is scratch space."""
    slot = 0
    for hit in range(np.uint32(starts[0]), np.uint32(starts[-1])):
        slot_of[hit] = slot
        free.hit[np.uint32(slot)] = hit  # one that is taken is written over
        slot += not is_taken[hit]
    slot_of[starts[-1]] = slot
    for voxel in range(len(starts)):
        free.starts[voxel] = slot_of[np.uint32(starts[voxel])]
    for row in (X, Y, T):
        for i in range(slot):
            free.table[row, i] = hits[row, np.uint32(free.hit[i])]


@kernel
def expect(links: Neighbourhoods, number: int, voxel: int) -> None:
    """Fetch a list of a voxel that may soon be needed. Waiting for memory would otherwise take a sixth of the time."""
    prefetch(links.axes, 9 * voxel + 4)
    prefetch(links.runs, links.starts[np.uint32(number * len(links.order) + voxel)])


@kernel
def _places(links: Neighbourhoods, row: int) -> range:
    return range(np.uint32(links.starts[np.uint32(row)]), np.uint32(links.starts[np.uint32(row + 1)]))


@kernel
def _slots(starts: Array, run: int) -> tuple:
    first = np.uint32(run >> RUN_BITS)
    end = np.uint32(run & ((1 << RUN_BITS) - 1))
    return np.int64(starts[first]), np.int64(starts[end])


@kernel
def _row(table: Array, row: int, slot: int, stop: int) -> Array:
    return load(table, row * table.shape[1] + slot, stop - slot)


@kernel
def _append(found: Array, count: int, slot: int, bits: int) -> int:
    """The slots of the lanes that have these `bits`, in a register that was read from this slot."""
    while bits:
        found[np.uint32(count)] = slot + lowest_bit(bits)
        count += 1
        bits &= bits - 1
    return count


@kernel
def partners(
    found: Array,
    free: FreeHits,
    links: Neighbourhoods,
    row: int,
    hits: Array,
    seed: int,
    impact: float,
    delay: float,
) -> tuple[int, int]:
    """The slots in a list whose line with the seed passes within `impact` of the z axis, and whose T is within `delay`.

    Returns how many were `found`, and how many were tried.
    """
    x = splat(hits[X, seed])
    y = splat(hits[Y, seed])
    t = splat(hits[T, seed])
    count = 0
    tried = 0
    for place in _places(links, row):
        slot, stop = _slots(free.starts, links.runs[place])
        tried += stop - slot
        while True:
            dx = _row(free.table, X, slot, stop) - x
            dy = _row(free.table, Y, slot, stop) - y
            dt = _row(free.table, T, slot, stop) - t
            moment = x * dy - y * dx
            excess = moment * moment - splat(impact * impact) * (dx * dx + dy * dy)
            bits = lanes_below(excess, 1e-9, stop - slot) & lanes_below(dt * dt, delay * delay, LANES)
            count = _append(found, count, slot, bits)
            slot += LANES
            if slot >= stop:
                break
    return count, tried


@kernel
def on_the_way(
    found: Array,
    hits: Array,
    starts: Array,
    links: Neighbourhoods,
    row: int,
    curve: Curve,
    across: float,
    axial: float,
) -> tuple[int, int]:
    """The same for all hits ahead, taken or not, that the curve misses by less than an ellipse of these two angles."""
    across_weight = splat(1.0 / (across * across))
    axial_weight = splat(1.0 / (axial * axial * (1.0 + curve.slope * curve.slope)))
    in_lanes = Curve(
        splat(curve.u),
        splat(curve.v),
        splat(curve.w),
        splat(curve.tu),
        splat(curve.tv),
        splat(curve.k),
        splat(curve.slope),
    )
    count = 0
    tried = 0
    for place in _places(links, row):
        hit, stop = _slots(starts, links.runs[place])
        tried += stop - hit
        while True:
            u, v, w = _row(hits, U, hit, stop), _row(hits, V, hit, stop), _row(hits, W, hit, stop)
            aside, above, ahead, distance2 = offsets(in_lanes, u, v, w, splat(0.5), splat(ARC_TERM))
            missed = aside * aside * across_weight + above * above * axial_weight
            bits = lanes_below(missed - distance2, NEAR * NEAR, stop - hit) & ~lanes_below(ahead, 0.0, LANES)
            count = _append(found, count, hit, bits)
            hit += LANES
            if hit >= stop:
                break
    return count, tried


@kernel
def offsets(curve: Curve, u: Any, v: Any, w: Any, half: Any, arc_term: Any) -> tuple:
    """Where a point lies from the curve: aside of its circle, above it along w, ahead, and its squared distance.

    It is `curves.miss` for a short way, without roots or branches, so that all may be floats or all registers. With d
    the step across w and t the tangent, aside = k d² / 2 - t × d, and the arc is about t · d (1 + `ARC_TERM` k² d²).
    """
    du = u - curve.u
    dv = v - curve.v
    dw = w - curve.w
    chord2 = du * du + dv * dv
    along = du * curve.tu + dv * curve.tv
    aside = half * curve.k * chord2 - dv * curve.tu + du * curve.tv
    above = dw - curve.slope * (along + along * chord2 * (arc_term * curve.k * curve.k))
    return aside, above, along + curve.slope * dw, chord2 + dw * dw
