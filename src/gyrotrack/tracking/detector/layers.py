"""The detector as its hits show it: thin boxes in (r, z), each a cylinder or a disc.

No geometry file or layer id is read. The hits of many events, drawn in (r, z), fall into lines with empty space
between them, so cutting at every gap leaves one piece for each layer.

Each layer is divided into equal steps along its length. A *layer bin* numbers those through the whole detector,
as `layer * BINS_PER_LAYER + step`. Voxels, search grids and the fit's material are all looked up by it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import Array, kernel

BINS_PER_LAYER = 512
MIN_LAYERS = 3  # a triplet needs them
MAX_LAYERS = 1024  # a power of two, for `nearest_bin`

# Of the distance from the origin. TrackML's layers are 7% of it apart or more, and its staggered modules under 2%.
GAP_SHARE = 0.04
MIN_GAP_MM = 0.5  # so that smearing alone opens no gap near the origin
HITS_PER_STRAY = 20_000  # a gap may hold one hit in this many

# The greatest depth of a cylinder over its r, and of a disc over its |z|. TrackML's first cylinder has 0.1.
THIN_BARREL = 0.2
THIN_DISC = 0.05
THIN_MM = 1.0  # allowed on top of those

# A piece with a smaller share or number of the hits is strays, not a layer.
MIN_LAYER_SHARE = 5e-4
MIN_LAYER_HITS = 20
DEPTH_TRIM = 1e-3  # share of a layer's hits, on each side, that may be strays in its depth
END_MARGIN_MM = 1e-2  # keeps a layer's last hit inside its last bin


class Layers(NamedTuple):
    """(layers,) arrays, in mm. A cylinder's depth is in r and its length in z; a disc's are the other way round.

    `barrel` is 1 for a cylinder. A layer's depth is `place` ± `half_depth`, and it runs from `low` to `high`.
    """

    barrel: Array
    place: Array
    half_depth: Array
    low: Array
    high: Array

    @classmethod
    def none(cls) -> "Layers":
        """Those of a tracker that has only its general pass."""
        return cls(torch.zeros(0, dtype=torch.int32), *torch.zeros(4, 0))


def learn_layers(r: np.ndarray, z: np.ndarray) -> Layers:
    """Layers that hold the (n,) hits and their mirror images in z."""
    points = np.stack([np.tile(r, 2), np.concatenate([z, -z])])
    fewest = max(MIN_LAYER_HITS, MIN_LAYER_SHARE * len(r))
    boxes = [_box(piece) for piece in _thin_pieces(points, fewest)]
    if not MIN_LAYERS <= len(boxes) <= MAX_LAYERS:
        raise GyrotrackError(
            f"the hits lie on {len(boxes)} layers, and the tracker needs {MIN_LAYERS} to {MAX_LAYERS}"
        )
    barrel, *sizes = zip(*boxes, strict=True)
    return Layers(torch.tensor(barrel, dtype=torch.int32), *torch.tensor(sizes, dtype=torch.float32))


def _box(piece: np.ndarray) -> tuple[bool, float, float, float, float]:
    """The fields of `Layers` for the r and z (2, n) of one layer's hits."""
    r, z = piece
    is_barrel = bool(np.ptp(r) <= np.ptp(z))
    depth, along = (r, z) if is_barrel else (z, r)
    faces = np.quantile(depth, [DEPTH_TRIM, 1 - DEPTH_TRIM])
    return is_barrel, faces.mean(), np.ptp(faces) / 2, along.min(), along.max() + END_MARGIN_MM


def _thin_pieces(points: np.ndarray, fewest: float) -> Iterator[np.ndarray]:
    """Split (2, n) points at every gap in r or z, and in two where there is no gap and they are not thin."""
    if points.shape[1] < fewest:
        return
    r, z = points
    part = _parts_between_gaps(r, 0.0)
    if not part.any():
        part = _parts_between_gaps(z, r.min())
    if not part.any():
        is_barrel = np.ptp(r) <= THIN_BARREL * r.mean() + THIN_MM
        is_disc = np.ptp(z) <= THIN_DISC * np.abs(z).mean() + THIN_MM
        if is_barrel or is_disc:
            yield points
            return
        part = r >= (r.min() + r.max()) / 2
    for index in np.unique(part):
        yield from _thin_pieces(points[:, part == index], fewest)


def _parts_between_gaps(values: np.ndarray, aside_mm: float) -> np.ndarray:
    """(n,) the number of gaps below each value. The points lie `aside_mm` or more from the values' axis."""
    ordered = np.sort(values)
    # A gap may hold a few strays, so compare hits that are a few places apart, and cut on both sides of those.
    stride = max(1, len(ordered) // HITS_PER_STRAY)
    below, above = ordered[:-stride], ordered[stride:]
    from_origin = np.hypot(np.minimum(abs(below), abs(above)), aside_mm)
    is_wide = above - below > GAP_SHARE * from_origin + MIN_GAP_MM
    wide_spans = np.convolve(is_wide, np.ones(stride), "full")[: len(ordered) - 1]
    return np.searchsorted(ordered[np.flatnonzero(wide_spans >= stride)], values)


@kernel
def depth_and_along(layers: Layers, layer: int, r: float, z: float) -> tuple[float, float]:
    """A point's coordinates across the layer and along it."""
    return (r, z) if layers.barrel[np.uint32(layer)] else (z, r)


@kernel
def step_along(layers: Layers, layer: int, along: float) -> int:
    """Which of the layer's `BINS_PER_LAYER` steps is nearest."""
    share = (along - layers.low[layer]) / (layers.high[layer] - layers.low[layer])
    step = int(min(max(share, 0.0), 1.0) * np.float32(BINS_PER_LAYER))
    return min(max(step, 0), BINS_PER_LAYER - 1)


@kernel
def nearest_bin(layers: Layers, r: float, z: float) -> tuple:
    """The layer bin that is nearest to a point, and the distance to its layer in mm.

    Positive floats sort as their bits do. So with the layer's number in the lowest bits of the squared distance,
    a plain minimum finds both, and the loop has no branch.
    """
    best = np.int32(0x7FFFFFFF)
    for layer in range(len(layers.place)):
        depth, along = depth_and_along(layers, layer, r, z)
        across = max(abs(depth - layers.place[layer]) - layers.half_depth[layer], 0.0)
        beyond = max(max(layers.low[layer] - along, along - layers.high[layer]), 0.0)
        bits = np.float32(across * across + beyond * beyond).view(np.int32)
        best = min(best, np.int32(bits & -MAX_LAYERS | layer))
    nearest = best & (MAX_LAYERS - 1)
    along = depth_and_along(layers, nearest, r, z)[1]
    layer_bin = nearest * BINS_PER_LAYER + step_along(layers, nearest, along)
    return layer_bin, math.sqrt(np.int32(best).view(np.float32))


def bin_edges(layers: Layers) -> tuple[np.ndarray, np.ndarray]:
    """r and z of the edges of all layer bins, each (layers, BINS_PER_LAYER + 1)."""
    barrel, place, _, low, high = (field.numpy(force=True)[:, None] for field in layers)
    along = low + (high - low) * np.linspace(0, 1, BINS_PER_LAYER + 1)
    return np.where(barrel, place, along), np.where(barrel, along, place)
