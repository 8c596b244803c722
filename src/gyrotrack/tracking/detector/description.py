"""What a model knows of its detector, and how an event's rows become its pool."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT, HitTable, place_points
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers

UNFAMILIAR_SPREADS = 5.0  # an input whose typical size is this far from training's is in another unit


class Detector(NamedTuple):
    """`shifts` (layers, 3) is the error in each layer's reported positions, in mm.

    `centre` and `spread` (k,) are the mean and standard deviation of each extra input in training.
    """

    layers: Layers
    shifts: Tensor
    centre: Tensor
    spread: Tensor

    @classmethod
    def aligned(cls, layers: Layers, extra: np.ndarray | None = None) -> "Detector":
        """With no shifts, and the scaling of these (n, k) inputs."""
        extra = np.zeros((1, 0)) if extra is None else extra
        spread = np.where(extra.std(0) > 0, extra.std(0), 1.0)
        return cls(
            layers,
            layers.place.new_zeros(len(layers.place), 3),
            *torch.tensor(np.stack([extra.mean(0), spread])),
        )

    def place(self, points: np.ndarray) -> HitTable:
        """The pool of (n, 3) float32 points, each moved to where it really is."""
        hit_table = place_points(points, self.layers)
        if not self.shifts.any():
            return hit_table
        points, layer = points.copy(), hit_table.tags[LAYER_BIN] // BINS_PER_LAYER
        points[hit_table.tags[POINT].cpu()] -= self.shifts.index_select(0, layer).numpy(force=True)
        return place_points(points, self.layers)

    def hit_table(self, points: np.ndarray, point: np.ndarray, extra: np.ndarray | None) -> HitTable:
        """The pool of what `distinct_points` gave for an event, with its rows' `extra` (n, k) inputs."""
        hit_table = self.place(points)
        if extra is None or not len(self.centre):
            return hit_table
        scaled = (torch.tensor(extra) - self.centre.cpu()) / self.spread.cpu()
        if (odd := scaled.abs().median(0).values > UNFAMILIAR_SPREADS).any():
            k = int(odd.int().argmax())
            raise GyrotrackError(
                f"extra input {k + 1} has the median {np.median(extra[:, k]):.4g}, where training had "
                f"{self.centre[k]:.4g} ± {self.spread[k]:.4g}; give it in the same unit"
            )
        # Rows at one point share the greatest of their values, which does not depend on their order.
        each = scaled.new_full((len(points), len(self.centre)), -np.inf)
        each.scatter_reduce_(0, torch.from_numpy(point)[:, None].expand_as(scaled), scaled, "amax")
        rows = each.clamp(-1e3, 1e3).T.to(hit_table.hits)[:, hit_table.tags[POINT]]
        return hit_table._replace(hits=torch.cat([hit_table.hits, rows]))
