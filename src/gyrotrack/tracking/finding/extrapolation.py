"""Following a path: every layer that its helix crosses, and where.

A probe is one such crossing. It is predicted from the three nearest pivots on other layers, so that the path's
own hit there is judged like any other.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import starts_of
from gyrotrack.tracking.detector.hit_table import HitTable, layer_of
from gyrotrack.tracking.detector.layers import Layers, depth_and_along
from gyrotrack.tracking.finding.pivots import MAX_PIVOTS
from gyrotrack.tracking.helix import (
    PHI,
    atan_ratio,
    cross_layer,
    hit_or_beam,
    impact,
    length,
    position,
    sign,
    through,
)

# The rows of `Crossings.ids`. PIVOT is the path's own hit or -1; the helix runs from ANCHOR to PARTNER.
PATH, LAYER, PIVOT, ANCHOR, PARTNER, THIRD, HEADING = range(7)
# The rows of `Crossings.crossing`. Rates are per mm of depth, and signed values are along the particle's flight.
AZIMUTH, RADIUS, HEIGHT, AZIMUTH_RATE, ALONG_RATE, CURVATURE, SLOPE, ARC, IMPACT, BASE, SPAN = range(11)
EDGE_MM, EDGE_SHARE = 3.0, 0.05  # a helix that misses a layer by less, plus that share of its way, may hit it
PATHS_PER_THREAD = 256


class Crossings(NamedTuple):
    """The probes of each path, from the inside out: `starts` (c + 1,), `ids` (7, p), `crossing` (11, p)."""

    starts: Array
    ids: Array
    crossing: Array


@kernel
def pivot_count(paths: Array, c: int) -> int:
    size = 0
    while size < MAX_PIVOTS and paths[c, size] >= 0:
        size += 1
    return size


@kernel
def _within(layers: Layers, layer: int, along: float, start: float) -> bool:
    margin = EDGE_MM + EDGE_SHARE * abs(along - start)
    return layers.low[layer] - margin < along < layers.high[layer] + margin


@kernel
def _between(hits: Array, paths: Array, c: int, size: int, layers: Layers, layer: int) -> float:
    """Where the path's chords cross the layer, as a fractional pivot number, or -1."""
    place, before = layers.place[layer], position(hits, paths[c, 0])
    depth, along = depth_and_along(layers, layer, before[3], before[2])
    for i in range(1, size):
        after = position(hits, paths[c, i])
        next_depth, next_along = depth_and_along(layers, layer, after[3], after[2])
        if (depth - place) * (next_depth - place) < 0.0:
            share = (place - depth) / (next_depth - depth)
            hit = _within(layers, layer, along + share * (next_along - along), along)
            return np.float32(i) - 0.95 + 0.9 * share if hit else -1.0
        depth, along = next_depth, next_along
    return -1.0


@kernel
def _beyond(end: tuple, helix: tuple, inwards: bool, layers: Layers, layer: int) -> float:
    """How far past an end of the path the layer is crossed, or -1. The helix runs from that end into the path."""
    if not layers.barrel[layer] and (layers.place[layer] - end[2]) * helix[3] > 0.0:
        return -1.0
    reached, s, x, y, z, tx, ty = cross_layer(end, helix, layers.barrel[layer] != 0, layers.place[layer])
    along, start = (
        depth_and_along(layers, layer, length(x, y), z),
        depth_and_along(layers, layer, end[3], end[2]),
    )
    before_birth = inwards and x * tx + y * ty < 0.0  # past the closest approach to the beam
    return (
        -s
        if reached and s < 0.0 and not before_birth and _within(layers, layer, along[1], start[1])
        else -1.0
    )


@kernel
def _list(
    c: int,
    spans: Array,
    listed: Array,
    keys: Array,
    paths: Array,
    hit_table: HitTable,
    layers: Layers,
    reach: int,
) -> None:
    """Sort the layers that path c crosses by key: whole at a pivot, fractional between, outside past the ends."""
    hits, size = hit_table.hits, pivot_count(paths, c)
    for i in range(size):
        listed[c, i], keys[c, i] = layer_of(hit_table.tags, paths[c, i]), i
    first, last = position(hits, paths[c, 0]), position(hits, paths[c, size - 1])
    inner = through(hits, paths[c, 0], paths[c, 1], paths[c, 2])
    outer = through(hits, paths[c, size - 1], paths[c, size - 2], paths[c, size - 3] if size > 2 else -1)
    count, before, after = size, 0, 0
    for layer in range(len(layers.place)):
        from_first = layers.place[layer] - depth_and_along(layers, layer, first[3], first[2])[0]
        from_last = layers.place[layer] - depth_and_along(layers, layer, last[3], last[2])[0]
        if from_first * from_last < 0.0:
            found = key = _between(hits, paths, c, size, layers, layer)
        elif abs(from_first) < abs(from_last):
            found = _beyond(first, inner, True, layers, layer)
            key = -0.5 - found
        else:
            found = _beyond(last, outer, False, layers, layer)
            key = np.float32(size) + found
        fresh = found > 0.0
        for i in range(count if fresh else 0):
            fresh &= listed[c, i] != layer
        if fresh:
            before, after, i = before + (key < 0.0), after + (key >= np.float32(size)), count
            while i > 0 and keys[c, i - 1] > key:
                listed[c, i], keys[c, i], i = listed[c, i - 1], keys[c, i - 1], i - 1
            listed[c, i], keys[c, i], count = layer, key, count + 1
    spans[0, c] = max(before - reach, 0)
    spans[1, c] = count - max(after - reach, 0) - spans[0, c]


@kernel
def _refer(
    c: int, ids: Array, starts: Array, skipped: Array, listed: Array, keys: Array, paths: Array
) -> None:
    """Choose the pivots that predict each probe of path c. Three must all serve, and two need the beam too."""
    size = pivot_count(paths, c)
    for p in range(starts[c], starts[c + 1]):
        slot = skipped[c] + p - starts[c]
        key = keys[c, slot]
        below = -1 if key < 0.0 else min(int(key), size - 1)
        above, own = below + 1, below if np.float32(below) == key else -1
        below -= own >= 0
        if size == 2:
            a = int(key >= 1.0)
            b, third, heading = 1 - a, 2, 1 - 2 * a
        elif below < 0:
            a, b, third, heading = above, above + 1, above + 2 if above + 2 < size else own, 1
        elif above >= size:
            a, b, third, heading = below, below - 1, below - 2 if below >= 2 else own, -1
        elif below > 0 or above + 1 < size:
            a, b, third, heading = below, above, below - 1 if below > 0 else above + 1, 1
        else:
            a, b, third, heading = own, above, below, 1
        ids[PATH, p], ids[LAYER, p], ids[PIVOT, p] = c, listed[c, slot], paths[c, own] if own >= 0 else -1
        ids[ANCHOR, p], ids[PARTNER, p], ids[THIRD, p] = paths[c, a], paths[c, b], paths[c, third]
        ids[HEADING, p] = heading


@kernel
def _crossing(p: int, hits: Array, ids: Array, layers: Layers) -> tuple:
    anchor, layer, heading = ids[ANCHOR, p], np.uint32(ids[LAYER, p]), np.float32(ids[HEADING, p])
    start, partner, third = (
        position(hits, anchor),
        position(hits, ids[PARTNER, p]),
        hit_or_beam(hits, ids[THIRD, p]),
    )
    helix, barrel = through(hits, anchor, ids[PARTNER, p], ids[THIRD, p]), layers.barrel[layer] != 0
    _, s, x, y, z, tx, ty = cross_layer(start, helix, barrel, layers.place[layer])
    k, slope, r = helix[0], helix[3], length(x, y)
    half_turn = (start[0] * y - start[1] * x) / (start[3] * r + start[0] * x + start[1] * y + 1e-3)
    radial, azimuthal = (x * tx + y * ty) / r, (x * ty - y * tx) / r
    rate = radial if barrel else slope
    rate = sign(rate) / max(abs(rate), 0.05)
    return (
        hits[PHI, anchor] + 2.0 * half_turn * atan_ratio(half_turn),
        r,
        z,
        azimuthal * rate / r,
        (slope if barrel else radial) * rate,
        k * heading,
        slope * heading,
        s * heading,
        impact(start[0], start[1], helix[1], helix[2], k) * heading,
        length(partner[0] - start[0], partner[1] - start[1]) * heading,
        length(third[0] - start[0], third[1] - start[1]),
    )


def extrapolate(hit_table: HitTable, paths: Tensor, layers: Layers, reach: int) -> Crossings:
    """Probe each path's own layers, those between them, and the next `reach` past each end."""
    count, device, most = len(paths), paths.device, len(layers.place)
    spans, listed = empty((2, count), torch.int32, device), empty((count, most), torch.int32, device)
    keys = empty((count, most), torch.float32, device)
    launch(_list, count, spans, listed, keys, paths, hit_table, layers, reach, grain=PATHS_PER_THREAD)
    starts = starts_of(spans[1])
    ids = empty((7, int(starts[-1])), torch.int32, device)
    launch(_refer, count, ids, starts, spans[0], listed, keys, paths)
    return Crossings(starts, ids, tabulate(_crossing, ids.shape[1], 11, hit_table.hits, ids, layers))
