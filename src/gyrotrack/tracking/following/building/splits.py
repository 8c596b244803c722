"""Where a piece might pass from one particle to another, at a crossing or a decay, and cutting it there.

A piece grows a few hits at a time, and each step may look right. Only once it is whole is there a long arm on both
sides of every place, by which a slight kink or a change of curvature shows.
"""

import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import owners, spans, where
from gyrotrack.tracking.following.building.ends import PieceEnds, Tips, ends_of
from gyrotrack.tracking.following.building.pieces import Pieces
from gyrotrack.tracking.following.frame import Traits

SHORTEST_SIDE = 3  # a wrong hit or two at an end is for the members' scorer to drop
NEIGHBOURHOOD = 5  # a piece is cut only at the least likely of the places within so many hits


def inner_ends(hits: Tensor, pieces: Pieces, traits: Traits) -> tuple[PieceEnds, Tensor]:
    """The two ends that each cut would make, and their (m, 2) pairs. Cut c lies before the tip of end 2 c."""
    places = (pieces.starts.diff() - 2 * SHORTEST_SIDE + 1).clamp(min=0)
    slot, starts = spans(pieces.starts[:-1] + SHORTEST_SIDE, places)
    piece = owners(starts)
    after = pieces.starts.index_select(0, piece + 1) - slot
    before = slot - pieces.starts.index_select(0, piece)
    slots = torch.stack([slot, slot - 1], 1).flatten()
    tips = Tips(pieces.hit, pieces.logit, slots, torch.stack([after, before], 1).flatten())
    longer = torch.arange(0, len(slots), 2, dtype=torch.int32) + (before > after).int()
    return ends_of(hits, tips, traits), torch.stack([longer, longer ^ 1], 1)


def split(pieces: Pieces, ends: PieceEnds, logit: Tensor, least: float) -> Pieces:
    """Cut where the (m,) `logit` that both sides are one particle's is below the `least`."""
    is_start = torch.zeros(len(pieces.hit) + 1, dtype=torch.bool).scatter_(0, pieces.starts.long(), True)
    run(_mark_cuts, is_start, ends.tips.slot, logit, least)
    return pieces._replace(starts=where(is_start))


@kernel
def _mark_cuts(is_start: Array, slot: Array, logit: Array, least: float) -> None:
    for c in range(len(logit)):
        is_weakest = logit[c] < least
        for other in range(max(c - NEIGHBOURHOOD, 0), min(c + NEIGHBOURHOOD + 1, len(logit))):
            is_same_piece = slot[2 * other] - slot[2 * c] == other - c
            is_weaker = logit[other] < logit[c] or (logit[other] == logit[c] and other < c)
            is_weakest = is_weakest and not (is_same_piece and is_weaker)
        if is_weakest:
            is_start[slot[2 * c]] = True
