"""Extrapolation: where a path's helix crosses each of its layers.

A crossing is predicted by the helix through the three nearest pivots *on other layers*, so that the path's own hit
there is judged like any other. The helix starts at the *anchor* and runs to the *partner*, which set its slope;
the *third* sets its curvature.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import starts_of
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.finding.path_layers import PathLayers, list_layers
from gyrotrack.tracking.finding.pivots import NO_HIT, pivot_count
from gyrotrack.tracking.helix import (
    PHI,
    TINY,
    atan_ratio,
    cross_layer,
    hit_or_beam,
    impact,
    length,
    position,
    sign,
    through,
)

# The rows of `Crossings.ids`.
PATH = 0
LAYER = 1
PIVOT = 2  # the path's own hit on the layer, or NO_HIT
ANCHOR = 3
PARTNER = 4
THIRD = 5  # or the beam line
HEADING = 6  # 1 if the particle flies from the anchor to the partner, else -1

GRAZING = np.float32(0.05)  # a track is taken to enter a layer at this sine or more, which bounds the rates


class Crossings(NamedTuple):
    """The crossings of each path, from the inside out: `starts` (c + 1,), `ids` (7, p), and `state` (11, p)."""

    starts: Array
    ids: Array
    state: Array


class CrossingState(NamedTuple):
    """The helix at the middle of a layer. Signed values are along the particle's flight."""

    phi: float
    r: float
    z: float
    phi_rate: float  # per mm of depth into the layer
    along_rate: float
    curvature: float
    slope: float
    arc: float  # from the anchor
    impact: float
    to_partner: float  # transverse distances from the anchor: the lever arms of the prediction
    to_third: float


@kernel
def state_of(crossings: Crossings, p: int) -> CrossingState:
    at = crossings.state
    return CrossingState(
        at[0, p], at[1, p], at[2, p], at[3, p], at[4, p], at[5, p], at[6, p], at[7, p], at[8, p], at[9, p], at[10, p]
    )  # fmt: skip


def extrapolate(
    hit_table: HitTable, paths: Tensor, layers: Layers, reach: int, outer_holes: bool = True
) -> Crossings:
    """The crossings of each path with its own layers, those between them, and the next `reach` past each end."""
    listed = list_layers(hit_table, paths, layers, reach, outer_holes)
    starts = starts_of(listed.size)
    ids = empty((HEADING + 1, int(starts[-1])), torch.int32, paths.device)
    launch(_write_ids, len(paths), ids, starts, listed, paths)
    state = tabulate(_predict, ids.shape[1], len(CrossingState._fields), hit_table.hits, ids, layers)
    return Crossings(starts, ids, state)


@kernel
def _write_ids(c: int, ids: Array, starts: Array, listed: PathLayers, paths: Array) -> None:
    size = pivot_count(paths, c)
    for p in range(starts[c], starts[c + 1]):
        slot = listed.first[c] + p - starts[c]
        below, own, above = _pivots_around(listed.position[c, slot], size)
        anchor, partner, third = _predicting_pivots(below, own, above, size)
        ids[PATH, p] = c
        ids[LAYER, p] = listed.layer[c, slot]
        ids[PIVOT, p] = paths[c, own] if own >= 0 else NO_HIT
        ids[ANCHOR, p] = paths[c, anchor]
        ids[PARTNER, p] = paths[c, partner]
        ids[THIRD, p] = paths[c, third]
        ids[HEADING, p] = 1 if partner > anchor else -1


@kernel
def _pivots_around(place: float, size: int) -> tuple[int, int, int]:
    """The numbers of the last pivot before a position, the one at it, and the first after it.

    Where there is none, they are -1, -1 and `size`.
    """
    if place < 0.0:
        return -1, -1, 0
    nearest = min(int(place), size - 1)
    if np.float32(nearest) == place:
        return nearest - 1, nearest, nearest + 1
    return nearest, -1, nearest + 1


@kernel
def _predicting_pivots(below: int, own: int, above: int, size: int) -> tuple[int, int, int]:
    """The numbers of the anchor, the partner and the third. The layer's own pivot serves only for want of others."""
    if size == 2:  # the slot after them is empty, and stands for the beam line
        if own == 1 or below == 1:
            return 1, 0, 2
        return 0, 1, 2
    if below < 0:  # at the inner end: from the pivots after it
        return above, above + 1, above + 2 if above + 2 < size else own
    if above >= size:  # at the outer end: from those before it
        return below, below - 1, below - 2 if below >= 2 else own
    if below > 0:  # in between: from those on both sides, and the next
        return below, above, below - 1
    if above + 1 < size:
        return below, above, above + 1
    return own, above, below  # the middle one of three


@kernel
def _predict(p: int, hits: Array, ids: Array, layers: Layers) -> CrossingState:
    layer = np.uint32(ids[LAYER, p])
    barrel = layers.barrel[layer] != 0
    heading = np.float32(ids[HEADING, p])
    anchor = position(hits, ids[ANCHOR, p])
    partner = position(hits, ids[PARTNER, p])
    third_x, third_y = hit_or_beam(hits, ids[THIRD, p])
    helix = through(hits, ids[ANCHOR, p], ids[PARTNER, p], ids[THIRD, p])
    at = cross_layer(anchor, helix, barrel, layers.place[layer])
    r = length(at.x, at.y)

    # tan(Δφ / 2) = a × b / (|a| |b| + a · b), for the anchor's position a and the crossing's b.
    half_tangent = (anchor.x * at.y - anchor.y * at.x) / (
        anchor.r * r + anchor.x * at.x + anchor.y * at.y + TINY
    )
    radial = (at.x * at.tx + at.y * at.ty) / r  # dr/ds
    azimuthal = (at.x * at.ty - at.y * at.tx) / r  # r dφ/ds
    depth_per_arc = radial if barrel else helix.slope
    along_per_arc = helix.slope if barrel else radial
    arc_per_depth = sign(depth_per_arc) / max(abs(depth_per_arc), GRAZING)
    return CrossingState(
        phi=hits[PHI, ids[ANCHOR, p]] + 2.0 * half_tangent * atan_ratio(half_tangent),
        r=r,
        z=at.z,
        phi_rate=azimuthal * arc_per_depth / r,
        along_rate=along_per_arc * arc_per_depth,
        curvature=helix.k * heading,
        slope=helix.slope * heading,
        arc=at.arc * heading,
        impact=impact(anchor.x, anchor.y, helix.tx, helix.ty, helix.k) * heading,
        to_partner=length(partner.x - anchor.x, partner.y - anchor.y) * heading,
        to_third=length(third_x - anchor.x, third_y - anchor.y),
    )
