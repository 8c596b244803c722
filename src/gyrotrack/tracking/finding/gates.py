"""Learned gates: which doublets continue which.

At each of its ends a doublet has a direction (its dip, and its bend away from the radial), and a network gives it a
sharpness in both. Two doublets that share a hit make a triplet if

    (Δdip × the two dip sharpnesses)² + (Δbend × the two bend sharpnesses)² < 1.

So the network runs once for each doublet, and each of the far more pairs of doublets costs a few multiplications.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import COPIES_PER_THREAD, checked_starts, where
from gyrotrack.kernels.simd import LANES, count_bits, lanes_below, load, splat
from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.finding.doublets import DOUBLET_FEATURES, Doublets, describe_pair, dip
from gyrotrack.tracking.finding.triplets import FIRST_DOUBLET, INNER, MIDDLE, OUTER, SECOND_DOUBLET
from gyrotrack.tracking.helix import R, from_beam, rough_exp, sign

GATE_FEATURES = DOUBLET_FEATURES + 1  # and the filter's logit
GATE_OUTPUTS = 6  # a shift of the bend and two sharpnesses, at the inner end and then at the outer
MAX_TRIPLETS = 50_000_000  # 1.2 GB
MAX_COMPARISONS = 20_000_000_000  # about ten seconds


class Direction(NamedTuple):
    """A doublet's dip, the sine of its angle to the radial at each hit, and the sense of its turn."""

    dip: float
    inner_bend: float
    outer_bend: float
    turn: float


class GateEnd(NamedTuple):
    dip: float
    bend: float
    dip_sharpness: float
    bend_sharpness: float


def gate_features(hits: Tensor, doublets: Doublets, log_odds: Tensor) -> Features:
    """The input of the network that sets each doublet's gates."""
    return Features(_features, len(doublets.logit), GATE_FEATURES, (hits, doublets, log_odds))


def gate_ends(gate: MLP, features: Features) -> Tensor:
    """(2, 4, m): each doublet's inner and outer `GateEnd`."""
    fields = len(GateEnd._fields)
    return gate.followed_by(_both_ends, 2 * fields, features).view(2, fields, features.rows)


def join(pairs: Tensor, ends: Tensor, hits: int) -> Tensor:
    """The (5, t) members of the triplets that pass, by first doublet."""
    doublets = pairs.shape[1]
    leaving = doublets_leaving(pairs, hits)
    if doublets**2 > MAX_COMPARISONS and doublets * int(leaving.diff().max()) > MAX_COMPARISONS:
        checked_starts(leaving.diff().index_select(0, pairs[1]), MAX_COMPARISONS, "pairs of doublets")
    inner, outer = ends
    counts, earliest = empty((2, doublets), torch.int32, pairs.device)
    launch(_count, doublets, counts, earliest, inner, outer, pairs, leaving)
    continued = where(counts > 0)  # one in ten
    starts, total = checked_starts(counts.index_select(0, continued), MAX_TRIPLETS, "triplets")
    members = empty((5, total), torch.int32, pairs.device)
    launch(_fill, len(continued), members, starts, continued, earliest, inner, outer, pairs, leaving)
    return members


def doublets_leaving(pairs: Tensor, hits: int) -> Tensor:
    """(hits + 1,) starts of the doublets of each inner hit."""
    starts = empty(hits + 1, torch.int32, pairs.device)
    launch(_first_of_hit, pairs.shape[1] + 1, starts, pairs[0], grain=2 * COPIES_PER_THREAD)
    return starts


@kernel
def _first_of_hit(i: int, starts: Array, inner_hit: Array) -> None:
    """Doublet i is the first for its inner hit, and for the hits before that which have none."""
    first = inner_hit[i - 1] + 1 if i > 0 else 0
    stop = inner_hit[i] + 1 if i < len(inner_hit) else len(starts)
    for hit in range(first, stop):
        starts[hit] = i


def gate_geometry(hits: Tensor, pairs: Tensor) -> Tensor:
    """(m, 4): each doublet's `Direction`."""
    return tabulate(_direction, pairs.shape[1], len(Direction._fields), hits, pairs).T


@kernel
def _direction(i: int, hits: Array, pairs: Array) -> Direction:
    inner, outer = np.uint32(pairs[0, i]), np.uint32(pairs[1, i])
    helix = from_beam(hits, inner, outer)
    return Direction(
        dip=dip(helix.arc, helix.dz),
        inner_bend=0.5 * helix.k * hits[R, inner],
        outer_bend=0.5 * helix.k * hits[R, outer],
        turn=sign(helix.k),
    )


@kernel
def gate_end(
    slant: float, bend: float, turn: float, shift: float, dip_gain: float, bend_gain: float
) -> GateEnd:
    """One end of a doublet, from its direction and three network outputs. Outputs of 0 give a gate of 0.04."""
    return GateEnd(
        dip=slant,
        bend=bend + 0.01 * turn * shift,
        dip_sharpness=5.0 * rough_exp(dip_gain),
        bend_sharpness=5.0 * rough_exp(bend_gain),
    )


@kernel
def mismatch(first: GateEnd, second: GateEnd) -> float:
    """Below 1 where two ends make a triplet."""
    in_dip = (first.dip - second.dip) * first.dip_sharpness * second.dip_sharpness
    in_bend = (first.bend - second.bend) * first.bend_sharpness * second.bend_sharpness
    return in_dip * in_dip + in_bend * in_bend


@kernel
def _features(i: int, hits: Array, doublets: Doublets, log_odds: Array) -> tuple:
    """The network's inputs, and after them the `Direction`, which comes from the same helix."""
    features = describe_pair(i, hits, doublets.pairs, log_odds)[:]  # Numba joins plain tuples only
    direction = _direction(i, hits, doublets.pairs)[:]
    return (*features, doublets.logit[i], *direction)


@kernel
def _both_ends(values: tuple, gates: tuple) -> tuple:
    first = GATE_FEATURES
    own = Direction(values[first], values[first + 1], values[first + 2], values[first + 3])
    inner = gate_end(own.dip, own.inner_bend, own.turn, gates[0], gates[1], gates[2])
    outer = gate_end(own.dip, own.outer_bend, own.turn, gates[3], gates[4], gates[5])
    return inner[:] + outer[:]


@kernel
def _passing(outer: Array, first: int, inner: Array, second: int, count: int) -> int:
    """Bit k is set if doublet `second` + k continues doublet `first`, for as many of `count` as fill a register."""
    own = GateEnd(
        splat(outer[0, first]), splat(outer[1, first]), splat(outer[2, first]), splat(outer[3, first])
    )
    doublets = inner.shape[1]
    others = GateEnd(
        load(inner, second, count),
        load(inner, second + doublets, count),
        load(inner, second + 2 * doublets, count),
        load(inner, second + 3 * doublets, count),
    )
    return lanes_below(mismatch(own, others), 1.0, count)


@kernel
def _lowest_bit(bits: int) -> int:
    return count_bits(~bits & (bits - 1))


@kernel
def _count(
    first: int, counts: Array, earliest: Array, inner: Array, outer: Array, pairs: Array, leaving: Array
) -> None:
    """How many doublets continue this one, and the earliest of them, which is often the only one."""
    middle = np.uint64(pairs[1, first])
    second = np.int64(leaving[middle])
    stop = leaving[middle + np.uint64(1)]
    total = 0
    found = second
    while second < stop:
        passing = _passing(outer, first, inner, second, stop - second)
        found = found if total else second + _lowest_bit(passing)
        total += count_bits(passing)
        second += LANES
    counts[first] = total
    earliest[first] = found


@kernel
def _fill(
    i: int,
    members: Array,
    starts: Array,
    continued: Array,
    earliest: Array,
    inner: Array,
    outer: Array,
    pairs: Array,
    leaving: Array,
) -> None:
    first = np.uint32(continued[i])
    middle = pairs[1, first]
    stop = leaving[middle + 1]
    block = np.int64(earliest[first]) + 1 - LANES  # as if a register had just ended with the earliest
    passing = 1 << LANES - 1
    for triplet in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
        while passing == 0 and block + LANES < stop:
            block += LANES
            passing = _passing(outer, first, inner, block, stop - block)
        # Should rounding differ from the count's, the last doublet fills what is left.
        second = min(block + _lowest_bit(passing), stop - 1)
        passing &= passing - 1
        members[INNER, triplet] = pairs[0, first]
        members[MIDDLE, triplet] = middle
        members[OUTER, triplet] = pairs[1, np.uint64(second)]
        members[FIRST_DOUBLET, triplet] = first
        members[SECOND_DOUBLET, triplet] = second
