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
    """Move points that are at or beyond the ball's rim back inside.

    Parameters
    ----------
    x, k
        Points (..., d), and the curvature.

    Returns
    -------
    Points (..., d). All others are as they were.

    Example
    -------
    >>> project(torch.tensor([2.0, 0.0]), -1.0)
    tensor([0.9960, 0.0000])
    """
    return x * scales.rim_scale(k * dot(x, x))


def conformal_factor(x: Tensor, k: Curvature) -> Tensor:
    """λ = 2 / (1 + κ‖x‖²): the length of a tangent vector at a point, over its Euclidean length.

    Parameters
    ----------
    x, k
        Points (..., d), and the curvature.

    Returns
    -------
    (..., 1).

    Example
    -------
    >>> conformal_factor(torch.tensor([0.5, 0.5]), -1.0)
    tensor([4.])
    """
    return 2 / (1 + k * dot(x, x)).clamp_min(torch.finfo(x.dtype).eps)


def add(x: Tensor, y: Tensor, k: Curvature) -> Tensor:
    """Möbius addition, x ⊕ y. It is x + y in flat space, and in general neither commutes nor associates.

    Parameters
    ----------
    x, y, k
        Points (..., d), and the curvature.

    Returns
    -------
    Points (..., d).

    Example
    -------
    >>> add(torch.tensor([0.5]), torch.tensor([0.5]), -1.0)  # as velocities add in relativity
    tensor([0.8000])
    """
    total = x + y
    of_total, of_x, _ = scales.addition_scales(k * dot(x, x), k * dot(y, y), k * dot(total, total))
    return of_total * total - of_x * x


def exp0(v: Tensor, k: Curvature) -> Tensor:
    """The exponential map at the origin: the point reached from there along a vector.

    Parameters
    ----------
    v, k
        Vectors (..., d) at the origin, and the curvature.

    Returns
    -------
    Points (..., d).

    Example
    -------
    >>> exp0(torch.tensor([1.0, 0.0]), -1.0)  # tanh 1
    tensor([0.7616, 0.0000])
    """
    return v * scales.exp_scale(k * dot(v, v))


def log0(x: Tensor, k: Curvature) -> Tensor:
    """The logarithmic map at the origin, which undoes `exp0`.

    Parameters
    ----------
    x, k
        Points (..., d), and the curvature.

    Returns
    -------
    The vectors (..., d) at the origin that lead to them.

    Example
    -------
    >>> log0(torch.tensor([1.0, 0.0]), 1.0)  # arctan 1
    tensor([0.7854, 0.0000])
    """
    return x * scales.log_scale(k * dot(x, x))


def scale(r: Tensor | float, x: Tensor, k: Curvature) -> Tensor:
    """r ⊗ x: the point r times as far from the origin, in the same direction.

    Parameters
    ----------
    r, x, k
        A number or (..., 1), points (..., d), and the curvature.

    Returns
    -------
    Points (..., d).

    Example
    -------
    >>> scale(2, torch.tensor([0.5]), -1.0)
    tensor([0.8000])
    """
    return exp0(r * log0(x, k), k)


def matvec(matrix: Tensor, x: Tensor, k: Curvature) -> Tensor:
    """M ⊗ x: a linear map, applied in the tangent space at the origin.

    Parameters
    ----------
    matrix, x, k
        (m, d), points (..., d), and the curvature.

    Returns
    -------
    Points (..., m).

    Example
    -------
    >>> matvec(torch.randn(2, 3), 0.1 * torch.randn(5, 3), -1.0).shape
    torch.Size([5, 2])
    """
    return exp0(log0(x, k) @ matrix.mT, k)


def exp(x: Tensor, v: Tensor, k: Curvature) -> Tensor:
    """The exponential map: the point reached from another along a vector.

    Parameters
    ----------
    x, v, k
        Points (..., d), vectors (..., d) at them, and the curvature.

    Returns
    -------
    Points (..., d).

    Example
    -------
    >>> moved = exp(torch.tensor([0.5, 0.0]), torch.tensor([0.0, 0.1]), -1.0)
    """
    return add(x, exp0(conformal_factor(x, k) / 2 * v, k), k)


def log(x: Tensor, y: Tensor, k: Curvature) -> Tensor:
    """The logarithmic map, which undoes `exp`.

    Parameters
    ----------
    x, y, k
        Points (..., d), and the curvature.

    Returns
    -------
    The vectors (..., d) at `x` that lead to `y`.

    Example
    -------
    >>> towards = log(torch.tensor([0.5, 0.0]), torch.tensor([0.0, 0.5]), -1.0)
    """
    return 2 / conformal_factor(x, k) * log0(add(-x, y, k), k)


def distance(x: Tensor, y: Tensor, k: Curvature) -> Tensor:
    """The length of the geodesic between points. In flat space it is 2‖x − y‖.

    Parameters
    ----------
    x, y, k
        Points (..., d), and the curvature.

    Returns
    -------
    (...). Its gradient is 0 where the points coincide.

    Example
    -------
    >>> distance(torch.tensor([1.0, 0.0]), torch.tensor([0.0, 1.0]), 1.0)  # a quarter of the equator
    tensor(1.5708)
    """
    gap = torch.linalg.vector_norm(y - x, dim=-1, keepdim=True)
    divisor = scales.addition_divisor(k * dot(x, x), k * dot(y, y), k * gap * gap)
    chord = gap * divisor.rsqrt()  # ‖−x ⊕ y‖
    return (2 * chord * scales.log_scale(k * chord * chord)).squeeze(-1)


def gyration(x: Tensor, y: Tensor, v: Tensor, k: Curvature) -> Tensor:
    """gyr[x, y] v: the rotation by which ⊕ fails to be associative (Ungar 2005, in closed form).

    Parameters
    ----------
    x, y, v, k
        Points (..., d), the vectors (..., d) to rotate, and the curvature.

    Returns
    -------
    Vectors (..., d), as long as `v`.

    Example
    -------
    >>> x, y, v = 0.2 * torch.randn(3, 2)
    >>> rotated = gyration(x, y, v, -1.0)
    """
    xx = k * dot(x, x)
    yy = k * dot(y, y)
    xy = k * dot(x, y)
    xv = k * dot(x, v)
    yv = k * dot(y, v)
    divisor = scales.addition_divisor(xx, yy, k * dot(x + y, x + y))
    return v + 2 * ((2 * xy * yv - xv * yy - yv) * x + (xv - yv * xx) * y) / divisor


def transport(x: Tensor, y: Tensor, v: Tensor, k: Curvature) -> Tensor:
    """Carry vectors parallel along the geodesic from `x` to `y`.

    Parameters
    ----------
    x, y, v, k
        Points (..., d), vectors (..., d) at `x`, and the curvature.

    Returns
    -------
    Vectors (..., d) at `y`.

    Example
    -------
    >>> x, y, v = 0.2 * torch.randn(3, 2)
    >>> at_y = transport(x, y, v, -1.0)
    """
    return gyration(y, -x, v, k) * (conformal_factor(x, k) / conformal_factor(y, k))


def midpoint(x: Tensor, weights: Tensor, k: Curvature) -> Tensor:
    """The gyro-midpoint, which in flat space is the weighted mean. On a sphere it also holds beyond the equator.

    Parameters
    ----------
    x, weights, k
        Points (..., n, d), their weights (..., n), which add up to 1, and the curvature.

    Returns
    -------
    Points (..., 1, d).

    Example
    -------
    >>> midpoint(torch.tensor([[0.0], [0.8]]), torch.tensor([0.5, 0.5]), -1.0)
    tensor([[0.5000]])
    """
    conformal = conformal_factor(x, k)
    shares = weights[..., None]
    total = (shares * (conformal * x)).sum(-2, keepdim=True)
    height = (shares * (conformal - 1)).sum(-2, keepdim=True)
    return total * scales.midpoint_scale(k * dot(total, total), height)
