"""The detector as the general pass knows it: two sets of axes, a length scale, and which symmetries hold.

In x, y, z the beam is the z axis. Where there is no beam, z is the main direction of flight. In u, v, w the field
is along w, so that a track is a circle in (u, v) whether the magnet is a solenoid or a dipole. With no field, w is
across the main direction of flight. Lengths are scaled so that the usual step between two hits of a particle is
`STEP`, which lets one set of constants serve a telescope and a TPC.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch
from gyrotrack.kernels.rough import squash
from gyrotrack.tracking.helix import TINY, R, X, Y, Z, sign

STEP = float32(50.0)  # as the millimetres of a silicon tracker, for which `helix` has its constants
MAX_COORDINATE = float32(1e6)  # keeps the products of four lengths finite

# The rows of a table of hits, after `helix`'s X, Y, Z and R.
U = 4
V = 5
W = 6
T = 7  # the extra input that best tells a particle's hits from others, such as a time; or 0
ROWS = 8


class Traits(NamedTuple):
    """What the kernels know of the detector. The first four are 1 or 0."""

    has_field: float
    has_beam: float
    rotation_symmetry: float  # about z
    mirror_symmetry: float  # in z
    resolution: float  # how far a stiff track's hit usually lies off the path of its neighbours
    longest_step: float  # that the search for pairs takes
    drift: float  # the change of T along a unit of path, which for a time is the inverse of the speed


class Frame(NamedTuple):
    """`axes` (6, 3) takes a position from `origin_mm` (3,) to x, y, z and u, v, w.

    An extra input is scaled by its `centre` and `scale` (k,), and T is the one that `leading` (k,) marks with a 1.
    """

    axes: Array
    origin_mm: Array
    centre: Array
    scale: Array
    leading: Array
    traits: Traits

    def place(self, xyz: Tensor, extra: Tensor) -> Tensor:
        """The (ROWS + k, n) table of hits at (n, 3) positions in mm, with their (n, k) extra inputs last."""
        hits = empty((ROWS + len(self.centre), len(xyz)), torch.float32)
        launch(_place, len(xyz), hits, xyz, extra, self)
        return hits


class Vector(NamedTuple):
    x: float
    y: float
    z: float


class Whereabouts(NamedTuple):
    """A hit's position, less whatever a symmetry makes meaningless."""

    x: float
    y: float
    z: float
    r: float


@kernel
def _place(i: int, hits: Array, xyz: Array, extra: Array, frame: Frame) -> None:
    for axis in range(6):
        along = 0.0
        for k in range(3):
            along += frame.axes[axis, k] * (xyz[i, k] - frame.origin_mm[k])
        hits[axis if axis < 3 else axis + 1, i] = _bounded(along)
    hits[R, i] = math.sqrt(hits[X, i] * hits[X, i] + hits[Y, i] * hits[Y, i]) + TINY
    leading = 0.0
    for k in range(len(frame.centre)):
        scaled = _bounded((extra[i, k] - frame.centre[k]) / frame.scale[k])
        hits[ROWS + k, i] = squash(scaled, 3.0)
        leading += scaled * frame.leading[k]
    hits[T, i] = leading


@kernel
def _bounded(value: float) -> float:
    return min(max(value, -MAX_COORDINATE), MAX_COORDINATE)


@kernel
def step_xyz(hits: Array, start: int, end: int) -> Vector:
    a = np.uint32(start)
    b = np.uint32(end)
    return Vector(hits[X, b] - hits[X, a], hits[Y, b] - hits[Y, a], hits[Z, b] - hits[Z, a])


@kernel
def step_uvw(hits: Array, start: int, end: int) -> Vector:
    a = np.uint32(start)
    b = np.uint32(end)
    return Vector(hits[U, b] - hits[U, a], hits[V, b] - hits[V, a], hits[W, b] - hits[W, a])


@kernel
def norm(step: Vector) -> float:
    return math.sqrt(step.x * step.x + step.y * step.y + step.z * step.z + TINY * TINY)


@kernel
def side_of(hits: Array, hit: int, traits: Traits) -> float:
    """The factor that mirrors the hit to positive z, if the detector is the same there."""
    return sign(hits[Z, np.uint32(hit)]) if traits.mirror_symmetry > 0.0 else 1.0


@kernel
def whereabouts(hits: Array, hit: int, side: float, traits: Traits) -> Whereabouts:
    i = np.uint32(hit)
    uneven = 1.0 - traits.rotation_symmetry
    return Whereabouts(
        x=squash(hits[X, i], STEP) * uneven,
        y=squash(hits[Y, i], STEP) * uneven,
        z=squash(hits[Z, i] * side, 4.0 * STEP),
        r=squash(hits[R, i], 0.1 * STEP),
    )


@kernel
def comes_first(hits: Array, a: int, b: int, traits: Traits) -> bool:
    """Which of two hits a network sees first: the nearer to the beam, or else the earlier along z.

    It is only a convention. Tracks may fly either way.
    """
    row = R if traits.has_beam > 0.0 else Z
    return hits[row, np.uint32(a)] <= hits[row, np.uint32(b)]


@kernel
def lag(hits: Array, a: int, b: int, distance: float, traits: Traits) -> float:
    """How far T's change between two hits is from that along a particle, whichever way it flies."""
    return squash(abs(hits[T, np.uint32(b)] - hits[T, np.uint32(a)]) - traits.drift * distance, 2.0)
