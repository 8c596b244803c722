"""An event's hits with their truth, as training holds them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE, Hits, Truth
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT, HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.detector.points import BatchPoints, distinct_points
from gyrotrack.tracking.fit.ordering import flight_order
from gyrotrack.tracking.helix import R, Z

MAX_RELATIVE_WEIGHT = 4.0  # over the event's mean, so that a few hard particles do not rule a batch
GRAZING_SHARE = (
    0.02  # of a layer's pairs of hits may be closer in depth than its modules: loopers, or wrong labels
)


@dataclass(frozen=True)
class LabelledHits:
    """A hit table, and the truth of each of its event's points. The properties give that for the table's hits.

    `particle` counts from 0, or is `NOISE`, and `flight_rank` rises along each particle's flight. `score_share` is
    a hit's share of the event's score. `weight` is what finding it is worth in training: about 1 for a usual hit.
    """

    hit_table: HitTable
    point_particle: Tensor
    point_flight_rank: Tensor
    point_score_share: Tensor
    point_weight: Tensor

    @classmethod
    def of(cls, hits: Hits, truth: Truth, detector: Detector, weight_floor: float) -> "LabelledHits":
        """`weight_floor` is added to every weight, so that particles which the score ignores are still sought."""
        distinct, point_of_row = distinct_points(BatchPoints.of([hits.xyz], detector.device))
        hit_table = detector.with_inputs(detector.place(distinct)[0], point_of_row, hits.extra)
        points = distinct.xyz.numpy(force=True)
        point = point_of_row.numpy(force=True)
        number = np.unique(truth.particle_id, return_inverse=True)[1]
        particle = np.empty(len(points), np.int32)
        particle[point] = np.where(truth.particle_id > 0, number, NOISE)

        flight_rank = np.zeros(len(points), np.int32)
        in_flight_order = flight_order(points, particle)
        flight_rank[in_flight_order] = np.arange(len(in_flight_order))

        score_share = np.empty(len(points), np.float32)
        score_share[point] = truth.weight
        score_share /= score_share.sum() or 1.0
        relative = score_share * np.count_nonzero(score_share)
        weight = weight_floor + np.minimum(relative, MAX_RELATIVE_WEIGHT, dtype=np.float32)

        columns = particle, flight_rank, score_share, weight
        return cls(hit_table, *(torch.from_numpy(column).to(hit_table.hits.device) for column in columns))

    def on(self, hit_table: HitTable) -> "LabelledHits":
        """The same event, with its table reordered or reduced."""
        return replace(self, hit_table=hit_table)

    @property
    def particle(self) -> Tensor:
        return self.point_particle[self.hit_table.tags[POINT]]

    @property
    def flight_rank(self) -> Tensor:
        return self.point_flight_rank[self.hit_table.tags[POINT]]

    @property
    def score_share(self) -> Tensor:
        return self.point_score_share[self.hit_table.tags[POINT]]

    @property
    def weight(self) -> Tensor:
        return self.point_weight[self.hit_table.tags[POINT]]

    def is_one_particle(self, hits: Tensor) -> Tensor:
        """(m,) whether the hits of each candidate (k, m) are one particle's."""
        particle = self.particle[hits]
        return (particle == particle[0]).all(0) & (particle[0] != NOISE)

    def is_true(self, hits: Tensor) -> Tensor:
        """(m,) whether they are also in the order of its flight."""
        return self.is_one_particle(hits) & (self.flight_rank[hits].diff(dim=0) > 0).all(0)

    def ceiling(self, hits: Tensor) -> float:
        """The share of the score that the true ones among candidates (k, m) still cover."""
        return float(self.score_share[hits[:, self.is_true(hits)].unique()].sum())


def sensor_gap_mm(events: Iterable[LabelledHits], layers: Layers) -> float:
    """Half of the least distance in depth between a particle's two hits on a layer, for `finding/sensors.py`.

    It is 0 if such hits may share a sensor, and if there are none.
    """
    gaps = []
    for event in events:
        order = event.flight_rank.argsort()
        particle = event.particle[order]
        layer = event.hit_table.tags[LAYER_BIN, order] // BINS_PER_LAYER
        hits = event.hit_table.hits[:, order]
        depth = torch.where(layers.barrel[layer] != 0, hits[R], hits[Z])
        is_pair = (particle.diff() == 0) & (layer.diff() == 0) & (particle[1:] != NOISE)
        gaps.append(depth.diff().abs()[is_pair])
    gap = torch.cat(gaps)
    return round(float(gap.quantile(GRAZING_SHARE)) / 2, 3) if len(gap) else 0.0
