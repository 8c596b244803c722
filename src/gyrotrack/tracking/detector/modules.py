"""A detector's modules, and the errors in the positions that they report.

A hit lies in the plane of its module, so its position tells which that is. Ids are needed only once, to learn the
modules' boxes from their hits. A hit tries the few boxes that are listed for its cell of a grid on the layers.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.helix import PHI, X, Y, Z

BINS_PER_CELL = 16
WEDGES = 64
CELLS_PER_LAYER = BINS_PER_LAYER // BINS_PER_CELL * WEDGES
NO_MODULE = -1
# How far outside a box a hit may be its module's: along the module, which few hits do not fill, and across it.
REACH_MM = (20.0, 20.0, 0.2)

_WEDGES_PER_RAD = np.float32(WEDGES / (2 * math.pi))
_PI = np.float32(math.pi)


class Modules(NamedTuple):
    """Boxes with a `centre` (m, 3), and `axes` (m, 3, 3) and `half_sizes` (m, 3) in units of the `REACH_MM`.

    A module reports the point x too far by `shift` + `rotation` × (x - centre), each (m, 3), in mm and rad.
    The modules near cell c are `listed[starts[c]:starts[c + 1]]`.
    """

    centre: Array
    axes: Array
    half_sizes: Array
    shift: Array
    rotation: Array
    starts: Array
    listed: Array

    def is_sound(self, layers: int) -> bool:
        """Whether stored tensors can be given to the kernel, which checks no bounds."""
        count = len(self.centre)
        return bool(
            all(
                field.shape == (count, 3)
                for field in (self.centre, self.half_sizes, self.shift, self.rotation)
            )
            and self.axes.shape == (count, 3, 3)
            and all(field.dtype == torch.float32 and field.isfinite().all() for field in self[:-2])
            and self.starts.dtype == self.listed.dtype == torch.int32
            and self.starts.shape == (layers * CELLS_PER_LAYER + 1,)
            and self.starts[0] == 0
            and (self.starts.diff() >= 0).all()
            and self.listed.shape == (int(self.starts[-1]),)
            and ((self.listed >= 0) & (self.listed < count)).all()
        )

    def locate(self, hit_table: HitTable) -> tuple[Tensor, Tensor]:
        """Each hit's module (n,) or `NO_MODULE`, and the error (n, 3) in its position."""
        module = empty(hit_table.size, torch.int32, hit_table.hits.device)
        error_mm = empty((hit_table.size, 3), torch.float32, hit_table.hits.device)
        launch(_locate, hit_table.size, module, error_mm, hit_table, self)
        return module, error_mm


@kernel
def grid_cell(hit: int, hit_table: HitTable) -> np.int64:
    wedge = min(max(int((hit_table.hits[PHI, hit] + _PI) * _WEDGES_PER_RAD), 0), WEDGES - 1)
    return np.int64(hit_table.tags[LAYER_BIN, hit] // BINS_PER_CELL * WEDGES + wedge)


@kernel
def _from_centre(hit: int, hits: Array, centre: Array, module: int) -> tuple:
    return (
        hits[X, hit] - centre[module, 0],
        hits[Y, hit] - centre[module, 1],
        hits[Z, hit] - centre[module, 2],
    )


@kernel
def _locate(hit: int, module: Array, error_mm: Array, hit_table: HitTable, modules: Modules) -> None:
    cell = grid_cell(hit, hit_table)
    nearest = NO_MODULE
    least = np.float32(1.0)
    for slot in range(modules.starts[cell], modules.starts[cell + 1]):
        m = modules.listed[slot]
        x, y, z = _from_centre(hit, hit_table.hits, modules.centre, m)
        distance2 = np.float32(0.0)
        for axis in range(3):
            along = x * modules.axes[m, axis, 0] + y * modules.axes[m, axis, 1] + z * modules.axes[m, axis, 2]
            outside = max(abs(along) - modules.half_sizes[m, axis], 0.0)
            distance2 += outside * outside
        if distance2 < least:
            nearest = m
            least = distance2
    module[hit] = nearest
    for axis in range(3):
        error_mm[hit, axis] = 0.0
    if nearest != NO_MODULE:
        x, y, z = _from_centre(hit, hit_table.hits, modules.centre, nearest)
        shift, rotation = modules.shift, modules.rotation
        error_mm[hit, 0] = shift[nearest, 0] + rotation[nearest, 1] * z - rotation[nearest, 2] * y
        error_mm[hit, 1] = shift[nearest, 1] + rotation[nearest, 2] * x - rotation[nearest, 0] * z
        error_mm[hit, 2] = shift[nearest, 2] + rotation[nearest, 0] * y - rotation[nearest, 1] * x
