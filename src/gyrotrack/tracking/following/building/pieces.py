"""Pieces of track, and merging them end to end.

A piece is a list of hits in the order of the path, either way round. Piece p has the ends 2 p and 2 p + 1, as a
doublet has. So one procedure chains doublets into pieces along likely triplets, and later joins those across gaps.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, kernel, run
from gyrotrack.kernels.segments import where
from gyrotrack.tracking.following.seeding.seeds import FIRST_END

CERTAIN = float32(12.0)  # the logit of a hit that no join has put in doubt
BRIDGE_HITS = 8  # a shorter piece says too little of its direction to vouch for both its neighbours
OPEN = -1  # the partner of an end that is joined to nothing


class Pieces(NamedTuple):
    """Piece p has `hit[starts[p]:starts[p + 1]]`. Each hit's `logit` is that of the least likely join at it."""

    starts: Array
    hit: Array
    logit: Array


@kernel
def size_of(pieces: Pieces, piece: int) -> int:
    return pieces.starts[piece + 1] - pieces.starts[piece]


@kernel
def slot_from(pieces: Pieces, end: int, depth: int) -> int:
    """The place in `hit` that is so many hits in from an end."""
    piece = end >> 1
    return pieces.starts[piece + 1] - 1 - depth if end & 1 else pieces.starts[piece] + depth


def doublets_as_pieces(hit: Tensor) -> Pieces:
    """From the (2 d,) hits at the doublets' ends."""
    starts = torch.arange(0, len(hit) + 1, 2, dtype=torch.int32)
    return Pieces(starts, hit, torch.full((len(hit),), float(CERTAIN)))


def join(pieces: Pieces, ends: Tensor, logit: Tensor, order: Tensor, hits: int) -> Pieces:
    """Make the joins between these (m, 2) `ends` in this `order`, wherever both ends are still open.

    Returns the chains that have three hits or more.
    """
    end_count = 2 * (len(pieces.starts) - 1)
    partner = torch.full((end_count,), OPEN, dtype=torch.int32)
    join_logit = torch.full((end_count,), float(CERTAIN))
    far_end = torch.arange(end_count, dtype=torch.int32) ^ 1
    run(_accept, partner, join_logit, far_end, pieces, ends, logit, order)

    room = len(pieces.hit)
    joined = Pieces(
        empty(len(pieces.starts), torch.int32), empty(room, torch.int32), empty(room, torch.float32)
    )
    last_chain = torch.full((hits,), OPEN, dtype=torch.int32)
    count = run(_walk, joined, last_chain, pieces, partner, join_logit, far_end)
    total = int(joined.starts[count])
    return Pieces(joined.starts[: count + 1], joined.hit[:total], joined.logit[:total])


def lone_triplets(triplets: Tensor, logit: Tensor, sure: float, chains: Pieces, hits: int) -> Pieces:
    """A piece for each of the (t, 5) triplets in turn whose hits are free.

    If its logit is over `sure`, one free hit will do: it is the second branch of two tracks that shared their hits.
    """
    is_taken = torch.zeros(len(triplets), dtype=torch.bool)
    run(_take_triplets, is_taken, _is_free(chains, hits), triplets, logit, sure)
    taken = where(is_taken)
    hit = triplets[:, :FIRST_END].index_select(0, taken).flatten()
    logits = logit.index_select(0, taken)[:, None].expand(-1, 3).flatten()
    return Pieces(torch.arange(0, len(hit) + 1, 3, dtype=torch.int32), hit, logits)


def _is_free(pieces: Pieces, hits: int) -> Tensor:
    return torch.ones(hits, dtype=torch.bool).scatter_(0, pieces.hit.long(), False)


@kernel
def _take_triplets(is_taken: Array, is_free: Array, triplets: Array, logit: Array, sure: float) -> None:
    for t in range(len(triplets)):
        free = 0
        for k in range(3):
            free += is_free[triplets[t, k]]
        is_taken[t] = free >= (1 if logit[t] > sure else 3)
        for k in range(3 if is_taken[t] else 0):
            is_free[triplets[t, k]] = False


def side_by_side(first: Pieces, second: Pieces) -> Pieces:
    starts = torch.cat([first.starts, second.starts[1:] + len(first.hit)])
    return Pieces(starts, torch.cat([first.hit, second.hit]), torch.cat([first.logit, second.logit]))


def with_lone_hits(pieces: Pieces, hits: int) -> Pieces:
    """The pieces, and after them each of the other `hits` as a piece by itself."""
    lone = where(_is_free(pieces, hits))
    starts = torch.arange(len(lone) + 1, dtype=torch.int32)
    return side_by_side(pieces, Pieces(starts, lone, torch.full((len(lone),), float(CERTAIN))))


@kernel
def _would_bridge(pieces: Pieces, partner: Array, end: int, other: int) -> bool:
    """A short piece at a crossing may suit two tracks. It joins one, and the other is later judged on both."""
    behind = partner[end ^ 1]
    if behind == OPEN or not 3 <= size_of(pieces, end >> 1) < BRIDGE_HITS:
        return False
    return min(size_of(pieces, behind >> 1), size_of(pieces, other >> 1)) >= 3


@kernel
def _accept(
    partner: Array, join_logit: Array, far_end: Array, pieces: Pieces, ends: Array, logit: Array, order: Array
) -> None:
    """`far_end` leads from an open end to the other end of its chain, so that no chain is closed into a ring."""
    for m in order:
        a = ends[m, 0]
        b = ends[m, 1]
        if partner[a] != OPEN or partner[b] != OPEN or far_end[a] == b:
            continue
        if _would_bridge(pieces, partner, a, b) or _would_bridge(pieces, partner, b, a):
            continue
        partner[a] = b
        partner[b] = a
        join_logit[a] = logit[m]
        join_logit[b] = logit[m]
        beyond_a = far_end[a]
        beyond_b = far_end[b]
        far_end[beyond_a] = beyond_b
        far_end[beyond_b] = beyond_a


@kernel
def _walk(
    joined: Pieces, last_chain: Array, pieces: Pieces, partner: Array, join_logit: Array, far_end: Array
) -> int:
    """Each chain is walked from the lower of its two open ends. A hit that two of its pieces share is listed once."""
    count = 0
    total = 0
    joined.starts[0] = 0
    for first in range(len(partner)):
        is_short = partner[first ^ 1] == OPEN and size_of(pieces, first >> 1) < 3
        if partner[first] != OPEN or far_end[first] < first or is_short:
            continue
        end = np.int64(first)
        while end != OPEN:
            size = size_of(pieces, end >> 1)
            weakest = min(join_logit[end], join_logit[end ^ 1])
            for depth in range(size):
                slot = slot_from(pieces, end, depth)
                hit = pieces.hit[slot]
                if last_chain[hit] != count:
                    last_chain[hit] = count
                    is_at_join = size < 3 or (depth == 0 and partner[end] != OPEN)
                    joined.hit[total] = hit
                    joined.logit[total] = pieces.logit[slot]
                    if is_at_join:
                        doubt = weakest if size < 3 else join_logit[end]
                        joined.logit[total] = min(pieces.logit[slot], doubt)
                    total += 1
            end = np.int64(partner[end ^ 1])
        count += 1
        joined.starts[count] = total
    return count
