"""A detector's surfaces as the stepper needs them, with a grid that lists the modules near each place."""

from collections.abc import Sequence

import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.geometry.setup import TubeSetup
from gyrotrack.tracking.simulation.geometry.stepper import Surfaces
from gyrotrack.tracking.simulation.geometry.tables import CENTRE, HALF_SIZES, U_AXIS, V_AXIS
from gyrotrack.tracking.simulation.particles import vectors

MAX_CELLS = 2_000_000
MAX_CELLS_ALONG = 300
MAX_ENTRIES = 10_000_000
MARGIN = 0.1  # of the detector's size, on each side: slow particles that stray so far may yet come back


def surfaces_of(modules: Columns, tubes: Sequence[TubeSetup], sources: np.ndarray) -> Surfaces:
    """The world holds the modules and the points `sources` (k, 3)."""
    centre, u, v, sizes = (vectors(modules, *names) for names in (CENTRE, U_AXIS, V_AXIS, HALF_SIZES))
    reach = np.abs(u) * sizes[:, :2].max(1, keepdims=True) + np.abs(v) * sizes[:, 2:]
    corners = np.concatenate([centre - reach, centre + reach, sources])
    extent = np.ptp(corners, axis=0)
    margin = MARGIN * np.maximum(extent, extent.max() / MAX_CELLS_ALONG)
    low = corners.min(0) - margin
    extent += 2 * margin

    cell = max(extent.max() / MAX_CELLS_ALONG, np.cbrt(extent.prod() / MAX_CELLS))
    while ((2 * reach / cell + 3).prod(1)).sum() > max(MAX_ENTRIES, 30 * len(reach)):
        cell *= 1.25
    shape = np.ceil(extent / cell).astype(np.int64)
    first, last = (
        np.clip((centre + side * (reach + cell) - low) // cell, 0, shape - 1).astype(np.int32)
        for side in (-1, 1)
    )
    return Surfaces(
        np.stack([centre, np.cross(u, v), u, v, sizes], 1),
        np.array([(tube.radius_mm, tube.half_length_mm) for tube in tubes], float).reshape(-1, 2),
        low,
        np.array([cell]),
        shape,
        *_listed(first, last, shape),
    )


def _listed(first: np.ndarray, last: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`starts` and `nearby`, for modules that cover the cells from `first` to `last` (m, 3)."""
    module = np.arange(len(first), dtype=np.int32)
    cell = np.zeros(len(first), np.int32)
    for axis in range(3):
        counts = (last - first + 1)[module, axis]
        before = np.cumsum(counts, dtype=np.int32) - counts
        cell = np.repeat(cell * np.int32(shape[axis]) + first[module, axis] - before, counts)
        cell += np.arange(len(cell), dtype=np.int32)
        module = np.repeat(module, counts)
    starts = np.append(0, np.bincount(cell, minlength=shape.prod()).cumsum())
    return starts.astype(np.int32), (np.sort(cell.astype(np.int64) << 32 | module) % 2**32).astype(np.int32)
