"""How many hits are on no track, on the layers of each track.

Chance lines up more of them the more there are. So a track of three or four hits is mostly real in a clean event, and
mostly fake where its layers are full of noise, however well it fits.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.rough import rough_log
from gyrotrack.tracking.detector.hit_table import EVENT, LAYER_BIN, HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.fit.ordering import OrderedHits

# More left over than this, for each hit on a track, is not noise: only some of the event's tracks are being fitted.
MOST_PER_TRACK_HIT = float32(1.0)


class Occupancy(NamedTuple):
    """`place` (n,) numbers each hit's event and layer. `hits` counts each place's, and `on_tracks` those in use."""

    place: Array
    hits: Array
    on_tracks: Array


def occupancy_of(hit_table: HitTable, ordered: OrderedHits, layers: int) -> Occupancy:
    place = hit_table.tags[EVENT] * layers + hit_table.tags[LAYER_BIN] // BINS_PER_LAYER

    def count(places: Tensor) -> Tensor:
        counts = places.new_zeros(hit_table.events * layers)
        return counts.scatter_add_(0, places.long(), torch.ones_like(places))

    return Occupancy(place, count(place), count(place.index_select(0, ordered.rows)))


@kernel
def leftovers(track: int, ordered: OrderedHits, occupancy: Occupancy) -> tuple[float, float]:
    """Means over the track's hits: the log of the number left over on the layer, and that number over those in use."""
    log_counts = 0.0
    ratios = 0.0
    for i in range(ordered.starts[track], ordered.starts[track] + ordered.sizes[track]):
        place = np.uint32(occupancy.place[ordered.rows[i]])
        in_use = float32(occupancy.on_tracks[place])
        left_over = min(float32(occupancy.hits[place]) - in_use, MOST_PER_TRACK_HIT * in_use)
        log_counts += rough_log(left_over + 10.0)
        ratios += left_over / in_use
    return log_counts / float32(ordered.sizes[track]), ratios / float32(ordered.sizes[track])
