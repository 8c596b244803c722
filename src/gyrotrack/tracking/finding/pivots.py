"""Pivots: one hit on each layer of a likely track. They are the best paths through the graph of triplets."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import group, take_columns, where
from gyrotrack.tracking.detector.hit_table import HitTable, layer_of
from gyrotrack.tracking.finding.triplets import Triplets
from gyrotrack.tracking.helix import R, Z

MAX_PIVOTS = 32
UNLIKELY = -3.0  # a triplet with a lower logit costs a path more than two good ones gain
UNIT = 4096  # gains are integers, so that a path's total is the same from whichever triplet it is summed
DEPTHS = 4096


class Pivots(NamedTuple):
    """`paths` (c, MAX_PIVOTS) lists hits from the inside out, padded with -1, and `strength` (c,) rates each.

    For each hit (n,), `claim` is the greatest strength that wants it and `belief` a logit that it is on a track.
    """

    paths: Array
    strength: Array
    claim: Array
    belief: Array


@kernel
def _sweep(
    totals: Array, links: Array, order: Array, gain: Array, near: Array, far: Array, best: Array
) -> None:
    """In `order`, link each triplet to the best chain that has been seen at its `far` doublet."""
    for t in order:
        links[t] = best[far[t], 1] - 1
        totals[t] = gain[t] + best[far[t], 0]
        if totals[t] > best[near[t], 0]:
            best[near[t], 0], best[near[t], 1] = totals[t], t + 1


@kernel
def _choose(best: Array, seed: Array, belief: Array, totals: Array, triplets: Triplets) -> None:
    for t in range(len(totals)):
        for row in range(3):
            hit = np.uint32(triplets.members[row, t])
            belief[hit] = max(belief[hit], triplets.logit[t])
            seed[hit] = t if totals[t] > best[hit] else seed[hit]
            best[hit] = max(best[hit], totals[t])


@kernel
def _trace(
    paths: Array,
    source: Array,
    chain: Array,
    best: Array,
    seed: Array,
    links: Array,
    members: Array,
    tags: Array,
) -> int:
    """Write out each hit's best path once, if it is the best for two hits or more. Returns how many."""
    count = 0
    for hit in range(len(seed)):
        if seed[hit] < 0:
            continue
        t, back = seed[hit], MAX_PIVOTS
        chain[back], chain[back + 1], chain[back + 2] = members[0, t], members[1, t], members[2, t]
        front, inner, outer = back + 3, links[0, t], links[1, t]
        while inner >= 0 and back > 0:
            back -= 1
            chain[back], inner = members[0, inner], links[0, inner]
        while outer >= 0 and front < 3 * MAX_PIVOTS:
            chain[front], outer = members[2, outer], links[1, outer]
            front += 1
        size = wins = 0
        for pivot in chain[back:front]:
            if best[pivot] == best[hit]:
                wins, seed[pivot] = wins + 1, -1
            fresh = size < MAX_PIVOTS
            for earlier in paths[count, :size]:
                fresh &= layer_of(tags, earlier) != layer_of(tags, pivot)
            if fresh:
                paths[count, size], size = pivot, size + 1
        if wins >= 2 and size >= 2 and count + 1 < len(paths):
            for slot in range(size, MAX_PIVOTS):
                paths[count, slot] = -1
            source[count], count = hit, count + 1
    return count


def find_pivots(hit_table: HitTable, triplets: Triplets, doublets: int) -> Pivots:
    """The best path through every hit, by dynamic programming. It is serial and brief, so it runs on the CPU."""
    likely = where(triplets.logit > UNLIKELY)
    members, logit = take_columns(triplets.members, likely), triplets.logit.index_select(0, likely)
    # Outwards means a greater r + |z| / 4: r alone fails in the discs, and |z| alone near a long beam spot.
    depth = hit_table.hits[R] + 0.25 * hit_table.hits[Z].abs()
    depth = depth * ((DEPTHS - 1) / (depth.max() + 1)) if hit_table.size else depth
    outwards = group(depth.int().index_select(0, members[1]), DEPTHS)[0].cpu()
    members, logit = members.cpu(), logit.cpu()
    gain = ((torch.nn.functional.logsigmoid(logit) + 1) * UNIT).int()

    totals, links = torch.empty(2, 2, len(gain), dtype=torch.int32)
    for side, order in enumerate((outwards, outwards.flip(0))):
        chains = torch.zeros(doublets, 2, dtype=torch.int32)
        run(_sweep, totals[side], links[side], order, gain, members[4 - side], members[3 + side], chains)
    best, seed = _filled(hit_table.size, int(UNLIKELY * UNIT)), _filled(hit_table.size, -1)
    belief = torch.full((hit_table.size,), UNLIKELY)
    run(_choose, best, seed, belief, totals[0] + totals[1] - gain, Triplets(members, logit))

    paths = torch.empty(hit_table.size // 2 + 2, MAX_PIVOTS, dtype=torch.int32)
    source = torch.empty(len(paths), dtype=torch.int32)
    count = run(
        _trace, paths, source, _filled(3 * MAX_PIVOTS, -1), best, seed, links, members, hit_table.tags
    )
    claim = best / UNIT
    found = paths[:count], claim.index_select(0, source[:count]), claim, belief
    return Pivots(*(field.to(hit_table.hits.device) for field in found))


def _filled(size: int, value: int) -> Tensor:
    return torch.full((size,), value, dtype=torch.int32)
