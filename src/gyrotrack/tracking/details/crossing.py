"""Carrying tracks to a surface, from the last hit before it.

Material lies only at the layers, so from that hit a track is a helix in the field there. A surface is given by the
signed distance f of a point from it, and its normal. Newton's method solves f = 0 along the helix.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gyrotrack.tracking.details.frames import tangent
from gyrotrack.tracking.details.smoother import TrackStates, surface_columns

# Of the points (n, 3) and directions (n, 3) of tracks: f (n,) and the normal (n, 3).
Target = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
NEWTON_STEPS = 12
MAX_STEP_RAD = 0.7  # so that a slow track is not sent round its circle
MAX_FLIGHT_MM = 2000.0  # further from a hit, its field says little
TOLERANCE_MM = 1e-3


def transverse_path(states: TrackStates, surfaces: Tensor, target: Target) -> tuple[Tensor, Tensor]:
    """The signed path (n,) to the `target`, NaN if that is not within reach, and the point (n, 3) there."""
    state = states.state
    surface = surface_columns(surfaces)
    outward = (state.x * state.tx + state.y * state.ty) / torch.hypot(state.x, state.y)
    forward = outward * surface.field_r + state.tx * surface.field_x + state.ty * surface.field_y
    field = surface.field_z - state.slope * forward
    k = state.bend * (1 + state.slope**2).sqrt() * field + 1e-12
    start = torch.complex(state.tx, state.ty)

    path = torch.zeros_like(k)
    for _ in range(NEWTON_STEPS):
        direction = start * torch.exp(1j * k * path)
        moved = (direction - start) / (1j * k)
        point = states.values[:, :3] + torch.stack([moved.real, moved.imag, state.slope * path], 1)
        along = torch.stack([direction.real, direction.imag, state.slope], 1)
        distance, normal = target(point, along)
        step = -distance / (along * normal).sum(1)
        path = path + step.clamp(-MAX_STEP_RAD / k.abs(), MAX_STEP_RAD / k.abs())
    reached = (distance.abs() < TOLERANCE_MM) & ((k * path).abs() < math.pi)
    reached &= path.abs() * (1 + state.slope**2).sqrt() < MAX_FLIGHT_MM
    return path.where(reached, math.nan), point


def carried(
    states: TrackStates, surfaces: Tensor, point: Tensor, target: Target
) -> tuple[TrackStates, Tensor]:
    """The states on the `target` near the `point` of their helices, and its normals there."""
    states = states.propagated(point, surfaces, surfaces)
    distance, normal = target(states.values[:, :3], tangent(states))
    # The field's radial part has moved them off the helix a little.
    states.values[:, :3] -= tangent(states) * (distance / (tangent(states) * normal).sum(1))[:, None]
    return states, normal
