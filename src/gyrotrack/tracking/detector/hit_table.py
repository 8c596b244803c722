"""The hits that a round works on, in an order that depends on their positions alone."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers, nearest_bin
from gyrotrack.tracking.helix import PHI, R, X, Y, Z

MAX_HITS = 2_000_000  # pile-up 1000 has 550,000
FAMILIAR_MM = 10.0  # an event is refused if most of its hits are further than this from every layer
STRAY_MM = 50.0  # a hit further off than this is on no track
LAYER_BIN, POINT = range(2)  # the rows of `HitTable.tags`


class HitTable(NamedTuple):
    """`hits` (5 + k, n) holds x, y, z, r, φ and any extra inputs. `tags` (2, n) holds each hit's site and point."""

    hits: Array
    tags: Array

    @property
    def size(self) -> int:
        return self.hits.shape[1]

    def take(self, rows: Tensor) -> "HitTable":
        return HitTable(take_columns(self.hits, rows), take_columns(self.tags, rows))


def has_extra_inputs(hits: Tensor) -> bool:
    return len(hits) > PHI + 1


def extra_width(inputs: int, hits: int) -> int:
    """The columns of `extra_features` for candidates of so many hits."""
    return inputs * (2 * hits - 1)


def extra_features(hits: Tensor, members: Tensor) -> Tensor | None:
    """The extra inputs of each candidate's (h, m) hits, and how far neighbours differ in them. None without any."""
    if not has_extra_inputs(hits):
        return None
    values = hits[PHI + 1 :, members]
    return torch.cat([values, (values.diff(dim=1).abs() + 0.02).log()], 1).flatten(0, 1).T


def distinct_points(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct float32 points (m, 3) of `xyz` (n, 3), sorted by their bits, and which each row is (n,).

    Whatever the file's order says about the truth ends here, and so does a heap of hits at one point.
    """
    xyz = np.clip(xyz, -1e9, 1e9).astype(np.float32)
    x, y, z = xyz.view(np.uint32).T.astype(np.uint64, order="C")
    key = x << 32 | (y << 32 | z) * np.uint64(0x9E3779B97F4A7C15) >> 32
    order = np.argsort(key)
    key = key[order]
    new = np.ones(len(key), bool)
    new[1:] = key[1:] != key[:-1]
    point = np.empty(len(key), np.int64)
    point[order] = np.cumsum(new) - 1
    return xyz.take(order[new], axis=0), point


@kernel
def _place(i: int, hit_table: HitTable, distance: Array, points: Array, layers: Layers) -> None:
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    r = math.sqrt(x * x + y * y)
    hit_table.hits[X, i], hit_table.hits[Y, i], hit_table.hits[Z, i] = x, y, z
    hit_table.hits[R, i], hit_table.hits[PHI, i] = r, math.atan2(y, x)
    hit_table.tags[LAYER_BIN, i], distance[i] = nearest_bin(layers, r, z)
    hit_table.tags[POINT, i] = i


def place_points(points: np.ndarray, layers: Layers) -> HitTable:
    """Put (n, 3) points on the layers, on the layers' device. Refuses an event from another detector or unit."""
    count, device = len(points), layers.place.device
    hit_table = HitTable(empty((5, count), torch.float32, device), empty((2, count), torch.int32, device))
    distance = empty(count, torch.float32, device)
    launch(_place, count, hit_table, distance, torch.from_numpy(points).to(device), layers)
    far = len(where(distance > FAMILIAR_MM))
    if 2 * far > count:
        reach = float(torch.where(layers.barrel > 0, layers.place, layers.high).max())
        raise GyrotrackError(
            f"{far / count:.0%} of the hits lie over {FAMILIAR_MM:.0f} mm from anything that the model has seen "
            f"(they reach r = {float(hit_table.hits[R].max()):.4g}, its detector {reach:.4g} mm); "
            "give coordinates in mm, or train a model for this detector"
        )
    return hit_table.take(where(distance < STRAY_MM)) if far else hit_table


@kernel
def layer_of(tags: Array, hit: int) -> np.int64:
    return np.int64(np.uint32(tags[LAYER_BIN, np.uint32(hit)]) // np.uint32(BINS_PER_LAYER))
