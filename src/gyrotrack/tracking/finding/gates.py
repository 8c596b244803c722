"""Learned gates: which doublets continue which.

At each of its ends a doublet has a direction (its dip, and its bend away from the radial) and a sharpness in
both. Two doublets that share a hit make a triplet if their directions differ by less than an ellipse whose
axes are the inverse products of their sharpnesses.
"""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import checked_starts
from gyrotrack.tracking.finding.doublets import dip
from gyrotrack.tracking.helix import R, from_beam, rough_exp, sign

GATE_OUTPUTS = 6  # a shift of the bend and two sharpnesses, at the inner end and then at the outer
MAX_TRIPLETS = 50_000_000  # 1.2 GB
MAX_COMPARISONS = 20_000_000_000  # about ten seconds


@kernel
def gate_end(
    slant: float, bend: float, turn: float, shift: float, dip_gain: float, bend_gain: float
) -> tuple:
    """One end of a doublet, from its geometry and three network outputs. Outputs of 0 give a gate of 0.04."""
    return slant, bend + 0.01 * turn * shift, 5.0 * rough_exp(dip_gain), 5.0 * rough_exp(bend_gain)


@kernel
def mismatch(first: tuple, second: tuple) -> float:
    """Below 1 where two ends make a triplet."""
    in_dip = (first[0] - second[0]) * first[2] * second[2]
    in_bend = (first[1] - second[1]) * first[3] * second[3]
    return in_dip * in_dip + in_bend * in_bend


@kernel
def _geometry(i: int, hits: Array, pairs: Array) -> tuple[float, float, float, float]:
    a, b = np.uint32(pairs[0, i]), np.uint32(pairs[1, i])
    k, _, s, dz, _ = from_beam(hits, a, b)
    return dip(s, dz), 0.5 * k * hits[R, a], 0.5 * k * hits[R, b], sign(k)


def gate_geometry(hits: Tensor, pairs: Tensor) -> Tensor:
    """(m, 4): the dip, the sine of the bend at the inner and at the outer hit, and the sense of the turn."""
    return tabulate(_geometry, pairs.shape[1], 4, hits, pairs).T


@kernel
def _ends(i: int, hits: Array, pairs: Array, gates: Array) -> tuple:
    slant, bend_a, bend_b, turn = _geometry(i, hits, pairs)
    inner = gate_end(slant, bend_a, turn, gates[i, 0], gates[i, 1], gates[i, 2])
    return inner + gate_end(slant, bend_b, turn, gates[i, 3], gates[i, 4], gates[i, 5])


@kernel
def _end(ends: Array, i: int) -> tuple:
    return ends[0, i], ends[1, i], ends[2, i], ends[3, i]


@kernel
def _count(i: int, counts: Array, inner: Array, outer: Array, pairs: Array, leaving: Array) -> None:
    middle, own, total = np.uint64(pairs[1, i]), _end(outer, i), 0
    for j in range(np.uint64(leaving[middle]), np.uint64(leaving[middle + np.uint64(1)])):
        total += mismatch(own, _end(inner, j)) < 1.0
    counts[i] = total


@kernel
def _fill(
    i: int, out: Array, starts: Array, inner: Array, outer: Array, pairs: Array, leaving: Array
) -> None:
    at, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
    if at < stop:
        middle, own = pairs[1, i], _end(outer, i)
        j, last = np.uint64(leaving[middle]), np.uint64(leaving[middle + 1] - 1)
        # Each slot is overwritten until a doublet passes, which spares a branch that cannot be predicted. Should
        # rounding differ from the count's, the last doublet fills the slots that are left.
        while at < stop:
            out[4, at] = j
            at += np.uint64((mismatch(own, _end(inner, j)) < 1.0) | (j == last))
            j = min(j + np.uint64(1), last)
        for t in range(np.uint64(starts[i]), stop):
            out[0, t], out[1, t], out[2, t], out[3, t] = pairs[0, i], middle, pairs[1, out[4, t]], i


def doublets_leaving(pairs: Tensor, hits: int) -> Tensor:
    """(hits + 1,) starts of the doublets of each inner hit."""
    starts = empty(hits + 1, torch.int32, pairs.device)
    launch(_first_of_hit, pairs.shape[1] + 1, starts, pairs[0], grain=1 << 17)
    return starts


@kernel
def _first_of_hit(i: int, starts: Array, inner: Array) -> None:
    for hit in range(inner[i - 1] + 1 if i else 0, inner[i] + 1 if i < len(inner) else len(starts)):
        starts[hit] = i


def join(hits: Tensor, pairs: Tensor, gates: Tensor) -> Tensor:
    """(5, t) triplets by first doublet: three hits, then two doublets. `gates` is (m, GATE_OUTPUTS)."""
    count, device = pairs.shape[1], hits.device
    leaving = doublets_leaving(pairs, hits.shape[1])
    if count and count * int(leaving.diff().max()) > MAX_COMPARISONS:
        checked_starts(leaving.diff().index_select(0, pairs[1]), MAX_COMPARISONS, "pairs of doublets")
    inner, outer = tabulate(_ends, count, 8, hits, pairs, gates).view(2, 4, count)
    counts = empty(count, torch.int32, device)
    launch(_count, count, counts, inner, outer, pairs, leaving)
    starts, total = checked_starts(counts, MAX_TRIPLETS, "triplets")
    triplets = empty((5, total), torch.int32, device)
    launch(_fill, count, triplets, starts, inner, outer, pairs, leaving)
    return triplets
