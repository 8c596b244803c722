"""The search's two choices, each made by a network among the hits in a window: a seed's partners, and the next hit."""

import math
from typing import Any, NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.kernels.simd import stack_floats
from gyrotrack.tracking.following.building.curves import Curve, curve_through_point
from gyrotrack.tracking.following.forwarding.perceptron import (
    HIDDEN,
    CandidateLog,
    answer,
    record,
    set_context,
)
from gyrotrack.tracking.following.forwarding.windows import ARC_TERM, NEAR, offsets
from gyrotrack.tracking.following.frame import (
    STEP,
    T,
    Traits,
    U,
    V,
    W,
    lag,
    norm,
    side_of,
    step_uvw,
    step_xyz,
    whereabouts,
)
from gyrotrack.tracking.following.seeding.features import pointing
from gyrotrack.tracking.helix import TINY, R, position

NO_HIT = -1
SHORTEST_LEVER = float32(0.3 * STEP)  # two hits in overlapping sensors give no direction
# The next hit is the nearest that is likely. Twice as far costs so much of the logit, which counts less once high.
DISTANCE_COST = float32(4.0)
HIGH_LOGIT = float32(2.0)


class FollowedHits(NamedTuple):
    """The *trail* being followed: each `hit`, its `logit`, and the logarithm of the angle that it `missed` by."""

    hit: Array
    logit: Array
    missed: Array


class SeedContext(NamedTuple):
    x: float
    y: float
    z: float
    r: float
    crowding: float  # the hits that were tried against the window
    width: float  # of the window


class PartnerFeatures(NamedTuple):
    """Of the step from the seed's first hit. They are made without roots, where a logarithm will do."""

    length: float
    transverse: float  # its share across z
    dx: float
    dz: float
    outwards: float
    impact: float  # where its line passes the z axis
    z0: float
    r: float
    lag: float
    t: float


class TipContext(NamedTuple):
    x: float
    y: float
    z: float
    r: float
    dip: float
    transverse: float
    radial: float
    impact: float
    crowding: float
    is_seed: float
    size: float
    lever: float
    curvature: float
    logit: float
    missed: float
    scatter: float  # the mean of `missed` along the track
    is_taken: float
    earlier_logit: float


class NextHitFeatures(NamedTuple):
    across: float  # as angles
    axial: float
    angle: float
    distance: float
    next_r: float
    next_is_taken: float
    lag: float
    long_lag: float


PARTNER_INPUTS = len(SeedContext._fields) + len(PartnerFeatures._fields)
NEXT_HIT_INPUTS = len(TipContext._fields) + len(NextHitFeatures._fields)


@kernel
def score_partners(
    logits: Array,
    partner: Array,
    crowding: int,
    width: float,
    hits: Array,
    seed: int,
    weights: Array,
    traits: Traits,
    log: CandidateLog,
) -> None:
    """That each `partner` is next to the seed on a particle."""
    side = side_of(hits, seed, traits)
    here = whereabouts(hits, seed, side, traits)
    context = SeedContext(here.x, here.y, here.z, here.r, rough_log(float32(1 + crowding)), rough_log(width))
    sums = stack_floats(HIDDEN)
    set_context(sums, weights, context)
    x, y, z, _ = position(hits, seed)
    uneven = 1.0 - traits.rotation_symmetry
    blur2 = 4.0 * traits.resolution * traits.resolution
    for i in range(len(logits)):
        hit = np.uint32(partner[i])
        dx, dy, dz = step_xyz(hits, seed, hit)
        chord2 = dx * dx + dy * dy + TINY
        moment = x * dy - y * dx
        outwards = x * dx + y * dy
        own = PartnerFeatures(
            length=0.5 * rough_log(chord2 + dz * dz),
            transverse=0.5 * (rough_log(chord2) - rough_log(chord2 + dz * dz)),
            dx=squash(dx, 1.0) * uneven,
            dz=squash(dz * side, 1.0),
            outwards=squash(outwards, 8.0),
            impact=0.5 * (rough_log(moment * moment + blur2 * chord2) - rough_log(chord2)),
            z0=squash((z - outwards * dz / chord2) * side, 32.0),
            r=rough_log(hits[R, hit] + 0.1 * STEP),
            lag=lag(hits, hit, seed, math.sqrt(chord2 + dz * dz), traits),
            t=squash(hits[T, seed] - hits[T, hit], 2.0),
        )
        logits[i] = answer(sums, weights, context, own)
        record(log, (np.int64(hit), np.int64(seed), np.int64(seed), np.int64(seed)), context, own)


@kernel
def _back(trail: FollowedHits, size: int, steps: int) -> Any:
    return np.uint32(trail.hit[np.uint32(max(size - 1 - steps, 0))])


@kernel
def way_on(hits: Array, trail: FollowedHits, size: int, reach: int, traits: Traits) -> tuple[Curve, int]:
    """The curve through the last hit and two within the `reach` before it, and the nearer of those.

    Two hits are taken to come from the origin, if there is a beam.
    """
    tip = _back(trail, size, 0)
    far = min(reach, size - 1)
    near = (far + 1) // 2
    step = step_uvw(hits, _back(trail, size, near), tip)
    if step.x * step.x + step.y * step.y + step.z * step.z < SHORTEST_LEVER * SHORTEST_LEVER:
        near += 1
        far += 1
    behind = _back(trail, size, near)
    third = _back(trail, size, far)
    has_third = 0.0 if third == behind else 1.0
    bends = traits.has_field * max(has_third, traits.has_beam)
    curve = curve_through_point(
        hits, tip, behind, hits[U, third] * has_third, hits[V, third] * has_third, bends
    )
    return curve, behind


@kernel
def best_next_hit(
    found: Array,
    crowding: int,
    hits: Array,
    is_taken: Array,
    trail: FollowedHits,
    size: int,
    scatter: float,
    curve: Curve,
    behind: int,
    least: float,
    weights: Array,
    traits: Traits,
    log: CandidateLog,
) -> tuple[int, float, float]:
    """One of those `found` in the window, or `NO_HIT`; with its logit and its `missed`."""
    tip = _back(trail, size, 0)
    earlier = _back(trail, size, 3)
    span = norm(step_xyz(hits, earlier, tip))
    side = side_of(hits, tip, traits)
    here = whereabouts(hits, tip, side, traits)
    line = pointing(hits, behind, tip, side, traits)
    context = TipContext(
        x=here.x,
        y=here.y,
        z=here.z,
        r=here.r,
        dip=line.dip,
        transverse=line.transverse,
        radial=line.radial,
        impact=line.impact,
        crowding=rough_log(float32(1 + crowding)),
        is_seed=float32(size == 2),
        size=rough_log(float32(size)),
        lever=rough_log(norm(step_xyz(hits, behind, tip))),
        curvature=squash(abs(curve.k), 1e-4),
        logit=squash(trail.logit[size - 1], 2.0),
        missed=trail.missed[size - 1],
        scatter=scatter,
        is_taken=float32(is_taken[tip]),
        earlier_logit=squash(trail.logit[size - 2], 2.0),
    )
    sums = stack_floats(HIDDEN)
    set_context(sums, weights, context)

    cosine2 = 1.0 / (1.0 + curve.slope * curve.slope)
    blur2 = traits.resolution * traits.resolution
    best: tuple = (NO_HIT, 0.0, 0.0)
    best_merit = -1e9
    for i in range(len(found)):
        hit = np.uint32(found[i])
        aside, above, _, distance2 = offsets(curve, hits[U, hit], hits[V, hit], hits[W, hit], 0.5, ARC_TERM)
        distance = math.sqrt(distance2)
        cone = rough_log(distance2 + NEAR * NEAR)
        own = NextHitFeatures(
            across=0.5 * (rough_log(aside * aside + blur2) - cone),
            axial=0.5 * (rough_log(above * above * cosine2 + blur2) - cone),
            angle=0.5 * (rough_log(aside * aside + above * above * cosine2 + blur2) - cone),
            distance=0.5 * rough_log(distance2 + TINY),
            next_r=rough_log(hits[R, hit] + 0.1 * STEP),
            next_is_taken=float32(is_taken[hit]),
            lag=lag(hits, tip, hit, distance, traits),
            long_lag=lag(hits, earlier, hit, distance + span, traits),
        )
        logit = answer(sums, weights, context, own)
        last_three = np.int64(tip), np.int64(_back(trail, size, 1)), np.int64(_back(trail, size, 2))
        record(log, (np.int64(hit), last_three[0], last_three[1], last_three[2]), context, own)
        merit = min(logit, HIGH_LOGIT + 0.25 * (logit - HIGH_LOGIT)) - DISTANCE_COST * own.distance
        if (logit > least) & (merit > best_merit):
            best = (np.int64(hit), logit, own.angle)
            best_merit = merit
    return best
