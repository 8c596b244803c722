"""Events with their truth, as training holds them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE, Hits, Truth
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import POINT, HitTable
from gyrotrack.tracking.detector.points import Points, distinct_points

WORTH_CAP = 4.0  # a true hit's worth is its weight over the mean, up to this, plus a floor


@dataclass(frozen=True)
class LabelledHits:
    """A pool, and the truth of each of its event's points. The properties give it for the pool's hits.

    `particle` counts from 0, or is `NOISE`. `progress` is a rank that rises along each particle.
    """

    hit_table: HitTable
    point_particle: Tensor
    point_progress: Tensor
    point_weight: Tensor
    point_worth: Tensor

    @classmethod
    def of(cls, hits: Hits, truth: Truth, detector: Detector, worth_floor: float) -> "LabelledHits":
        distinct, point_of_row = distinct_points(Points.of([hits.xyz], detector.device))
        hit_table = detector.with_inputs(detector.place(distinct)[0], point_of_row, hits.extra)
        points = distinct.xyz.numpy(force=True)
        point = point_of_row.numpy(force=True)
        particle, weight = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
        number = np.unique(truth.particle_id, return_inverse=True)[1]
        particle[point], weight[point] = np.where(truth.particle_id > 0, number, NOISE), truth.weight
        weight /= weight.sum() or 1.0
        worth = worth_floor + np.minimum(weight * np.count_nonzero(weight), WORTH_CAP, dtype=np.float32)
        fields = particle, _progress(points, particle), weight, worth
        return cls(hit_table, *(torch.from_numpy(a).to(hit_table.hits.device) for a in fields))

    def on(self, hit_table: HitTable) -> "LabelledHits":
        """The same event, with its pool reordered or reduced."""
        return replace(self, hit_table=hit_table)

    @property
    def particle(self) -> Tensor:
        return self.point_particle[self.hit_table.tags[POINT]]

    @property
    def progress(self) -> Tensor:
        return self.point_progress[self.hit_table.tags[POINT]]

    @property
    def weight(self) -> Tensor:
        return self.point_weight[self.hit_table.tags[POINT]]

    @property
    def worth(self) -> Tensor:
        return self.point_worth[self.hit_table.tags[POINT]]

    def is_one_particle(self, hits: Tensor) -> Tensor:
        """(m,) whether the hits of each candidate (k, m) are one particle's."""
        particle = self.particle[hits]
        return (particle == particle[0]).all(0) & (particle[0] != NOISE)

    def is_true(self, hits: Tensor) -> Tensor:
        """(m,) whether they are also in the order of its flight."""
        return self.is_one_particle(hits) & (self.progress[hits].diff(dim=0) > 0).all(0)

    def ceiling(self, hits: Tensor) -> float:
        """The weight that the true ones among candidates (k, m) still cover."""
        return float(self.weight[hits[:, self.is_true(hits)].unique()].sum())


def _progress(points: np.ndarray, particle: np.ndarray) -> np.ndarray:
    """Rank by particle, then by distance from its innermost hit, which unlike r keeps rising on a helix."""
    rows = np.argsort(particle * 1e6 + np.hypot(points[:, 0], points[:, 1]) + 0.25 * np.abs(points[:, 2]))
    begins = np.diff(particle[rows], prepend=NOISE - 1) != 0
    flown = np.linalg.norm(points[rows] - points[rows[begins][np.cumsum(begins) - 1]], axis=1)
    rank = np.empty(len(rows), np.int32)
    rank[rows[np.argsort(particle[rows] * 1e6 + flown)]] = np.arange(len(rows))
    return rank


Labelled = LabelledHits
