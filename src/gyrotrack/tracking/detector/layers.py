"""The detector as the data shows it: thin boxes in (r, z), each a cylinder or a disc."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import Array, kernel

BINS_PER_LAYER = 512  # equal steps along a layer; voxels and search grids are unions of them
MAX_LAYERS = 1024
# In TrackML, layers are at least 7% of their distance from the origin apart, and staggered modules under 2%.
GAP = 0.04
THIN_BARREL, THIN_DISC = 0.2, 0.05  # the most depth, over r or |z|; TrackML's first barrel has 0.1
RARE, FEWEST = 5e-4, 20  # a piece with a smaller share or number of hits is strays, not a layer
TRIM = 1e-3  # share of a layer's hits, on each side, that may be strays in its depth


class Layers(NamedTuple):
    """(layers,) arrays in mm. A barrel's depth is in r and its extent in z; a disc's are the other way round."""

    barrel: Array
    place: Array
    half_depth: Array
    low: Array
    high: Array


def learn_layers(r: np.ndarray, z: np.ndarray) -> Layers:
    """Layers that hold the (n,) hits and their mirror images in z."""
    points = np.stack([np.tile(r, 2), np.concatenate([z, -z])])
    rows = []
    for piece in _pieces(points, max(FEWEST, RARE * len(r))):
        low, high = piece.min(axis=1), piece.max(axis=1)
        across = int(np.argmin(high - low))
        depth, extent = (
            np.quantile(piece[across], [TRIM, 1 - TRIM]),
            (low[1 - across], high[1 - across] + 1e-2),
        )
        rows.append((across == 0, depth.mean(), np.ptp(depth) / 2, *extent))
    if not 3 <= len(rows) <= MAX_LAYERS:
        raise GyrotrackError(f"the hits lie on {len(rows)} layers, and the tracker needs 3 to {MAX_LAYERS}")
    barrel, *sizes = zip(*rows, strict=True)
    return Layers(torch.tensor(barrel, dtype=torch.int32), *torch.tensor(sizes, dtype=torch.float32))


def _pieces(points: np.ndarray, fewest: float) -> Iterator[np.ndarray]:
    """Split (2, n) points at every gap in r or z, and in two where there is no gap and they are not thin."""
    if points.shape[1] < fewest:
        return
    r, z = points
    for values, floor in ((r, 0.0), (z, r.min())):
        ordered = np.sort(values)
        # A gap may hold a few strays: compare hits that are a few places apart, and cut on both sides.
        stride = max(1, len(ordered) // 20_000)
        before, after = ordered[:-stride], ordered[stride:]
        wide = after - before > GAP * np.hypot(np.minimum(abs(before), abs(after)), floor) + 0.5
        if wide.any():
            apart = np.flatnonzero(np.convolve(wide, np.ones(stride), "full")[: len(ordered) - 1] >= stride)
            side = np.searchsorted(ordered[apart], values)
            if side.any():
                for index in np.unique(side):
                    yield from _pieces(points[:, side == index], fewest)
                return
    if np.ptp(r) <= THIN_BARREL * r.mean() + 1 or np.ptp(z) <= THIN_DISC * np.abs(z).mean() + 1:
        yield points
        return
    inner = r < (r.min() + r.max()) / 2
    yield from _pieces(points[:, inner], fewest)
    yield from _pieces(points[:, ~inner], fewest)


@kernel
def depth_and_along(layers: Layers, layer: int, r: float, z: float) -> tuple[float, float]:
    """A point's coordinates across the layer and along it."""
    return (r, z) if layers.barrel[np.uint32(layer)] else (z, r)


@kernel
def step_along(layers: Layers, layer: int, along: float) -> int:
    """Which of the layer's `BINS_PER_LAYER` is nearest."""
    share = (along - layers.low[layer]) / (layers.high[layer] - layers.low[layer])
    return min(max(int(min(max(share, 0.0), 1.0) * np.float32(BINS_PER_LAYER)), 0), BINS_PER_LAYER - 1)


@kernel
def nearest_bin(layers: Layers, r: float, z: float) -> tuple:
    """The site `layer * BINS_PER_LAYER + step` that is nearest to a point, and the distance to its layer."""
    best = np.int32(0x7FFFFFFF)
    for layer in range(len(layers.place)):
        depth, along = depth_and_along(layers, layer, r, z)
        across = max(abs(depth - layers.place[layer]) - layers.half_depth[layer], 0.0)
        beyond = max(max(layers.low[layer] - along, along - layers.high[layer]), 0.0)
        # Positive floats sort as their bits do. With the layer in the lowest bits, a plain minimum finds it.
        bits = np.float32(across * across + beyond * beyond).view(np.int32)
        best = min(best, np.int32(bits & -MAX_LAYERS | layer))
    nearest = best & (MAX_LAYERS - 1)
    site = nearest * BINS_PER_LAYER + step_along(layers, nearest, depth_and_along(layers, nearest, r, z)[1])
    return site, math.sqrt(np.int32(best).view(np.float32))


def bin_edges(layers: Layers) -> tuple[np.ndarray, np.ndarray]:
    """r and z of the edges of all sites, each (layers, BINS_PER_LAYER + 1)."""
    barrel, place, _, low, high = (field.numpy(force=True)[:, None] for field in layers)
    along = low + (high - low) * np.linspace(0, 1, BINS_PER_LAYER + 1)
    return np.where(barrel, place, along), np.where(barrel, along, place)
