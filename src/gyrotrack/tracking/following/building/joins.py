"""Which ends of pieces might be joined, and in what order.

A triplet has only two short steps to go by. A piece has a long lever arm, so it can cross a dead region, pick up a
hit that the filters lost, or find the next turn of a looper. Near ends are met among the voxels' pairs. Far ones,
where the detector has a use for that, by trying each end of an event against the others.
"""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import group, where
from gyrotrack.tracking.following.building.curves import (
    miss,
    miss_across,
    relative,
)
from gyrotrack.tracking.following.building.ends import PieceEnds, Tips, curve_of, hit_from, longer_first
from gyrotrack.tracking.following.building.pieces import OPEN
from gyrotrack.tracking.following.frame import STEP, norm, step_xyz
from gyrotrack.tracking.following.tables import MAX_ROWS, add_row, collect

FAR_HITS = 4  # the fewest in a piece that looks for far ends
JOINS_PER_END = 2  # a first guess


@kernel
def _angle(hits: Array, ends: PieceEnds, end: int, other: int) -> float:
    """By which the better of an end's curves misses another end."""
    hit = hit_from(ends.tips, other, 0)
    short = relative(miss(curve_of(ends.short, end), hits, hit))
    return min(short, relative(miss(curve_of(ends.long, end), hits, hit)))


def near_joins(hits: Tensor, ends: PieceEnds, pairs: Tensor, tolerance: float) -> Tensor:
    """(m, 2) ends that share a hit, or whose hits are one of the `pairs` and within the `tolerance` in angle."""
    end_at = torch.full((hits.shape[1],), OPEN, dtype=torch.int32)
    run(_mark_ends, end_at, ends.tips)
    guess = JOINS_PER_END * ends.short.shape[1]
    return collect(_near, 2, guess, "joins", hits, ends, end_at, pairs, tolerance)


@kernel
def _mark_ends(end_at: Array, tips: Tips) -> None:
    """Of the ends at one hit, that of the longest piece. A lone hit offers only one of its ends."""
    for end in range(len(tips.slot)):
        hit = hit_from(tips, end, 0)
        if end_at[hit] == OPEN or tips.size[end] > tips.size[end_at[hit]]:
            end_at[hit] = end


@kernel
def _near(joins: Array, hits: Array, ends: PieceEnds, end_at: Array, pairs: Array, tolerance: float) -> int:
    tips = ends.tips
    count = 0
    for end in range(ends.short.shape[1]):
        other = end_at[hit_from(tips, end, 0)]
        if other >> 1 != end >> 1:
            count = add_row(joins, count, longer_first(tips, other, end))
    for pair in range(len(pairs)):
        a = end_at[np.uint32(pairs[pair, 0])]
        b = end_at[np.uint32(pairs[pair, 1])]
        if (a | b) < 0 or a >> 1 == b >> 1:
            continue
        first, second = longer_first(tips, a, b)
        if tips.size[first] >= 3 and _angle(hits, ends, first, second) < tolerance:
            count = add_row(joins, count, (first, second))
    return count


def far_joins(hits: Tensor, ends: PieceEnds, event: Tensor, events: int, tolerance: float) -> Tensor:
    """(m, 2) ends of one event, each of which points at the other to within the `tolerance`."""
    tips = ends.tips
    long_pieces = where(tips.size[0::2] >= FAR_HITS)
    first_hits = tips.hit.index_select(0, tips.slot.index_select(0, 2 * long_pieces))
    order, starts = group(event.index_select(0, first_hits), events)
    by_event = long_pieces.index_select(0, order)
    return collect(_far, 2, 2 * JOINS_PER_END * len(order), "joins", hits, ends, by_event, starts, tolerance)


@kernel
def _far(joins: Array, hits: Array, ends: PieceEnds, by_event: Array, starts: Array, tolerance: float) -> int:
    count = 0
    for event in range(len(starts) - 1):
        stop = 2 * starts[event + 1]
        for i in range(2 * starts[event], stop):
            a = 2 * by_event[i >> 1] + (i & 1)
            curve = curve_of(ends.long, a)
            for j in range((i | 1) + 1, stop):
                b = np.uint32(2 * by_event[j >> 1] + (j & 1))
                other = curve_of(ends.long, b)
                # Each must lie near the other's circle, which is quick to see and rules out nearly all.
                du = other.u - curve.u
                dv = other.v - curve.v
                across = max(miss_across(curve, other.u, other.v), miss_across(other, curve.u, curve.v))
                if across * across > tolerance * tolerance * (du * du + dv * dv + 4.0 * STEP * STEP):
                    continue
                first, second = longer_first(ends.tips, a, np.int64(b))
                if max(_angle(hits, ends, first, second), _angle(hits, ends, second, first)) < tolerance:
                    count = add_row(joins, count, (first, second))
            if count > MAX_ROWS:
                return count
    return count


@kernel
def _precedence(i: int, hits: Array, tips: Tips, joins: Array, logit: Array) -> tuple:
    gap = norm(step_xyz(hits, hit_from(tips, joins[i, 0], 0), hit_from(tips, joins[i, 1], 0)))
    return ((gap + 0.1 * STEP) * (1.0 + 4.0 / (1.0 + max(logit[i], 0.0) * max(logit[i], 0.0))),)


def join_order(hits: Tensor, tips: Tips, joins: Tensor, logit: Tensor) -> Tensor:
    """Short gaps come first, so that no join leaps over a piece of the same track. A doubtful one counts as longer."""
    return tabulate(_precedence, len(joins), 1, hits, tips, joins, logit)[0].argsort(stable=True)
