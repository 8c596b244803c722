"""Gyrovector operations in the κ-stereographic model (Bachmann, Bécigneul and Ganea 2020).

Points x, y and tangent vectors u, v are (..., d) and broadcast together. The curvature `k` is a number, or a
tensor that broadcasts against (..., 1): below 0 for the Poincaré ball, and above it for the sphere.
"""

import torch
from torch import Tensor

from gyrotrack.geometry import scales

Curvature = Tensor | float


def dot(u: Tensor, v: Tensor) -> Tensor:
    """(..., 1): the Euclidean product."""
    return (u * v).sum(-1, keepdim=True)


def project(x: Tensor, k: Curvature) -> Tensor:
    """`x`, moved back inside if it is at or beyond the ball's rim."""
    return x * scales.rim_scale(k * dot(x, x))


def conformal_factor(x: Tensor, k: Curvature) -> Tensor:
    """(..., 1): λ, the length of a tangent vector at `x` over its Euclidean length."""
    return 2 / (1 + k * dot(x, x)).clamp_min(torch.finfo(x.dtype).eps)


def add(x: Tensor, y: Tensor, k: Curvature) -> Tensor:
    """x ⊕ y."""
    total = x + y
    a, c, _ = scales.addition_scales(k * dot(x, x), k * dot(y, y), k * dot(total, total))
    return a * total - c * x


def exp0(v: Tensor, k: Curvature) -> Tensor:
    """The point reached from the origin along `v`."""
    return v * scales.exp_scale(k * dot(v, v))


def log0(x: Tensor, k: Curvature) -> Tensor:
    """The vector at the origin that leads to `x`."""
    return x * scales.log_scale(k * dot(x, x))


def scale(r: Tensor | float, x: Tensor, k: Curvature) -> Tensor:
    """r ⊗ x, for a number or (..., 1)."""
    return exp0(r * log0(x, k), k)


def matvec(matrix: Tensor, x: Tensor, k: Curvature) -> Tensor:
    """M ⊗ x: (m, d) and (..., d) → (..., m)."""
    return exp0(log0(x, k) @ matrix.mT, k)


def exp(x: Tensor, v: Tensor, k: Curvature) -> Tensor:
    """The point reached from `x` along `v`."""
    return add(x, exp0(conformal_factor(x, k) / 2 * v, k), k)


def log(x: Tensor, y: Tensor, k: Curvature) -> Tensor:
    """The vector at `x` that leads to `y`."""
    return 2 / conformal_factor(x, k) * log0(add(-x, y, k), k)


def distance(x: Tensor, y: Tensor, k: Curvature) -> Tensor:
    """(...): the length of the geodesic. Its gradient is 0 where the points coincide."""
    gap = torch.linalg.vector_norm(y - x, dim=-1, keepdim=True)
    divisor = scales.addition_divisor(k * dot(x, x), k * dot(y, y), k * gap * gap)
    chord = gap * divisor.rsqrt()  # ‖−x ⊕ y‖
    return (2 * chord * scales.log_scale(k * chord * chord)).squeeze(-1)


def gyration(x: Tensor, y: Tensor, v: Tensor, k: Curvature) -> Tensor:
    """gyr[x, y] v: the rotation by which ⊕ fails to be associative (Ungar 2005, in closed form)."""
    xx, yy, xy, xv, yv = (k * dot(a, b) for a, b in ((x, x), (y, y), (x, y), (x, v), (y, v)))
    divisor = scales.addition_divisor(xx, yy, k * dot(x + y, x + y))
    return v + 2 * ((2 * xy * yv - xv * yy - yv) * x + (xv - yv * xx) * y) / divisor


def transport(x: Tensor, y: Tensor, v: Tensor, k: Curvature) -> Tensor:
    """`v` at `x`, carried parallel along the geodesic to `y`."""
    return gyration(y, -x, v, k) * (conformal_factor(x, k) / conformal_factor(y, k))


def midpoint(x: Tensor, weights: Tensor, k: Curvature) -> Tensor:
    """The gyro-midpoint of points (..., n, d), with weights (..., n) that sum to 1: (..., 1, d)."""
    conformal, weights = conformal_factor(x, k), weights[..., None]
    total, height = ((weights * each).sum(-2, keepdim=True) for each in (conformal * x, conformal - 1))
    return total * scales.midpoint_scale(k * dot(total, total), height)
