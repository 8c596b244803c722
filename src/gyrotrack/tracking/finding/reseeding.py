"""Retrials: a candidate whose likely hits are not its pivots is followed again, from those hits."""

import torch
from torch import Tensor

from gyrotrack.hypertrack.assignment import Candidates, expected_sizes
from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import where
from gyrotrack.tracking.finding.micrographs import CROSSING, Micrographs
from gyrotrack.tracking.finding.pivots import MAX_PIVOTS, Pivots

LIKELY = 0.5  # the membership that makes a hit a pivot
HOPELESS = 0.05  # a candidate that is less likely to be real is not tried again


@kernel
def _claims(claim: Array, chance: Array, found: Candidates, strength: Array) -> None:
    for c in range(len(strength)):
        for i in range(found.starts[c], found.starts[c + 1]):
            hit = found.point[i]
            if hit >= 0:
                chance[hit] = max(chance[hit], found.member[i] * found.real[c])
                claim[hit] = max(claim[hit], strength[c] if found.member[i] > LIKELY else 0.0)


@kernel
def _repivot(
    again: Array, paths: Array, old: Array, probe: Array, found: Candidates, strength: Array, claim: Array
) -> None:
    """Each probe's likeliest hit becomes a pivot. Clears `again` if nothing changes or a rival has most of them."""
    for c in range(len(again)):
        if not again[c]:
            continue
        size, last, best = 0, -1, 0.0
        for i in range(found.starts[c], found.starts[c + 1]):
            if found.point[i] >= 0 and found.member[i] > (best if probe[i] == last else LIKELY):
                size = min(size + (probe[i] != last), MAX_PIVOTS)
                paths[c, size - 1], last, best = found.point[i], probe[i], found.member[i]
        changed, lost = False, 0
        for slot in range(MAX_PIVOTS):
            paths[c, slot] = paths[c, slot] if slot < size else -1
            changed |= paths[c, slot] != old[c, slot]
            lost += slot < size and claim[paths[c, slot]] > strength[c]
        again[c] = changed and size >= 3 and size - lost >= 2


def reseed(
    graphs: Micrographs, found: Candidates, doubtful: Tensor, earlier: list[Candidates]
) -> tuple[Tensor, Pivots]:
    """Which of the `doubtful` (c,) candidates get another trial, and their pivots. `earlier` ones are rivals."""
    claim, chance = torch.zeros(2, len(graphs.pivots.claim))
    for rivals in (*earlier, found):
        strength = expected_sizes(rivals, LIKELY)
        run(_claims, claim, chance, rivals, strength)
    again, paths = (
        doubtful & (found.real > HOPELESS),
        torch.empty(len(strength), MAX_PIVOTS, dtype=torch.int32),
    )
    run(_repivot, again, paths, graphs.pivots.paths, graphs.tokens[CROSSING], found, strength, claim)
    rows = where(again)
    fields = paths.index_select(0, rows), strength.index_select(0, rows), claim, chance.logit(0.01)
    return again, Pivots(*(field.to(graphs.roads.device) for field in fields))
