"""The micro-graph of each piece: its own hits, and those of their doublets that lie close to its path.

A network says of each whether it belongs. That drops a wrong hit, and takes in one that the chain stepped over, a
second one on the same row, or one that another track has too.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, float32, kernel, run
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.following.building.curves import Miss, curve_through, miss, relative
from gyrotrack.tracking.following.building.pieces import OPEN, Pieces, size_of
from gyrotrack.tracking.following.frame import STEP, Traits, lag, norm, side_of, step_xyz, whereabouts
from gyrotrack.tracking.following.seeding.features import pointing
from gyrotrack.tracking.following.seeding.seeds import DoubletEnds
from gyrotrack.tracking.following.tables import add_row, collect

# The columns of a table of members. The anchor is the hit's own place in the piece, or that of a hit beside it.
PIECE = 0
HIT = 1
ANCHOR = 2
VIA = 3  # the doublet that leads to it from the anchor, or `OWN`
OWN = -1

LONG_STRIDE = 4  # hits between the three of the long curve
NO_RIVAL = float32(-3.0)  # in place of a logit
MEMBERS_PER_HIT = 2  # a first guess


class MemberFeatures(NamedTuple):
    """Every curve leaves the hit itself out."""

    x: float
    y: float
    z: float
    r: float
    radial: float
    impact: float
    dip: float
    is_own: float
    size: float
    depth: float  # hits between the anchor and the nearer end
    anchor_logit: float
    doublet_logit: float
    rival_size: float  # of the longest other piece that has the hit
    rival_logit: float
    rival_depth: float
    gap: float  # to the piece's nearest hit
    other_gap: float  # to the next nearest
    path: float
    short_across: float
    short_axial: float
    long_across: float
    long_axial: float
    scatter: float  # of the piece's other hits there
    curvature: float
    lag: float
    other_lag: float


MEMBER_FEATURES = len(MemberFeatures._fields)


def micrographs(
    hits: Tensor, pieces: Pieces, doublets: DoubletEnds, tolerance: float, traits: Traits
) -> Tensor:
    """(m, 4) possible members of the pieces, by piece."""
    last_piece = torch.empty(hits.shape[1], dtype=torch.int32)
    guess = MEMBERS_PER_HIT * hits.shape[1]
    return collect(_members, 4, guess, "members", last_piece, hits, pieces, doublets, tolerance, traits)


@kernel
def _members(
    members: Array,
    last_piece: Array,
    hits: Array,
    pieces: Pieces,
    doublets: DoubletEnds,
    tolerance: float,
    traits: Traits,
) -> int:
    for hit in range(len(last_piece)):
        last_piece[hit] = OPEN
    count = 0
    for piece in range(len(pieces.starts) - 1):
        first = pieces.starts[piece]
        size = size_of(pieces, piece)
        for place in range(size):
            last_piece[pieces.hit[first + place]] = piece
            count = add_row(members, count, (piece, np.int64(pieces.hit[first + place]), place, OWN))
        for place in range(size):
            anchor = pieces.hit[first + place]
            behind = pieces.hit[first + (place - 1 if place else 1)]
            third = pieces.hit[first + (2 if place == 0 else place + 1 if place + 1 < size else place - 2)]
            curve = curve_through(hits, anchor, behind, third, traits)
            for i in range(doublets.starts[anchor], doublets.starts[anchor + 1]):
                end = doublets.ends[i]
                hit = doublets.hit[end ^ 1]
                if last_piece[hit] != piece and relative(miss(curve, hits, hit)) < tolerance:
                    last_piece[hit] = piece
                    count = add_row(members, count, (piece, np.int64(hit), place, np.int64(end >> 1)))
    return count


def holders(pieces: Pieces, hits: int) -> Tensor:
    """(hits, 2, 2) the piece and the place in it, for the longest two pieces that have each hit; or `OPEN`."""
    table = torch.full((hits, 2, 2), OPEN, dtype=torch.int32)
    run(_hold, table, pieces)
    return table


@kernel
def _hold(table: Array, pieces: Pieces) -> None:
    for piece in range(len(pieces.starts) - 1):
        size = size_of(pieces, piece)
        for place in range(size):
            hit = pieces.hit[pieces.starts[piece] + place]
            rank = 1
            if table[hit, 0, 0] == OPEN or size > size_of(pieces, table[hit, 0, 0]):
                table[hit, 1, 0] = table[hit, 0, 0]
                table[hit, 1, 1] = table[hit, 0, 1]
                rank = 0
            if rank == 0 or table[hit, 1, 0] == OPEN or size > size_of(pieces, table[hit, 1, 0]):
                table[hit, rank, 0] = piece
                table[hit, rank, 1] = place


class _Others(NamedTuple):
    """The `size` hits of a piece from its `first` slot on, without the one at the place `left_out`."""

    first: Any
    size: Any
    left_out: Any


@kernel
def _other(pieces: Pieces, others: _Others, place: int) -> int:
    kept = min(max(place, 0), others.size - 1)
    return pieces.hit[others.first + kept + (kept >= others.left_out)]


@kernel
def _local_miss(
    hits: Array, pieces: Pieces, others: _Others, near: int, stride: int, hit: int, traits: Traits
) -> tuple[Miss, float]:
    """Of the curve through three of the others about the place `near`, a `stride` apart; and its curvature."""
    stride = max(min(stride, (others.size - 1) // 2), 1)
    centre = min(max(near, stride), max(others.size - 1 - stride, 1))
    middle = _other(pieces, others, centre)
    tip = _other(pieces, others, centre - stride)
    third = _other(pieces, others, centre + stride)
    if third != middle and norm(step_xyz(hits, third, hit)) < norm(step_xyz(hits, tip, hit)):
        tip, third = third, tip
    curve = curve_through(hits, tip, middle, third, traits)
    return miss(curve, hits, hit), curve.k


@kernel
def _member(
    i: int, hits: Array, pieces: Pieces, members: Array, held: Array, doublet_logits: Array, traits: Traits
) -> MemberFeatures:
    piece = members[i, PIECE]
    hit = members[i, HIT]
    anchor = np.int64(members[i, ANCHOR])
    is_own = members[i, VIA] == OWN
    first = np.int64(pieces.starts[piece])
    size = np.int64(size_of(pieces, piece))
    others = _Others(first, size - is_own, anchor if is_own else size)

    # Walk from the anchor to the nearest of the other hits.
    near = min(anchor, others.size - 1)
    gap = norm(step_xyz(hits, _other(pieces, others, near), hit))
    for place in range(max(near - 2, 0), min(near + 3, others.size)):
        distance = norm(step_xyz(hits, _other(pieces, others, place), hit))
        if distance < gap:
            gap = distance
            near = place
    before = _other(pieces, others, near - 1 if near else 1)
    after = _other(pieces, others, near + 1 if near + 1 < others.size else near - 1)
    second = before if norm(step_xyz(hits, before, hit)) < norm(step_xyz(hits, after, hit)) else after
    other_gap = norm(step_xyz(hits, second, hit))
    nearest = _other(pieces, others, near)

    short, _ = _local_miss(hits, pieces, others, near, 1, hit, traits)
    long, k = _local_miss(hits, pieces, others, near, LONG_STRIDE, hit, traits)
    checked = _other(pieces, others, near + 2 if near + 2 < others.size else near - 2)
    scatter, _ = _local_miss(hits, pieces, others, near, 1, checked, traits)

    rank = 1 if held[hit, 0, 0] == piece else 0
    rival = held[hit, rank, 0]
    rival_place = held[hit, rank, 1]
    rival_size = 0 if rival == OPEN else size_of(pieces, rival)
    rival_logit = NO_RIVAL if rival == OPEN else pieces.logit[pieces.starts[rival] + rival_place]
    doublet_logit = 0.0 if is_own else doublet_logits[members[i, VIA]]
    side = side_of(hits, hit, traits)
    here = whereabouts(hits, hit, side, traits)
    line = pointing(hits, second, nearest, side, traits)
    knee = traits.resolution
    return MemberFeatures(
        x=here.x,
        y=here.y,
        z=here.z,
        r=here.r,
        radial=line.radial,
        impact=line.impact,
        dip=line.dip,
        is_own=float32(is_own),
        size=rough_log(float32(size)),
        depth=rough_log(float32(1 + min(anchor, size - 1 - anchor))),
        anchor_logit=pieces.logit[first + anchor],
        doublet_logit=doublet_logit,
        rival_size=rough_log(float32(1 + rival_size)),
        rival_logit=rival_logit,
        rival_depth=rough_log(float32(2 + min(rival_place, rival_size - 1 - rival_place))),
        gap=squash(gap, 0.02 * STEP),
        other_gap=squash(other_gap, 0.1 * STEP),
        path=squash(short.path, 0.2 * STEP),
        short_across=squash(short.across, knee),
        short_axial=squash(short.axial, knee),
        long_across=squash(long.across, knee),
        long_axial=squash(long.axial, knee),
        scatter=squash(scatter.across + scatter.axial, knee),
        curvature=squash(abs(k), 1e-4),
        lag=lag(hits, nearest, hit, gap, traits),
        other_lag=lag(hits, second, hit, other_gap, traits),
    )


def member_features(
    hits: Tensor, pieces: Pieces, members: Tensor, doublets: DoubletEnds, traits: Traits
) -> Features:
    """The input of the network that scores (m, 4) members."""
    held = holders(pieces, hits.shape[1])
    return Features(
        _member, len(members), MEMBER_FEATURES, (hits, pieces, members, held, doublets.logit, traits)
    )
