"""The hits that a round works on, in an order that depends on their positions alone.

An event's *rows* become distinct *points*, and those that lie near a layer become the *hits* of a `HitTable`.
Rounds reorder and thin the table, so each hit carries the number of its point.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers, nearest_bin
from gyrotrack.tracking.helix import PHI, R, X, Y, Z

MAX_HITS = 2_000_000  # pile-up 1000 has 550,000
MAX_COORDINATE_MM = 1e9  # its square is still finite in float32
STRAY_MM = 50.0  # a hit that is further than this from every layer is on no track
INPUT_RESOLUTION = 0.02  # in standard deviations: extra inputs that differ by less look equal to the networks
GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing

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
    log_differences = (values.diff(dim=1).abs() + INPUT_RESOLUTION).log()
    return torch.cat([values, log_differences], 1).flatten(0, 1).T


def single_precision(xyz: np.ndarray) -> np.ndarray:
    """(n, 3) positions as the kernels take them."""
    return np.ascontiguousarray(np.clip(xyz, -MAX_COORDINATE_MM, MAX_COORDINATE_MM), np.float32)


def distinct_points(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct float32 points (m, 3) of `xyz` (n, 3), sorted by their bits, and which each row is (n,).

    Whatever the file's order says about the truth ends here, and so does a heap of hits at one point.
    """
    xyz = single_precision(xyz)
    x, y, z = xyz.view(np.uint32).T.astype(np.uint64, order="C")
    # One 64-bit key sorts several times as fast as three columns: x's bits, and then a hash of y's and z's.
    hash_of_yz = ((y << 32 | z) * GOLDEN_RATIO_BITS) >> 32
    key = x << 32 | hash_of_yz
    order = np.argsort(key)
    key = key[order]
    is_new = np.ones(len(key), bool)
    is_new[1:] = key[1:] != key[:-1]
    point = np.empty(len(key), np.int64)
    point[order] = np.cumsum(is_new) - 1
    return xyz.take(order[is_new], axis=0), point


@kernel
def _place(i: int, hit_table: HitTable, distance_mm: Array, points: Array, layers: Layers) -> None:
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    r = math.sqrt(x * x + y * y)
    layer_bin, distance = nearest_bin(layers, r, z)
    hit_table.hits[X, i] = x
    hit_table.hits[Y, i] = y
    hit_table.hits[Z, i] = z
    hit_table.hits[R, i] = r
    hit_table.hits[PHI, i] = math.atan2(y, x)
    hit_table.tags[LAYER_BIN, i] = layer_bin
    hit_table.tags[POINT, i] = i
    hit_table.tags[EVENT, i] = 0
    distance_mm[i] = distance


def place_points(points: np.ndarray, layers: Layers) -> tuple[HitTable, Tensor]:
    """The table of (n, 3) float32 points without strays, and every point's distance (n,) from the layers in mm.

    Both are on the layers' device.
    """
    count = len(points)
    device = layers.place.device
    hits = empty((FIRST_EXTRA, count), torch.float32, device)
    hit_table = HitTable(hits, empty((EVENT + 1, count), torch.int32, device))
    distance_mm = empty(count, torch.float32, device)
    launch(_place, count, hit_table, distance_mm, torch.from_numpy(points).to(device), layers)
    if count and distance_mm.max() >= STRAY_MM:
        hit_table = hit_table.take(where(distance_mm < STRAY_MM))
    return hit_table, distance_mm
