"""Fitted tracks as ColliderML's table of tracks: a row for each event, with a list in each column.

Its `majority_particle_id` is left out, since that is truth.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gyrotrack.core.events import Hits
from gyrotrack.tracking.fit.ordering import flight_order
from gyrotrack.tracking.fit.perigee import PARAMETERS, polar_angle

if TYPE_CHECKING:
    from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter

SCHEMA = pa.schema(
    [
        ("event_id", pa.int64()),
        *((name, pa.list_(pa.float64())) for name in PARAMETERS),
        ("hit_ids", pa.list_(pa.list_(pa.int64()))),
        ("track_id", pa.list_(pa.int64())),
    ]
)


def event_row(
    hits: Hits, labels: np.ndarray, fits: Mapping[str, np.ndarray], fitter: "TrajectoryFitter | None" = None
) -> dict[str, pa.Array]:
    """From the `labels` (n,) of `hits`, and a row of `fits` for each label in rising order.

    A general `fitter` knows the order of a looper's hits.
    """
    rows = fitter.flight_order(hits.xyz, labels) if fitter else flight_order(hits.xyz, labels)
    sizes = np.unique(labels[rows], return_counts=True)[1]
    tracks = {
        **fits,
        "theta": polar_angle(fits["eta"]),
        "hit_ids": pa.ListArray.from_arrays(np.r_[0, sizes.cumsum()], hits.hit_id[rows]),
    }
    return {name: pa.ListArray.from_arrays([0, len(sizes)], tracks[name]) for name in SCHEMA.names[1:]}
