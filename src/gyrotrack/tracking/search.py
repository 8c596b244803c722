"""One event through all of a tracker's rounds, and then one track for each of its points."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.assignment import Candidates, assign, merge
from gyrotrack.kernels.segments import where
from gyrotrack.tracking.detector.hit_table import POINT, HitTable
from gyrotrack.tracking.finding.micrographs import Micrographs
from gyrotrack.tracking.finding.rounds import Round, ScoredCandidates
from gyrotrack.tracking.guard.sums import TRACK_COLUMNS, hit_sums, track_sums
from gyrotrack.tracking.settings import AssignmentSettings

MIN_TRACK_HITS = 3


class SearchResult(NamedTuple):
    """Each point's track and its probability of belonging there, both (n,), and the guard's `sums` (1, k)."""

    labels: Tensor
    probability: Tensor
    sums: Tensor


def search(
    rounds: Sequence[Round], cuts: AssignmentSettings, hit_table: HitTable, distance_mm: Tensor
) -> SearchResult:
    """`hit_table` and `distance_mm` (n,) are what placing the event's n points on the layers gave."""
    of_tracks = distance_mm.new_zeros(1, TRACK_COLUMNS)

    def observe(hit_table: HitTable, graphs: Micrographs, scored: ScoredCandidates) -> None:
        nonlocal of_tracks
        of_tracks = track_sums(hit_table, graphs, scored.candidates, rounds[0].layers)

    found = []
    for number, round_ in enumerate(rounds, 1):
        if hit_table.size < MIN_TRACK_HITS:
            break
        hit_table, scored = round_(hit_table, observe if number == 1 else None)
        found.append(_over_points(scored.candidates, hit_table))
        if number < len(rounds):
            hit_table = unsettled(hit_table, scored, cuts)
    if found:
        labels, probability = assign(len(distance_mm), merge(found), cuts.member, cuts.real, MIN_TRACK_HITS)
    else:
        labels = torch.full_like(distance_mm, NOISE, dtype=torch.int64)
        probability = torch.zeros_like(distance_mm)
    of_hits = hit_sums(distance_mm, probability)
    return SearchResult(labels, probability, torch.cat([of_hits, of_tracks], 1))


def unsettled(hit_table: HitTable, scored: ScoredCandidates, cuts: AssignmentSettings) -> HitTable:
    """What the next round searches. Only whole tracks leave: a tight round would otherwise cut tracks for good."""
    real_and_whole = torch.where(scored.whole > cuts.settled_whole, scored.candidates.real, 0)
    whole = scored.candidates._replace(real=real_and_whole)
    labels, _ = assign(hit_table.size, whole, cuts.settled_member, cuts.settled_real, MIN_TRACK_HITS)
    return hit_table.take(where(labels == NOISE))


def _over_points(candidates: Candidates, hit_table: HitTable) -> Candidates:
    """The same candidates with the event's points in place of this table's hits. A hole stays -1."""
    point_of_hit = torch.nn.functional.pad(hit_table.tags[POINT], (1, 0), value=-1)
    return candidates._replace(point=point_of_hit.index_select(0, candidates.point + 1))
