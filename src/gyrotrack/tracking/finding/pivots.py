"""Pivots: one hit on each layer of a likely track. They are the best paths through the graph of triplets.

A path is a chain of triplets, each of which starts with the doublet that the last one ends with. Its strength is
the sum of their gains, 1 + log(probability), so a likely triplet adds nearly 1 and an unlikely one takes away.

Dynamic programming finds the strongest path through every triplet in two sweeps, outwards and inwards:

    chain(t) = gain(t) + max(0, chain(u) over the triplets u that lead to t),
    strength(t) = chain from the inside(t) + chain from the outside(t) - gain(t).

Each hit then takes the strongest path through any of its triplets, and a path that two hits take is kept. A path that
only a small share of its own hits take is a twin of a stronger one, through another module where two overlap.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch
from gyrotrack.kernels.ordered import evenly, keep_max, launch_in_order, launch_scatter
from gyrotrack.kernels.segments import COPIES_PER_THREAD, group, starts_of, take_columns, where
from gyrotrack.kernels.series import log_logistic, map_values
from gyrotrack.kernels.simd import stack_ints
from gyrotrack.tracking.detector.hit_table import EVENT, HitTable, layer_of
from gyrotrack.tracking.finding.triplets import FIRST_DOUBLET, INNER, MIDDLE, OUTER, SECOND_DOUBLET, Triplets
from gyrotrack.tracking.helix import position

MAX_PIVOTS = 32
NO_HIT = -1
UNLIKELY = -3.0  # a triplet with a lower logit costs a path more than two good ones gain
UNIT = 4096  # gains are integers, so that a path's total is the same from whichever triplet it is summed
DEPTHS = 4096  # steps in which triplets are sorted from the inside out

_CHAIN_SLOTS = 3 * MAX_PIVOTS  # a chain grows both ways from a triplet, and has several hits on some layers
_TRIPLET_BITS = 32  # the low half of `_strongest_at_hits`' numbers
# What has become of a hit's path.
_WAITING = 0
_KEPT = 1
_DROPPED = 2


class Pivots(NamedTuple):
    """`paths` (c, MAX_PIVOTS) lists hits from the inside out, padded with `NO_HIT`, and `strength` (c,) rates each.

    For each hit (n,), `claim` is the greatest strength that wants it, and `hit_logit` says whether it is on a track.
    """

    paths: Array
    strength: Array
    claim: Array
    hit_logit: Array


class BestPaths(NamedTuple):
    """Each hit's strongest path: its `strength` (n,) in `UNIT`s, and a `triplet` (n,) of it, or -1.

    From there, `next_inwards` and `next_outwards` (t,) lead through the `members` (5, t), until a -1.
    """

    strength: Array
    triplet: Array
    next_inwards: Array
    next_outwards: Array
    members: Array


def find_pivots(hit_table: HitTable, triplets: Triplets, doublets: int, own_share: float = 0.0) -> Pivots:
    """The strongest paths, each once, that `own_share` of their hits take. Doublets are numbered below `doublets`."""
    likely = where(triplets.logit > UNLIKELY)
    members = take_columns(triplets.members, likely)
    logit = triplets.logit.index_select(0, likely)
    gain = ((map_values(log_logistic, logit) + 1) * UNIT).int()

    outwards = _order_outwards(hit_table, members[MIDDLE])
    first, second = members[FIRST_DOUBLET], members[SECOND_DOUBLET]
    from_inside, next_inwards = _sweep(outwards, gain, first, second, doublets)
    from_outside, next_outwards = _sweep(outwards.flip(0), gain, second, first, doublets)
    strength = from_inside + from_outside - gain
    best, triplet, hit_logit = _strongest_at_hits(hit_table.size, Triplets(members, logit), strength)
    best_paths = BestPaths(best, triplet, next_inwards, next_outwards, members)

    sources = _one_hit_of_each_path(best_paths, hit_table, own_share)
    paths = empty((len(sources), MAX_PIVOTS), torch.int32, members.device)
    launch(_write_path, len(sources), paths, sources, best_paths, hit_table.tags, grain=1024)
    claim = best / UNIT
    return Pivots(paths, claim.index_select(0, sources), claim, hit_logit)


def _order_outwards(hit_table: HitTable, hit: Tensor) -> Tensor:
    """The order of these (t,) hits by their depth, as a share of the greatest in their event."""
    deepest = torch.zeros(hit_table.events, device=hit.device)
    launch_scatter(_note_depth, hit_table.size, deepest, hit_table)
    steps = empty(len(hit), torch.int32, hit.device)
    launch(_depth_step, len(hit), steps, hit, deepest, hit_table, grain=COPIES_PER_THREAD)
    return group(steps, DEPTHS)[0]


@kernel
def _depth(hits: Array, hit: int) -> float:
    """r alone fails in the discs, and |z| alone near a long beam spot."""
    point = position(hits, hit)
    return point.r + 0.25 * abs(point.z)


@kernel
def _note_depth(hit: int, deepest: Array, hit_table: HitTable) -> None:
    keep_max(deepest, np.uint32(hit_table.tags[EVENT, hit]), _depth(hit_table.hits, hit))


@kernel
def _depth_step(i: int, steps: Array, hit: Array, deepest: Array, hit_table: HitTable) -> None:
    event = np.uint32(hit_table.tags[EVENT, np.uint32(hit[i])])
    steps_per_mm = np.float32(DEPTHS - 1) / (deepest[event] + 1.0)
    steps[i] = int(_depth(hit_table.hits, hit[i]) * steps_per_mm)


def _sweep(
    order: Tensor, gain: Tensor, behind: Tensor, ahead: Tensor, doublets: int
) -> tuple[Tensor, Tensor]:
    """For each triplet (t,), the strongest chain that ends with it, and the triplet before it there, or -1."""
    total, previous = empty((2, len(gain)), torch.int32, gain.device)
    at_doublet = torch.zeros(doublets, 2, dtype=torch.int32, device=gain.device)

    def both_doublets() -> tuple[Tensor, Tensor]:
        return evenly(torch.stack([behind, ahead], 1).index_select(0, order))

    arguments = total, previous, at_doublet, order, gain, behind, ahead
    launch_in_order(_extend_chain, len(order), *arguments, touches=both_doublets)
    return total, previous


@kernel
def _extend_chain(
    rank: int,
    total: Array,
    previous: Array,
    at_doublet: Array,
    order: Array,
    gain: Array,
    behind: Array,
    ahead: Array,
) -> None:
    """`at_doublet` holds the strongest chain so far that ends with each doublet, and 1 + its last triplet."""
    t = order[rank]
    previous[t] = at_doublet[behind[t], 1] - 1
    total[t] = gain[t] + at_doublet[behind[t], 0]
    if total[t] > at_doublet[ahead[t], 0]:
        at_doublet[ahead[t], 0] = total[t]
        at_doublet[ahead[t], 1] = t + 1


def _strongest_at_hits(hits: int, triplets: Triplets, strength: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each hit: the greatest `strength` among its triplets, the first that has it, and their greatest logit.

    One maximum gives the first two, as that of the number strength × 2³² - triplet.
    """
    packed = torch.full((hits,), (int(UNLIKELY * UNIT) << _TRIPLET_BITS) + 1, device=strength.device)
    logit = torch.full((hits,), UNLIKELY, device=strength.device)
    launch_scatter(_offer_to_hits, len(strength), packed, logit, triplets, strength)
    best, triplet = empty((2, hits), torch.int32, strength.device)
    launch(_unpack, hits, best, triplet, packed, grain=4 * COPIES_PER_THREAD)
    return best, triplet, logit


@kernel
def _offer_to_hits(t: int, packed: Array, logit: Array, triplets: Triplets, strength: Array) -> None:
    offer = (np.int64(strength[t]) << _TRIPLET_BITS) - t
    for row in range(FIRST_DOUBLET):
        hit = np.uint32(triplets.members[row, t])
        keep_max(packed, hit, offer)
        keep_max(logit, hit, triplets.logit[t])


@kernel
def _unpack(hit: int, strength: Array, triplet: Array, packed: Array) -> None:
    nearest = (packed[hit] + (1 << _TRIPLET_BITS - 1)) >> _TRIPLET_BITS
    strength[hit] = nearest
    triplet[hit] = (nearest << _TRIPLET_BITS) - packed[hit]


def _one_hit_of_each_path(best: BestPaths, hit_table: HitTable, own_share: float) -> Tensor:
    """The first hit that takes each path, for the paths that two hits or more take, and `own_share` of them."""
    hits = hit_table.size
    fate = torch.full_like(best.triplet, _WAITING)

    def hits_on_the_same_path() -> tuple[Tensor, Tensor]:
        counts = torch.empty_like(fate)
        launch(_list_takers, hits, counts, fate[:0], fate[:0], best)
        starts = starts_of(counts)
        takers = empty(int(starts[-1]), torch.int32, fate.device)
        launch(_list_takers, hits, counts, takers, starts, best)
        return starts, takers

    launch_in_order(_take_path, hits, fate, best, hit_table.tags, own_share, touches=hits_on_the_same_path)
    return where(fate == _KEPT)


@kernel
def _follow(chain: Array, hit: int, best: BestPaths) -> tuple[int, int]:
    """Write the hits of this hit's path into `chain`, and return where they start and stop."""
    t = best.triplet[hit]
    start = MAX_PIVOTS
    stop = start + 3
    for row in range(3):
        chain[start + row] = best.members[row, t]
    inwards = best.next_inwards[t]
    while inwards >= 0 and start > 0:
        start -= 1
        chain[start] = best.members[INNER, inwards]
        inwards = best.next_inwards[inwards]
    outwards = best.next_outwards[t]
    while outwards >= 0 and stop < _CHAIN_SLOTS:
        chain[stop] = best.members[OUTER, outwards]
        stop += 1
        outwards = best.next_outwards[outwards]
    return start, stop


@kernel
def _take_path(hit: int, fate: Array, best: BestPaths, tags: Array, own_share: float) -> None:
    """A hit on the path whose own best is as strong has taken this path too, and need not be followed."""
    if best.triplet[hit] < 0 or fate[hit] != _WAITING:
        return
    chain = stack_ints(_CHAIN_SLOTS)
    start, stop = _follow(chain, hit, best)
    takers = 0
    has_two_layers = False
    for i in range(start, stop):
        has_two_layers |= layer_of(tags, chain[i]) != layer_of(tags, chain[start])
        if best.strength[chain[i]] == best.strength[hit]:
            takers += 1
            if fate[chain[i]] == _WAITING:
                fate[chain[i]] = _DROPPED
    if takers >= max(2.0, own_share * float32(stop - start)) and has_two_layers:
        fate[hit] = _KEPT


@kernel
def _list_takers(hit: int, counts: Array, takers: Array, starts: Array, best: BestPaths) -> None:
    """Count the hits whose fate `_take_path` may touch for this one, and list them once there are `starts`."""
    count = 0
    if best.triplet[hit] >= 0:
        chain = stack_ints(_CHAIN_SLOTS)
        start, stop = _follow(chain, hit, best)
        for i in range(start, stop):
            if best.strength[chain[i]] == best.strength[hit]:
                if len(starts):
                    takers[starts[hit] + count] = chain[i]
                count += 1
    counts[hit] = count


@kernel
def _write_path(c: int, paths: Array, sources: Array, best: BestPaths, tags: Array) -> None:
    """The path's first hit on each layer is a pivot."""
    chain = stack_ints(_CHAIN_SLOTS)
    start, stop = _follow(chain, sources[c], best)
    size = 0
    for i in range(start, stop):
        is_first = size < MAX_PIVOTS
        for slot in range(size):
            is_first &= layer_of(tags, paths[c, slot]) != layer_of(tags, chain[i])
        if is_first:
            paths[c, size] = chain[i]
            size += 1
    for slot in range(size, MAX_PIVOTS):
        paths[c, slot] = NO_HIT


@kernel
def pivot_count(paths: Array, c: int) -> int:
    size = 0
    while size < MAX_PIVOTS and paths[c, size] != NO_HIT:
        size += 1
    return size
