"""The Kalman filter's steps: carry a state and its covariance to a target through the material, and filter a hit.

    carry    x ← f(x)               C ← F C Fᵀ + Q
    update   x ← x + K (m - H x)    C ← C - K H C,    K = C Hᵀ S⁻¹,    S = H C Hᵀ + V

For training, each step is also written to a `StepTape`.
"""

import math
from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.tracking.fit.kalman import plus_five
from gyrotrack.tracking.trajectories.apparatus import FIELD_TERMS, LearnedApparatus
from gyrotrack.tracking.trajectories.motion import (
    CURVATURE_PER_TESLA,
    FreeState,
    count_below,
    cross,
    dot,
    facing,
    field_at,
    field_terms,
    helix_step,
    path_around,
    plus,
    row_of,
    transported,
)

HIT, VERTEX, REFERENCE = range(3)  # what a track is carried to; the last is the perigee, or the plane
MAX_TURN_RAD = 0.45  # in one step
STEPS_ACROSS = 16  # the detector, at least, where there is a field
MAX_STEPS = 400  # to one target
MAX_TURNS = 4  # without a hit
GRAZING = 0.1  # the cosine of incidence is taken to be at least this
MAX_LOSS = 0.3  # of the momentum, in one step
MAX_RATIO = 1.5  # between the q/p that sets the energy loss and the steadier one that sets the scattering


class StepTape(NamedTuple):
    """A row for each step. Those that end at no hit have no `gain` and no `precision`."""

    jacobian: Array  # (4, 5)
    path: Array
    layer: Array  # at the step's end; -1 for none, and -2 for one that is crossed without a hit
    gap: Array
    noise: Array  # (3,) the variance of the angles from that layer and from the gap, and that of q/p
    per_loss: Array  # ∂ log(q/p) / ∂energy_loss
    slab: Array
    terms: Array  # (FIELD_TERMS,)
    per_field: Array  # (2, 3) ∂angles / ∂B, over q/p
    gain: Array  # (5, 2) K
    precision: Array  # (2, 2) S⁻¹
    residual: Array  # (2,)
    projection: Array  # (2, 3) from the axes of a hit's errors to u and v

    @classmethod
    def blank(cls, steps: int) -> "StepTape":
        shapes = (4, 5), (), (), (), (3,), (), (), (len(FIELD_TERMS),), (2, 3), (5, 2), (2, 2), (2,), (2, 3)
        kinds = (np.int64 if name in ("layer", "gap", "slab") else np.float64 for name in cls._fields)
        return cls(*(np.zeros((steps, *shape), kind) for shape, kind in zip(shapes, kinds, strict=True)))


class Estimate(NamedTuple):
    state: FreeState
    covariance: tuple
    inverse_p: float  # by which it scatters: steadier than the state's q/p, and there for a line too
    layer: int  # of its last hit
    row: int  # the tape's next


@kernel
def _depth(apparatus: LearnedApparatus, point: tuple, t: tuple) -> tuple:
    """The depth of a point, and how fast it grows along `t`."""
    if not apparatus.barrel:
        return point[2], t[2]
    radius = math.sqrt(point[0] * point[0] + point[1] * point[1]) + 1e-12
    return radius, (point[0] * t[0] + point[1] * t[1]) / radius


@kernel
def _path_to(
    apparatus: LearnedApparatus, state: FreeState, target: tuple, kind: int, sense: int, left: float
) -> float:
    """The path that remains, which in a barrel is on the turn nearest to `left`, or if that is 0, to the target."""
    rise, t_z = target[2] - state.point[2], state.t[2]
    if not apparatus.barrel:
        return rise / math.copysign(max(abs(t_z), 1e-6), t_z)
    path, turn = path_around(state, target, field_at(apparatus, state.point)[2])
    if kind == REFERENCE:
        return path
    if left != 0.0:
        path += turn * np.rint((left - path) / turn)
    elif abs(t_z) > 0.02:  # flatter, scattering hides which turn a z belongs to
        path += sense * turn * min(max(np.rint(sense * (rise / t_z - path) / turn), 0.0), MAX_TURNS)
    elif sense * path < -0.03 * turn:
        path += sense * turn
    return path * (1.0 - t_z * t_z) + rise * t_z


@kernel
def _with_noise(covariance: tuple, thin: float, thick: float, s: float, of_qop: float) -> tuple:
    """C + Q, for angles that scatter by the variance `thick` along the path `s`, and by `thin` at its end."""
    a, b, c, d, e = covariance
    offset, mixed, angle = thick * s * s / 3.0, thick * s / 2.0, thick + thin
    return (
        (a[0] + offset, a[1], a[2] + mixed, a[3], a[4]),
        (b[0], b[1] + offset, b[2], b[3] + mixed, b[4]),
        (c[0] + mixed, c[1], c[2] + angle, c[3], c[4]),
        (d[0], d[1] + mixed, d[2], d[3] + angle, d[4]),
        (e[0], e[1], e[2], e[3], e[4] + of_qop),
    )


@kernel
def _with_scaled_qop(covariance: tuple, factor: float) -> tuple:
    a, b, c, d, e = covariance
    return (
        (a[0], a[1], a[2], a[3], factor * a[4]),
        (b[0], b[1], b[2], b[3], factor * b[4]),
        (c[0], c[1], c[2], c[3], factor * c[4]),
        (d[0], d[1], d[2], d[3], factor * d[4]),
        (factor * e[0], factor * e[1], factor * e[2], factor * e[3], factor * factor * e[4]),
    )


@kernel
def _slowing(loss: float, inverse_beta2: float) -> float:
    """The factor on q/p, from the share `loss` of p that is lost to first order. It is negative against the flight.

    This is to second order, since a slow particle's loss grows as 1 / p⁴ on its way through the material.
    """
    change = loss / max(1.0 - (2.5 - 1.5 / inverse_beta2) * loss, 0.5)
    return 1.0 + min(max(change, -MAX_LOSS), MAX_LOSS)


@kernel
def _slowing_at(ratio: float, loss: float, inverse_beta2: float) -> float:
    """`_slowing`, had 1 / p been `ratio` times as large."""
    changed = 1.0 + (inverse_beta2 - 1.0) * ratio * ratio
    return _slowing(loss * ratio * (changed / inverse_beta2) ** 1.5, changed)


@kernel
def carry(
    apparatus: LearnedApparatus,
    estimate: Estimate,
    target: tuple,
    kind: int,
    layer: int,
    sense: int,
    mass2: float,
    is_final: bool,
    tape: StepTape,
    tape_end: int,
) -> tuple:
    """The estimate at a target of some `kind`, in or next to `layer`, and whether it got there.

    `sense` is 1 along the flight and -1 against it. Steps end at each layer on the way. Material scatters as
    1 / (βp)², as in Highland's formula, and takes energy as 1 / β², as in Bethe's, each without its logarithm.
    """
    state, covariance, inverse_p, crossing, row = estimate
    onward = 1 if layer > crossing else -1
    crossing += onward
    bends = apparatus.usual_qop > 0.0
    left: float = np.float64(0)
    for _ in range(MAX_STEPS):
        left = _path_to(apparatus, state, target, kind, sense, left)
        s = left
        depth, climb = _depth(apparatus, state.point, state.t)
        at = layer if kind == HIT else -1
        if (layer - crossing) * onward > 0 and onward * climb * left > 0.0:
            to_layer = max(onward * (apparatus.places[crossing] - depth), 0.0) / abs(climb)
            if to_layer < abs(left):
                s, at = math.copysign(to_layer, left), -2
        field = (np.float64(0), np.float64(0), np.float64(0))
        rate: float = np.float64(0)
        if bends:
            field = field_at(apparatus, plus(state.point, s / 2.0, state.t))
            rate = CURVATURE_PER_TESLA * abs(state.qop) * math.sqrt(dot(field, field))
            parts = np.ceil(abs(s) * max(rate / MAX_TURN_RAD, STEPS_ACROSS / apparatus.size_mm))
            if parts > 1.0:
                s, at = s / parts, -1
                field = field_at(apparatus, plus(state.point, s / 2.0, state.t))
        middle = plus(state.point, s / 2.0, state.t)
        state, jacobian = helix_step(state, s, field)

        gap = count_below(apparatus.places, _depth(apparatus, middle, state.t)[0])
        thick = apparatus.density[gap] * max(sense * s, 0.0)
        thin: float = np.float64(0)
        if at >= 0:
            thin = apparatus.thickness[at]
        elif at == -2:
            thin = apparatus.unseen * apparatus.thickness[crossing] if sense * s >= 0.0 else 0.0
            crossing += onward
        thin /= max(abs(_depth(apparatus, state.point, state.t)[1]), GRAZING)
        inverse_beta2 = 1.0 + mass2 * inverse_p * inverse_p
        weight = inverse_beta2 * inverse_p * inverse_p
        per_loss = sense * (thin + thick) * inverse_beta2 * math.sqrt(weight)
        of_qop = apparatus.straggling * (thin + thick) * inverse_beta2 * weight * inverse_p * inverse_p
        covariance = _with_noise(transported(covariance, jacobian), thin * weight, thick * weight, s, of_qop)
        if row < tape_end:
            _record_step(tape, row, jacobian, s, state, field_terms(apparatus, middle))
            tape.layer[row], tape.gap[row], tape.per_loss[row] = at, gap, per_loss
            tape.noise[row, 0], tape.noise[row, 1], tape.noise[row, 2] = thin * weight, thick * weight, of_qop
        row += 1
        loss = apparatus.energy_loss * per_loss
        slowing = of_state = _slowing(loss, inverse_beta2)
        if is_final and bends:
            # The state's own q/p sets its loss. A slower particle lost more, which narrows its error before that.
            ratio = min(max(abs(state.qop) / inverse_p, 1.0 / MAX_RATIO), MAX_RATIO)
            of_state = _slowing_at(ratio, loss, inverse_beta2)
            derivative = (1.01 * _slowing_at(1.01 * ratio, loss, inverse_beta2) - of_state) / 0.01
            covariance = _with_scaled_qop(covariance, derivative)
        state = FreeState(state.point, state.t, state.u, state.v, state.qop * of_state)
        inverse_p *= min(slowing, 1.0)  # along the flight, a guess that is too soft would run away

        # A hit is projected along the track, so it is enough to end near it. The other targets are met exactly.
        if s == left and (kind == HIT or abs(rate * s) < 1e-3):
            return Estimate(state, covariance, inverse_p, layer, row), True
        left = left - s + 1e-30
    return estimate, False


@kernel
def _record_step(tape: StepTape, row: int, jacobian: tuple, s: float, state: FreeState, where: tuple) -> None:
    tape.path[row] = s
    tape.slab[row], terms = where
    for k in range(len(terms)):
        tape.terms[row, k] = terms[k]
    for i in range(4):
        for k in range(5):
            tape.jacobian[row, i, k] = jacobian[i][k]
    for k in range(3):
        tape.per_field[row, 0, k] = -CURVATURE_PER_TESLA * s * state.v[k]
        tape.per_field[row, 1, k] = CURVATURE_PER_TESLA * s * state.u[k]
    for i in range(2):  # a rejected hit may have written here
        tape.precision[row, i, 0] = tape.precision[row, i, 1] = 0.0
        for k in range(5):
            tape.gain[row, k, i] = 0.0


@kernel
def _in_axes_of_errors(apparatus: LearnedApparatus, hit: tuple, w: tuple) -> tuple:
    if not apparatus.barrel:
        return w
    radius = math.sqrt(hit[0] * hit[0] + hit[1] * hit[1]) + 1e-12
    return cross(hit, w)[2] / radius, (hit[0] * w[0] + hit[1] * w[1]) / radius, w[2]


@kernel
def _quadratic(a: tuple, matrix: Array, b: tuple) -> float:
    return dot(a, (dot(row_of(matrix, 0), b), dot(row_of(matrix, 1), b), dot(row_of(matrix, 2), b)))


@kernel
def update(
    apparatus: LearnedApparatus, estimate: Estimate, hit: tuple, tape: StepTape, tape_end: int
) -> tuple:
    """The estimate with a hit that it has been carried to, the hit's χ², and the determinant of S."""
    state, covariance, inverse_p, layer, row = estimate
    miss = plus(hit, -1.0, state.point)
    miss_u, miss_v = dot(miss, state.u), dot(miss, state.v)
    u, v = _in_axes_of_errors(apparatus, hit, state.u), _in_axes_of_errors(apparatus, hit, state.v)
    errors = apparatus.errors[layer]
    a, b = covariance[0], covariance[1]
    s_uu = a[0] + _quadratic(u, errors, u)
    s_uv = a[1] + _quadratic(u, errors, v)
    s_vv = b[1] + _quadratic(v, errors, v)
    determinant = max(s_uu * s_vv - s_uv * s_uv, 1e-14 * s_uu * s_vv)
    w_uu, w_uv, w_vv = s_vv / determinant, -s_uv / determinant, s_uu / determinant
    zero = np.float64(0)
    none = (zero, zero, zero, zero, zero)
    gain_u = plus_five(plus_five(none, w_uu, a), w_uv, b)
    gain_v = plus_five(plus_five(none, w_uv, a), w_vv, b)
    change = plus_five(plus_five(none, miss_u, gain_u), miss_v, gain_v)
    covariance = (
        plus_five(plus_five(covariance[0], -a[0], gain_u), -b[0], gain_v),
        plus_five(plus_five(covariance[1], -a[1], gain_u), -b[1], gain_v),
        plus_five(plus_five(covariance[2], -a[2], gain_u), -b[2], gain_v),
        plus_five(plus_five(covariance[3], -a[3], gain_u), -b[3], gain_v),
        plus_five(plus_five(covariance[4], -a[4], gain_u), -b[4], gain_v),
    )
    point = plus(plus(state.point, change[0], state.u), change[1], state.v)
    direction = plus(plus(state.t, change[2], state.u), change[3], state.v)
    state = facing(point, direction, state.u, state.qop + change[4])
    if 0 < row <= tape_end:
        last = row - 1
        tape.precision[last, 0, 0], tape.precision[last, 0, 1] = w_uu, w_uv
        tape.precision[last, 1, 0], tape.precision[last, 1, 1] = w_uv, w_vv
        tape.residual[last, 0], tape.residual[last, 1] = miss_u, miss_v
        for k in range(5):
            tape.gain[last, k, 0], tape.gain[last, k, 1] = gain_u[k], gain_v[k]
        for k in range(3):
            tape.projection[last, 0, k], tape.projection[last, 1, k] = u[k], v[k]
    chi2 = w_uu * miss_u * miss_u + 2.0 * w_uv * miss_u * miss_v + w_vv * miss_v * miss_v
    return Estimate(state, covariance, inverse_p, layer, row), chi2, determinant
