"""One step of a track through the field, with its Jacobian.

A state carries two unit vectors u and v across its direction t, which turn with it. Its errors are five numbers:
the offsets along u and v, the angles towards u and v, and q/p. No direction is special in these, so the same
equations serve a line, a dipole's bend and a looper. Vectors and matrices are tuples, in double precision.
"""

import math
from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.tracking.fit.kalman import plus_five
from gyrotrack.tracking.trajectories.apparatus import LearnedApparatus

CURVATURE_PER_TESLA = 0.299792458e-3  # 1 / mm, at 1 GeV
FIELD_REACH = 1.2  # the polynomials are held constant beyond this many half-widths


class FreeState(NamedTuple):
    point: tuple
    t: tuple
    u: tuple
    v: tuple
    qop: float


@kernel
def dot(a: tuple, b: tuple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: tuple, b: tuple) -> tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def plus(a: tuple, factor: float, b: tuple) -> tuple:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@kernel
def times(factor: float, a: tuple) -> tuple:
    return factor * a[0], factor * a[1], factor * a[2]


@kernel
def row_of(table: Array, row: int) -> tuple:
    return table[row, 0], table[row, 1], table[row, 2]


@kernel
def facing(point: tuple, direction: tuple, near_u: tuple, qop: float) -> FreeState:
    """The state along `direction` whose u is nearest to `near_u`."""
    t = times(1.0 / math.sqrt(dot(direction, direction)), direction)
    u = plus(near_u, -dot(near_u, t), t)
    u = times(1.0 / math.sqrt(dot(u, u)), u)
    return FreeState(point, t, u, cross(t, u), qop)


@kernel
def count_below(rising: Array, value: float) -> int:
    low = 0
    high = len(rising)
    while low < high:
        middle = (low + high) >> 1
        if rising[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def field_terms(apparatus: LearnedApparatus, point: tuple) -> tuple:
    """The slab of a point, and the values there of the `FIELD_TERMS`."""
    edges = apparatus.edges
    slab = min(max(count_below(edges, point[2]) - 1, 0), len(edges) - 2)
    z = (2.0 * point[2] - edges[slab] - edges[slab + 1]) / (edges[slab + 1] - edges[slab])
    z = min(max(z, -FIELD_REACH), FIELD_REACH)
    x = min(max(point[0] / apparatus.width_mm, -FIELD_REACH), FIELD_REACH)
    y = min(max(point[1] / apparatus.width_mm, -FIELD_REACH), FIELD_REACH)
    return slab, (np.float64(1), z, x, y, z * z, x * x, y * y, x * z, y * z)


@kernel
def field_at(apparatus: LearnedApparatus, point: tuple) -> tuple:
    slab, terms = field_terms(apparatus, point)
    x = y = z = np.float64(0)
    for k in range(len(terms)):
        x += terms[k] * apparatus.field[slab, k, 0]
        y += terms[k] * apparatus.field[slab, k, 1]
        z += terms[k] * apparatus.field[slab, k, 2]
    return x, y, z


@kernel
def _series(w: tuple, turn: tuple, plain: float, once: float, twice: float) -> tuple:
    """plain × w + once × (turn × w) + twice × turn × (turn × w)"""
    across = cross(turn, w)
    return plus(plus(times(plain, w), once, across), twice, cross(turn, across))


@kernel
def _components(axis: tuple, moves: tuple) -> tuple:
    return (
        dot(axis, moves[0]),
        dot(axis, moves[1]),
        dot(axis, moves[2]),
        dot(axis, moves[3]),
        dot(axis, moves[4]),
    )


@kernel
def helix_step(state: FreeState, s: float, field: tuple) -> tuple:
    """The state after a path `s` in a uniform field, and the first four rows of the Jacobian. q/p stays.

    dt/ds = ω × t with ω = -c (q/p) B, so t, u and v rotate by the vector ω s (Rodrigues' formula), and the point
    moves by the integral of t. The series in α = |ω s| hold to 1e-8 up to half a radian. A neighbouring track that
    ends a distance d ahead is taken back by d, which turns it by -d ω × t.
    """
    omega = times(-CURVATURE_PER_TESLA * state.qop, field)
    turn = times(s, omega)
    a2 = dot(turn, turn)
    lag = (1.0 - a2 / 20.0 * (1.0 - a2 / 42.0 * (1.0 - a2 / 72.0))) / 6.0  # (α - sin α) / α³
    aside = (1.0 - a2 / 12.0 * (1.0 - a2 / 30.0 * (1.0 - a2 / 56.0))) / 2.0  # (1 - cos α) / α²
    ahead = 1.0 - a2 * lag  # sin α / α
    t = _series(state.t, turn, 1.0, ahead, aside)
    u = _series(state.u, turn, 1.0, ahead, aside)
    v = cross(t, u)
    point = plus(state.point, s, _series(state.t, turn, 1.0, aside, lag))

    bend = CURVATURE_PER_TESLA * s
    moves = (  # of the end point, for a unit of each error
        state.u,
        state.v,
        _series(state.u, turn, s, s * aside, s * lag),
        _series(state.v, turn, s, s * aside, s * lag),
        _series(
            times(bend * s, cross(state.t, field)),
            turn,
            0.5,
            (1.0 - a2 / 10.0) / 3.0,
            (1.0 - a2 / 18.0) / 8.0,
        ),
    )
    along = _components(t, moves)
    zero, one = np.float64(0), np.float64(1)
    jacobian = (
        _components(u, moves),
        _components(v, moves),
        plus_five((zero, zero, one, zero, -bend * dot(field, v)), -dot(omega, v), along),
        plus_five((zero, zero, zero, one, bend * dot(field, u)), dot(omega, u), along),
    )
    return FreeState(point, t, u, v, state.qop), jacobian


@kernel
def _dot_five(a: tuple, b: tuple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4]


@kernel
def _products(matrix: tuple, row: tuple) -> tuple:
    return (
        _dot_five(matrix[0], row),
        _dot_five(matrix[1], row),
        _dot_five(matrix[2], row),
        _dot_five(matrix[3], row),
        _dot_five(matrix[4], row),
    )


@kernel
def transported(covariance: tuple, jacobian: tuple) -> tuple:
    """F C Fᵀ, where F is `jacobian` with a fifth row that keeps q/p."""
    a, b, c, d = jacobian
    ca, cb = _products(covariance, a), _products(covariance, b)
    cc, cd = _products(covariance, c), _products(covariance, d)
    ab, ac, ad = _dot_five(a, cb), _dot_five(a, cc), _dot_five(a, cd)
    bc, bd, dc = _dot_five(b, cc), _dot_five(b, cd), _dot_five(c, cd)
    return (
        (_dot_five(a, ca), ab, ac, ad, ca[4]),
        (ab, _dot_five(b, cb), bc, bd, cb[4]),
        (ac, bc, _dot_five(c, cc), dc, cc[4]),
        (ad, bd, dc, _dot_five(d, cd), cd[4]),
        (ca[4], cb[4], cc[4], cd[4], covariance[4][4]),
    )


@kernel
def path_around(state: FreeState, target: tuple, field_z: float) -> tuple:
    """The path to the nearest closest approach to `target` as seen along z, and the path of a whole turn."""
    t = state.t
    flat2 = t[0] * t[0] + t[1] * t[1] + 1e-12
    omega = -CURVATURE_PER_TESLA * state.qop * field_z
    omega = math.copysign(max(abs(omega), 1e-15), omega)
    x, y = target[0] - state.point[0], target[1] - state.point[1]
    angle = math.atan2(omega * (x * t[0] + y * t[1]), flat2 - omega * (y * t[0] - x * t[1]))
    return angle / omega, 2.0 * math.pi / abs(omega)
