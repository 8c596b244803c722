"""The scalars that κ-stereographic maps multiply vectors by.

Every map at the origin rescales a vector by a function of t = κ‖x‖² alone. Each function here is one smooth
expression for all signs of κ, so values and gradients pass through κ = 0 and ‖x‖ = 0 with no special case.
They use arithmetic and a few tensor methods only, which lets the fused loops run the same source.
A name such as `zb` is the dot product z · b.
"""

import math
from dataclasses import dataclass

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError

Rational = tuple[tuple[float, ...], tuple[float, ...]]  # coefficients, highest power first


def _convergent(numerators: list[int]) -> Rational:
    """1 / (1 + a₁t / (3 + a₂t / (5 + …))) as a ratio of polynomials in t.

    With each a = −1 it is Lambert's fraction for tan(√t) / √t, and with aₙ = n² Gauss's for arctan(√t) / √t.
    """
    top = Polynomial([1.0])
    bottom = Polynomial([2.0 * len(numerators) + 1])
    for n in range(len(numerators), 0, -1):
        top, bottom = bottom, (2 * n - 1) * bottom + Polynomial([0, numerators[n - 1]]) * top
    return tuple((top.coef[::-1] / top.coef[0]).tolist()), tuple((bottom.coef[::-1] / top.coef[0]).tolist())


@dataclass(frozen=True)
class _Precision:
    margin: float  # points stay this share of the radius from the rim, and this angle from the far pole
    rounding: float
    halvings: int  # of the angle, before the arctangent's continued fraction
    tangent: Rational
    arctangent: Rational


def _precision(margin: float, rounding: float, halvings: int, depth: int) -> _Precision:
    squares = [n * n for n in range(1, depth + 1)]
    return _Precision(margin, rounding, halvings, _convergent([-1] * depth), _convergent(squares))


# The margins are geoopt's. The depths are the least that reach the type's rounding error within them.
_PRECISIONS = {
    torch.float32: _precision(margin=4e-3, rounding=2e-7, halvings=2, depth=8),
    torch.float64: _precision(margin=1e-5, rounding=1e-15, halvings=4, depth=18),
}


def _precision_of(t: Tensor) -> _Precision:
    if t.dtype not in _PRECISIONS:  # half precision cannot tell the margin from the rim
        raise GyrotrackError(f"curved spaces need float32 or float64, not {t.dtype}")
    return _PRECISIONS[t.dtype]


def polynomial(coefficients: tuple[float, ...], t: Tensor) -> Tensor:
    """Horner's rule, for two or more coefficients with the highest power first."""
    value = coefficients[0] * t + coefficients[1]
    for coefficient in coefficients[2:]:
        value = value * t + coefficient
    return value


def fold_scale(t: Tensor) -> Tensor:
    """log₀(exp₀ v) / v. It is 1, until v stops at the ball's rim or wraps at the sphere's far pole."""
    margin = _precision_of(t).margin
    rim = 0.5 * math.log(2 / margin - 1)  # artanh(1 − margin)
    pole = math.pi / 2 - margin
    angle = t.abs().clamp_min(1.0).sqrt()  # nothing folds below 1, and the root stays smooth at 0
    wrapped = (angle - math.pi * (angle * (1 / math.pi)).round()).clamp_min(-pole).clamp_max(pole)
    return wrapped.where(t > 0, angle.clamp_max(rim)) / angle


def exp_scale(t: Tensor) -> Tensor:
    """exp₀(v) / v: tan(√t) / √t, which is tanh(√−t) / √−t below zero."""
    top, bottom = _precision_of(t).tangent
    fold = fold_scale(t)
    t = t * fold * fold
    return fold * polynomial(top, t) / polynomial(bottom, t)


def log_scale(t: Tensor) -> Tensor:
    """log₀(x) / x: arctan(√t) / √t, which is artanh(√−t) / √−t below zero."""
    precision = _precision_of(t)
    t = t.clamp_min(precision.rounding - 1)
    adjacent = 1 + (1 + t).sqrt()  # each step halves the angle arctan(√t / adjacent)
    for _ in range(precision.halvings - 1):
        adjacent = adjacent + (adjacent * adjacent + t).sqrt()
    top, bottom = precision.arctangent
    t = t / (adjacent * adjacent)
    return 2**precision.halvings * polynomial(top, t) / (polynomial(bottom, t) * adjacent)


def rim_scale(t: Tensor) -> Tensor:
    """The factor that brings a point back inside the ball's margin; 1 for any other point."""
    return 1 / (t * (-1 / (1 - _precision_of(t).margin) ** 2)).clamp_min(1.0).sqrt()


def addition_divisor(first: Tensor, second: Tensor, total: Tensor) -> Tensor:
    """The denominator of x ⊕ y, from the t of x, y and x + y. In this form nothing cancels near the rim."""
    return ((1 + first) * (1 + second) - total).clamp_min(_precision_of(total).margin ** 2)


def addition_scales(first: Tensor, second: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(a, c, t of the result), where x ⊕ y = a (x + y) − c x, from the t of x, y and x + y."""
    inverse = 1 / addition_divisor(first, second, total)
    t = total * inverse
    inside = rim_scale(t)
    return inside * inverse * (1 + first), inside * t, inside * inside * t


def affine_scales(zz: Tensor, zb: Tensor, bb: Tensor, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(α, β, t of the result), where exp₀(z) ⊕ b = α z + β b, from the three dot products."""
    stretch = exp_scale(k * zz)
    xx = stretch * stretch * zz
    a, c, t = addition_scales(k * xx, k * bb, k * (xx + 2 * stretch * zb + bb).clamp_min(0.0))
    return stretch * (a - c), a, t


def point_scales(vv: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """(exp₀(v) / v, t of that point), from ‖v‖²."""
    stretch = exp_scale(k * vv)
    return stretch, k * vv * stretch * stretch


def squared_distance(gap: Tensor, first: Tensor, second: Tensor, k: Tensor) -> Tensor:
    """The square of the geodesic's length, from ‖x − y‖² and the t of x and y. It is smooth where x = y."""
    chord = gap / addition_divisor(first, second, k * gap)  # ‖−x ⊕ y‖²
    stretch = log_scale(k * chord)
    return 4 * chord * stretch * stretch


def moment_scales(vv: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """(λx / v, λ − 1) at x = exp₀(v): the point on the hyperboloid or sphere, where a midpoint is a mean."""
    stretch, t = point_scales(vv, k)
    conformal = 2 / (1 + t)
    return conformal * stretch, conformal - 1


def midpoint_scale(t: Tensor, height: Tensor) -> Tensor:
    """The gyro-midpoint over s, from the t of s = Σ w λx and height = Σ w (λ − 1), for weights that sum to 1.

    This is Ungar's ½ ⊗ (s / height), in a form that also holds beyond a sphere's equator, where height < 0.
    """
    least = _precision_of(t).margin ** 2
    return 1 / (height + (height * height + t).clamp_min(least).sqrt()).clamp_min(least)


def midpoint_log_scale(ss: Tensor, height: Tensor, k: Tensor) -> Tensor:
    """log₀(midpoint) / s, from ‖s‖²."""
    scale = midpoint_scale(k * ss, height)
    return scale * log_scale(k * ss * scale * scale)
