"""The ends of pieces, and what a network sees of two that face each other.

An end is a *tip* with the hits behind it. That may be where a piece stops, or either side of a place at which it
might be cut, so the same features say whether to join two pieces and whether to part one.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.following.building.curves import Curve, Miss, curve_through, miss
from gyrotrack.tracking.following.building.pieces import Pieces
from gyrotrack.tracking.following.frame import STEP, Traits, lag, norm, side_of, step_xyz, whereabouts
from gyrotrack.tracking.following.seeding.features import pointing
from gyrotrack.tracking.helix import length

LONG_REACH = (
    10  # hits that the long curve of an end spans: enough to average a gas's errors, and seldom half a turn
)
INNER_DEPTH = 3  # hits that the inner curve leaves out
CURVE_FIELDS = len(Curve._fields)


class Tips(NamedTuple):
    """Each end's `slot` in the pieces' `hit` and `logit`, and its `size` in hits.

    The hits of an even end follow its tip in those lists, and those of an odd end come before it.
    """

    hit: Array
    logit: Array
    slot: Array
    size: Array


class PieceEnds(NamedTuple):
    """The curves that go on from each tip, both (CURVE_FIELDS, ends): through its last three hits, and through more."""

    tips: Tips
    short: Array
    long: Array


def ends_of(hits: Tensor, tips: Tips, traits: Traits) -> PieceEnds:
    short = tabulate(_end_curve, len(tips.slot), CURVE_FIELDS, hits, tips, 2, traits)
    long = tabulate(_end_curve, len(tips.slot), CURVE_FIELDS, hits, tips, LONG_REACH, traits)
    return PieceEnds(tips, short, long)


def piece_ends(hits: Tensor, pieces: Pieces, traits: Traits) -> PieceEnds:
    slot = torch.stack([pieces.starts[:-1], pieces.starts[1:] - 1], 1).flatten()
    size = pieces.starts.diff()
    return ends_of(hits, Tips(pieces.hit, pieces.logit, slot, torch.stack([size, size], 1).flatten()), traits)


@kernel
def hit_from(tips: Tips, end: int, depth: int) -> int:
    """The hit that is so many in from the tip, or the last that there is."""
    within = min(depth, tips.size[end] - 1)
    return tips.hit[tips.slot[end] + (-within if end & 1 else within)]


@kernel
def _end_curve(i: int, hits: Array, tips: Tips, reach: int, traits: Traits) -> Curve:
    end = np.int64(i)
    far = min(reach, tips.size[end] - 1)
    behind = hit_from(tips, end, (far + 1) // 2)
    return curve_through(hits, hit_from(tips, end, 0), behind, hit_from(tips, end, far), traits)


@kernel
def curve_of(table: Array, i: int) -> Curve:
    return Curve(table[0, i], table[1, i], table[2, i], table[3, i], table[4, i], table[5, i], table[6, i])


@kernel
def longer_first(tips: Tips, a: int, b: int) -> tuple:
    if tips.size[a] >= tips.size[b]:
        return np.int64(a), np.int64(b)
    return np.int64(b), np.int64(a)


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
    inner_across: float  # the same without the last hits of either piece, which may be another track's
    inner_axial: float
    back_inner: float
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


@kernel
def _lever(hits: Array, tips: Tips, end: int, reach: int) -> float:
    return squash(norm(step_xyz(hits, hit_from(tips, end, 0), hit_from(tips, end, reach))), 0.1 * STEP)


@kernel
def _scatter(hits: Array, ends: PieceEnds, end: int, traits: Traits) -> float:
    depth = 2 if ends.tips.size[end] < 4 else 1
    missed = miss(curve_of(ends.long, end), hits, hit_from(ends.tips, end, depth))
    return squash(length(missed.across, missed.axial), traits.resolution)


@kernel
def _inner_miss(hits: Array, tips: Tips, end: int, other: int, traits: Traits) -> Miss:
    size = tips.size[end]
    near = min(INNER_DEPTH, (size - 1) // 3)
    far = min(near + 2 * LONG_REACH, size - 1)
    behind = hit_from(tips, end, (near + far + 1) // 2)
    curve = curve_through(hits, hit_from(tips, end, near), behind, hit_from(tips, end, far), traits)
    return miss(curve, hits, hit_from(tips, other, min(2 * INNER_DEPTH, tips.size[other] - 1)))


@kernel
def _join(i: int, hits: Array, ends: PieceEnds, joins: Array, traits: Traits) -> JoinFeatures:
    tips = ends.tips
    first = np.int64(joins[i, 0])
    second = np.int64(joins[i, 1])
    tip = hit_from(tips, first, 0)
    target = hit_from(tips, second, 0)
    side = side_of(hits, tip, traits)
    here = whereabouts(hits, tip, side, traits)
    line = pointing(hits, hit_from(tips, first, 2), tip, side, traits)
    gap = norm(step_xyz(hits, tip, target))
    curve = curve_of(ends.long, first)
    other = curve_of(ends.long, second)
    short = miss(curve_of(ends.short, first), hits, target)
    long = miss(curve, hits, target)
    back_short = miss(curve_of(ends.short, second), hits, tip)
    back = miss(other, hits, tip)
    inner = _inner_miss(hits, tips, first, second, traits)
    back_inner = _inner_miss(hits, tips, second, first, traits)
    second_size = tips.size[second]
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
        first_size=rough_log(float32(tips.size[first])),
        second_size=rough_log(float32(second_size)),
        first_lever=_lever(hits, tips, first, LONG_REACH),
        second_lever=_lever(hits, tips, second, LONG_REACH),
        last_step=_lever(hits, tips, first, 1),
        first_logit=tips.logit[tips.slot[first]],
        second_logit=tips.logit[tips.slot[second]],
        first_scatter=_scatter(hits, ends, first, traits),
        second_scatter=_scatter(hits, ends, second, traits) * has_curve,
        path=squash(long.path, 0.5 * STEP),
        short_across=squash(short.across, knee),
        short_axial=squash(short.axial, knee),
        long_across=squash(long.across, knee),
        long_axial=squash(long.axial, knee),
        inner_across=squash(inner.across, knee),
        inner_axial=squash(inner.axial, knee),
        back_inner=squash(length(back_inner.across, back_inner.axial), knee) * has_curve,
        back_path=squash(back.path, 0.5 * STEP) * has_curve,
        back_short=squash(length(back_short.across, back_short.axial), knee) * has_curve,
        back_across=squash(back.across, knee) * has_curve,
        back_axial=squash(back.axial, knee) * has_curve,
        curvature=squash(abs(curve.k), 1e-4),
        short_curvature=squash(abs(curve_of(ends.short, first).k - curve.k), 1e-5),
        # The two curves run towards each other, so on one track their curvatures and slopes cancel.
        curvature_change=squash(abs(curve.k + other.k) / (abs(curve.k) + 1e-5), 0.02) * has_curve,
        slope=squash(abs(curve.slope), 0.05),
        slope_change=squash(dip_change, knee / STEP) * has_curve,
        lag=lag(hits, tip, target, gap, traits),
    )


def join_features(hits: Tensor, ends: PieceEnds, joins: Tensor, traits: Traits) -> Features:
    """The input of the network that scores (m, 2) joins."""
    return Features(_join, len(joins), JOIN_FEATURES, (hits, ends, joins, traits))
