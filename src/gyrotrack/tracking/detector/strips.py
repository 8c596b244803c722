"""Long strips, which measure one coordinate: learning where they are, and which way they run.

Such a sensor reports a hit at the middle of its strip. So all of its hits lie on one line, across the strips, and
each differs from the true crossing along them. A *sensor* here is that line with the strips' direction.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import Hits, Truth
from gyrotrack.hypertrack.rings import RingIndex, index_rings
from gyrotrack.kernels.launch import Array
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT, place_points
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.helix import PHI

# A hit that is off by these shares of its distance from the origin is a long strip's. TrackML's reach 0.7%.
MIN_OFFSET = 0.01
MAX_OFFSET = 0.25
MIN_SHARE = 0.2  # of a layer's hits: fewer are the tail of another kind of sensor
MAX_HITS = 2_000_000
MAX_SENSORS = 20_000
MIN_SIZE = 0.05  # of a usual sensor's number of hits
# One sensor's hits follow each other within this share of a strip's length, and their directions within this angle.
REACH = 0.06
REACH_RAD = 0.02

# The rows of each of `Strips.sensors`.
MIDDLE = 0
HALF_WIDTH = 1
HALF_LENGTH = 2


class StripHits(NamedTuple):
    """Reported and true positions, each (n, 3)."""

    xyz: np.ndarray
    true_xyz: np.ndarray

    @classmethod
    def of(cls, events: Iterable[tuple[Hits, Truth]]) -> "StripHits":
        """Those of the events' hits that are far from their true positions. There are none if those are unknown."""
        parts = [np.empty((2, 0, 3))]
        for hits, truth in events:
            if truth.xyz is not None:
                offset = np.linalg.norm(truth.xyz - hits.xyz, axis=1)
                distance = np.linalg.norm(hits.xyz, axis=1)
                is_long = (MIN_OFFSET * distance < offset) & (offset < MAX_OFFSET * distance)
                rows = is_long & (truth.particle_id > 0)
                parts.append(np.stack([hits.xyz[rows], truth.xyz[rows]]))
        return cls(*np.concatenate(parts, 1))


class Strips(NamedTuple):
    """`sensors` (s, 3, 3) holds three vectors in mm for each, sorted as the `sectors` by layer and azimuth has them.

    `reach_rad` (layers,) is the most azimuth between a sensor's middle and its hits, and 0 on a layer of pixels.
    """

    sensors: Array
    sectors: RingIndex
    reach_rad: Array

    @classmethod
    def on(cls, layers: Layers, sensors: Tensor) -> "Strips":
        device = layers.place.device
        table, _ = place_points(BatchPoints.of([sensors[:, MIDDLE].numpy(force=True)], device), layers)
        layer = table.tags[LAYER_BIN] // BINS_PER_LAYER
        sensors = sensors.to(device, torch.float32)[table.tags[POINT]]
        angle = sensors[:, HALF_WIDTH].norm(dim=1) / sensors[:, MIDDLE, :2].norm(dim=1).clamp(min=1)
        reach_rad = torch.zeros_like(layers.place).scatter_reduce(
            0, layer.long(), angle.clamp(1e-3, 1), "amax"
        )
        order, index = index_rings(layer, table.hits[PHI], len(layers.place))
        return cls(sensors[order], index, reach_rad)


def learn_strips(found: StripHits, some_hits: np.ndarray, stride: int, layers: Layers) -> Strips | None:
    """None if no layer has them. `some_hits` (n, 3) are one in `stride` of all particles' hits."""
    if not len(found.xyz):
        return None
    layer = _layer_of(found.xyz, layers)
    counts, totals = (
        np.bincount(each, minlength=len(layers.place) + 1) for each in (layer, _layer_of(some_hits, layers))
    )
    rows = (counts > MIN_SHARE * stride * totals)[layer] & (layer < len(layers.place))
    if not rows.any():
        return None
    xyz, true_xyz = (points[rows][:MAX_HITS] for points in found)
    return Strips.on(layers, torch.from_numpy(_sensors(xyz, true_xyz - xyz)))


def _layer_of(xyz: np.ndarray, layers: Layers) -> np.ndarray:
    """(n,), with the number of layers for a stray."""
    tags = place_points(BatchPoints.of([xyz], layers.place.device), layers)[0].tags.numpy(force=True)
    layer = np.full(len(xyz), len(layers.place))
    layer[tags[POINT]] = tags[LAYER_BIN] // BINS_PER_LAYER
    return layer


def _sensors(xyz: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(s, 3, 3), from the hits (n, 3) and the way from each to its true position."""
    outwards = xyz * [1, 1, 0] / np.hypot(xyz[:, :1], xyz[:, 1:2]) + [0, 0, 1]
    offset = offset * np.sign((offset * outwards).sum(1, keepdims=True))  # a strip runs both ways
    length = np.linalg.norm(offset, axis=1)
    reach_mm = REACH * 2 * np.quantile(length, 0.9)
    sensor = _components(np.column_stack([xyz / reach_mm, offset / length[:, None] / REACH_RAD]))

    sizes = np.bincount(sensor)
    middle = _sums(sensor, xyz) / sizes[:, None]
    from_middle = xyz - middle[sensor]
    furthest = np.lexsort((np.linalg.norm(from_middle, axis=1), sensor))[sizes.cumsum() - 1]
    along = _sums(sensor, offset)
    half_length = np.zeros(len(sizes))
    np.maximum.at(half_length, sensor, length)
    along *= (half_length / np.linalg.norm(along, axis=1))[:, None]
    # A hit whose direction was measured badly is alone, beside a sensor that has many.
    kept = np.argsort(-sizes, kind="stable")[:MAX_SENSORS]
    kept = kept[sizes[kept] >= MIN_SIZE * np.median(sizes[sensor])]
    return np.stack([middle, from_middle[furthest], along], 1)[kept]


def _sums(key: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(key, column) for column in vectors.T], 1)


def _components(points: np.ndarray) -> np.ndarray:
    """(n,) which group each of the (n, d) points is in, if those within 1 of each other go together."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # One point stands for all in its cell, which bounds the number of pairs.
    cells = np.round(2 * points).astype(np.int64) @ np.random.default_rng(0).integers(
        2**40, size=points.shape[1]
    )
    _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
    pairs = KDTree(points[first], balanced_tree=False).query_pairs(1, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), pairs.T), (len(first), len(first)))
    return connected_components(graph, directed=False)[1][cell]
