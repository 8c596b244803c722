"""Events with their truth, as training holds them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE, Hits, Truth
from gyrotrack.tracking.layers import Layers
from gyrotrack.tracking.pool import POINT, Pool, distinct_points, place_points

# A true hit's worth is its weight over the mean, within these limits. The floor keeps particles that the
# score ignores, such as secondaries, worth finding.
WORTH_FLOOR, WORTH_CAP = 0.15, 4.0


@dataclass(frozen=True)
class Labelled:
    """A pool, and for each of the event's points its `particle` (from 0, or `NOISE`), `weight` and `worth`."""

    pool: Pool
    point_particle: Tensor
    point_weight: Tensor
    point_worth: Tensor

    @classmethod
    def of(cls, hits: Hits, truth: Truth, layers: Layers) -> "Labelled":
        points, point = distinct_points(hits.xyz)
        particle, weight = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
        number = np.unique(truth.particle_id, return_inverse=True)[1]
        particle[point], weight[point] = np.where(truth.particle_id > 0, number, NOISE), truth.weight
        weight /= weight.sum() or 1.0
        worth = WORTH_FLOOR + np.minimum(weight * np.count_nonzero(weight), WORTH_CAP, dtype=np.float32)
        device = layers.place.device
        return cls(
            place_points(points, layers), *(torch.from_numpy(a).to(device) for a in (particle, weight, worth))
        )

    def on(self, pool: Pool) -> "Labelled":
        """The same event, with its pool reordered or reduced."""
        return Labelled(pool, self.point_particle, self.point_weight, self.point_worth)

    @property
    def particle(self) -> Tensor:
        return self.point_particle[self.pool.tags[POINT]]

    @property
    def weight(self) -> Tensor:
        return self.point_weight[self.pool.tags[POINT]]

    @property
    def worth(self) -> Tensor:
        return self.point_worth[self.pool.tags[POINT]]

    def is_true(self, hits: Tensor) -> Tensor:
        """(m,) whether the hits of each candidate (k, m) are one particle's."""
        particle = self.particle[hits]
        return (particle == particle[0]).all(0) & (particle[0] != NOISE)

    def ceiling(self, hits: Tensor) -> float:
        """The weight that the true ones among candidates (k, m) still cover."""
        return float(self.weight[hits[:, self.is_true(hits)].unique()].sum())
