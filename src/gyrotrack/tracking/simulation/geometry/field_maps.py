"""Every kind of field as one: values on a regular grid, linear between its points and nothing outside."""

from pathlib import Path

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import read_table
from gyrotrack.tracking.simulation.field import solenoid_grid
from gyrotrack.tracking.simulation.geometry.setup import DipoleField, FieldSetup, MappedField, SolenoidField
from gyrotrack.tracking.simulation.geometry.stepper import FieldMap
from gyrotrack.tracking.simulation.particles import vectors

SOLENOID_POINTS = (41, 41, 121)
DIPOLE_STEPS = 10  # over its length; each end's fringe is one more
GRID_TOLERANCE = 1e-3  # of a step, since maps round their coordinates
MAX_TESLA = 50.0  # above any magnet: such a map is in gauss


def field_map(setup: FieldSetup, tesla: float, low: np.ndarray, high: np.ndarray) -> FieldMap:
    """A field of this central strength in the box from `low` to `high` (3,)."""
    if isinstance(setup, MappedField):
        return _read(Path(setup.file))
    if isinstance(setup, SolenoidField):
        axes = list(map(np.linspace, low, high, SOLENOID_POINTS))
        return _spanning(solenoid_grid(axes, tesla, setup.radius_mm, setup.length_mm), low, high)
    if isinstance(setup, DipoleField):
        start, end = setup.z_mm
        margin = (end - start) / DIPOLE_STEPS / 2
        values = np.zeros((2, 2, DIPOLE_STEPS + 2, 3))
        values[:, :, 1:-1, 1] = tesla
        return _spanning(values, np.append(low[:2], start - margin), np.append(high[:2], end + margin))
    return _spanning(np.tile([0.0, 0.0, tesla], (2, 2, 2, 1)), low, high)


def _spanning(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> FieldMap:
    return FieldMap(np.ascontiguousarray(values), low, (high - low) / (np.array(values.shape[:3]) - 1))


def _read(file: Path) -> FieldMap:
    table = read_table(file, dict.fromkeys(("x", "y", "z", "bx", "by", "bz"), float))
    xyz = vectors(table, *"xyz")
    axes = [np.unique(column) for column in xyz.T]
    shape = [len(axis) for axis in axes]
    is_even = all(len(a) > 1 and np.ptp(np.diff(a)) <= GRID_TOLERANCE * (a[1] - a[0]) for a in axes)
    if not is_even or not np.prod(shape, dtype=float) == len(xyz) == len(np.unique(xyz, axis=0)):
        raise GyrotrackError(f"{file}: needs one row for each point of a regular grid, of 2 × 2 × 2 or more")
    values = vectors(table, "bx", "by", "bz")[np.lexsort(xyz.T[::-1])]
    if not np.abs(values).max() <= MAX_TESLA:
        raise GyrotrackError(f"{file}: its field reaches {np.abs(values).max():g}; give it in tesla")
    return _spanning(values.reshape(*shape, 3), xyz.min(0), xyz.max(0))
