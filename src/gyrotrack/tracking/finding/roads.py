"""Roads: a network says how far from each probe the particle's hit may lie, and the nearest hits are gathered.

Residuals are u, along the azimuth, and v, along the layer. Strips measure the two with very different errors.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.hypertrack.voxels import index_rings, window
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import starts_of, take_columns
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers, depth_and_along, step_along
from gyrotrack.tracking.finding.extrapolation import (
    ALONG_RATE,
    ANCHOR,
    ARC,
    AZIMUTH,
    AZIMUTH_RATE,
    BASE,
    CURVATURE,
    HEIGHT,
    IMPACT,
    LAYER,
    PARTNER,
    PIVOT,
    RADIUS,
    SLOPE,
    SPAN,
    Crossings,
)
from gyrotrack.tracking.helix import PHI, R, Z, position, rough_exp, rough_log, sign, squash

ROAD_FEATURES, ROAD_OUTPUTS = 16, 4
BINS_PER_RING = 16
MAX_HALF_WIDTH_RAD = np.float32(0.3)
HITS_PER_CROSSING = 4  # the path's own, the overlapping module's, and rivals
_TURN = np.float32(2 * math.pi)


class Rings(NamedTuple):
    """The pool sorted for searching: `sectors` for `window`, the `hits` (5, n) in its order, and their `rows`."""

    sectors: Array
    hits: Array
    rows: Array


class Gathered(NamedTuple):
    """Each probe's `hits` (p, HITS_PER_CROSSING), pivot first and then by distance, and the `starts` of its tokens.

    A probe that finds nothing has one token, with hit -1: a hole says much about a track.
    """

    hits: Array
    starts: Array


def sort_into_rings(hit_table: HitTable, layers: Layers) -> Rings:
    rings = len(layers.place) * BINS_PER_LAYER // BINS_PER_RING
    rows, index = index_rings(hit_table.tags[LAYER_BIN] // BINS_PER_RING, hit_table.hits[PHI], rings)
    return Rings(index, take_columns(hit_table.hits, rows), rows)


@kernel
def _features(p: int, hits: Array, crossings: Crossings, layers: Layers) -> tuple:
    at = crossings.crossing
    side, turn = sign(at[SLOPE, p]), sign(at[CURVATURE, p])
    anchor, partner = position(hits, crossings.ids[ANCHOR, p]), position(hits, crossings.ids[PARTNER, p])
    return (
        np.float32(layers.barrel[np.uint32(crossings.ids[LAYER, p])]),
        rough_log(at[RADIUS, p] + 1.0),
        squash(at[HEIGHT, p] * side, 100.0),
        rough_log(abs(at[CURVATURE, p]) + 5e-5),
        squash(at[SLOPE, p] * side, 1.0),
        squash(at[ARC, p], 10.0),
        squash(abs(at[ARC, p]), 10.0),
        squash(at[BASE, p], 10.0),
        squash(abs(at[BASE, p]), 10.0),
        squash(at[SPAN, p], 10.0),
        squash(at[IMPACT, p] * turn, 1.0),
        squash(abs(at[AZIMUTH_RATE, p]) * at[RADIUS, p], 0.3),
        rough_log(anchor[3] + 1.0),
        squash(anchor[2] * side, 100.0),
        rough_log(partner[3] + 1.0),
        squash(partner[2] * side, 100.0),
    )


def road_features(hits: Tensor, crossings: Crossings, layers: Layers) -> Features:
    return Features(_features, crossings.ids.shape[1], ROAD_FEATURES, (hits, crossings, layers))


@kernel
def pull(residual: float, shift: float, gain: float) -> float:
    """A residual in mm, in units of the road's width and from its centre, given two network outputs."""
    return residual * rough_exp(gain) - shift


@kernel
def frame_of(crossings: Crossings, p: int, layers: Layers) -> tuple:
    """What `residuals` needs of a probe, read once."""
    at, barrel = crossings.crossing, layers.barrel[np.uint32(crossings.ids[LAYER, p])] != 0
    place, rates = (at[RADIUS, p], at[HEIGHT, p], at[AZIMUTH, p]), (at[AZIMUTH_RATE, p], at[ALONG_RATE, p])
    return barrel, place, rates, (sign(at[CURVATURE, p]), sign(at[SLOPE, p]))


@kernel
def residuals(hits: Array, hit: int, frame: tuple) -> tuple[float, float, float]:
    """u and v of a hit that is slid along the track to the layer's middle, and its depth, all mirrored alike."""
    barrel, (r, z, phi), (phi_rate, along_rate), (turn, side) = frame
    dr, dz = hits[R, np.uint32(hit)] - r, hits[Z, np.uint32(hit)] - z
    depth, along = (dr, dz) if barrel else (dz, dr)
    turned = hits[PHI, np.uint32(hit)] - phi - depth * phi_rate
    turned -= _TURN * np.float32(turned > 0.5 * _TURN) - _TURN * np.float32(turned < -0.5 * _TURN)
    v = along - depth * along_rate
    return turned * r * turn, v * side if barrel else v, depth if barrel else depth * side


@kernel
def _residuals_of(i: int, hits: Array, pairs: Array, crossings: Crossings, layers: Layers) -> tuple:
    return residuals(hits, pairs[1, i], frame_of(crossings, pairs[0, i], layers))


def residual_table(hits: Tensor, pairs: Tensor, crossings: Crossings, layers: Layers) -> Tensor:
    """(m, 3) residuals for `pairs` (2, m) of a probe and a hit."""
    return tabulate(_residuals_of, pairs.shape[1], 3, hits, pairs, crossings, layers).T


@kernel
def _search(
    p: int,
    found: Array,
    counts: Array,
    chi2: Array,
    roads: Array,
    crossings: Crossings,
    rings: Rings,
    layers: Layers,
    width: float,
) -> None:
    at, layer, pivot = crossings.crossing, crossings.ids[LAYER, p], crossings.ids[PIVOT, p]
    u_shift, u_gain, v_shift, v_gain = roads[p, 0], roads[p, 1], roads[p, 2], roads[p, 3]
    half_depth, frame = layers.half_depth[layer], frame_of(crossings, p, layers)
    in_u = (width + abs(u_shift)) / (rough_exp(u_gain) * at[RADIUS, p] + 1e-6)
    in_phi = min(in_u + half_depth * abs(at[AZIMUTH_RATE, p]), MAX_HALF_WIDTH_RAD)
    in_v = (width + abs(v_shift)) / (rough_exp(v_gain) + 1e-6) + half_depth * abs(at[ALONG_RATE, p])
    along = depth_and_along(layers, layer, at[RADIUS, p], at[HEIGHT, p])[1]
    low = (layer * BINS_PER_LAYER + step_along(layers, layer, along - in_v)) // BINS_PER_RING
    high = (layer * BINS_PER_LAYER + step_along(layers, layer, along + in_v)) // BINS_PER_RING
    found[p, 0], chi2[p, 0], count = pivot, -1.0, int(pivot >= 0)
    for ring in range(low, high + 1):
        first, near, end, size = window(rings.sectors, ring, min(max(at[AZIMUTH, p], -_TURN), _TURN), in_phi)
        for j in range(first, first + near):
            j = j if j < end else j - size
            u, v, _ = residuals(rings.hits, j, frame)
            u, v = pull(u, u_shift, u_gain), pull(v, v_shift, v_gain)
            distance = u * u + v * v
            if (distance < width * width) & (rings.rows[np.uint32(j)] != pivot):
                slot, count = count, min(count + 1, HITS_PER_CROSSING)
                while slot > 0 and chi2[p, slot - 1] > distance:
                    if slot < HITS_PER_CROSSING:
                        found[p, slot], chi2[p, slot] = found[p, slot - 1], chi2[p, slot - 1]
                    slot -= 1
                if slot < HITS_PER_CROSSING:
                    found[p, slot], chi2[p, slot] = rings.rows[j], distance
    counts[p] = max(count, 1)


def gather(roads: Tensor, crossings: Crossings, rings: Rings, layers: Layers, width: float) -> Gathered:
    """The hits within `width` road widths of each probe. `roads` is the network's (p, ROAD_OUTPUTS)."""
    shape, device = (len(roads), HITS_PER_CROSSING), roads.device
    found, counts = empty(shape, torch.int32, device), empty(len(roads), torch.int32, device)
    chi2 = empty(shape, torch.float32, device)
    launch(_search, len(roads), found, counts, chi2, roads, crossings, rings, layers, width, grain=1024)
    return Gathered(found, starts_of(counts))
