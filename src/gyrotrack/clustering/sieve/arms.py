"""Arms, and each one's best continuations.

An *arm* is an edge as one of its two points sees it. A network says in which direction a cluster would leave that
point along the arm, and how sure that is. Two arms of a point continue each other if those directions are opposite.
Comparing two directions takes a cycle or so, which makes it affordable to try every two arms of a point.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.sieve.steps import SHORTEST, SievedPoints, position, step_features
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, float32, for_torch, kernel, launch
from gyrotrack.kernels.rough import rough_atan2, rough_log
from gyrotrack.kernels.segments import group, where
from gyrotrack.kernels.simd import stack_ints
from gyrotrack.nn.mlp import MLP

TANGENT_OUTPUTS = 4  # see `tangents`
CONTINUATIONS = 3  # of each arm: room for two points that lie close together, and for a false one
ARM_BITS = 10
MOST_ARMS = 1 << ARM_BITS  # of one point, which bounds the work; further ones are not compared
POINTS_PER_THREAD = 256
LOG_VARIANCES = (-18.0, 2.0)  # from 0.1 mrad to any direction at all
USUAL_LOG_VARIANCE = -7.0  # where training starts
HALF_TURN = float32(math.pi)
_NO_ARM = np.int32(0x7FFFFFFF)


class Tangents(NamedTuple):
    """For each arm: the direction's `azimuth` about z and its `elevation`, and their variances."""

    azimuth: Array
    elevation: Array
    azimuth_variance: Array
    elevation_variance: Array


class Arms(NamedTuple):
    """Point p has the arms `starts[p]:starts[p + 1]`. Each leads from its `point` to its `tip`.

    `end` is 2 × its edge, plus 1 at the edge's higher point. `odds` are those of the edge.
    """

    starts: Array
    point: Array
    tip: Array
    end: Array
    odds: Array
    tangents: Tangents


@kernel
def _chord(i: int, first: Array, second: Array, points: SievedPoints) -> tuple:
    a, b = position(points, first[i]), position(points, second[i])
    dx, dy, dz = b.x - a.x, b.y - a.y, b.z - a.z
    flat = math.sqrt(dx * dx + dy * dy)
    turn = rough_atan2(a.x * b.y - a.y * b.x, a.x * b.x + a.y * b.y)
    lean = flat * dz / (flat * flat + dz * dz + SHORTEST * SHORTEST)
    return rough_atan2(dy, dx), rough_atan2(dz, flat), turn, turn * turn * lean


def chords(points: SievedPoints, first: Tensor, second: Tensor) -> Tensor:
    """(4, m): the steps' azimuth and elevation, and for each of the two how far an arc might differ from its chord."""
    return tabulate(_chord, len(first), 4, first, second, points)


def tangents(chord: Tensor, answers: Tensor) -> Tangents:
    """From `chords` and the network's (m, 4) `answers`: a gain for each correction, and the two log variances."""
    azimuth, elevation, turn, sag = chord
    azimuth_gain, elevation_gain, *log_variances = answers.T
    return Tangents(
        azimuth.addcmul(azimuth_gain, turn, value=-1),
        elevation.addcmul(elevation_gain, sag, value=-1),
        *((each + USUAL_LOG_VARIANCE).clamp(*LOG_VARIANCES).exp() for each in log_variances),
    )


def arms_of(points: SievedPoints, pairs: Tensor, logits: Tensor, network: MLP) -> Arms:
    """From the (2, m) int32 `pairs`, lower point first, and their (m,) `logits`."""
    ends = pairs.T.flatten()
    end, starts = group(ends, len(points.x))
    point = ends.index_select(0, end)
    tip = ends.index_select(0, end ^ 1)
    directions = tangents(chords(points, point, tip), network(step_features(points, point, tip)))
    odds = logits.clamp(-20, 20).exp().index_select(0, end >> 1)
    return Arms(starts, point, tip, end, odds, directions)


@kernel
def azimuth_kink(one: float, other: float) -> float:
    """How far two azimuths are from opposite, from -π to π."""
    difference = other - one
    return difference - 2.0 * HALF_TURN * np.floor(difference * (0.5 / HALF_TURN)) - HALF_TURN


@kernel
def mismatch(azimuth: float, elevation: float, azimuth_variance: float, elevation_variance: float) -> float:
    """In proportion to 1 / the density of two kinks, in Student's distribution with two degrees of freedom."""
    both = azimuth_variance * elevation_variance
    tail = (
        1.0 + 0.5 * (azimuth * azimuth * elevation_variance + elevation * elevation * azimuth_variance) / both
    )
    return tail * tail * math.sqrt(both)


def mismatch_with_gradients(one: Tangents, other: Tangents) -> Tensor:
    """(m,) `mismatch` of each arm with the other."""
    azimuth = (other.azimuth - one.azimuth) % (2 * math.pi) - math.pi
    variances = (a + b for a, b in zip(one[2:], other[2:], strict=True))
    return for_torch(mismatch)(azimuth, one.elevation + other.elevation, *variances)


@kernel
def _cost(arms: Arms, one: int, other: int) -> float:
    t = arms.tangents
    kinks = azimuth_kink(t.azimuth[one], t.azimuth[other]), t.elevation[one] + t.elevation[other]
    azimuth_variance = t.azimuth_variance[one] + t.azimuth_variance[other]
    elevation_variance = t.elevation_variance[one] + t.elevation_variance[other]
    return mismatch(kinks[0], kinks[1], azimuth_variance, elevation_variance) / arms.odds[other]


@kernel
def _choose(point: int, partner: Array, score: Array, arms: Arms) -> None:
    """Fill each of the point's arms' rows with its best continuations. A pair that chose each other stands once.

    A key is the bits of a cost, which sort as the cost does, with the other arm's number in the lowest of them.
    """
    keys = stack_ints(MOST_ARMS)
    first = np.uint64(arms.starts[point])
    count = np.uint64(min(arms.starts[point + 1] - arms.starts[point], MOST_ARMS))
    for one in range(first, first + count):
        for k in range(count):
            bits = np.int32(float32(_cost(arms, one, first + k)).view(np.int32))
            keys[k] = np.int32(bits & np.int32(-MOST_ARMS)) | np.int32(k)
        keys[one - first] = _NO_ARM
        for rank in range(CONTINUATIONS):
            least = _NO_ARM
            for k in range(count):
                least = min(least, keys[k])
            if least == _NO_ARM:
                break
            keys[least & (MOST_ARMS - 1)] = _NO_ARM
            other = np.int64(first) + (least & (MOST_ARMS - 1))
            is_known = False
            for k in range(CONTINUATIONS):
                is_known |= partner[other, k] == np.int64(one)
            if not is_known:
                partner[one, rank] = other
                score[one, rank] = rough_log(arms.odds[one]) - rough_log(np.int32(least).view(np.float32))


def continuations(arms: Arms) -> tuple[Tensor, Tensor]:
    """(arms, `CONTINUATIONS`) other arms, or -1; and as many scores, which rise with the odds, or -inf."""
    partner = empty((len(arms.tip), CONTINUATIONS), torch.int32).fill_(-1)
    score = empty((len(arms.tip), CONTINUATIONS), torch.float32).fill_(-math.inf)
    launch(_choose, len(arms.starts) - 1, partner, score, arms, grain=POINTS_PER_THREAD)
    return partner, score


def chosen_arms(arms: Arms, partner: Tensor, is_chosen: Tensor) -> Tensor:
    """(2, k): the two arms of each of the `continuations` that `is_chosen`, the one with the lower tip first."""
    slot = where(is_chosen.flatten())
    both = empty((2, len(slot)), torch.int32)
    launch(_in_order, len(slot), both, slot, partner.flatten(), arms.tip)
    return both


@kernel
def _in_order(i: int, both: Array, slot: Array, partner: Array, tip: Array) -> None:
    one, other = slot[i] // CONTINUATIONS, partner[slot[i]]
    is_lower = tip[one] < tip[other]
    both[0, i] = one if is_lower else other
    both[1, i] = other if is_lower else one
