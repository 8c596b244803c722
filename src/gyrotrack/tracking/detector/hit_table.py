"""The hits that a round works on: the points that lie near a layer, with their cylindrical coordinates.

Rounds reorder and thin the table, so each hit carries the number of its point.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.kernels.series import logarithm, map_values
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers, nearest_bin
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.helix import PHI, R, X, Y, Z

MAX_HITS = 2_000_000  # pile-up 1000 has 550,000
STRAY_MM = 50.0  # a hit that is further than this from every layer is on no track
INPUT_RESOLUTION = 0.02  # in standard deviations: extra inputs that differ by less look equal to the networks

# The rows of `HitTable.tags`.
LAYER_BIN = 0
POINT = 1
EVENT = 2
FIRST_EXTRA = PHI + 1  # the row of `HitTable.hits` at which the extra inputs begin


class HitTable(NamedTuple):
    """`hits` (5 + k, n) holds x, y, z, r, φ and k extra inputs; `tags` (3, n), each hit's layer bin, point and event.

    The hits of several `events` may share a table. They are then searched in one pass, each as if it were alone.
    """

    hits: Array
    tags: Array
    events: int = 1

    @property
    def size(self) -> int:
        return self.hits.shape[1]

    def take(self, rows: Tensor) -> "HitTable":
        """The table of these (m,) hits."""
        return HitTable(take_columns(self.hits, rows), take_columns(self.tags, rows), self.events)


@kernel
def layer_of(tags: Array, hit: int) -> np.int64:
    return np.int64(np.uint32(tags[LAYER_BIN, np.uint32(hit)]) // np.uint32(BINS_PER_LAYER))


def has_extra_inputs(hits: Tensor) -> bool:
    return len(hits) > FIRST_EXTRA


def extra_width(inputs: int, hits: int) -> int:
    """The columns of `extra_features` for candidates of so many hits."""
    return inputs * (2 * hits - 1)


def extra_features(hits: Tensor, members: Tensor) -> Tensor | None:
    """(m, width) for candidates' hits (h, m): their extra inputs, and how far neighbours differ in them.

    None for a model without extra inputs.
    """
    if not has_extra_inputs(hits):
        return None
    values = hits[FIRST_EXTRA:, members]
    log_differences = map_values(logarithm, values.diff(dim=1).abs() + INPUT_RESOLUTION)
    return torch.cat([values, log_differences], 1).flatten(0, 1).T


@kernel
def _place(i: int, hit_table: HitTable, distance_mm: Array, points: BatchPoints, layers: Layers) -> None:
    x, y, z = points.xyz[i, 0], points.xyz[i, 1], points.xyz[i, 2]
    r = math.sqrt(x * x + y * y)
    layer_bin, distance = nearest_bin(layers, r, z)
    hit_table.hits[X, i] = x
    hit_table.hits[Y, i] = y
    hit_table.hits[Z, i] = z
    hit_table.hits[R, i] = r
    hit_table.hits[PHI, i] = math.atan2(y, x)
    hit_table.tags[LAYER_BIN, i] = layer_bin
    hit_table.tags[POINT, i] = i
    hit_table.tags[EVENT, i] = points.event[i]
    distance_mm[i] = distance


def place_points(points: BatchPoints, layers: Layers) -> tuple[HitTable, Tensor]:
    """The table of the points without strays, and every point's distance (n,) from the layers in mm."""
    count = len(points.xyz)
    device = points.xyz.device
    hits = empty((FIRST_EXTRA, count), torch.float32, device)
    hit_table = HitTable(hits, empty((EVENT + 1, count), torch.int32, device), points.events)
    distance_mm = empty(count, torch.float32, device)
    launch(_place, count, hit_table, distance_mm, points, layers)
    near = where(distance_mm < STRAY_MM)
    return hit_table.take(near) if len(near) < count else hit_table, distance_mm
