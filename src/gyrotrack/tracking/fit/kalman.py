"""An extended Kalman filter that runs along a track from the outside in, and ends at the beam line.

It is plain arithmetic on tuples, with no branch, so that Numba compiles it for fitting and torch differentiates
it for training. At each hit, `propagate` predicts, `update` filters, and `cross_material` adds process noise:

    propagate        x ← f(x)                  C ← F C Fᵀ
    update           x ← x + K (m - H x)       C ← C - K H C,    K = C Hᵀ / (H C Hᵀ + V)
    cross_material   x ← x before the loss     C ← C + Q

The covariance C is a tuple of five rows. It describes small errors in the frame that moves with the track:
(offset to the left, azimuth, bend, z, slope). Lengths are in mm, and s is the path in the transverse plane.
"""

import math
from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import kernel

CURVATURE_PER_TESLA = 0.299792458e-3  # 1 / mm, at a transverse momentum of 1 GeV
OUTLIER_CHI2 = 25.0  # a hit that is over 5σ off is given the error that brings it back to 5σ
OFFSET, AZIMUTH, BEND, Z, SLOPE = range(5)  # the rows and columns of the covariance
PION_MASS_SQUARED = 0.0195  # GeV²; training takes every particle for a pion

# These are float32, like the literals in a kernel.
GRAZING = np.float32(0.002)  # added to cos² of the incidence, so that no path exceeds 22 times the thickness
# The variances at the start: far wider than any sensor's, so that the seed's hits are not counted twice.
START_OFFSET_VARIANCE = np.float32(100.0)
START_Z_VARIANCE = np.float32(400.0)
START_ANGLE_VARIANCE = np.float32(0.01)
START_BEND_VARIANCE = np.float32(2e-7)  # the bend of 1.3 GeV in 2 T, squared; half the seed's bend adds to it


class TrackState(NamedTuple):
    """A point, the unit direction (tx, ty) in the transverse plane, and `slope` = dz/ds = cot θ.

    `bend` is q/p as a curvature: -CURVATURE_PER_TESLA × B × q/p, where B is the central field. Hits measure it
    without knowing B.
    """

    x: float
    y: float
    z: float
    tx: float
    ty: float
    slope: float
    bend: float


class Surface(NamedTuple):
    """What the filter knows of the detector at a hit."""

    barrel: float  # 1 on a cylinder and 0 on a disc, which selects without a branch
    field_z: float  # over the central field
    field_r: float
    field_x: float  # what a coil that is off the axis, or tilted, adds
    field_y: float
    field_z_per_x: float  # and with it, since a field has no curl, ∂Bz/∂x = ∂Bx/∂z in 1 / mm
    field_z_per_y: float
    sigma_u: float  # the resolution in mm along the azimuth
    sigma_v: float  # and along the layer: z on a cylinder, r on a disc
    scattering: float  # the angle in rad at 1 GeV and normal incidence
    energy_loss: float  # in GeV, at normal incidence
    flat_share: (
        float  # of the material, whose path grows with the incidence; that of a rod or a ball does not
    )
    easing: float  # how much less a slow particle lost where it was still faster
    seed_error: (
        float  # of the seed's momentum, as a share of it; with 0 the material acts at that momentum alone
    )


class HelixStep(NamedTuple):
    """One step of length `s` at the curvature `k`, which turns the track by α = k s."""

    s: float
    k: float
    slope: float
    sine: float  # sin α
    cosine: float  # cos α
    ahead: float  # sin α / k
    aside: float  # (1 - cos α) / k²
    lag: float  # (s - ahead) / k
    k_per_bend: float  # ∂k / ∂bend
    k_per_slope: float  # ∂k / ∂slope


@kernel
def plus_five(a: tuple, factor: float, b: tuple) -> tuple:
    """a + factor × b, for vectors of five."""
    return (
        a[0] + factor * b[0],
        a[1] + factor * b[1],
        a[2] + factor * b[2],
        a[3] + factor * b[3],
        a[4] + factor * b[4],
    )


@kernel
def transport(error: tuple, step: HelixStep) -> tuple:
    """F × `error`, where F is the step's Jacobian.

    A neighbouring helix stays at an offset u(s) that obeys u'' + k² u = δk, whose solution is the first two rows.
    On the inside of the turn its path is shorter by ∫ k u ds, which changes z by the slope times that.
    """
    offset, azimuth, bend, z, slope = error
    extra_k = step.k_per_bend * bend + step.k_per_slope * slope
    shortcut = step.sine * offset + step.k * step.aside * azimuth + step.lag * extra_k
    return (
        step.cosine * offset + step.ahead * azimuth + step.aside * extra_k,
        step.cosine * azimuth - step.k * step.sine * offset + step.ahead * extra_k,
        bend,
        z + step.s * slope - step.slope * shortcut,
        slope,
    )


@kernel
def _transport_rows(matrix: tuple, step: HelixStep) -> tuple:
    """F Mᵀ. Applied twice to a covariance C, it gives F C Fᵀ."""
    a = transport(matrix[0], step)
    b = transport(matrix[1], step)
    c = transport(matrix[2], step)
    d = transport(matrix[3], step)
    e = transport(matrix[4], step)
    return (
        (a[0], b[0], c[0], d[0], e[0]),
        (a[1], b[1], c[1], d[1], e[1]),
        (a[2], b[2], c[2], d[2], e[2]),
        (a[3], b[3], c[3], d[3], e[3]),
        (a[4], b[4], c[4], d[4], e[4]),
    )


@kernel
def _radial(x: float, y: float, tx: float, ty: float) -> tuple:
    """The components of the radial unit vector at (x, y): along the direction (tx, ty), and to its left."""
    r = math.sqrt(x * x + y * y + 1e-9)
    return (x * tx + y * ty) / r, (y * tx - x * ty) / r


@kernel
def start(hit: tuple, seed: tuple, middle: Surface) -> tuple:
    """The state and a wide covariance at the outermost `hit`.

    `seed` is a helix there, (k, tx, ty, slope). The field at the track's `middle` is taken to have bent it.
    """
    k, tx, ty, slope = seed
    secant2 = 1.0 + slope * slope  # (p / pT)²
    outward, _ = _radial(hit[0], hit[1], tx, ty)
    field = middle.field_z - slope * middle.field_r * outward
    bend = k * field / ((field * field + 1e-4) * math.sqrt(secant2))  # k / field, finite where the field ends
    zero = 0.0 * k  # of k's type, be it a number or a tensor
    covariance = (
        (zero + START_OFFSET_VARIANCE, zero, zero, zero, zero),
        (zero, zero + START_ANGLE_VARIANCE, zero, zero, zero),
        (zero, zero, 0.25 * bend * bend + START_BEND_VARIANCE / secant2, zero, zero),
        (zero, zero, zero, START_Z_VARIANCE * secant2, zero),
        (zero, zero, zero, zero, START_ANGLE_VARIANCE * secant2),
    )
    return TrackState(hit[0], hit[1], hit[2], tx, ty, slope, bend), covariance


@kernel
def propagate(
    state: TrackState, covariance: tuple, x_to: float, y_to: float, here: Surface, there: Surface
) -> tuple:
    """To the closest approach to (x_to, y_to), in a field that changes linearly from `here` to `there`.

    With the direction t and its left n, the Lorentz force gives

        k = bend (p / pT) (Bz - slope B·t),        d slope / ds = -bend (p / pT)³ B·n.

    The step is a helix at the mean k. A k that changes linearly moves its end by (k₀ - k₁) s² / 12 to the left.
    """
    x, y, z, tx, ty, slope, bend = state
    outward, sideways = _radial(x, y, tx, ty)
    field_here = here.field_z - slope * (outward * here.field_r + tx * here.field_x + ty * here.field_y)
    field_there = there.field_z - slope * (outward * there.field_r + tx * there.field_x + ty * there.field_y)
    field_here = field_here + x * here.field_z_per_x + y * here.field_z_per_y
    field_there = field_there + x_to * there.field_z_per_x + y_to * there.field_z_per_y
    to_left = sideways * (here.field_r + there.field_r)
    to_left = to_left + tx * (here.field_y + there.field_y) - ty * (here.field_x + there.field_x)
    secant2 = 1.0 + slope * slope
    secant = math.sqrt(secant2)
    k_per_bend = 0.5 * secant * (field_here + field_there)
    k = bend * k_per_bend + 1e-12

    # Seen from the centre of the circle, in units of its radius, the target lies at the angle of the turn.
    forward = (x_to - x) * tx + (y_to - y) * ty
    left = (y_to - y) * tx - (x_to - x) * ty
    opposite = k * forward
    adjacent = 1.0 - k * left
    distance = math.sqrt(opposite * opposite + adjacent * adjacent)
    sine, cosine = opposite / distance, adjacent / distance
    s = math.atan2(opposite, adjacent) / k
    ahead = forward / distance
    aside = ahead * ahead / (1.0 + cosine + 1e-9)
    step = HelixStep(
        s, k, slope, sine, cosine, ahead, aside, (s - ahead) / k, k_per_bend, k * slope / secant2
    )

    slope_change = -0.5 * bend * secant * secant2 * to_left * s
    shift = k * aside + bend * secant * (field_here - field_there) * s * s / 12.0
    predicted = TrackState(
        x=x + ahead * tx - shift * ty,
        y=y + ahead * ty + shift * tx,
        z=z + s * (slope + 0.5 * slope_change),
        tx=cosine * tx - sine * ty,
        ty=cosine * ty + sine * tx,
        slope=slope + slope_change,
        bend=bend,
    )
    return predicted, _transport_rows(_transport_rows(covariance, step), step)


@kernel
def _update_one(
    correction: tuple, covariance: tuple, measurement: tuple, noise: float, weight: float
) -> tuple:
    """Filter one number. `measurement` = (a, b, m) says that a × offset + b × z is m, with the variance `noise`.

    Returns the summed correction of the state, the covariance, the residual's χ² and its variance.
    """
    a, b, measured = measurement
    row = covariance[OFFSET]
    cross = plus_five((a * row[0], a * row[1], a * row[2], a * row[3], a * row[4]), b, covariance[Z])  # C Hᵀ
    variance = a * cross[OFFSET] + b * cross[Z] + noise
    residual = measured - a * correction[OFFSET] - b * correction[Z]
    outlier_variance = residual * residual / OUTLIER_CHI2
    smooth_maximum = math.sqrt(variance * variance + outlier_variance * outlier_variance)
    precision = weight / smooth_maximum
    filtered = (
        plus_five(covariance[0], -precision * cross[0], cross),
        plus_five(covariance[1], -precision * cross[1], cross),
        plus_five(covariance[2], -precision * cross[2], cross),
        plus_five(covariance[3], -precision * cross[3], cross),
        plus_five(covariance[4], -precision * cross[4], cross),
    )
    return (
        plus_five(correction, precision * residual, cross),
        filtered,
        residual * residual / variance,
        variance,
    )


@kernel
def update(state: TrackState, covariance: tuple, hit: tuple, surface: Surface, weight: float) -> tuple:
    """Filter a hit, or with `weight` 0 ignore it.

    Returns the state, the covariance, the hit's χ², and the determinant of its residual's covariance.
    The hit measures (offset, z). It is split into two independent numbers, so that no matrix is inverted.
    """
    x, y, z, tx, ty, slope, bend = state
    offset = (hit[1] - y) * tx - (hit[0] - x) * ty
    rise = hit[2] - z

    # The sensor's two axes, each times its resolution, projected along the track onto (offset, z).
    outward, sideways = _radial(hit[0], hit[1], tx, ty)
    sigma_r = (1.0 - surface.barrel) * surface.sigma_v
    sigma_z = surface.barrel * surface.sigma_v
    u = outward * surface.sigma_u, slope * sideways * surface.sigma_u
    v = sigma_r * sideways, sigma_z - sigma_r * slope * outward

    # First the offset, and then z - regression × offset, whose error is independent of it.
    offset_noise = u[0] * u[0] + v[0] * v[0] + 1e-8
    regression = (u[0] * u[1] + v[0] * v[1]) / offset_noise
    area = u[0] * v[1] - u[1] * v[0]
    z_noise = area * area / offset_noise + 1e-8
    zero = 0.0 * slope
    correction, covariance, offset_chi2, offset_variance = _update_one(
        (zero, zero, zero, zero, zero), covariance, (1.0, 0.0, offset), offset_noise, weight
    )
    correction, covariance, z_chi2, z_variance = _update_one(
        correction, covariance, (-regression, 1.0, rise - regression * offset), z_noise, weight
    )

    turn = correction[AZIMUTH]
    norm = 1.0 / math.sqrt(1.0 + turn * turn)
    filtered = TrackState(
        x=x - correction[OFFSET] * ty,
        y=y + correction[OFFSET] * tx,
        z=z + correction[Z],
        tx=norm * (tx - turn * ty),
        ty=norm * (ty + turn * tx),
        slope=slope + correction[SLOPE],
        bend=bend + correction[BEND],
    )
    return filtered, covariance, offset_chi2 + z_chi2, offset_variance * z_variance


@kernel
def cross_material(
    state: TrackState,
    covariance: tuple,
    surface: Surface,
    seed_bend: float,
    bend_at_1_gev: float,
    mass2: float,
    weight: float,
) -> tuple:
    """Go back through a layer's material with m² = `mass2`, or with `weight` 0 do nothing.

    Over a path of L thicknesses, the direction scatters by θ₀² = scattering² L / (β p)², as in Highland's formula,
    and the momentum was higher by a share δ = energy_loss L / (β³ p), as in Bethe's, each without its logarithm.
    Where δ is large, the particle was faster within the layer, and the share is δ / (1 + easing δ).

    The filter's own momentum is wild for the first few hits, so p is its weighted mean with the seed's.
    """
    x, y, z, tx, ty, slope, bend = state
    seed_variance = (surface.seed_error * seed_bend) ** 2
    own_share = seed_variance / (seed_variance + abs(covariance[BEND][BEND]) + 1e-30)
    inverse_p = (seed_bend + own_share * (abs(bend) - seed_bend)) / bend_at_1_gev
    secant2 = 1.0 + slope * slope
    outward, _ = _radial(x, y, tx, ty)
    normal = surface.barrel * outward + (1.0 - surface.barrel) * slope
    path = 1.0 - surface.flat_share + surface.flat_share / math.sqrt(normal * normal / secant2 + GRAZING)
    inverse_beta2 = 1.0 + mass2 * inverse_p * inverse_p
    strength = weight * inverse_beta2 * inverse_p * path  # L / β² p
    azimuth_noise = surface.scattering * surface.scattering * strength * inverse_p * secant2
    slope_noise = azimuth_noise * secant2
    a, b, c, d, e = covariance
    b = (b[0], b[AZIMUTH] + azimuth_noise, b[2], b[3], b[4])
    e = (e[0], e[1], e[2], e[3], e[SLOPE] + slope_noise)
    loss = surface.energy_loss * strength * math.sqrt(inverse_beta2)
    eased = 1.0 + surface.easing * abs(loss)
    gain = 1.0 + loss / eased
    # A slower particle lost more, so the bend is better known before the loss than after it.
    steepness = 4.0 - 3.0 / inverse_beta2  # ∂ ln δ / ∂ ln bend
    derivative = (1.0 - steepness * loss / (eased * eased * gain)) / gain
    covariance = _with_scaled_bend((a, b, c, d, e), 1.0 + own_share * (derivative - 1.0))
    return TrackState(x, y, z, tx, ty, slope, bend / gain), covariance


@kernel
def _with_scaled_bend(covariance: tuple, factor: float) -> tuple:
    """The covariance after the bend's error is multiplied by `factor`."""
    a, b, c, d, e = covariance
    return (
        (a[0], a[1], factor * a[2], a[3], a[4]),
        (b[0], b[1], factor * b[2], b[3], b[4]),
        (factor * c[0], factor * c[1], factor * factor * c[2], factor * c[3], factor * c[4]),
        (d[0], d[1], factor * d[2], d[3], d[4]),
        (e[0], e[1], factor * e[2], e[3], e[4]),
    )


@kernel
def radiate(covariance: tuple, bend_sigma: float) -> tuple:
    """The covariance on the other side of a loss of energy that is only known to this much in the bend."""
    a, b, c, d, e = covariance
    return a, b, (c[0], c[1], c[BEND] + bend_sigma * bend_sigma, c[3], c[4]), d, e


@kernel
def perigee(state: TrackState, covariance: tuple, here: Surface) -> tuple:
    """(d0, z0, φ, slope, bend) at the closest approach to the z axis, and the covariance there."""
    zero = 0.0 * state.x
    # Only the central field.
    axis = Surface(zero, zero + 1.0, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
    state, covariance = propagate(state, covariance, zero, zero, here, axis)
    d0 = state.y * state.tx - state.x * state.ty
    return (d0, state.z, math.atan2(state.ty, state.tx), state.slope, state.bend), covariance
