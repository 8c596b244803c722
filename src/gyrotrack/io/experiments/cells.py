"""The shape of each hit's cluster of pixels or strips, from TrackML's or ACTS's file of cells."""

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import ABSENT, rows_of
from gyrotrack.io.experiments.acts import measurement_ids
from gyrotrack.io.formats.archives import File
from gyrotrack.io.table.reading import Columns, read_table

CELL_SHAPES = ("cells", "cell_span_u", "cell_span_v", "cell_charge")
# Whose cell it is, and its two channels. ACTS once wrote hit_id for measurement_id.
_TRACKML = ("hit_id", "ch0", "ch1")
_ACTS = ("measurement_id", "channel0", "channel1")


def read_cell_shapes(cells_file: File, hits_file: File, hit_id: np.ndarray) -> Columns:
    """Each hit's number of cells, their extent in channels along u and v, and their charge; 0 with no cells."""
    either = (*_TRACKML, *_ACTS)
    cells = read_table(cells_file, dict.fromkeys(either, int) | {"value": float}, either)
    owner = cells.get("measurement_id", cells.get("hit_id"))
    from_acts = "channel0" in cells
    _, *channels = _ACTS if from_acts else _TRACKML
    if owner is None or not cells.keys() >= set(channels):
        raise GyrotrackError(f"{cells_file}: needs the columns {', '.join(_TRACKML)}, or {', '.join(_ACTS)}")
    if len(hit_id) and not len(owner):
        raise GyrotrackError(f"{cells_file}: has no cells, and this needs the shapes of the hits' clusters")

    # Several of ACTS's simulated hits can share a measurement, and so a cluster.
    clusters, cluster_of_hit = np.unique(
        measurement_ids(hits_file, hit_id) if from_acts else hit_id, return_inverse=True
    )
    cluster = rows_of(owner, clusters)
    own = cluster != ABSENT
    cluster = cluster[own]
    shapes = (
        np.bincount(cluster, minlength=len(clusters)).astype(float),
        *(_span(cluster, cells[name][own], len(clusters)) for name in channels),
        np.bincount(cluster, cells["value"][own], len(clusters)),
    )
    return {name: shape[cluster_of_hit] for name, shape in zip(CELL_SHAPES, shapes, strict=True)}


def _span(cluster: np.ndarray, channel: np.ndarray, clusters: int) -> np.ndarray:
    low = np.full(clusters, np.inf)
    high = np.full(clusters, -np.inf)
    np.minimum.at(low, cluster, channel.astype(float))
    np.maximum.at(high, cluster, channel.astype(float))
    return np.maximum(high - low + 1, 0)
