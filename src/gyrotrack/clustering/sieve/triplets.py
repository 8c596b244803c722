"""Triplets, which are two arms of a point, and what each one's surroundings say about it.

A true triplet is continued by others that bend as it does, and no better triplet crosses it. So in each round, a
triplet is shown the best one that continues it at either end, and the best other one at each of its points. This is
message passing with fixed messages, which lets a network learn from single rows in seconds.
"""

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
from gyrotrack.kernels.launch import Array, empty, float32, kernel, run
from gyrotrack.kernels.rough import rough_atan2, rough_log, squash
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.nn.mlp import Features

TRIPLET_FEATURES = STEP_FEATURES + 17
SURROUNDING_FEATURES = 30
ABSENT = float32(-10)  # the logit of a triplet that is not there
LARGE_CLOUD = 10_000  # points; the unit in which the networks are told a cloud's size


class Triplets(NamedTuple):
    """Each one's three `points` (3, t) in order, the `ends` (2, t) of its edges at the middle one, and its `logit`.

    Edge e has the ends 2 e and 2 e + 1. `shape` (t, 8) is as from `_shape`, and `features` is (t, features).
    """

    points: Array
    ends: Array
    logit: Array
    shape: Array
    features: Array

    def take(self, rows: Tensor) -> "Triplets":
        by_row = (table.index_select(0, rows) for table in self[2:])
        return Triplets(take_columns(self.points, rows), take_columns(self.ends, rows), *by_row)


@kernel
def _bend(points: SievedPoints, first: int, middle: int, last: int) -> tuple:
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
    turn, lift, u, v = _bend(points, arms.tip[one], middle, arms.tip[other])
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
    turn, _, u, v = _bend(points, first[i], middle[i], last[i])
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


def triplets_of(points: SievedPoints, arms: Arms, both: Tensor, logit: Tensor) -> Triplets:
    """Those that have `both` (2, t) arms. Their edges are numbered afresh."""
    three = points_of(arms, both)
    ends = arms.end.index_select(0, both.flatten())
    is_used = torch.zeros(len(arms.end) // 2, dtype=torch.bool).index_fill_(0, (ends >> 1).long(), True)
    edge = is_used.cumsum(0, dtype=torch.int32).index_select(0, ends >> 1) - 1
    shape = tabulate(_shape, len(logit), 7, *three, points).T.contiguous()
    features = triplet_features(points, arms, both).table().contiguous()
    return Triplets(three, (2 * edge + (ends & 1)).view(2, -1), logit, shape, features)


@kernel
def _best_two(best: Array, keys: Array, logit: Array) -> None:
    """Fill row k of `best` with the two likeliest triplets that have k among their `keys`."""
    for t in range(len(logit)):
        for row in range(len(keys)):
            key = keys[row, t]
            if best[key, 0] < 0 or logit[t] > logit[best[key, 0]]:
                best[key, 1] = best[key, 0]
                best[key, 0] = t
            elif best[key, 1] < 0 or logit[t] > logit[best[key, 1]]:
                best[key, 1] = t


def _likeliest(keys: Tensor, logit: Tensor) -> Tensor:
    """(keys, 2) triplets, or -1. The count of keys is even, so that each edge has both of its ends."""
    best = empty(((int(keys.numpy().max(initial=0)) | 1) + 1, 2), torch.int32).fill_(-1)
    run(_best_two, best, keys, logit)
    return best


@kernel
def _best_but(best: Array, key: int, own: int) -> int:
    return best[key, 1] if best[key, 0] == own else best[key, 0]


@kernel
def _logit(triplets: Triplets, t: int) -> float:
    return triplets.logit[t] if t >= 0 else ABSENT


@kernel
def _compared(triplets: Triplets, own: int, other: int) -> tuple:
    """The other's logit, and how its elevation, its curvature and its azimuth differ from those of one arc."""
    if other < 0:
        return ABSENT, 0.0, 0.0, 0.0
    cos, sin, elevation, curvature, x, y = _six(triplets.shape, own)
    its_cos, its_sin, its_elevation, its_curvature, its_x, its_y = _six(triplets.shape, other)
    along = cos * its_cos + sin * its_sin
    sense = math.copysign(1.0, along + elevation * its_elevation)  # -1 if its points run the other way
    turn = rough_atan2(sense * (cos * its_sin - sin * its_cos), sense * along)
    distance = 0.5 * ((its_x - x) * (cos + sense * its_cos) + (its_y - y) * (sin + sense * its_sin))
    # The triplet whose shorter edge is the longer has the better curvature.
    better = curvature if triplets.shape[own, 6] > triplets.shape[other, 6] else sense * its_curvature
    return (
        triplets.logit[other],
        squash(abs(elevation - sense * its_elevation), 0.0005),
        squash(abs(curvature - sense * its_curvature), 0.005),
        squash(abs(turn - distance * better), 0.001),
    )


@kernel
def _six(table: Array, row: int) -> tuple:
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3], table[row, 4], table[row, 5]


@kernel
def _along_edge(triplets: Triplets, at_end: Array, own: int, end: int) -> tuple:
    """The best continuation beyond one edge, the best beyond that, and the best rival for the edge."""
    onward = at_end[end ^ 1, 0]
    further = -1
    if onward >= 0:
        far_end = triplets.ends[0, onward] + triplets.ends[1, onward] - (end ^ 1)
        further = at_end[far_end ^ 1, 0]
    rival = _best_but(at_end, end, own)
    return _compared(triplets, own, onward) + (_logit(triplets, further), _logit(triplets, rival))  # noqa: RUF005


@kernel
def _at_point(triplets: Triplets, at_point: Array, own: int, point: int) -> tuple:
    """The best other triplet there, how many points it shares, and whether this point is its middle."""
    other = _best_but(at_point, point, own)
    shared = 0.0
    is_middle = 0.0
    if other >= 0:
        is_middle = 1.0 if triplets.points[1, other] == point else 0.0
        for j in range(3):
            for k in range(3):
                shared += 1.0 if triplets.points[j, own] == triplets.points[k, other] else 0.0
    return _compared(triplets, own, other) + (shared + 0.5 * is_middle,)  # noqa: RUF005


@kernel
def _surroundings(i: int, logit: Array, triplets: Triplets, at_end: Array, at_point: Array) -> tuple:
    own = np.int64(i)
    return (
        (logit[own], rough_log(triplets.shape[own, 6]), squash(abs(triplets.shape[own, 3]), 0.005))
        + _along_edge(triplets, at_end, own, triplets.ends[0, own])
        + _along_edge(triplets, at_end, own, triplets.ends[1, own])
        + _at_point(triplets, at_point, own, triplets.points[0, own])
        + _at_point(triplets, at_point, own, triplets.points[1, own])
        + _at_point(triplets, at_point, own, triplets.points[2, own])
    )


def surroundings(triplets: Triplets) -> Tensor:
    """(t, `SURROUNDING_FEATURES`)."""
    likeliest = (_likeliest(keys, triplets.logit) for keys in (triplets.ends, triplets.points))
    made = tabulate(
        _surroundings, len(triplets.logit), SURROUNDING_FEATURES, triplets.logit, triplets, *likeliest
    )
    return made.T.contiguous()


def likelier_than(triplets: Triplets, logit: float) -> Triplets:
    return triplets.take(where(triplets.logit > logit))
