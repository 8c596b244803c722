"""Helices in a solenoid, in arithmetic that vectorises: no kernel here calls a transcendental function.

Lengths are in mm. The curvature k is 1 / radius, positive for a turn to the left as seen from +z. The arc s is
measured in the transverse plane, and the slope is dz/ds = cot θ.
"""

import math
from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, float32, kernel

# The rows of a table of hits.
X = 0
Y = 1
Z = 2
R = 3
PHI = 4

BEAM_LINE = -1  # in place of a hit, for `through`
TINY = float32(1e-3)  # keeps coincident hits from dividing by zero
MAX_SINE = float32(0.999)  # of half the turn between two hits
MAX_HALF_TURN_SQUARED = float32(1.44)  # in rad²: the approximation of the tangent holds up to 1.2 rad


class Point(NamedTuple):
    x: float
    y: float
    z: float
    r: float


class Helix(NamedTuple):
    """As seen from a point on it, where its transverse direction is the unit vector (tx, ty)."""

    k: float
    tx: float
    ty: float
    slope: float


class BeamHelix(NamedTuple):
    """The helix from the beam line through two hits: the `chord`, `arc` and `dz` between them, and its origin."""

    k: float
    chord: float
    arc: float
    dz: float
    z0: float


class Intersection(NamedTuple):
    """Whether a helix has `reached` a layer within about a third of a turn, after what signed arc, and how."""

    reached: bool
    arc: float
    x: float
    y: float
    z: float
    tx: float
    ty: float


@kernel
def position(hits: Array, hit: int) -> Point:
    i = np.uint32(hit)
    return Point(hits[X, i], hits[Y, i], hits[Z, i], hits[R, i])


@kernel
def hit_or_beam(hits: Array, hit: int) -> tuple[float, float]:
    """x and y of a hit, or of the `BEAM_LINE`."""
    point = position(hits, max(hit, 0))  # read either way, which keeps the loop free of branches
    return value_if(hit >= 0, point.x), value_if(hit >= 0, point.y)


@kernel
def value_if(condition: bool, value: float) -> float:
    return value if condition else 0.0


@kernel
def sign(x: float) -> float:
    return -1.0 if x < 0.0 else 1.0


@kernel
def length(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y + TINY * TINY)


@kernel
def rough_exp(x: float) -> float:
    """(1 + x / 16) ** 16, which lets a network's output span decades."""
    y = 1.0 + 0.0625 * x
    y = y * y
    y = y * y
    y = y * y
    return y * y


@kernel
def arc(chord: float, k: float) -> float:
    """(2 / k) asin(k chord / 2), as a series whose last term is set to hold up to a half turn."""
    u = min(0.25 * k * k * chord * chord, 1.0)
    return chord * (1.0 + u * (0.16667 + u * (0.075 + u * u * 0.2)))


@kernel
def atan_ratio(x: float) -> float:
    """atan(x) / x, as a Padé approximant that is good to 1e-5 at x = 0.5 and 1e-3 at x = 1."""
    u = x * x
    return (105.0 + 55.0 * u) / (105.0 + u * (90.0 + 9.0 * u))


@kernel
def curvature(ux: float, uy: float, vx: float, vy: float) -> float:
    """Of the circle through a point, that point plus u, and that point plus v: 2 u × v / (|u| |v| |v - u|)."""
    wx, wy = vx - ux, vy - uy
    squares = (ux * ux + uy * uy) * (vx * vx + vy * vy) * (wx * wx + wy * wy)
    return 2.0 * (ux * vy - uy * vx) / math.sqrt(squares + TINY)


@kernel
def from_beam(hits: Array, inner: int, outer: int) -> BeamHelix:
    a = position(hits, inner)
    b = position(hits, outer)
    chord = length(b.x - a.x, b.y - a.y)
    k = 2.0 * (a.x * b.y - a.y * b.x) / (a.r * b.r * chord + TINY)
    s = arc(chord, k)
    dz = b.z - a.z
    return BeamHelix(k, chord, s, dz, a.z - dz * arc(a.r, k) / s)


@kernel
def through(hits: Array, start: int, end: int, third: int) -> Helix:
    """The helix at hit `start` that runs to `end`. The `third` is after both, before both, or the `BEAM_LINE`."""
    a = position(hits, start)
    b = position(hits, end)
    third_x, third_y = hit_or_beam(hits, third)
    ux, uy = b.x - a.x, b.y - a.y
    chord = length(ux, uy)
    k = curvature(ux, uy, third_x - a.x, third_y - a.y)
    # The tangent is the chord, rotated back by half the turn between its ends.
    sine = min(max(0.5 * k * chord, -MAX_SINE), MAX_SINE)
    cosine = math.sqrt(1.0 - sine * sine)
    tx = (ux * cosine + uy * sine) / chord
    ty = (uy * cosine - ux * sine) / chord
    return Helix(k, tx, ty, (b.z - a.z) / arc(chord, k))


@kernel
def impact(x: float, y: float, tx: float, ty: float, k: float) -> float:
    """By how much the helix that passes (x, y) along (tx, ty) misses the beam line, to first order."""
    return 0.5 * k * (x * x + y * y) + y * tx - x * ty


@kernel
def cross_layer(point: Point, helix: Helix, barrel: bool, place: float) -> Intersection:
    """Where a helix from `point` next or last meets the cylinder r = `place`, or the plane z = `place`.

    In terms of u = (2 / k) tan(k s / 2), the helix has no sines. With w = 1 / (1 + k² u² / 4), it has moved by
    w u ahead and by w k u² / 2 to the left. On a cylinder, r² = place² is then a quadratic in u. On a plane,
    s = (place - z) / slope.
    """
    x, y, z, r = point
    k, tx, ty, slope = helix
    if barrel:
        rise = place * place - r * r
        outwards = x * tx + y * ty
        discriminant = outwards * outwards + rise * (1.0 + k * (y * tx - x * ty) - 0.25 * rise * k * k)
        u = rise / (outwards + sign(outwards) * math.sqrt(max(discriminant, TINY)))  # the nearer root
        s = u * atan_ratio(0.5 * k * u)
        reached = discriminant > 0.0 and abs(k * u) < 4.0
    else:
        s = (place - z) / (slope + sign(slope) * 1e-6)
        half_turn2 = min(0.25 * k * k * s * s, MAX_HALF_TURN_SQUARED)
        u = s * (105.0 - 10.0 * half_turn2) / (105.0 + half_turn2 * (half_turn2 - 45.0))  # Padé, for tan
        reached = half_turn2 < MAX_HALF_TURN_SQUARED
    w = 1.0 / (1.0 + 0.25 * k * k * u * u)
    ahead = u * w
    left = 0.5 * k * u * u * w
    cosine = 2.0 * w - 1.0  # of the turn
    sine = k * ahead
    return Intersection(
        reached=reached,
        arc=s,
        x=x + ahead * tx - left * ty,
        y=y + ahead * ty + left * tx,
        z=z + slope * s,
        tx=cosine * tx - sine * ty,
        ty=cosine * ty + sine * tx,
    )
