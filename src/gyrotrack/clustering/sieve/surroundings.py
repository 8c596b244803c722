"""What a triplet's surroundings say about it.

A true triplet is continued by others that bend as it does, and no better triplet crosses it. So in each round, a
triplet is shown the best one that continues it at either end, the *trail* of the best ones beyond, and the best other
one at each of its points. This is message passing with fixed messages, so a network learns it from single rows.
"""
# ruff: noqa: RUF005, since Numba cannot unpack into a tuple

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.clustering.sieve.triplets import ABSENT, SievedTriplets, bend
from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch, run
from gyrotrack.kernels.rough import rough_atan2, rough_log, squash
from gyrotrack.kernels.simd import stack_ints

SURROUNDING_FEATURES = 42
TRAIL_STEPS = 7
TRAIL_STEPS_AND_START = TRAIL_STEPS + 1


class _Trail(NamedTuple):
    """Two of its points, how many triplets it has, and their least and their summed logits."""

    halfway: int
    last: int
    steps: float
    weakest: float
    support: float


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
def _compared(triplets: SievedTriplets, own: int, other: int) -> tuple:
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
def _along_edge(triplets: SievedTriplets, at_end: Array, own: int, end: int) -> tuple:
    """The best continuation beyond one edge, and the best rival for that edge."""
    rival = _best_but(at_end, end, own)
    return _compared(triplets, own, at_end[end ^ 1, 0]) + (triplets.logit[rival] if rival >= 0 else ABSENT,)


@kernel
def _follow(triplets: SievedTriplets, at_end: Array, end: int, tip: int) -> _Trail:
    """From one edge, which leads to `tip`, along the best continuations."""
    passed = stack_ints(TRAIL_STEPS_AND_START)
    passed[0] = tip
    steps = 0
    weakest = -ABSENT
    support = 0.0
    while steps < TRAIL_STEPS and at_end[end ^ 1, 0] >= 0:
        onward = at_end[end ^ 1, 0]
        side = 1 if triplets.ends[0, onward] == end ^ 1 else 0
        end = triplets.ends[side, onward]
        steps += 1
        passed[steps] = triplets.points[2 * side, onward]
        weakest = min(weakest, triplets.logit[onward])
        support += squash(triplets.logit[onward], 1.0)
    return _Trail(passed[steps // 2], passed[steps], float32(steps), weakest if steps else ABSENT, support)


@kernel
def _at_large(triplets: SievedTriplets, at_end: Array, own: int) -> tuple:
    """Whether the two trails make one smooth line. Over their length, the points' own scatter matters less."""
    middle = triplets.points[1, own]
    back = _follow(triplets, at_end, triplets.ends[0, own], triplets.points[0, own])
    on = _follow(triplets, at_end, triplets.ends[1, own], triplets.points[2, own])
    turn_back, lift_back, t, u = bend(triplets.cloud, back.last, back.halfway, middle)
    turn, lift, _, _ = bend(triplets.cloud, back.halfway, middle, on.halfway)
    turn_on, lift_on, v, w = bend(triplets.cloud, middle, on.halfway, on.last)
    curvature = turn / (u + v)
    return (
        back.steps,
        on.steps,
        back.weakest,
        on.weakest,
        back.support,
        on.support,
        rough_log(u + v),
        squash(abs(lift), 0.001),
        squash(abs(lift_back), 0.001),
        squash(abs(lift_on), 0.001),
        squash(abs(turn), 0.002),
        squash(abs(turn_back - curvature * (t + u)), 0.002),
        squash(abs(turn_on - curvature * (v + w)), 0.002),
        squash(abs(turn - (turn_back + turn_on) * (u + v) / (t + u + v + w)), 0.002),
    )


@kernel
def _at_point(triplets: SievedTriplets, at_point: Array, own: int, point: int) -> tuple:
    """The best other triplet there, how many points it shares, and whether this point is its middle."""
    other = _best_but(at_point, point, own)
    shared = 0.0
    is_middle = 0.0
    if other >= 0:
        is_middle = 1.0 if triplets.points[1, other] == point else 0.0
        for j in range(3):
            for k in range(3):
                shared += 1.0 if triplets.points[j, own] == triplets.points[k, other] else 0.0
    return _compared(triplets, own, other) + (shared + 0.5 * is_middle,)


@kernel
def _surroundings(
    i: int, out: Array, rows: Array, triplets: SievedTriplets, at_end: Array, at_point: Array
) -> None:
    own = rows[i]
    values = (
        (triplets.logit[own], rough_log(triplets.shape[own, 6]), squash(abs(triplets.shape[own, 3]), 0.005))
        + _along_edge(triplets, at_end, own, triplets.ends[0, own])
        + _along_edge(triplets, at_end, own, triplets.ends[1, own])
        + _at_large(triplets, at_end, own)
        + _at_point(triplets, at_point, own, triplets.points[0, own])
        + _at_point(triplets, at_point, own, triplets.points[1, own])
        + _at_point(triplets, at_point, own, triplets.points[2, own])
    )
    for k in range(SURROUNDING_FEATURES):
        out[i, k] = values[k]


def surroundings(triplets: SievedTriplets, rows: Tensor) -> Tensor:
    """(k, `SURROUNDING_FEATURES`) for the (k,) int32 `rows` of the triplets."""
    likeliest = (_likeliest(keys, triplets.logit) for keys in (triplets.ends, triplets.points))
    out = empty((len(rows), SURROUNDING_FEATURES), torch.float32)
    launch(_surroundings, len(rows), out, rows, triplets, *likeliest)
    return out
