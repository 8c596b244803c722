"""An extended Kalman filter that runs along a track from the outside in, and ends at the beam line.

It is plain arithmetic on tuples, so Numba compiles it for fitting, and torch differentiates it for learning.

A `state` is (x, y, z, tx, ty, slope, bend): a point, the unit direction in the transverse plane, dz/ds, and the
curvature that the central field gives to this momentum at η = 0. Its `spread` is the covariance, as five rows,
of (offset to the left, azimuth, bend, z, slope).
"""

import math

from gyrotrack.kernels.launch import kernel

# What is known of a hit's place: whether it is on a cylinder; the field along z and r, over the central one;
# its errors along the azimuth and the layer in mm; its scattering angle at 1 GeV; its energy loss in GeV.
BARREL, AXIAL, RADIAL, SIGMA_U, SIGMA_V, SCATTERING, LOSS = range(7)
CURVATURE_PER_TESLA = 0.299792458e-3  # 1 / mm, at a transverse momentum of 1 GeV
OUTLIER_CHI2 = 25.0  # a hit that is further off is given the error that brings it back to this


@kernel
def _plus(a: tuple, factor: float, b: tuple) -> tuple:
    return (
        a[0] + factor * b[0],
        a[1] + factor * b[1],
        a[2] + factor * b[2],
        a[3] + factor * b[3],
        a[4] + factor * b[4],
    )


@kernel
def _carry(error: tuple, step: tuple) -> tuple:
    """An error of the state, one step on: Hill's equation across the track, and the change of path along z."""
    offset, azimuth, bend, z, slope = error
    s, k, t, sine, cosine, ahead, aside, lag, per_bend, per_slope = step
    stronger = per_bend * bend + per_slope * slope
    return (
        cosine * offset + ahead * azimuth + aside * stronger,
        cosine * azimuth - k * sine * offset + ahead * stronger,
        bend,
        z + s * slope - t * (sine * offset + k * aside * azimuth + lag * stronger),
        slope,
    )


@kernel
def _carry_rows(rows: tuple, step: tuple) -> tuple:
    """The transpose of the carried rows, so that doing it twice carries a covariance."""
    a, b, c = _carry(rows[0], step), _carry(rows[1], step), _carry(rows[2], step)
    d, e = _carry(rows[3], step), _carry(rows[4], step)
    return (
        (a[0], b[0], c[0], d[0], e[0]),
        (a[1], b[1], c[1], d[1], e[1]),
        (a[2], b[2], c[2], d[2], e[2]),
        (a[3], b[3], c[3], d[3], e[3]),
        (a[4], b[4], c[4], d[4], e[4]),
    )


@kernel
def _heading(x: float, y: float, tx: float, ty: float) -> tuple:
    """The radial unit vector at (x, y), along the track and to its left."""
    r = math.sqrt(x * x + y * y + 1e-9)
    return (x * tx + y * ty) / r, (y * tx - x * ty) / r


@kernel
def start(hit: tuple, helix: tuple, middle: tuple) -> tuple:
    """The state and a wide spread at the outermost `hit`, from a helix that the field at `middle` bent."""
    k, tx, ty, slope = helix
    steep, zero = 1.0 + slope * slope, 0.0 * k
    field = middle[AXIAL] - slope * middle[RADIAL] * _heading(hit[0], hit[1], tx, ty)[0]
    bend = k * field / ((field * field + 1e-4) * math.sqrt(steep))
    return (hit[0], hit[1], hit[2], tx, ty, slope, bend), (
        (zero + 100.0, zero, zero, zero, zero),
        (zero, zero + 0.01, zero, zero, zero),
        (zero, zero, 0.25 * bend * bend + 2e-7 / steep, zero, zero),
        (zero, zero, zero, 400.0 * steep, zero),
        (zero, zero, zero, zero, 0.01 * steep),
    )


@kernel
def propagate(state: tuple, spread: tuple, x_to: float, y_to: float, here: tuple, there: tuple) -> tuple:
    """To the closest approach to (x_to, y_to), in a field that changes linearly from `here` to `there`."""
    x, y, z, tx, ty, t, bend = state
    forward, left = (x_to - x) * tx + (y_to - y) * ty, (y_to - y) * tx - (x_to - x) * ty
    outward, sideways = _heading(x, y, tx, ty)
    first, last = here[AXIAL] - t * outward * here[RADIAL], there[AXIAL] - t * outward * there[RADIAL]
    steep = 1.0 + t * t
    root = math.sqrt(steep)
    per_bend = 0.5 * root * (first + last)
    k = bend * per_bend + 1e-12
    across, back = k * forward, 1.0 - k * left
    reach = math.sqrt(across * across + back * back)
    sine, cosine, ahead, s = across / reach, back / reach, forward / reach, math.atan2(across, back) / k
    aside = ahead * ahead / (1.0 + cosine + 1e-9)
    step = s, k, t, sine, cosine, ahead, aside, (s - ahead) / k, per_bend, k * t / steep
    tilt = -0.5 * bend * root * steep * sideways * (here[RADIAL] + there[RADIAL]) * s
    shift = k * aside + bend * root * (first - last) * s * s / 12.0
    x, y, z = x + ahead * tx - shift * ty, y + ahead * ty + shift * tx, z + s * (t + 0.5 * tilt)
    moved = x, y, z, cosine * tx - sine * ty, cosine * ty + sine * tx, t + tilt, bend
    return moved, _carry_rows(_carry_rows(spread, step), step)


@kernel
def _condition(change: tuple, spread: tuple, seen: tuple, noise: float, weight: float) -> tuple:
    """Take in one measurement, `seen` = (a, b, value) of a × offset + b × z. Also returns its χ² and variance."""
    a, b, value = seen
    row = spread[0]
    gain = _plus((a * row[0], a * row[1], a * row[2], a * row[3], a * row[4]), b, spread[3])
    variance, residual = a * gain[0] + b * gain[3] + noise, value - a * change[0] - b * change[3]
    outlying = residual * residual / OUTLIER_CHI2
    share = -weight / math.sqrt(variance * variance + outlying * outlying)
    narrower = (
        _plus(spread[0], share * gain[0], gain),
        _plus(spread[1], share * gain[1], gain),
        _plus(spread[2], share * gain[2], gain),
        _plus(spread[3], share * gain[3], gain),
        _plus(spread[4], share * gain[4], gain),
    )
    return _plus(change, -share * residual, gain), narrower, residual * residual / variance, variance


@kernel
def measure(state: tuple, spread: tuple, hit: tuple, place: tuple, weight: float) -> tuple:
    """Take in a hit, or with `weight` 0 ignore it. Also returns its χ², and the determinant of its variance."""
    x, y, z, tx, ty, t, bend = state
    outward, sideways = _heading(hit[0], hit[1], tx, ty)
    offset, rise = (hit[1] - y) * tx - (hit[0] - x) * ty, hit[2] - z
    # The sensor's axes, each times its error, as seen along the track in (offset, z).
    disc, zero = (1.0 - place[BARREL]) * place[SIGMA_V], 0.0 * t
    u = outward * place[SIGMA_U], t * sideways * place[SIGMA_U]
    v = disc * sideways, place[BARREL] * place[SIGMA_V] - disc * t * outward
    # The offset, and then the part of z whose error is independent of it.
    noise = u[0] * u[0] + v[0] * v[0] + 1e-8
    lean, area = (u[0] * u[1] + v[0] * v[1]) / noise, u[0] * v[1] - u[1] * v[0]
    change, spread, first, variance = _condition(
        (zero, zero, zero, zero, zero), spread, (1.0, 0.0, offset), noise, weight
    )
    change, spread, second, other = _condition(
        change, spread, (-lean, 1.0, rise - lean * offset), area * area / noise + 1e-8, weight
    )
    left, turn = change[0], change[1]
    size = 1.0 / math.sqrt(1.0 + turn * turn)
    x, y, tx, ty = x - left * ty, y + left * tx, size * (tx - turn * ty), size * (ty + turn * tx)
    state = x, y, z + change[3], tx, ty, t + change[4], bend + change[2]
    return state, spread, first + second, variance * other


@kernel
def scatter(state: tuple, spread: tuple, place: tuple, softness: float, weight: float) -> tuple:
    """Go back through a layer's material, as a pion with 1 / p = `softness` in 1 / GeV."""
    x, y, z, tx, ty, t, bend = state
    steep = 1.0 + t * t
    normal = place[BARREL] * _heading(x, y, tx, ty)[0] + (1.0 - place[BARREL]) * t
    slow = 1.0 + 0.0195 * softness * softness  # 1 / β²
    path = weight * slow * softness / math.sqrt(normal * normal / steep + 0.002)
    angle = place[SCATTERING] * place[SCATTERING] * path * softness * steep
    a, b, c, d, e = spread
    wider = (
        a,
        (b[0], b[1] + angle, b[2], b[3], b[4]),
        c,
        d,
        (e[0], e[1], e[2], e[3], e[4] + angle * steep),
    )
    return (x, y, z, tx, ty, t, bend / (1.0 + place[LOSS] * path * math.sqrt(slow))), wider


@kernel
def perigee(state: tuple, spread: tuple, here: tuple) -> tuple:
    """(d0, z0, φ, slope, bend) at the closest approach to the z axis, and the spread there."""
    zero = 0.0 * state[0]
    (x, y, z, tx, ty, t, bend), spread = propagate(state, spread, zero, zero, here, (zero, zero + 1.0, zero))
    return (y * tx - x * ty, z, math.atan2(ty, tx), t, bend), spread
