"""What a model knows of its detector, and how an event's points become its hit table."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT, HitTable, place_points
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.detector.modules import Modules
from gyrotrack.tracking.detector.points import BatchPoints, values_at_points
from gyrotrack.tracking.detector.strips import Strips

MAX_SCALED_INPUT = 1e3  # in standard deviations, so that one wild value cannot overflow a network


class Detector(NamedTuple):
    """`shifts` (layers, 3) is the error in each layer's reported positions, in mm.

    `centre` and `std` (k,) are the mean and standard deviation of each extra input in training. `strips` is None
    unless some layers measure only one coordinate. A model that was aligned module by module has `modules`, whose
    errors add to their layers'.
    """

    layers: Layers
    shifts: Tensor
    centre: Tensor
    std: Tensor
    strips: Strips | None = None
    modules: Modules | None = None

    @classmethod
    def aligned(cls, layers: Layers, extra: np.ndarray | None = None) -> "Detector":
        """With no shifts, and the scaling of these (n, k) extra inputs."""
        if extra is None:
            extra = np.zeros((1, 0))
        shifts = layers.place.new_zeros(len(layers.place), 3)
        std = np.where(extra.std(0) > 0, extra.std(0), 1.0)
        return cls(layers, shifts, torch.tensor(extra.mean(0)), torch.tensor(std))

    @property
    def device(self) -> torch.device:
        return self.layers.place.device

    def place(self, points: BatchPoints) -> tuple[HitTable, Tensor]:
        """`place_points`, with each point moved to where it really is."""
        hit_table, distance_mm = place_points(points, self.layers)
        if self.modules is None and not self.shifts.any():
            return hit_table, distance_mm
        shifts = self.shifts.index_select(0, hit_table.tags[LAYER_BIN] // BINS_PER_LAYER)
        if self.modules is not None:
            shifts = shifts + self.modules.locate(hit_table)[1]
        moved = points.xyz.index_add(0, hit_table.tags[POINT], shifts.to(points.xyz), alpha=-1)
        return place_points(points._replace(xyz=moved), self.layers)

    def scaled(self, extra: np.ndarray) -> Tensor:
        """(n, k) extra inputs in standard deviations from their mean in training."""
        return (torch.tensor(extra, device=self.centre.device) - self.centre) / self.std

    def with_inputs(self, hit_table: HitTable, point_of_row: Tensor, extra: np.ndarray | None) -> HitTable:
        """The table with the `extra` (n, k) inputs of the rows that `distinct_points` was given."""
        if extra is None or not len(self.centre):
            return hit_table
        of_rows = self.scaled(extra).to(hit_table.hits)
        of_points = values_at_points(of_rows, point_of_row, len(of_rows))
        of_hits = of_points.clamp(-MAX_SCALED_INPUT, MAX_SCALED_INPUT).T[:, hit_table.tags[POINT]]
        return hit_table._replace(hits=torch.cat([hit_table.hits, of_hits]))
