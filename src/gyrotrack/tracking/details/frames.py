"""From the frame that moves with a track to the detector's: residuals on a layer, and positions and momenta."""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.tracking.details.smoother import TrackStates, surface_columns
from gyrotrack.tracking.fit.kalman import AZIMUTH, BEND, OFFSET, SLOPE, Z


class LayerResiduals(NamedTuple):
    """Hit minus track (n, 2) in mm, along the azimuth (u) and along the layer (v), and their `errors`."""

    values: Tensor
    errors: Tensor


def tangent(states: TrackStates) -> Tensor:
    """(n, 3): the direction, with a length of 1 in the transverse plane."""
    state = states.state
    return torch.stack([state.tx, state.ty, state.slope], 1)


def position_jacobian(states: TrackStates, normal: Tensor) -> Tensor:
    """(n, 3, 5): how each error of a state moves the point where its track meets the surface with this `normal`."""
    state = states.state
    jacobian = torch.zeros(len(normal), 3, 5, dtype=torch.float64)
    jacobian[:, 0, OFFSET] = -state.ty
    jacobian[:, 1, OFFSET] = state.tx
    jacobian[:, 2, Z] = 1
    return _along_track(jacobian, tangent(states), normal)


def momentum_with_jacobian(states: TrackStates, bend_at_1_gev: float) -> tuple[Tensor, Tensor]:
    """(n, 3) in GeV, and its derivatives (n, 3, 5)."""
    state = states.state
    secant2 = 1 + state.slope**2
    pt = abs(bend_at_1_gev) / (state.bend.abs() * secant2.sqrt())
    momentum = pt[:, None] * tangent(states)
    jacobian = torch.zeros(len(pt), 3, 5, dtype=torch.float64)
    jacobian[:, 0, AZIMUTH] = -momentum[:, 1]
    jacobian[:, 1, AZIMUTH] = momentum[:, 0]
    jacobian[:, :, BEND] = -momentum / state.bend[:, None]
    jacobian[:, :, SLOPE] = -momentum * (state.slope / secant2)[:, None]
    jacobian[:, 2, SLOPE] += pt
    return momentum, jacobian


def layer_residuals(states: TrackStates, xyz: Tensor, surfaces: Tensor) -> LayerResiduals:
    """Of the hits `xyz` (n, 3) from `states` that do not depend on them."""
    surface = surface_columns(surfaces)
    radial = torch.nn.functional.normalize(xyz * xyz.new_tensor([1, 1, 0]))
    axial = xyz.new_tensor([0, 0, 1]).expand_as(xyz)
    is_barrel = surface.barrel[:, None] > 0
    normal = radial.where(is_barrel, axial)
    axes = torch.stack([torch.linalg.cross(axial, radial), axial.where(is_barrel, radial)], 1)
    miss = _along_track((xyz - states.values[:, :3])[:, :, None], tangent(states), normal)
    jacobian = axes @ position_jacobian(states, normal)
    variance = (jacobian @ states.covariance * jacobian).sum(2)
    variance += torch.stack([surface.sigma_u, surface.sigma_v], 1) ** 2
    return LayerResiduals((axes @ miss)[:, :, 0], variance.sqrt())


def _along_track(vectors: Tensor, direction: Tensor, normal: Tensor) -> Tensor:
    """The columns of `vectors` (n, 3, k), slid along the `direction` until they lie in the surface."""
    height = (vectors * normal[:, :, None]).sum(1, keepdim=True)
    return vectors - direction[:, :, None] * height / (direction * normal).sum(1)[:, None, None]
