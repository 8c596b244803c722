"""Helices in a solenoid, in arithmetic that vectorises: no kernel here calls a transcendental function.

Lengths are in mm. The curvature k is 1 / radius, positive for a turn to the left as seen from +z.
"""

import math

import numpy as np

from gyrotrack.kernels.launch import Array, kernel

X, Y, Z, R, PHI = range(5)  # the rows of a table of hits
TINY = np.float32(1e-3)  # keeps coincident hits from dividing by zero


@kernel
def position(hits: Array, hit: int) -> tuple[float, float, float, float]:
    """x, y, z and r."""
    i = np.uint32(hit)
    return hits[X, i], hits[Y, i], hits[Z, i], hits[R, i]


@kernel
def hit_or_beam(hits: Array, hit: int) -> tuple[float, float]:
    """x and y of a hit, or of the beam line for -1."""
    x, y, _, _ = position(hits, max(hit, 0))
    return x * np.float32(hit >= 0), y * np.float32(hit >= 0)


@kernel
def sign(x: float) -> float:
    return -1.0 if x < 0.0 else 1.0


@kernel
def length(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y + TINY * TINY)


@kernel
def rough_log(x: float) -> np.float32:
    """log2 of x > 0, linear between powers of two: the float's bits read as an integer. Enough for a feature."""
    return np.float32(np.float32(x).view(np.int32)) * 1.1920929e-07 - 127.0


@kernel
def rough_exp(x: float) -> float:
    """(1 + x / 16) ** 16, which lets a network's output span decades."""
    y = 1.0 + 0.0625 * x
    y = y * y
    y = y * y
    y = y * y
    return y * y


@kernel
def squash(x: float, knee: float) -> float:
    """Linear below `knee` and logarithmic above, keeping the sign."""
    return math.copysign(rough_log(1.0 + abs(x) * (1.0 / knee)), x)


@kernel
def arc(chord: float, k: float) -> float:
    """The length of the arc over a chord: the series of asin, with a last term that holds up to a half turn."""
    u = min(0.25 * k * k * chord * chord, 1.0)
    return chord * (1.0 + u * (0.16667 + u * (0.075 + u * u * 0.2)))


@kernel
def atan_ratio(x: float) -> float:
    """atan(x) / x, as a Padé approximant that is good to 1e-5 at x = 0.5 and 1e-3 at x = 1."""
    u = x * x
    return (105.0 + 55.0 * u) / (105.0 + u * (90.0 + 9.0 * u))


@kernel
def curvature(ux: float, uy: float, vx: float, vy: float) -> float:
    """Of the circle through a point, that point plus u, and that point plus v, in this order."""
    wx, wy = vx - ux, vy - uy
    squares = (ux * ux + uy * uy) * (vx * vx + vy * vy) * (wx * wx + wy * wy)
    return 2.0 * (ux * vy - uy * vx) / math.sqrt(squares + TINY)


@kernel
def from_beam(hits: Array, a: int, b: int) -> tuple[float, float, float, float, float]:
    """The helix from the beam line through two hits: k, the chord, the arc, Δz, and z at the beam line."""
    xa, ya, za, ra = position(hits, a)
    xb, yb, zb, rb = position(hits, b)
    chord = length(xb - xa, yb - ya)
    k = 2.0 * (xa * yb - ya * xb) / (ra * rb * chord + TINY)
    s = arc(chord, k)
    return k, chord, s, zb - za, za - (zb - za) * arc(ra, k) / s


@kernel
def through(hits: Array, a: int, b: int, c: int) -> tuple[float, float, float, float]:
    """The helix from a to b: k, its direction at a, and dz/ds. c is after both, before both, or the beam."""
    xa, ya, za, _ = position(hits, a)
    xb, yb, zb, _ = position(hits, b)
    xc, yc = hit_or_beam(hits, c)
    ux, uy = xb - xa, yb - ya
    k, chord = curvature(ux, uy, xc - xa, yc - ya), length(ux, uy)
    sine = min(max(0.5 * k * chord, -0.999), 0.999)
    cosine = math.sqrt(1.0 - sine * sine)
    tx, ty = (ux * cosine + uy * sine) / chord, (uy * cosine - ux * sine) / chord
    return k, tx, ty, (zb - za) / arc(chord, k)


@kernel
def impact(x: float, y: float, tx: float, ty: float, k: float) -> float:
    """By how much the helix that passes (x, y) along (tx, ty) misses the beam line, to first order."""
    return 0.5 * k * (x * x + y * y) + y * tx - x * ty


@kernel
def cross_layer(point: tuple, helix: tuple, barrel: bool, place: float) -> tuple:
    """Where a helix from `point` next to or last met the cylinder r = `place`, or the plane z = `place`.

    Returns whether it does within about a third of a turn, the signed arc s, and x, y, z, tx, ty there.
    The unknown is u = (2 / k) tan(k s / 2), in which both problems are algebraic.
    """
    x, y, z, r = point
    k, tx, ty, slope = helix
    if barrel:
        rise, along = place * place - r * r, x * tx + y * ty
        square = along * along + rise * (1.0 + k * (y * tx - x * ty) - 0.25 * rise * k * k)
        u = rise / (along + sign(along) * math.sqrt(max(square, TINY)))
        s = u * atan_ratio(0.5 * k * u)
        reached = square > 0.0 and abs(k * u) < 4.0
    else:
        s = (place - z) / (slope + sign(slope) * 1e-6)
        half = min(0.25 * k * k * s * s, 1.44)
        u = s * (105.0 - 10.0 * half) / (105.0 + half * (half - 45.0))
        reached = half < 1.44
    shrink = 1.0 / (1.0 + 0.25 * k * k * u * u)
    ahead, aside = u * shrink, 0.5 * k * u * u * shrink
    cosine, sine = 2.0 * shrink - 1.0, k * ahead
    x, y = x + ahead * tx - aside * ty, y + ahead * ty + aside * tx
    return reached, s, x, y, z + slope * s, cosine * tx - sine * ty, cosine * ty + sine * tx
