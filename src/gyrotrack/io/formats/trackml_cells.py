"""The shape of each hit's cluster of pixels or strips, from TrackML's cells."""

from collections.abc import Mapping

import numpy as np

from gyrotrack.core.events import rows_of

CELL_TYPES = {"hit_id": int, "ch0": int, "ch1": int, "value": float}
CELL_SHAPES = ("cells", "cell_span_u", "cell_span_v", "cell_charge")


def cell_shapes(hit_id: np.ndarray, cells: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each hit's number of cells, their extent in channels along u and v, and their charge; 0 with no cells."""
    owner, size = rows_of(cells["hit_id"], hit_id) + 1, len(hit_id) + 1  # 0 takes the cells of absent hits

    def span(channel: np.ndarray) -> np.ndarray:
        low, high = np.full(size, np.inf), np.full(size, -np.inf)
        np.minimum.at(low, owner, channel.astype(float))
        np.maximum.at(high, owner, channel.astype(float))
        return np.maximum(high - low + 1, 0)

    count, charge = np.bincount(owner, minlength=size), np.bincount(owner, cells["value"], size)
    shapes = count.astype(float), span(cells["ch0"]), span(cells["ch1"]), charge
    return {name: shape[1:] for name, shape in zip(CELL_SHAPES, shapes, strict=True)}
