"""A tracker's whole search of a batch: its layered rounds if it has any, and then its general pass if it has one."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.kernels.launch import HOST
from gyrotrack.tracking.detector.hit_table import POINT
from gyrotrack.tracking.detector.points import BatchPoints, distinct_points, values_at_points
from gyrotrack.tracking.following.building.tracks import Memberships
from gyrotrack.tracking.following.search import follow, follow_the_rest
from gyrotrack.tracking.guard.general import check_places, general_sums, outliers
from gyrotrack.tracking.guard.inputs import check_positions
from gyrotrack.tracking.guard.sums import hit_sums
from gyrotrack.tracking.helix import R
from gyrotrack.tracking.search import (
    MIN_TRACK_HITS,
    SearchResult,
    number_within_events,
    search,
    without_fakes,
)

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker


def whole_search(
    tracker: "Tracker",
    points: BatchPoints,
    point_of_row: Tensor,
    extra: np.ndarray | None,
    field_tesla: float | None,
    force: bool,
) -> tuple[Memberships, Tensor]:
    """The points' tracks, counted from 0 in each event, and a row of `EventSums` for each event.

    `extra` (n, k) are the inputs of the rows that the points were made from.
    """
    follower = tracker.follower
    if follower is None:
        rounds, _ = _rounds(tracker, points, point_of_row, extra, field_tesla, force, False)
        nothing = torch.zeros(0, dtype=torch.int32)
        labels = number_within_events(rounds.labels, points)
        return Memberships(
            labels, rounds.probability, nothing, nothing.long(), nothing.float()
        ), rounds.track_sums

    extra_of_points = torch.zeros(len(points.xyz), 0)
    if extra is not None:
        of_rows = torch.tensor(extra, dtype=torch.float32)
        extra_of_points = values_at_points(of_rows, point_of_row.to(HOST), len(points.xyz))
    if tracker.rounds:
        rounds, xyz = _rounds(tracker, points, point_of_row, extra, field_tesla, force, True)
        points = BatchPoints(xyz.to(HOST), points.event.to(HOST), points.events)
        known = rounds.labels.to(HOST), rounds.probability.to(HOST), rounds.is_open.to(HOST)
        found = follow_the_rest(follower, points, extra_of_points, *known)
        sums = rounds.track_sums
    else:
        batch = follower.voxelise(points.xyz, extra_of_points, points.event, points.events)
        is_outlier = outliers(follower, batch)
        if not force:
            check_places(follower, batch, is_outlier, points.xyz)
        found = follow(follower, batch)
        sums = general_sums(is_outlier, found.labels, found.probability, points.event, points.events)

    # A shared hit's further tracks are numbered with the rest, as if it were there twice.
    event = torch.cat([points.event, points.event.index_select(0, found.shared_hit)])
    labels = number_within_events(torch.cat([found.labels, found.shared_label]), points._replace(event=event))
    count = len(found.labels)
    return found._replace(labels=labels[:count], shared_label=labels[count:]), sums


def _rounds(
    tracker: "Tracker",
    points: BatchPoints,
    point_of_row: Tensor,
    extra: np.ndarray | None,
    field_tesla: float | None,
    force: bool,
    mark_open: bool,
) -> tuple[SearchResult, Tensor]:
    """Their result, with all of the guard's sums. With `mark_open`, also the points' (n, 3) aligned positions."""
    detector = tracker.detector
    cuts = tracker.card.settings.assignment
    hit_table, distance_mm = detector.place(points)
    if not force:
        check_positions(detector, points, distance_mm, fewest=MIN_TRACK_HITS)
    hit_table = detector.with_inputs(hit_table, point_of_row, extra)

    labels, probability, track_sums, is_open = search(
        tracker.rounds, cuts, hit_table, len(distance_mm), mark_open
    )
    sums = torch.cat([hit_sums(points, distance_mm, probability), track_sums], 1)
    was_found = labels != NOISE
    if cuts.fitted_real and tracker.fitter is not None:
        knows_cropped = not tracker.rounds[0].settings.outer_holes
        labels = without_fakes(
            labels, hit_table, detector, tracker.fitter, cuts.fitted_real, field_tesla, knows_cropped
        )
        probability = probability.masked_fill(labels == NOISE, 0)
    xyz = points.xyz
    if mark_open:
        is_open = is_open | (was_found & (labels == NOISE))
        placed = hit_table.tags[POINT].long()[:, None].expand(-1, 3)
        xyz = xyz.clone().scatter_(0, placed, hit_table.hits[:R].T)
    return SearchResult(labels, probability, sums, is_open), xyz


def open_rows(tracker: "Tracker", xyz: np.ndarray, extra: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """For training the general pass: which of an event's (n,) hits the rounds leave it, and their positions."""
    points, point_of_row = distinct_points(BatchPoints.of([xyz], tracker.device))
    rounds, aligned = _rounds(tracker, points, point_of_row, extra, None, True, True)
    return rounds.is_open[point_of_row].numpy(force=True), aligned[point_of_row].numpy(force=True)
