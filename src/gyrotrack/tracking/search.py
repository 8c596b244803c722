"""A batch of events through all of a tracker's rounds, and then one track for each of their points."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.assignment import Candidates, assign, keep_clusters, merge
from gyrotrack.kernels.segments import group, sums_by_key, where
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import EVENT, POINT, HitTable
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.finding.micrographs import Micrographs
from gyrotrack.tracking.finding.rounds import Round, ScoredCandidates
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.ordering import order_hits
from gyrotrack.tracking.fit.sliding import slid_along_strips
from gyrotrack.tracking.guard.sums import BEAM_COLUMNS, TRACK_COLUMNS, beam_sums, track_sums
from gyrotrack.tracking.helix import R
from gyrotrack.tracking.settings import AssignmentSettings

MIN_TRACK_HITS = 3


class SearchResult(NamedTuple):
    """Each point's track and its probability of belonging there, both (n,), and the guard's `track_sums`.

    Tracks are numbered through the whole batch. `is_open` (n,), if asked for, marks the points on no settled track.
    """

    labels: Tensor
    probability: Tensor
    track_sums: Tensor
    is_open: Tensor


def search(
    rounds: Sequence[Round],
    cuts: AssignmentSettings,
    hit_table: HitTable,
    points: int,
    mark_open: bool = False,
) -> SearchResult:
    """`hit_table` holds those of the batch's `points` that lie near a layer."""
    device = hit_table.hits.device
    sums = torch.zeros(hit_table.events, TRACK_COLUMNS, dtype=torch.float64, device=device)
    is_open = torch.ones(points if mark_open else 0, dtype=torch.bool, device=device)
    if hit_table.size < MIN_TRACK_HITS:
        return SearchResult(
            torch.full((points,), NOISE, device=device), torch.zeros(points, device=device), sums, is_open
        )

    def observe(hit_table: HitTable, graphs: Micrographs, scored: ScoredCandidates) -> None:
        sums[:, -BEAM_COLUMNS:].add_(beam_sums(hit_table, graphs, scored.candidates))

    def observe_first(hit_table: HitTable, graphs: Micrographs, scored: ScoredCandidates) -> None:
        sums[:, :-BEAM_COLUMNS].copy_(track_sums(hit_table, graphs, scored.candidates, rounds[0].layers))
        observe(hit_table, graphs, scored)

    hit_table, scored = rounds[0](hit_table, observe_first)
    found = _over_points(scored.candidates, hit_table)
    if len(rounds) > 1 or mark_open:
        hit_table = unsettled(hit_table, scored, cuts)
    for number, round_ in enumerate(rounds[1:], 2):
        if round_.settings.max_hits:
            hit_table = _of_sparse_events(hit_table, round_.settings.max_hits)
        if hit_table.size < MIN_TRACK_HITS:
            break
        hit_table, scored = round_(hit_table, observe)
        found = merge([found, _over_points(scored.candidates, hit_table)])
        if number < len(rounds) or mark_open:
            hit_table = unsettled(hit_table, scored, cuts)
    if mark_open:
        is_open = torch.zeros_like(is_open).scatter_(0, hit_table.tags[POINT].long(), True)
    return SearchResult(*assign(points, found, cuts.member, cuts.real, MIN_TRACK_HITS), sums, is_open)


def unsettled(hit_table: HitTable, scored: ScoredCandidates, cuts: AssignmentSettings) -> HitTable:
    """What the next round searches. Only whole tracks leave: a tight round would otherwise cut tracks for good."""
    real_and_whole = torch.where(scored.whole > cuts.settled_whole, scored.candidates.real, 0)
    whole = scored.candidates._replace(real=real_and_whole)
    labels, _ = assign(hit_table.size, whole, cuts.settled_member, cuts.settled_real, MIN_TRACK_HITS)
    return hit_table.take(where(labels == NOISE))


def _of_sparse_events(hit_table: HitTable, max_hits: int) -> HitTable:
    event = hit_table.tags[EVENT]
    sizes = torch.zeros(hit_table.events, dtype=torch.int32, device=event.device)
    sizes.scatter_add_(0, event.long(), torch.ones_like(event))
    return hit_table.take(where(sizes.index_select(0, event) <= max_hits))


def _over_points(candidates: Candidates, hit_table: HitTable) -> Candidates:
    """The same candidates with the batch's points in place of this table's hits. A hole stays -1."""
    point_of_hit = torch.nn.functional.pad(hit_table.tags[POINT], (1, 0), value=-1)
    return candidates._replace(point=point_of_hit.index_select(0, candidates.point + 1))


def without_fakes(
    labels: Tensor,
    hit_table: HitTable,
    detector: Detector,
    fitter: Fitter,
    least: float,
    field_tesla: float | None,
    spare_cropped: bool,
) -> Tensor:
    """The points' (n,) labels, renumbered, of the tracks that the fit finds more probable than `least`.

    The fit has learned from whole events, where a short track is suspect. So rounds that have also learned from
    cropped ones know better there, and with `spare_cropped` such an event keeps all its tracks.
    """
    tracks = int(labels.max()) + 1 if len(labels) else 0
    if not tracks:
        return labels
    track = labels.int().index_select(0, hit_table.tags[POINT])
    hit_table = slid_along_strips(hit_table, track, tracks, detector)
    ordered_hits = order_hits(hit_table, track, tracks)
    is_kept = fitter.probability(hit_table, ordered_hits, field_tesla) > least
    if spare_cropped:
        first_hits = ordered_hits.rows.index_select(0, ordered_hits.starts[:-1])
        event = hit_table.tags[EVENT].index_select(0, first_hits)
        is_kept = is_kept | _is_cropped(hit_table, detector.layers).index_select(0, event)
    return keep_clusters(labels, is_kept)


def _is_cropped(hit_table: HitTable, layers: Layers) -> Tensor:
    """(events,) whether each has no hit beyond half of the outermost cylinder's radius."""
    is_outer = hit_table.hits[R] > float((layers.place * layers.barrel).max()) / 2
    return sums_by_key(is_outer[None].float(), hit_table.tags[EVENT], hit_table.events)[:, 0] == 0


def number_within_events(labels: Tensor, points: BatchPoints) -> Tensor:
    """The points' (n,) labels counted from 0 in each event, in the same order.

    If tracks 0 and 2 are the first event's, and 1 and 3 the second's, both events get the tracks 0 and 1.
    """
    if points.events == 1:
        return labels
    # A slot for noise, and for as many tracks as there could be. Those left empty sort after the last event.
    slot = labels + 1
    event_of_slot = points.event.new_full((len(labels) // MIN_TRACK_HITS + 1,), points.events)
    event_of_track = event_of_slot.scatter_(0, slot, points.event)[1:]
    order, starts = group(event_of_track, points.events + 1)
    rank = torch.arange(len(order), device=labels.device) - starts[event_of_track[order]]
    own_label = torch.full_like(event_of_slot, NOISE, dtype=torch.int64)
    own_label[1:].scatter_(0, order.long(), rank)
    return own_label.index_select(0, slot)
