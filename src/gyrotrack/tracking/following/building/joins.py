"""Which ends of pieces might be joined, and what the network that decides sees of them.

A triplet has only two short steps to go by. A piece has a long lever arm, so it can cross a dead region, pick up a
hit that the filters lost, or find the next turn of a looper. Near ends are met among the voxels' pairs. Far ones,
where the detector has a use for that, by trying each end of an event against the others.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, float32, kernel, run
from gyrotrack.kernels.segments import group, where
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.following.building.curves import Curve, curve_through, miss, miss_across, relative
from gyrotrack.tracking.following.building.pieces import OPEN, Pieces, size_of, slot_from
from gyrotrack.tracking.following.frame import STEP, Traits, lag, norm, side_of, step_xyz, whereabouts
from gyrotrack.tracking.following.seeding.features import pointing
from gyrotrack.tracking.following.tables import MAX_ROWS, add_row, collect
from gyrotrack.tracking.helix import length, rough_log, squash

LONG_REACH = (
    10  # hits that the long curve of an end spans: enough to average a gas's errors, and seldom half a turn
)
FAR_HITS = 4  # the fewest in a piece that looks for far ends
CURVE_FIELDS = len(Curve._fields)
JOINS_PER_END = 2  # a first guess


class JoinFeatures(NamedTuple):
    """The *first* end is that of the longer piece. A miss is *back* if the second's curve misses the first end."""

    x: float
    y: float
    z: float
    r: float
    second_r: float
    radial: float
    impact: float
    dip: float
    gap: float
    first_size: float
    second_size: float
    first_lever: float
    second_lever: float
    last_step: float
    first_logit: float
    second_logit: float
    first_scatter: float  # how far the long curve misses the hit next to the end
    second_scatter: float
    path: float
    short_across: float
    short_axial: float
    long_across: float
    long_axial: float
    back_path: float
    back_short: float
    back_across: float
    back_axial: float
    curvature: float
    short_curvature: float
    curvature_change: float
    slope: float
    slope_change: float
    lag: float


JOIN_FEATURES = len(JoinFeatures._fields)


class PieceEnds(NamedTuple):
    """The curves that go on from each end, both (CURVE_FIELDS, ends): through its last three hits, and through more."""

    pieces: Pieces
    short: Array
    long: Array


def piece_ends(hits: Tensor, pieces: Pieces, traits: Traits) -> PieceEnds:
    count = 2 * (len(pieces.starts) - 1)
    short = tabulate(_end_curve, count, CURVE_FIELDS, hits, pieces, 2, traits)
    long = tabulate(_end_curve, count, CURVE_FIELDS, hits, pieces, LONG_REACH, traits)
    return PieceEnds(pieces, short, long)


@kernel
def _hit_from(pieces: Pieces, end: int, depth: int) -> int:
    return pieces.hit[slot_from(pieces, end, min(depth, size_of(pieces, end >> 1) - 1))]


@kernel
def _end_curve(i: int, hits: Array, pieces: Pieces, reach: int, traits: Traits) -> Curve:
    end = np.int64(i)
    far = min(reach, size_of(pieces, end >> 1) - 1)
    tip = _hit_from(pieces, end, 0)
    return curve_through(
        hits, tip, _hit_from(pieces, end, (far + 1) // 2), _hit_from(pieces, end, far), traits
    )


@kernel
def _curve(table: Array, i: int) -> Curve:
    return Curve(table[0, i], table[1, i], table[2, i], table[3, i], table[4, i], table[5, i], table[6, i])


@kernel
def _angle(hits: Array, ends: PieceEnds, end: int, other: int) -> float:
    """By which the better of an end's curves misses another end."""
    hit = _hit_from(ends.pieces, other, 0)
    short = relative(miss(_curve(ends.short, end), hits, hit))
    return min(short, relative(miss(_curve(ends.long, end), hits, hit)))


@kernel
def _longer_first(pieces: Pieces, a: int, b: int) -> tuple:
    if size_of(pieces, a >> 1) >= size_of(pieces, b >> 1):
        return np.int64(a), np.int64(b)
    return np.int64(b), np.int64(a)


def near_joins(hits: Tensor, ends: PieceEnds, pairs: Tensor, tolerance: float) -> Tensor:
    """(m, 2) ends that share a hit, or whose hits are one of the `pairs` and within the `tolerance` in angle."""
    end_at = torch.full((hits.shape[1],), OPEN, dtype=torch.int32)
    run(_mark_ends, end_at, ends.pieces)
    guess = JOINS_PER_END * ends.short.shape[1]
    return collect(_near, 2, guess, "joins", hits, ends, end_at, pairs, tolerance)


@kernel
def _mark_ends(end_at: Array, pieces: Pieces) -> None:
    """Of the ends at one hit, that of the longest piece. A lone hit offers only one of its ends."""
    for end in range(2 * (len(pieces.starts) - 1)):
        hit = _hit_from(pieces, end, 0)
        if end_at[hit] == OPEN or size_of(pieces, end >> 1) > size_of(pieces, end_at[hit] >> 1):
            end_at[hit] = end


@kernel
def _near(joins: Array, hits: Array, ends: PieceEnds, end_at: Array, pairs: Array, tolerance: float) -> int:
    pieces = ends.pieces
    count = 0
    for end in range(ends.short.shape[1]):
        other = end_at[_hit_from(pieces, end, 0)]
        if other >> 1 != end >> 1:
            count = add_row(joins, count, _longer_first(pieces, other, end))
    for pair in range(len(pairs)):
        a = end_at[np.uint32(pairs[pair, 0])]
        b = end_at[np.uint32(pairs[pair, 1])]
        if (a | b) < 0 or a >> 1 == b >> 1:
            continue
        first, second = _longer_first(pieces, a, b)
        if size_of(pieces, first >> 1) >= 3 and _angle(hits, ends, first, second) < tolerance:
            count = add_row(joins, count, (first, second))
    return count


def far_joins(hits: Tensor, ends: PieceEnds, event: Tensor, events: int, tolerance: float) -> Tensor:
    """(m, 2) ends of one event, each of which points at the other to within the `tolerance`."""
    pieces = ends.pieces
    long_pieces = where(pieces.starts.diff() >= FAR_HITS)
    first_hits = pieces.hit.index_select(0, pieces.starts.index_select(0, long_pieces))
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
            curve = _curve(ends.long, a)
            for j in range((i | 1) + 1, stop):
                b = np.uint32(2 * by_event[j >> 1] + (j & 1))
                other = _curve(ends.long, b)
                # Each must lie near the other's circle, which is quick to see and rules out nearly all.
                du = other.u - curve.u
                dv = other.v - curve.v
                across = max(miss_across(curve, other.u, other.v), miss_across(other, curve.u, curve.v))
                if across * across > tolerance * tolerance * (du * du + dv * dv + 4.0 * STEP * STEP):
                    continue
                first, second = _longer_first(ends.pieces, a, np.int64(b))
                if max(_angle(hits, ends, first, second), _angle(hits, ends, second, first)) < tolerance:
                    count = add_row(joins, count, (first, second))
            if count > MAX_ROWS:
                return count
    return count


@kernel
def _lever(hits: Array, pieces: Pieces, end: int, reach: int) -> float:
    return squash(norm(step_xyz(hits, _hit_from(pieces, end, 0), _hit_from(pieces, end, reach))), 0.1 * STEP)


@kernel
def _scatter(hits: Array, ends: PieceEnds, end: int, traits: Traits) -> float:
    depth = 2 if size_of(ends.pieces, end >> 1) < 4 else 1
    missed = miss(_curve(ends.long, end), hits, _hit_from(ends.pieces, end, depth))
    return squash(length(missed.across, missed.axial), traits.resolution)


@kernel
def _join(i: int, hits: Array, ends: PieceEnds, joins: Array, traits: Traits) -> JoinFeatures:
    pieces = ends.pieces
    first = np.int64(joins[i, 0])
    second = np.int64(joins[i, 1])
    tip = _hit_from(pieces, first, 0)
    target = _hit_from(pieces, second, 0)
    side = side_of(hits, tip, traits)
    here = whereabouts(hits, tip, side, traits)
    line = pointing(hits, _hit_from(pieces, first, 2), tip, side, traits)
    gap = norm(step_xyz(hits, tip, target))
    curve = _curve(ends.long, first)
    other = _curve(ends.long, second)
    short = miss(_curve(ends.short, first), hits, target)
    long = miss(curve, hits, target)
    back_short = miss(_curve(ends.short, second), hits, tip)
    back = miss(other, hits, tip)
    second_size = size_of(pieces, second >> 1)
    has_curve = 1.0 if second_size > 1 else 0.0
    dip_change = abs(curve.slope + other.slope) / (1.0 + abs(curve.slope * other.slope))
    knee = traits.resolution
    return JoinFeatures(
        x=here.x,
        y=here.y,
        z=here.z,
        r=here.r,
        second_r=whereabouts(hits, target, side, traits).r,
        radial=line.radial,
        impact=line.impact,
        dip=line.dip,
        gap=squash(gap, 0.1 * STEP),
        first_size=rough_log(float32(size_of(pieces, first >> 1))),
        second_size=rough_log(float32(second_size)),
        first_lever=_lever(hits, pieces, first, LONG_REACH),
        second_lever=_lever(hits, pieces, second, LONG_REACH),
        last_step=_lever(hits, pieces, first, 1),
        first_logit=pieces.logit[slot_from(pieces, first, 0)],
        second_logit=pieces.logit[slot_from(pieces, second, 0)],
        first_scatter=_scatter(hits, ends, first, traits),
        second_scatter=_scatter(hits, ends, second, traits) * has_curve,
        path=squash(long.path, 0.5 * STEP),
        short_across=squash(short.across, knee),
        short_axial=squash(short.axial, knee),
        long_across=squash(long.across, knee),
        long_axial=squash(long.axial, knee),
        back_path=squash(back.path, 0.5 * STEP) * has_curve,
        back_short=squash(length(back_short.across, back_short.axial), knee) * has_curve,
        back_across=squash(back.across, knee) * has_curve,
        back_axial=squash(back.axial, knee) * has_curve,
        curvature=squash(abs(curve.k), 1e-4),
        short_curvature=squash(abs(_curve(ends.short, first).k - curve.k), 1e-5),
        # The two curves run towards each other, so on one track their curvatures and slopes cancel.
        curvature_change=squash(abs(curve.k + other.k) / (abs(curve.k) + 1e-5), 0.02) * has_curve,
        slope=squash(abs(curve.slope), 0.05),
        slope_change=squash(dip_change, knee / STEP) * has_curve,
        lag=lag(hits, tip, target, gap, traits),
    )


def join_features(hits: Tensor, ends: PieceEnds, joins: Tensor, traits: Traits) -> Features:
    """The input of the network that scores (m, 2) joins."""
    return Features(_join, len(joins), JOIN_FEATURES, (hits, ends, joins, traits))


@kernel
def _precedence(i: int, hits: Array, pieces: Pieces, joins: Array, logit: Array) -> tuple:
    gap = norm(step_xyz(hits, _hit_from(pieces, joins[i, 0], 0), _hit_from(pieces, joins[i, 1], 0)))
    return ((gap + 0.1 * STEP) * (1.0 + 4.0 / (1.0 + max(logit[i], 0.0) * max(logit[i], 0.0))),)


def join_order(hits: Tensor, pieces: Pieces, joins: Tensor, logit: Tensor) -> Tensor:
    """Short gaps come first, so that no join leaps over a piece of the same track. A doubtful one counts as longer."""
    return tabulate(_precedence, len(joins), 1, hits, pieces, joins, logit)[0].argsort(stable=True)
