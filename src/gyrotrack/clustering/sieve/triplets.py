"""Triplets, which are two arms of a point: their own features, and the table of those that pass their filter."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.sieve.arms import Arms, azimuth_kink
from gyrotrack.clustering.sieve.steps import (
    SHORTEST,
    STEP_FEATURES,
    SievedPoints,
    describe_step,
    position,
    step_between,
)
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.rough import rough_atan2, rough_log, squash
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.nn.mlp import Features

TRIPLET_FEATURES = STEP_FEATURES + 17
ABSENT = float32(-10)  # the logit of a triplet that is not there
LARGE_CLOUD = 10_000  # points; the unit in which the networks are told a cloud's size


class SievedTriplets(NamedTuple):
    """Each one's three `points` (3, t) in order, the `ends` (2, t) of its edges at the middle one, and its `logit`.

    Edge e has the ends 2 e and 2 e + 1. `shape` (t, 7) is as from `_shape`, and `features` is (t, features).
    """

    points: Array
    ends: Array
    logit: Array
    shape: Array
    features: Array
    cloud: SievedPoints

    def take(self, rows: Tensor) -> "SievedTriplets":
        points, ends = (take_columns(table, rows) for table in self[:2])
        logit, shape, features = (table.index_select(0, rows) for table in self[2:5])
        return SievedTriplets(points, ends, logit, shape, features, self.cloud)


@kernel
def bend(points: SievedPoints, first: int, middle: int, last: int) -> tuple:
    """The changes in azimuth and in elevation at the middle point, and the lengths of the two edges across z."""
    a, b, c = position(points, first), position(points, middle), position(points, last)
    ux, uy, uz = b.x - a.x, b.y - a.y, b.z - a.z
    vx, vy, vz = c.x - b.x, c.y - b.y, c.z - b.z
    u = math.sqrt(ux * ux + uy * uy) + SHORTEST
    v = math.sqrt(vx * vx + vy * vy) + SHORTEST
    return (
        rough_atan2(ux * vy - uy * vx, ux * vx + uy * vy),
        rough_atan2(u * vz - uz * v, u * v + uz * vz),
        u,
        v,
    )


@kernel
def _triplet_features(
    i: int, first: Array, second: Array, arms: Arms, points: SievedPoints, size: float
) -> tuple:
    one, other = np.uint32(first[i]), np.uint32(second[i])
    middle = np.uint32(arms.point[one])
    a, b, c = position(points, arms.tip[one]), position(points, middle), position(points, arms.tip[other])
    chord = step_between(points, a, c)
    turn, lift, u, v = bend(points, arms.tip[one], middle, arms.tip[other])
    t = arms.tangents
    azimuth = azimuth_kink(t.azimuth[one], t.azimuth[other])
    elevation = t.elevation[one] + t.elevation[other]
    azimuth_variance = t.azimuth_variance[one] + t.azimuth_variance[other]
    elevation_variance = t.elevation_variance[one] + t.elevation_variance[other]
    return describe_step(chord) + (  # noqa: RUF005, since Numba cannot unpack into a tuple
        rough_log(b.radius),
        squash(b.z * chord.z_sign, 0.1),
        rough_log(u * u + (b.z - a.z) * (b.z - a.z)),
        rough_log(v * v + (c.z - b.z) * (c.z - b.z)),
        squash(turn * chord.handedness, 0.002),
        squash(turn * chord.handedness / (u + v), 0.02),
        squash(lift * chord.z_sign, 0.001),
        squash(azimuth * chord.handedness, 0.002),
        squash(abs(elevation), 0.0005),
        rough_log(1.0 + azimuth * azimuth / azimuth_variance),
        rough_log(1.0 + elevation * elevation / elevation_variance),
        rough_log(azimuth_variance),
        rough_log(elevation_variance),
        rough_log(arms.odds[one]),
        rough_log(arms.odds[other]),
        rough_log(float32(arms.starts[middle + np.uint32(1)] - arms.starts[middle])),
        size,
    )


def triplet_features(points: SievedPoints, arms: Arms, both: Tensor) -> Features:
    """Of the triplets that have `both` (2, t) arms."""
    size = math.sqrt(len(points.x) / LARGE_CLOUD)
    return Features(_triplet_features, both.shape[1], TRIPLET_FEATURES, (*both, arms, points, size))


def points_of(arms: Arms, both: Tensor) -> Tensor:
    """(3, t)."""
    one, other = both
    return torch.stack(
        [ends.index_select(0, arm) for ends, arm in ((arms.tip, one), (arms.point, one), (arms.tip, other))]
    )


@kernel
def _shape(i: int, first: Array, middle: Array, last: Array, points: SievedPoints) -> tuple:
    """The chord's direction across z, its elevation, the curvature, the chord's middle, and the shorter edge."""
    a, c = position(points, first[i]), position(points, last[i])
    turn, _, u, v = bend(points, first[i], middle[i], last[i])
    dx, dy, dz = c.x - a.x, c.y - a.y, c.z - a.z
    flat = math.sqrt(dx * dx + dy * dy) + SHORTEST
    elevation = rough_atan2(dz, u + v)
    return (
        dx / flat,
        dy / flat,
        elevation,
        2.0 * turn / (u + v),
        0.5 * (a.x + c.x),
        0.5 * (a.y + c.y),
        min(u, v),
    )


def triplets_of(points: SievedPoints, arms: Arms, both: Tensor, logit: Tensor) -> SievedTriplets:
    """Those that have `both` (2, t) arms. Their edges are numbered afresh."""
    three = points_of(arms, both)
    ends = arms.end.index_select(0, both.flatten())
    is_used = torch.zeros(len(arms.end) // 2, dtype=torch.bool).index_fill_(0, (ends >> 1).long(), True)
    edge = is_used.cumsum(0, dtype=torch.int32).index_select(0, ends >> 1) - 1
    shape = tabulate(_shape, len(logit), 7, *three, points).T.contiguous()
    features = triplet_features(points, arms, both).table().contiguous()
    return SievedTriplets(three, (2 * edge + (ends & 1)).view(2, -1), logit, shape, features, points)


def likelier_than(triplets: SievedTriplets, logit: float) -> SievedTriplets:
    return triplets.take(where(triplets.logit > logit))
