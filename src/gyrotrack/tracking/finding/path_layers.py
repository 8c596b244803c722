"""Which layers a path crosses, and in what order.

They are its pivots' own layers, those that its chords cross between pivots, and those that its helix reaches past
either end. Each gets a *position* along the path, by which they are sorted:

    pivot i             i
    between pivots      a fraction between their numbers
    before the first    -0.5 - the arc to it in mm
    after the last      the number of pivots + the arc to it in mm
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch
from gyrotrack.kernels.ordered import keep_max, launch_scatter
from gyrotrack.kernels.simd import stack_floats
from gyrotrack.tracking.detector.hit_table import EVENT, HitTable, layer_of
from gyrotrack.tracking.detector.layers import Layers, depth_and_along
from gyrotrack.tracking.finding.pivots import pivot_count
from gyrotrack.tracking.helix import BEAM_LINE, Helix, Point, R, cross_layer, length, position, through

# A helix that misses a layer's edge by less than this, plus this share of its way there, may yet hit it.
EDGE_MM = float32(3.0)
EDGE_SHARE = float32(0.05)
# No position has these values.
MISSED = float32(-0.25)
BETWEEN = float32(-0.125)  # the path's ends, so its chords decide
LAYERS_AT_ONCE = 64
PATHS_PER_THREAD = 256


class PathLayers(NamedTuple):
    """Row c of `layer` and `position` (paths, layers) is sorted, and `size[c]` of it from `first[c]` on are used."""

    first: Array
    size: Array
    layer: Array
    position: Array


def list_layers(
    hit_table: HitTable, paths: Tensor, layers: Layers, reach: int, outer_holes: bool
) -> PathLayers:
    """Each path's own layers, those between them, and the next `reach` past each end.

    Without `outer_holes`, an event's detector ends at its outermost hit: given the pixels alone, a track has not
    missed the strips.
    """
    extent_mm = torch.full((hit_table.events,), math.inf if outer_holes else 0.0, device=paths.device)
    if not outer_holes:
        launch_scatter(_note_radius, hit_table.size, extent_mm, hit_table)
    shape = len(paths), len(layers.place)
    first, size = empty((2, len(paths)), torch.int32, paths.device)
    listed = PathLayers(
        first, size, empty(shape, torch.int32, paths.device), empty(shape, torch.float32, paths.device)
    )
    launch(_list, len(paths), listed, paths, hit_table, layers, reach, extent_mm, grain=PATHS_PER_THREAD)
    return listed


@kernel
def _note_radius(hit: int, extent_mm: Array, hit_table: HitTable) -> None:
    keep_max(extent_mm, np.uint32(hit_table.tags[EVENT, hit]), hit_table.hits[R, hit])


@kernel
def _list(
    c: int,
    listed: PathLayers,
    paths: Array,
    hit_table: HitTable,
    layers: Layers,
    reach: int,
    extent_mm: Array,
) -> None:
    hits = hit_table.hits
    outermost_mm = extent_mm[hit_table.tags[EVENT, paths[c, 0]]]
    size = pivot_count(paths, c)
    for i in range(size):
        listed.layer[c, i] = layer_of(hit_table.tags, paths[c, i])
        listed.position[c, i] = i
    first = position(hits, paths[c, 0])
    last = position(hits, paths[c, size - 1])
    # Both helices run from their end into the path. With only two pivots, the beam line is the third point.
    from_first = through(hits, paths[c, 0], paths[c, 1], paths[c, 2] if size > 2 else BEAM_LINE)
    from_last = through(
        hits, paths[c, size - 1], paths[c, size - 2], paths[c, size - 3] if size > 2 else BEAM_LINE
    )

    count = size
    before = 0
    after = 0
    positions = stack_floats(LAYERS_AT_ONCE)
    for start in range(0, len(layers.place), LAYERS_AT_ONCE):
        at_once = min(LAYERS_AT_ONCE, len(layers.place) - start)
        for k in range(at_once):  # this loop has no jumps, so it is vectorised
            positions[k] = _position(first, from_first, last, from_last, size, layers, np.uint64(start + k))
        for k in range(at_once):
            place = positions[k]
            if place == MISSED:
                continue
            layer = start + k
            if _least_radius(layers, layer) > outermost_mm or _is_listed(listed, c, count, layer):
                continue
            if place == BETWEEN:
                place = _between_pivots(hits, paths, c, size, layers, layer)
            if place != MISSED:
                _insert(listed, c, count, layer, place)
                count += 1
                before += place < 0.0
                after += place >= float32(size)
    listed.first[c] = max(before - reach, 0)
    listed.size[c] = count - max(after - reach, 0) - listed.first[c]


@kernel
def _least_radius(layers: Layers, layer: int) -> float:
    return layers.place[layer] - layers.half_depth[layer] if layers.barrel[layer] else layers.low[layer]


@kernel
def _is_listed(listed: PathLayers, c: int, count: int, layer: int) -> bool:
    found = False
    for i in range(count):
        found |= listed.layer[c, i] == layer
    return found


@kernel
def _insert(listed: PathLayers, c: int, count: int, layer: int, place: float) -> None:
    i = count
    while i > 0 and listed.position[c, i - 1] > place:
        listed.layer[c, i] = listed.layer[c, i - 1]
        listed.position[c, i] = listed.position[c, i - 1]
        i -= 1
    listed.layer[c, i] = layer
    listed.position[c, i] = place


@kernel
def _is_on_layer(layers: Layers, layer: int, along: float, start_along: float) -> bool:
    margin = EDGE_MM + EDGE_SHARE * abs(along - start_along)
    return (layers.low[layer] - margin < along) & (along < layers.high[layer] + margin)


@kernel
def _between_pivots(hits: Array, paths: Array, c: int, size: int, layers: Layers, layer: int) -> float:
    """The position at which the path's chords in (r, z) cross the layer, or `MISSED`."""
    place = layers.place[layer]
    pivot = position(hits, paths[c, 0])
    depth, along = depth_and_along(layers, layer, pivot.r, pivot.z)
    for i in range(1, size):
        pivot = position(hits, paths[c, i])
        next_depth, next_along = depth_and_along(layers, layer, pivot.r, pivot.z)
        if (depth - place) * (next_depth - place) < 0.0:
            share = (place - depth) / (next_depth - depth)
            if not _is_on_layer(layers, layer, along + share * (next_along - along), along):
                return MISSED
            return float32(i) - 0.95 + 0.9 * share  # never a whole number, which would mean a pivot
        depth, along = next_depth, next_along
    return MISSED


@kernel
def _position(
    first: Point, from_first: Helix, last: Point, from_last: Helix, size: int, layers: Layers, layer: int
) -> float:
    """At which the helix from the path's nearer end crosses the layer; or `MISSED`, or `BETWEEN`."""
    barrel = layers.barrel[layer] != 0
    place = layers.place[layer]
    past_first = place - depth_and_along(layers, layer, first.r, first.z)[0]
    past_last = place - depth_and_along(layers, layer, last.r, last.z)[0]
    is_first = abs(past_first) < abs(past_last)
    end = first if is_first else last
    helix = from_first if is_first else from_last

    at = cross_layer(end, helix, barrel, place)
    along = depth_and_along(layers, layer, length(at.x, at.y), at.z)[1]
    start_along = depth_and_along(layers, layer, end.r, end.z)[1]
    before_birth = is_first & (at.x * at.tx + at.y * at.ty < 0.0)  # past the closest approach to the beam
    is_on_layer = _is_on_layer(layers, layer, along, start_along)
    is_crossed = at.reached & (at.arc < 0.0) & (not before_birth) & is_on_layer
    past_end = at.arc - 0.5 if is_first else float32(size) - at.arc
    if past_first * past_last < 0.0:
        return BETWEEN
    return past_end if is_crossed else MISSED
