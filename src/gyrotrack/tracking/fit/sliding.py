"""A long strip's hit, moved along its strip to where its track crosses.

The move leaves what the strip measures as it was. The hit is then a point like any other, whatever the strip's angle,
and as precise across the strip as the sensor is. The crossing comes from the helix through the track's other hits.
"""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.hypertrack.rings import point_in, window
from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.kernels.segments import where
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable, layer_of
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.detector.strips import HALF_LENGTH, HALF_WIDTH, MIDDLE, Strips
from gyrotrack.tracking.fit.ordering import OrderedHits, order_hits
from gyrotrack.tracking.helix import PHI, TINY, Helix, Point, R, X, Y, Z, cross_layer, length, position

HITS_PER_THREAD = 1024


def slid_along_strips(hit_table: HitTable, track: Tensor, tracks: int, detector: Detector) -> HitTable:
    """The table for fitting these tracks. `track` (n,) gives each hit a number below `tracks`, or a negative one."""
    if detector.strips is None:
        return hit_table
    device = track.device
    sensors, index, reach_rad = detector.strips
    index = index._replace(starts=index.starts.to(device), keys=index.keys.to(device))
    strips = Strips(sensors.to(device), index, reach_rad.to(device))
    layers = Layers(*(field.to(device) for field in detector.layers))

    is_strip = strips.reach_rad.index_select(0, hit_table.tags[LAYER_BIN] // BINS_PER_LAYER) > 0
    others = order_hits(hit_table, torch.where(is_strip, -1, track), tracks)
    rows = where(is_strip & (track >= 0))
    slid = hit_table.hits.clone()
    launch(_slide, len(rows), slid, rows, track, others, hit_table, strips, layers, grain=HITS_PER_THREAD)
    return hit_table._replace(hits=slid)


@kernel
def _nearest_sensor(strips: Strips, layer: int, hit: Point, phi: float) -> int:
    """The one whose line passes closest, or -1."""
    near = window(strips.sectors, layer, phi, strips.reach_rad[layer])
    nearest = -1
    least = np.float32(1e30)
    for k in range(near.size):
        sensor = point_in(near, k)
        x = hit.x - strips.sensors[sensor, MIDDLE, X]
        y = hit.y - strips.sensors[sensor, MIDDLE, Y]
        z = hit.z - strips.sensors[sensor, MIDDLE, Z]
        wx = strips.sensors[sensor, HALF_WIDTH, X]
        wy = strips.sensors[sensor, HALF_WIDTH, Y]
        wz = strips.sensors[sensor, HALF_WIDTH, Z]
        share = min(max((x * wx + y * wy + z * wz) / (wx * wx + wy * wy + wz * wz + TINY), -1.0), 1.0)
        distance2 = (x - share * wx) ** 2 + (y - share * wy) ** 2 + (z - share * wz) ** 2
        if distance2 < least:
            nearest = sensor
            least = distance2
    return nearest


@kernel
def _slide(
    i: int,
    slid: Array,
    rows: Array,
    track: Array,
    others: OrderedHits,
    hit_table: HitTable,
    strips: Strips,
    layers: Layers,
) -> None:
    row = rows[i]
    own = track[row]
    layer = layer_of(hit_table.tags, row)
    hit = position(hit_table.hits, row)
    sensor = _nearest_sensor(strips, layer, hit, hit_table.hits[PHI, row])
    if others.sizes[own] == 0 or sensor < 0:
        return
    outermost = position(hit_table.hits, others.rows[others.starts[own] + others.sizes[own] - 1])
    helix = Helix(others.helix[own, 0], others.helix[own, 1], others.helix[own, 2], others.helix[own, 3])
    barrel = layers.barrel[layer] != 0
    at = cross_layer(outermost, helix, barrel, hit.r if barrel else hit.z)
    if not at.reached:
        return
    x = strips.sensors[sensor, HALF_LENGTH, X]
    y = strips.sensors[sensor, HALF_LENGTH, Y]
    z = strips.sensors[sensor, HALF_LENGTH, Z]
    share = ((at.x - hit.x) * x + (at.y - hit.y) * y + (at.z - hit.z) * z) / (x * x + y * y + z * z + TINY)
    share = min(max(share, -1.0), 1.0)
    slid[X, row] = hit.x + share * x
    slid[Y, row] = hit.y + share * y
    slid[Z, row] = hit.z + share * z
    slid[R, row] = length(slid[X, row], slid[Y, row])
