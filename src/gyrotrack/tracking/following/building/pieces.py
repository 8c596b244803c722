"""Pieces of track, and joining them end to end.

A piece is a list of hits in the order of the path, either way round. Piece p has the ends 2 p and 2 p + 1, as a
doublet has. So one procedure chains doublets into pieces along likely triplets, and later joins those across gaps.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, kernel, run

CERTAIN = float32(12.0)  # the logit of a hit that no join has put in doubt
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

    Chains of three hits or more are returned, and then each of the event's other `hits` as a piece by itself.
    """
    end_count = 2 * (len(pieces.starts) - 1)
    partner = torch.full((end_count,), OPEN, dtype=torch.int32)
    join_logit = torch.full((end_count,), float(CERTAIN))
    far_end = torch.arange(end_count, dtype=torch.int32) ^ 1
    run(_accept, partner, join_logit, far_end, ends, logit, order)

    room = len(pieces.hit) + hits
    joined = Pieces(empty(room + 1, torch.int32), empty(room, torch.int32), empty(room, torch.float32))
    last_chain = torch.full((hits,), OPEN, dtype=torch.int32)
    count = run(_walk, joined, last_chain, pieces, partner, join_logit, far_end)
    total = int(joined.starts[count])
    return Pieces(joined.starts[: count + 1], joined.hit[:total], joined.logit[:total])


@kernel
def _accept(
    partner: Array, join_logit: Array, far_end: Array, ends: Array, logit: Array, order: Array
) -> None:
    """`far_end` leads from an open end to the other end of its chain, so that no chain is closed into a ring."""
    for m in order:
        a = ends[m, 0]
        b = ends[m, 1]
        if partner[a] != OPEN or partner[b] != OPEN or far_end[a] == b:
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
    for hit in range(len(last_chain)):
        if last_chain[hit] == OPEN:
            joined.hit[total] = hit
            joined.logit[total] = CERTAIN
            total += 1
            count += 1
            joined.starts[count] = total
    return count
