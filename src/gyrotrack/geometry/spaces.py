"""Spaces as modules: they own a curvature, which can be learnt, saved and copied like any weight.

A `stack` such as (10,) makes that many independent copies, which take inputs of shape (*stack, n, d).
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from gyrotrack.geometry import scales, stereographic
from gyrotrack.geometry.signature import Signature
from gyrotrack.geometry.stereographic import dot

Stack = tuple[int, ...]


def vector_shape(stack: Stack, width: int) -> tuple[int, ...]:
    """The shape of one vector per copy, such that it broadcasts against the inputs."""
    return (*stack, 1, width) if stack else (width,)


class Space(nn.Module):
    """A space of constant curvature. A learnable curvature is free to change sign.

    With a fixed curvature of 0 it is `flat`, and layers skip the geometry. It is `spherical` if it starts so.

    Parameters
    ----------
    curvature
        κ at the start: negative for the Poincaré ball, and positive for the sphere.
    learnable
        Whether it is a parameter.
    stack
        The shape of a stack of independent copies. Layers on this space are then such stacks too.

    Example
    -------
    >>> ball = Space(-1.0)
    >>> points = ball.exp0(torch.randn(8, 3))
    """

    curvature: Tensor

    def __init__(self, curvature: float, learnable: bool = True, stack: Stack = ()) -> None:
        super().__init__()
        self.flat = curvature == 0 and not learnable
        self.spherical = curvature > 0
        self.stack = stack
        value = torch.full(vector_shape(stack, 1), float(curvature))
        self.curvature = nn.Parameter(value) if learnable else nn.Buffer(value)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Each layer on this space lists its curvature. The repeats are copies, as safetensors demands."""
        is_repeat = any(
            isinstance(value, Tensor) and value.data_ptr() == self.curvature.data_ptr()
            for name, value in destination.items()
            if name.endswith("curvature")
        )
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if is_repeat and not keep_vars:
            destination[prefix + "curvature"] = self.curvature.detach().clone()

    def exp0(self, v: Tensor) -> Tensor:
        """Vectors at the origin (..., d) → points (..., d)."""
        return v if self.flat else stereographic.exp0(v, self.curvature)

    def log0(self, x: Tensor) -> Tensor:
        """Points (..., d) → vectors at the origin (..., d)."""
        return x if self.flat else stereographic.log0(x, self.curvature)

    def fold(self, v: Tensor) -> Tensor:
        """log₀(exp₀ v), without the round trip."""
        return v if self.flat else v * scales.fold_scale(self.curvature * dot(v, v))

    def moments(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors at the origin (..., d) → the two terms, (..., d) and (..., 1), that `midpoint` needs averaged."""
        stretch, height = scales.moment_scales(dot(v, v), self.curvature)
        return stretch * v, height

    def midpoint(self, total: Tensor, height: Tensor) -> Tensor:
        """The vector at the origin that leads to the gyro-midpoint, from weighted means of `moments`."""
        return total * scales.midpoint_log_scale(dot(total, total), height, self.curvature)


class Points(nn.Module):
    """Learnable points, which `RiemannianAdam` moves along geodesics.

    Parameters
    ----------
    space
        Where they lie.
    coordinates
        (..., d), at the start. Any beyond a ball's rim are moved inside.

    Example
    -------
    >>> table = Points(Space(-1.0), 0.1 * torch.randn(100, 2))
    >>> embedded = table.coordinates[torch.tensor([3, 7])]
    """

    def __init__(self, space: Space, coordinates: Tensor) -> None:
        super().__init__()
        self.space = space
        self.coordinates = nn.Parameter(stereographic.project(coordinates, space.curvature).detach())
        _all_points.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _all_points.add(self)  # a copy is made without `__init__`


# A bare parameter cannot say which space it lies in: copying or loading a model would lose any mark on it.
_all_points: WeakSet[Points] = WeakSet()


def curved_spaces_of(parameters: Iterable[Tensor]) -> dict[Tensor, Space]:
    """The space of each of `parameters` that is the coordinates of some `Points`, unless it is flat."""
    wanted = set(parameters)
    return {
        points.coordinates: points.space
        for points in list(_all_points)
        if points.coordinates in wanted and not points.space.flat
    }


class Product(nn.Module):
    """A product of spaces. Points and vectors are (..., d), with the factors' coordinates side by side.

    Its methods are the functions of the same names, applied factor by factor. Iterating gives its spaces.

    Parameters
    ----------
    signature
        Such as `H4xS2xR2`. H starts at κ = −1.2 and S at κ = 1, doubled for each repeat of a kind.
    learnable, stack
        As for `Space`. R factors stay flat.

    Example
    -------
    >>> product = Product("H4xS2xR2")
    >>> x, y = product.exp0(0.3 * torch.randn(2, 10, 8))
    >>> product.distance(x, y).shape
    torch.Size([10])
    """

    def __init__(self, signature: str | Signature, learnable: bool = True, stack: Stack = ()) -> None:
        super().__init__()
        self.signature = Signature.parse(signature) if isinstance(signature, str) else signature
        curvatures = self.signature.initial_curvatures
        self.spaces = nn.ModuleList(Space(k, learnable and k != 0, stack) for k in curvatures)

    def __iter__(self) -> Iterator[Space]:
        return (space for space in self.spaces if isinstance(space, Space))

    def split(self, x: Tensor) -> list[Tensor]:
        """Each factor's coordinates."""
        return list(x.split(self.signature.dimensions, -1))

    def _each(self, operation: Callable[..., Tensor], *operands: Tensor) -> list[Tensor]:
        by_factor = zip(self, *map(self.split, operands), strict=True)
        return [operation(*parts, space.curvature) for space, *parts in by_factor]

    def exp0(self, v: Tensor) -> Tensor:
        return torch.cat(self._each(stereographic.exp0, v), -1)

    def log0(self, x: Tensor) -> Tensor:
        return torch.cat(self._each(stereographic.log0, x), -1)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return torch.cat(self._each(stereographic.exp, x, v), -1)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat(self._each(stereographic.log, x, y), -1)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat(self._each(stereographic.add, x, y), -1)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return torch.cat(self._each(stereographic.transport, x, y, v), -1)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """(...): the factors' distances, added in quadrature."""
        return torch.linalg.vector_norm(torch.stack(self._each(stereographic.distance, x, y), -1), dim=-1)
