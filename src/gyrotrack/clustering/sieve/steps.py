"""The step from one point to another, as the sieve's networks see it.

The sieve works in three coordinates, here called x, y and z. A declared rotation turns about z. Steps are described
both plainly and as seen from that axis, and the networks learn which of the two matters. Every declared symmetry is
taken out, so that all images of a step have the same features.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features

STEP_FEATURES = 18
SHORTEST = float32(1e-5)  # in the columns' units; keeps the direction between coincident points finite


class SievedPoints(NamedTuple):
    """Each point's (n,) coordinates and its `radius` from the z axis, and the symmetries as 0 or 1."""

    x: Array
    y: Array
    z: Array
    radius: Array
    rotates: float
    mirrors_x: float
    mirrors_y: float
    mirrors_z: float

    @classmethod
    def of(cls, roles: ColumnRoles, scaled: np.ndarray) -> "SievedPoints":
        """From (n, columns). Further coordinates are left to the GNN, and missing ones are 0."""
        names = [*roles.rotation, *roles.unrotated][:3]
        xyz = np.zeros((3, len(scaled)), np.float32)
        xyz[: len(names)] = scaled.T[roles.indices(names)]
        x, y, z = torch.from_numpy(xyz)
        mirrors = [name in roles.mirrors for name in [*names, "", ""][:3]]
        if roles.rotation:  # either mirror in its plane turns the azimuth round
            mirrors[:2] = False, any(mirrors[:2])
        return cls(x, y, z, x.hypot(y) + SHORTEST, float(bool(roles.rotation)), *map(float, mirrors))


class Position(NamedTuple):
    x: float
    y: float
    z: float
    radius: float


class Step(NamedTuple):
    """From `start` to `end` in the start's own frame. `flat` is the length across z.

    `handedness` and `z_sign` are -1 where the frame has turned azimuths round, or z.
    """

    start: Position
    end: Position
    dx: float
    dy: float
    dz: float
    flat: float
    length: float
    handedness: float
    z_sign: float


@kernel
def position(points: SievedPoints, point: int) -> Position:
    at = np.uint32(point)
    return Position(points.x[at], points.y[at], points.z[at], points.radius[at])


@kernel
def step_between(points: SievedPoints, a: Position, b: Position) -> Step:
    """A rotation takes a to y = 0, and each mirror takes the step's middle to its positive side."""
    cos = a.x / a.radius if points.rotates > 0.0 else 1.0
    sin = a.y / a.radius if points.rotates > 0.0 else 0.0
    ax, ay = cos * a.x + sin * a.y, cos * a.y - sin * a.x
    bx, by = cos * b.x + sin * b.y, cos * b.y - sin * b.x
    x_sign = -1.0 if points.mirrors_x * (ax + bx) < 0.0 else 1.0
    y_sign = -1.0 if points.mirrors_y * (ay + by) < 0.0 else 1.0
    z_sign = -1.0 if points.mirrors_z * (a.z + b.z) < 0.0 else 1.0
    start = Position(x_sign * ax, y_sign * ay, z_sign * a.z, a.radius)
    end = Position(x_sign * bx, y_sign * by, z_sign * b.z, b.radius)
    dx, dy, dz = end.x - start.x, end.y - start.y, end.z - start.z
    flat_squared = dx * dx + dy * dy + SHORTEST * SHORTEST
    length = math.sqrt(flat_squared + dz * dz)
    return Step(start, end, dx, dy, dz, math.sqrt(flat_squared), length, x_sign * y_sign, z_sign)


@kernel
def describe_step(step: Step) -> tuple:
    """`STEP_FEATURES` floats."""
    a, b = step.start, step.end
    per_length = 1.0 / step.length
    per_flat = 1.0 / step.flat
    moment = a.x * b.y - a.y * b.x
    turn = moment / (a.radius * b.radius)  # the sine of the change in azimuth
    outward = b.radius - a.radius
    # Where the line would meet the axis, had it come straight from there.
    z_on_axis = (
        (a.z - a.radius * step.dz * per_flat) if outward > 0.0 else (b.z + b.radius * step.dz * per_flat)
    )
    return (
        rough_log(a.radius),
        rough_log(b.radius),
        squash(a.z, 0.1),
        squash(b.z, 0.1),
        a.x,
        a.y,
        step.dx * per_length,
        step.dy * per_length,
        step.dz * per_length,
        rough_log(step.length),
        rough_log(step.flat * per_length),
        squash(step.dz, 0.002),
        squash(outward, 0.002),
        outward * per_flat,
        turn,
        squash(turn * per_flat, 0.02),
        squash(moment * per_flat, 0.002),
        squash(z_on_axis, 0.03),
    )


@kernel
def _step_features(i: int, first: Array, second: Array, points: SievedPoints) -> tuple:
    return describe_step(step_between(points, position(points, first[i]), position(points, second[i])))


def step_features(points: SievedPoints, first: Array, second: Array) -> Features:
    """Of the steps from the (m,) int32 points `first` to `second`."""
    return Features(_step_features, len(first), STEP_FEATURES, (first, second, points))
