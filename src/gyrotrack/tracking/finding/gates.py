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
from gyrotrack.kernels.segments import COPIES_PER_THREAD, checked_starts
from gyrotrack.tracking.finding.doublets import dip
from gyrotrack.tracking.finding.triplets import FIRST_DOUBLET, INNER, MIDDLE, OUTER, SECOND_DOUBLET
from gyrotrack.tracking.helix import R, from_beam, rough_exp, sign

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


def join(hits: Tensor, pairs: Tensor, gates: Tensor) -> Tensor:
    """The (5, t) members of the triplets that pass, by first doublet. `gates` is (m, GATE_OUTPUTS)."""
    doublets = pairs.shape[1]
    leaving = doublets_leaving(pairs, hits.shape[1])
    if doublets**2 > MAX_COMPARISONS and doublets * int(leaving.diff().max()) > MAX_COMPARISONS:
        checked_starts(leaving.diff().index_select(0, pairs[1]), MAX_COMPARISONS, "pairs of doublets")
    fields = len(GateEnd._fields)
    inner, outer = tabulate(_both_ends, doublets, 2 * fields, hits, pairs, gates).view(2, fields, doublets)
    counts = empty(doublets, torch.int32, hits.device)
    launch(_count, doublets, counts, inner, outer, pairs, leaving)
    starts, total = checked_starts(counts, MAX_TRIPLETS, "triplets")
    members = empty((5, total), torch.int32, hits.device)
    launch(_fill, doublets, members, starts, inner, outer, pairs, leaving)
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
def _both_ends(i: int, hits: Array, pairs: Array, gates: Array) -> tuple:
    own = _direction(i, hits, pairs)
    inner = gate_end(own.dip, own.inner_bend, own.turn, gates[i, 0], gates[i, 1], gates[i, 2])
    outer = gate_end(own.dip, own.outer_bend, own.turn, gates[i, 3], gates[i, 4], gates[i, 5])
    return inner[:] + outer[:]


@kernel
def _end(ends: Array, i: int) -> GateEnd:
    return GateEnd(ends[0, i], ends[1, i], ends[2, i], ends[3, i])


@kernel
def _count(first: int, counts: Array, inner: Array, outer: Array, pairs: Array, leaving: Array) -> None:
    middle = np.uint64(pairs[1, first])
    own = _end(outer, first)
    total = 0
    for second in range(np.uint64(leaving[middle]), np.uint64(leaving[middle + np.uint64(1)])):
        total += mismatch(own, _end(inner, second)) < 1.0
    counts[first] = total


@kernel
def _fill(
    first: int, members: Array, starts: Array, inner: Array, outer: Array, pairs: Array, leaving: Array
) -> None:
    start, stop = np.uint64(starts[first]), np.uint64(starts[first + 1])
    if start == stop:
        return
    middle = pairs[1, first]
    own = _end(outer, first)
    second = np.uint64(leaving[middle])
    last = np.uint64(leaving[middle + 1] - 1)
    # Each slot is overwritten until a doublet passes, which spares a branch that cannot be predicted. Should
    # rounding differ from the count's, the last doublet fills the slots that are left.
    slot = start
    while slot < stop:
        members[SECOND_DOUBLET, slot] = second
        slot += np.uint64((mismatch(own, _end(inner, second)) < 1.0) | (second == last))
        second = min(second + np.uint64(1), last)
    for triplet in range(start, stop):
        members[INNER, triplet] = pairs[0, first]
        members[MIDDLE, triplet] = middle
        members[OUTER, triplet] = pairs[1, members[SECOND_DOUBLET, triplet]]
        members[FIRST_DOUBLET, triplet] = first
