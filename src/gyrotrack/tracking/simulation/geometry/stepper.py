"""Each particle's flight through the field, as far as the next surface.

A step is a piece of the helix in the field at its middle, so it is exact where the field is uniform. A surface is
crossed where the signed distance to it changes sign over a step, and the point is found by false position.
Unlike the tracker's kernels these work in double precision, since their arrays do.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.kernels.launch import Array, kernel, launch

# In place of a surface.
ESCAPED = -1
AT_LIMIT = -2

TURN_PER_TESLA = 0.299792458e-3  # in rad / mm, at 1 GeV
MAX_TURN_RAD = 0.3  # of a step near modules, so that hardly any crosses a plane twice
CLEARANCE_MM = 1e-3  # a flight starts this far along, past the surface that the last one ended on
ONE_THREAD = 2**30  # events are shared among processes already


# The rows of each of `Surfaces.modules`.
ORIGIN = 0
NORMAL = 1
ALONG_U = 2
ALONG_V = 3
SIZES = 4


class Surfaces(NamedTuple):
    """`modules` is (m, 5, 3), and `tubes` (t, 2) holds radii and half lengths. Tubes are numbered from m.

    The world is a box of `shape` (3,) cubic cells from `low` (3,), whose edge is `cell[0]`. Cell c lists, in
    `nearby` from `starts[c]` on, every module that a step of one edge's length from inside it can reach.
    """

    modules: Array
    tubes: Array
    low: Array
    cell: Array
    shape: Array
    starts: Array
    nearby: Array

    @property
    def high(self) -> np.ndarray:
        return self.low + self.cell * self.shape


class FieldMap(NamedTuple):
    """`tesla` (nx, ny, nz, 3) at the points `low` + index × `step`, in mm."""

    tesla: Array
    low: Array
    step: Array


class Flights(NamedTuple):
    """`position` and `direction` (n, 3), q / p in 1 / GeV, and the path in mm that each has `left`."""

    position: Array
    direction: Array
    qop: Array
    left: Array


class Arc(NamedTuple):
    """A helix from `start`. Its direction there is `parallel` to the field plus `across` it, and turns at `rate`
    rad / mm towards `aside`."""

    start: tuple
    parallel: tuple
    across: tuple
    aside: tuple
    rate: float


def advance(flights: Flights, surfaces: Surfaces, field: FieldMap) -> np.ndarray:
    """Move the particles, in place. Returns (n,) the surface that each has reached, `ESCAPED` or `AT_LIMIT`."""
    reached = torch.empty(len(flights.qop), dtype=torch.int64)
    launch(_fly, len(reached), reached, flights, surfaces, field, grain=ONE_THREAD)
    return reached.numpy()


@kernel
def _dot(a: tuple, b: tuple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _plus(a: tuple, factor: float, b: tuple) -> tuple:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@kernel
def _row(modules: Array, module: int, row: int) -> tuple:
    return modules[module, row, 0], modules[module, row, 1], modules[module, row, 2]


@kernel
def _field_at(field: FieldMap, point: tuple) -> tuple:
    x = (point[0] - field.low[0]) / field.step[0]
    y = (point[1] - field.low[1]) / field.step[1]
    z = (point[2] - field.low[2]) / field.step[2]
    nx, ny, nz, _ = field.tesla.shape
    bx = by = bz = 0.0 * x
    if 0 <= x < nx - 1 and 0 <= y < ny - 1 and 0 <= z < nz - 1:
        for corner in range(8):
            i = int(x) + (corner >> 2)
            j = int(y) + (corner >> 1 & 1)
            k = int(z) + (corner & 1)
            weight = (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))
            bx += weight * field.tesla[i, j, k, 0]
            by += weight * field.tesla[i, j, k, 1]
            bz += weight * field.tesla[i, j, k, 2]
    return bx, by, bz


@kernel
def _arc(start: tuple, t: tuple, qop: float, tesla: tuple) -> Arc:
    """From dt/ds = (q / p) t × B."""
    strength = math.sqrt(_dot(tesla, tesla)) + 1e-20
    b = tesla[0] / strength, tesla[1] / strength, tesla[2] / strength
    across = _plus(t, -_dot(t, b), b)
    aside = t[1] * b[2] - t[2] * b[1], t[2] * b[0] - t[0] * b[2], t[0] * b[1] - t[1] * b[0]
    return Arc(start, _plus(t, -1.0, across), across, aside, TURN_PER_TESLA * qop * strength + 1e-20)


@kernel
def _along(arc: Arc, s: float) -> tuple:
    """The position and the direction after a path s."""
    sine, cosine = math.sin(0.5 * arc.rate * s), math.cos(0.5 * arc.rate * s)
    chord = 2 * sine / arc.rate
    position = _plus(
        _plus(_plus(arc.start, s, arc.parallel), chord * cosine, arc.across), chord * sine, arc.aside
    )
    return position, _plus(_plus(arc.parallel, 1 - 2 * sine * sine, arc.across), 2 * sine * cosine, arc.aside)


@kernel
def _distance(surfaces: Surfaces, surface: int, point: tuple) -> float:
    """Signed, from a module's whole plane or from an endless tube."""
    tube = surface - len(surfaces.modules)
    if tube >= 0:
        return math.sqrt(point[0] * point[0] + point[1] * point[1]) - surfaces.tubes[tube, 0]
    offset = _plus(point, -1.0, _row(surfaces.modules, surface, ORIGIN))
    return _dot(offset, _row(surfaces.modules, surface, NORMAL))


@kernel
def _is_within(surfaces: Surfaces, surface: int, point: tuple, margin: float) -> bool:
    tube = surface - len(surfaces.modules)
    if tube >= 0:
        return abs(point[2]) <= surfaces.tubes[tube, 1] + margin
    offset = _plus(point, -1.0, _row(surfaces.modules, surface, ORIGIN))
    u = _dot(offset, _row(surfaces.modules, surface, ALONG_U))
    v = _dot(offset, _row(surfaces.modules, surface, ALONG_V))
    narrow, wide, half_length = _row(surfaces.modules, surface, SIZES)
    half_width = 0.5 * (narrow + wide + (wide - narrow) * v / half_length)
    return abs(v) <= half_length + margin and abs(u) <= half_width + margin


@kernel
def _crossing(surfaces: Surfaces, surface: int, arc: Arc, end: tuple, step: float) -> float:
    """The path to where the step crosses a surface, or more than `step` if it does not.

    It is never short of the surface, so the next flight starts beyond it.
    """
    before = _distance(surfaces, surface, arc.start)
    after = _distance(surfaces, surface, end)
    if (before < 0) == (after < 0):
        return 2 * step
    on_chord = _plus(arc.start, before / (before - after), _plus(end, -1.0, arc.start))
    if not _is_within(surfaces, surface, on_chord, 0.5 * step):
        return 2 * step
    low, high = 0.0 * step, step
    while high - low > 0.1 * CLEARANCE_MM:
        # False position converges from one side only, so each guess is pushed a little towards the middle.
        s = low + (high - low) * before / (before - after)
        s += 0.01 * (0.5 * (low + high) - s)
        distance = _distance(surfaces, surface, _along(arc, s)[0])
        if (distance < 0) == (before < 0):
            low, before = s, distance
        else:
            high, after = s, distance
    return high if _is_within(surfaces, surface, _along(arc, high)[0], 0.0) else 2 * step


@kernel
def _cell(surfaces: Surfaces, point: tuple) -> int:
    cell = 0
    for axis in range(3):
        place = (point[axis] - surfaces.low[axis]) / surfaces.cell[0]
        if not 0 <= place < surfaces.shape[axis]:
            return ESCAPED
        cell = cell * surfaces.shape[axis] + int(place)
    return cell


@kernel
def _fly(i: int, reached: Array, flights: Flights, surfaces: Surfaces, field: FieldMap) -> None:
    direction = flights.direction[i, 0], flights.direction[i, 1], flights.direction[i, 2]
    position = flights.position[i, 0], flights.position[i, 1], flights.position[i, 2]
    position = _plus(position, CLEARANCE_MM, direction)
    left = flights.left[i]
    surface = AT_LIMIT
    while surface == AT_LIMIT and left > 0:
        cell = _cell(surfaces, position)
        if cell == ESCAPED:
            surface = ESCAPED
            break
        first, stop = surfaces.starts[cell], surfaces.starts[cell + 1]
        step = min(surfaces.cell[0], left)
        arc = _arc(
            position, direction, flights.qop[i], _field_at(field, _plus(position, 0.5 * step, direction))
        )
        if stop > first:
            step = min(step, MAX_TURN_RAD / abs(arc.rate))
        position, direction = _along(arc, step)
        path = step
        for k in range(first, stop + len(surfaces.tubes)):
            candidate = surfaces.nearby[k] if k < stop else len(surfaces.modules) + k - stop
            to_surface = _crossing(surfaces, candidate, arc, position, step)
            if to_surface <= path:
                surface, path = candidate, to_surface
        if surface != AT_LIMIT:
            position, direction = _along(arc, path)
        left -= path
    reached[i] = surface
    flights.left[i] = left
    for axis in range(3):
        flights.position[i, axis] = position[axis]
        flights.direction[i, axis] = direction[axis]
