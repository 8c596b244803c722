"""Roads: a network says how far from each crossing the particle's hit may lie, and the nearest hits are gathered.

A layer has depth, so a hit is first slid along the track to the layer's middle. Its residuals there are

    u = r (Δφ - depth × dφ/d depth),   along the azimuth,
    v = Δalong - depth × d along/d depth,   along the layer (z on a cylinder, r on a disc).

Strips measure the two with very different errors. For each, the network gives a shift and a gain, and the hit's pull
is residual × exp(gain) - shift. The road is the disc in which the two pulls' squares sum to less than width².
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.hypertrack.rings import RingIndex, index_rings, point_in, window
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.kernels.segments import starts_of, take_columns
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import EVENT, LAYER_BIN, HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers, depth_and_along, step_along
from gyrotrack.tracking.finding.extrapolation import (
    ANCHOR,
    LAYER,
    PARTNER,
    PIVOT,
    Crossings,
    CrossingState,
    state_of,
)
from gyrotrack.tracking.finding.pivots import NO_HIT
from gyrotrack.tracking.helix import PHI, R, Z, position, rough_exp, sign

# The columns of the network's output.
U_SHIFT = 0
U_GAIN = 1
V_SHIFT = 2
V_GAIN = 3
ROAD_OUTPUTS = 4

BINS_PER_RING = 16  # about a road's length along a layer
RINGS_PER_LAYER = BINS_PER_LAYER // BINS_PER_RING
MAX_HALF_WIDTH_RAD = float32(0.3)  # bounds the search when a prediction is wild
HITS_PER_CROSSING = 4  # the path's own, the overlapping module's, and competitors
CROSSINGS_PER_THREAD = 1024
_TURN = float32(2 * math.pi)


class RoadFeatures(NamedTuple):
    """In the order of the network's inputs, and unchanged by rotation and by either mirror."""

    barrel: float
    r: float
    z: float
    curvature: float
    slope: float
    arc: float
    distance: float  # the arc's length
    to_partner: float
    partner_distance: float
    to_third: float
    impact: float
    incidence: float  # in the transverse plane
    anchor_r: float
    anchor_z: float
    partner_r: float
    partner_z: float


ROAD_FEATURES = len(RoadFeatures._fields)


class SortedHits(NamedTuple):
    """The `hits` (5, n) sorted by ring and azimuth, their `sectors`, and their `rows` (n,) in the hit table.

    `first_ring` (n,) is that of each hit's event, in the table's order.
    """

    sectors: RingIndex
    hits: Array
    rows: Array
    first_ring: Array


class Gathered(NamedTuple):
    """Each crossing's `hits` (p, HITS_PER_CROSSING), pivot first and then by pull, and the `starts` of its tokens.

    A crossing that finds nothing has one token, with `NO_HIT`: a hole says much about a track.
    """

    hits: Array
    starts: Array


class Residuals(NamedTuple):
    """In mm, and mirrored so that the track turns left and flies towards +z."""

    u: float
    v: float
    depth: float


def sort_into_rings(hit_table: HitTable, layers: Layers) -> SortedHits:
    rings = len(layers.place) * RINGS_PER_LAYER
    first_ring = hit_table.tags[EVENT] * rings
    ring = first_ring + hit_table.tags[LAYER_BIN] // BINS_PER_RING
    rows, index = index_rings(ring, hit_table.hits[PHI], hit_table.events * rings)
    return SortedHits(index, take_columns(hit_table.hits, rows), rows, first_ring)


def road_features(hits: Tensor, crossings: Crossings, layers: Layers) -> Features:
    """The input of the network that sets the roads."""
    return Features(_features, crossings.ids.shape[1], ROAD_FEATURES, (hits, crossings, layers))


@kernel
def _features(p: int, hits: Array, crossings: Crossings, layers: Layers) -> RoadFeatures:
    at = state_of(crossings, p)
    side = sign(at.slope)
    anchor = position(hits, crossings.ids[ANCHOR, p])
    partner = position(hits, crossings.ids[PARTNER, p])
    return RoadFeatures(
        barrel=float32(layers.barrel[np.uint32(crossings.ids[LAYER, p])]),
        r=rough_log(at.r + 1.0),
        z=squash(at.z * side, 100.0),
        curvature=rough_log(abs(at.curvature) + 5e-5),
        slope=squash(at.slope * side, 1.0),
        arc=squash(at.arc, 10.0),
        distance=squash(abs(at.arc), 10.0),
        to_partner=squash(at.to_partner, 10.0),
        partner_distance=squash(abs(at.to_partner), 10.0),
        to_third=squash(at.to_third, 10.0),
        impact=squash(at.impact * sign(at.curvature), 1.0),
        incidence=squash(abs(at.phi_rate) * at.r, 0.3),
        anchor_r=rough_log(anchor.r + 1.0),
        anchor_z=squash(anchor.z * side, 100.0),
        partner_r=rough_log(partner.r + 1.0),
        partner_z=squash(partner.z * side, 100.0),
    )


@kernel
def pull(residual: float, shift: float, gain: float) -> float:
    """A residual in mm, in units of the road's width and from its centre, given two network outputs."""
    return residual * rough_exp(gain) - shift


@kernel
def residuals(hits: Array, hit: int, at: CrossingState, barrel: bool) -> Residuals:
    """Of a hit from a crossing whose state is `at`."""
    dr = hits[R, np.uint32(hit)] - at.r
    dz = hits[Z, np.uint32(hit)] - at.z
    depth, along = (dr, dz) if barrel else (dz, dr)
    dphi = hits[PHI, np.uint32(hit)] - at.phi - depth * at.phi_rate
    if dphi > 0.5 * _TURN:
        dphi -= _TURN
    elif dphi < -0.5 * _TURN:
        dphi += _TURN
    u = dphi * at.r * sign(at.curvature)
    v = along - depth * at.along_rate
    side = sign(at.slope)
    return Residuals(u, v * side if barrel else v, depth if barrel else depth * side)


def residual_table(hits: Tensor, pairs: Tensor, crossings: Crossings, layers: Layers) -> Tensor:
    """(m, 3) `Residuals` for `pairs` (2, m) of a crossing and a hit."""
    return tabulate(_residuals_of, pairs.shape[1], len(Residuals._fields), hits, pairs, crossings, layers).T


@kernel
def _residuals_of(i: int, hits: Array, pairs: Array, crossings: Crossings, layers: Layers) -> Residuals:
    p = pairs[0, i]
    barrel = layers.barrel[np.uint32(crossings.ids[LAYER, p])] != 0
    return residuals(hits, pairs[1, i], state_of(crossings, p), barrel)


def gather(roads: Tensor, crossings: Crossings, rings: SortedHits, layers: Layers, width: float) -> Gathered:
    """The hits whose pulls from each crossing are within `width`. `roads` is the network's (p, ROAD_OUTPUTS)."""
    found = empty((len(roads), HITS_PER_CROSSING), torch.int32, roads.device)
    chi2 = empty((len(roads), HITS_PER_CROSSING), torch.float32, roads.device)
    counts = empty(len(roads), torch.int32, roads.device)
    arguments = found, chi2, counts, roads, crossings, rings, layers, width
    launch(_search, len(roads), *arguments, grain=CROSSINGS_PER_THREAD)
    return Gathered(found, starts_of(counts))


@kernel
def _search(
    p: int,
    found: Array,
    chi2: Array,
    counts: Array,
    roads: Array,
    crossings: Crossings,
    rings: SortedHits,
    layers: Layers,
    width: float,
) -> None:
    at = state_of(crossings, p)
    layer = crossings.ids[LAYER, p]
    barrel = layers.barrel[layer] != 0
    pivot = crossings.ids[PIVOT, p]
    u_shift, u_gain = roads[p, U_SHIFT], roads[p, U_GAIN]
    v_shift, v_gain = roads[p, V_SHIFT], roads[p, V_GAIN]

    # The box that holds the road at every depth of the layer.
    half_depth = layers.half_depth[layer]
    half_phi = (width + abs(u_shift)) / (rough_exp(u_gain) * at.r + 1e-6) + half_depth * abs(at.phi_rate)
    half_phi = min(half_phi, MAX_HALF_WIDTH_RAD)
    half_along = (width + abs(v_shift)) / (rough_exp(v_gain) + 1e-6) + half_depth * abs(at.along_rate)
    along = depth_and_along(layers, layer, at.r, at.z)[1]
    first_ring = rings.first_ring[crossings.ids[ANCHOR, p]] + layer * RINGS_PER_LAYER
    low = first_ring + step_along(layers, layer, along - half_along) // BINS_PER_RING
    high = first_ring + step_along(layers, layer, along + half_along) // BINS_PER_RING
    phi = min(max(at.phi, -_TURN), _TURN)

    found[p, 0] = pivot
    chi2[p, 0] = -1.0  # so that the pivot stays first
    count = 0 if pivot == NO_HIT else 1
    for ring in range(low, high + 1):
        near = window(rings.sectors, ring, phi, half_phi)
        for k in range(near.size):
            hit = point_in(near, k)
            residual = residuals(rings.hits, hit, at, barrel)
            u = pull(residual.u, u_shift, u_gain)
            v = pull(residual.v, v_shift, v_gain)
            distance2 = u * u + v * v
            if (distance2 < width * width) & (rings.rows[np.uint32(hit)] != pivot):
                _insert(found, chi2, p, count, rings.rows[np.uint32(hit)], distance2)
                count = min(count + 1, HITS_PER_CROSSING)
    counts[p] = max(count, 1)


@kernel
def _insert(found: Array, chi2: Array, p: int, count: int, hit: int, distance2: float) -> None:
    """Put a hit among the `count` that crossing p has, in order. With no room, the furthest falls out."""
    slot = count
    while slot > 0 and chi2[p, slot - 1] > distance2:
        if slot < HITS_PER_CROSSING:
            found[p, slot] = found[p, slot - 1]
            chi2[p, slot] = chi2[p, slot - 1]
        slot -= 1
    if slot < HITS_PER_CROSSING:
        found[p, slot] = hit
        chi2[p, slot] = distance2
