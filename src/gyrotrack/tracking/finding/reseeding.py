"""Reseeding: a candidate whose likely hits are not its pivots is followed again, from those hits.

A wrong pivot bends the predictions around it, and a path that ends early reaches only a few layers further. The Set
Transformer has by now seen through both, so its choice of hits makes better pivots for another trial.

A candidate's strength is now its expected number of right hits, P(real) × Σ P(member), over its likely members.
"""

import torch
from torch import Tensor

from gyrotrack.hypertrack.assignment import Candidates, expected_sizes
from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch
from gyrotrack.kernels.ordered import keep_max, launch_scatter
from gyrotrack.kernels.segments import where
from gyrotrack.kernels.series import logarithm, map_values
from gyrotrack.tracking.finding.micrographs import CROSSING, Micrographs
from gyrotrack.tracking.finding.pivots import MAX_PIVOTS, NO_HIT, Pivots

LIKELY = float32(0.5)  # the membership that makes a hit a pivot
HOPELESS = 0.05  # a candidate that is less likely to be real is not tried again
MIN_PIVOTS = 3
MIN_OWN_PIVOTS = 2  # that no stronger candidate wants
LOGIT_MARGIN = float32(0.01)  # keeps the probabilities 0 and 1 from infinite logits


def reseed(
    graphs: Micrographs, found: Candidates, incomplete: Tensor, earlier: list[Candidates]
) -> tuple[Tensor, Pivots]:
    """Which of the `incomplete` (c,) candidates get another trial, and their pivots. `earlier` ones compete too."""
    claim, probability = torch.zeros(2, len(graphs.pivots.claim), device=incomplete.device)
    for competitors in (*earlier, found):
        strength = expected_sizes(competitors, LIKELY)
        launch_scatter(_claim_hits, len(strength), claim, probability, competitors, strength)

    again = incomplete & (found.real > HOPELESS)
    paths = empty((len(again), MAX_PIVOTS), torch.int32, again.device)
    launch(
        _repivot,
        len(again),
        again,
        paths,
        graphs.pivots.paths,
        graphs.tokens[CROSSING],
        found,
        strength,
        claim,
    )
    rows = where(again)
    hit_logit = map_values(_logit, probability)
    return again, Pivots(paths.index_select(0, rows), strength.index_select(0, rows), claim, hit_logit)


@kernel
def _logit(probability: float) -> float:
    probability = min(max(probability, LOGIT_MARGIN), 1.0 - LOGIT_MARGIN)
    return logarithm(probability / (1.0 - probability))


@kernel
def _claim_hits(c: int, claim: Array, probability: Array, found: Candidates, strength: Array) -> None:
    for token in range(found.starts[c], found.starts[c + 1]):
        hit = found.point[token]
        if hit != NO_HIT:
            keep_max(probability, hit, found.member[token] * found.real[c])
            keep_max(claim, hit, strength[c] if found.member[token] > LIKELY else 0.0)


@kernel
def _repivot(
    c: int,
    again: Array,
    paths: Array,
    old_paths: Array,
    crossing: Array,
    found: Candidates,
    strength: Array,
    claim: Array,
) -> None:
    """Each crossing's likeliest hit becomes a pivot. Clears `again` if nothing changes, or too little is left."""
    if not again[c]:
        return
    size = 0
    last_crossing = -1
    best = 0.0
    for token in range(found.starts[c], found.starts[c + 1]):
        is_new_crossing = crossing[token] != last_crossing
        if found.point[token] != NO_HIT and found.member[token] > (LIKELY if is_new_crossing else best):
            if is_new_crossing and size < MAX_PIVOTS:
                size += 1
            paths[c, size - 1] = found.point[token]
            last_crossing = crossing[token]
            best = found.member[token]
    for slot in range(size, MAX_PIVOTS):
        paths[c, slot] = NO_HIT

    changed = False
    for slot in range(MAX_PIVOTS):
        changed |= paths[c, slot] != old_paths[c, slot]
    own = 0
    for slot in range(size):
        own += claim[paths[c, slot]] <= strength[c]
    again[c] = changed and size >= MIN_PIVOTS and own >= MIN_OWN_PIVOTS
