"""The layers that a track passes between two of its hits, without a hit on them."""

import numpy as np

from gyrotrack.kernels.launch import on_host
from gyrotrack.tracking.detector.layers import Layers

EDGE_MM = 5.0  # a track that passes this close to a layer's end may well have missed it


def find_holes(
    layers: Layers, xyz: np.ndarray, layer: np.ndarray, track: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The track and the layer of each hole. The hits (n,) come by track, and along each.

    Between two hits, a track is taken to be straight in (r, z).
    """
    before = np.flatnonzero(track[:-1] == track[1:])
    r = np.hypot(xyz[:, 0], xyz[:, 1])
    z = xyz[:, 2]
    holes = []
    for number, (barrel, place, _, low, high) in enumerate(zip(*on_host(tuple(layers)), strict=True)):
        depth, along = (r, z) if barrel else (z, r)
        rows = before[(depth[before] - place) * (depth[before + 1] - place) < 0]
        share = (place - depth[rows]) / (depth[rows + 1] - depth[rows])
        crossing = along[rows] + share * (along[rows + 1] - along[rows])
        passing = track[rows[(crossing > low + EDGE_MM) & (crossing < high - EDGE_MM)]]
        missing = np.setdiff1d(passing, track[layer == number])
        holes.append(np.column_stack([missing, np.full(len(missing), number)]))
    hole_track, hole_layer = np.unique(np.concatenate(holes), axis=0).T
    return hole_track, hole_layer
