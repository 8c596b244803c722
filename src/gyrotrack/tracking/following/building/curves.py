"""The path through three hits, and by how much it misses a fourth.

It is a helix about the w axis, which with no field is a straight line. Where the field fills only a part of the
detector, it is the mean bend between the three hits, and the networks learn how far to trust that.
"""

import math
from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.tracking.following.frame import STEP, Traits, U, V, W, step_uvw
from gyrotrack.tracking.helix import MAX_SINE, arc, atan_ratio, curvature, length

TURN = float32(2 * math.pi)
MAX_TURNS = float32(3.0)  # that a looper may make unseen
MISS_PER_PATH = float32(0.03)  # about what scattering and energy loss add over a whole turn in a gas


class Curve(NamedTuple):
    """As seen from its point (u, v, w), where its direction across w is the unit vector (tu, tv)."""

    u: float
    v: float
    w: float
    tu: float
    tv: float
    k: float
    slope: float  # dw over the arc


class Miss(NamedTuple):
    """The curve is nearest to the hit after this signed `path`, and passes it by so much across w and along it."""

    path: float
    across: float
    axial: float


@kernel
def curve_through(hits: Array, tip: int, behind: int, third: int, traits: Traits) -> Curve:
    """The curve that comes from hit `behind` and goes on from hit `tip`. The `third` lies before or after both."""
    i = np.uint32(third)
    return curve_through_point(hits, tip, behind, hits[U, i], hits[V, i], traits.has_field)


@kernel
def curve_through_point(hits: Array, tip: int, behind: int, u: float, v: float, bends: float) -> Curve:
    """The same with any third point. `bends` is 1, or 0 for a line."""
    step = step_uvw(hits, behind, tip)
    chord = length(step.x, step.y)
    j = np.uint32(behind)
    k = curvature(step.x, step.y, u - hits[U, j], v - hits[V, j]) * bends
    # The tangent is the chord, rotated on by half the turn between its ends.
    sine = min(max(0.5 * k * chord, -MAX_SINE), MAX_SINE)
    cosine = math.sqrt(1.0 - sine * sine)
    i = np.uint32(tip)
    return Curve(
        u=hits[U, i],
        v=hits[V, i],
        w=hits[W, i],
        tu=(step.x * cosine - step.y * sine) / chord,
        tv=(step.y * cosine + step.x * sine) / chord,
        k=k,
        slope=step.z / arc(chord, k),
    )


@kernel
def miss_across(curve: Curve, u: float, v: float) -> float:
    """The distance to the circle, to first order: k d² / 2 less the step to the left."""
    du = u - curve.u
    dv = v - curve.v
    return abs(0.5 * curve.k * (du * du + dv * dv) - (dv * curve.tu - du * curve.tv))


@kernel
def miss(curve: Curve, hits: Array, hit: int) -> Miss:
    i = np.uint32(hit)
    du = hits[U, i] - curve.u
    dv = hits[V, i] - curve.v
    dw = hits[W, i] - curve.w
    ahead = du * curve.tu + dv * curve.tv
    # The sine and cosine of the angle that the track turns, times the hit's distance from the centre in radii.
    sine = curve.k * ahead
    cosine = 1.0 - curve.k * (dv * curve.tu - du * curve.tv)
    is_near = cosine > 2.0 * abs(sine)
    s = ahead / cosine * atan_ratio(sine / cosine) if is_near else math.atan2(sine, cosine) / curve.k
    across = 2.0 * miss_across(curve, hits[U, i], hits[V, i]) / (1.0 + length(sine, cosine))

    # A looper may have made whole turns on the way.
    period = TURN / (abs(curve.k) + 1e-9)
    rise = dw - curve.slope * s
    if abs(rise) > MISS_PER_PATH * period:
        pitch = curve.slope * period
        turns = min(max(float32(np.floor(rise * pitch / (pitch * pitch + 1.0) + 0.5)), 0.0), MAX_TURNS)
        s += turns * period
        rise -= turns * pitch
    secant = math.sqrt(1.0 + curve.slope * curve.slope)
    return Miss(path=s * secant + rise * curve.slope / secant, across=across, axial=abs(rise) / secant)


@kernel
def relative(missed: Miss) -> float:
    """The miss as an angle, which near the curve's own point does not grow without bound."""
    return length(missed.across, missed.axial) / (abs(missed.path) + STEP)
