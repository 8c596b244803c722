"""One event's labelled hits through whichever fit a tracker has, with the guard before and after."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.segments import argsort, where
from gyrotrack.tracking.arguments import checked_hits, checked_labels
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import POINT, HitTable
from gyrotrack.tracking.detector.points import BatchPoints, distinct_points
from gyrotrack.tracking.fit.ordering import OrderedHits, order_hits
from gyrotrack.tracking.fit.sliding import slid_along_strips
from gyrotrack.tracking.guard.general import check_event_places
from gyrotrack.tracking.guard.inputs import check_positions
from gyrotrack.tracking.guard.rules import fit_quality, fit_refusal, refused

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker


def fit_event(
    tracker: "Tracker", xyz: Any, labels: Any, field_tesla: float | None, mass_gev: float | None, force: bool
) -> dict[str, np.ndarray]:
    """See `Tracker.fit`."""
    if tracker.trajectories:
        points = checked_hits(xyz, None, ())[0]
        track_id, track = checked_labels(labels, len(points))
        if tracker.follower and not force and len(track_id):
            check_event_places(tracker.follower, points)
        rows = np.flatnonzero(track >= 0)
        fits = tracker.trajectories(points, rows, track[rows], len(track_id), field_tesla, mass_gev)
    else:
        fitter = tracker.require_fit(field_tesla)
        track_id, hit_table, ordered = hits_along_tracks(tracker.detector, xyz, labels, force, tracker.device)
        fits = fitter(hit_table, ordered, field_tesla, mass_gev)
    tracks = {"track_id": track_id} | fits
    reference = tracker.card.reference
    if reference and not force and (cause := fit_refusal(fit_quality(tracks), reference)):
        raise refused(cause)
    return tracks


def hits_along_tracks(
    detector: Detector, xyz: Any, labels: Any, force: bool, device: torch.device
) -> tuple[np.ndarray, HitTable, OrderedHits]:
    """The labels that are in use, and their hits on this `device`, as the layered fit takes them."""
    rows = BatchPoints.of([checked_hits(xyz, None, ())[0]], detector.device)
    track_id, track = checked_labels(labels, len(rows.xyz))
    placed, distance_mm = detector.place(rows)
    if not force and len(track_id):
        check_positions(detector, rows, distance_mm)
    hit_table = HitTable(placed.hits.to(device), placed.tags.to(device))
    track_of_hit = torch.from_numpy(track).to(device, torch.int32).index_select(0, hit_table.tags[POINT])
    kept = _without_repeats(rows, hit_table, track_of_hit, len(track_id))
    if len(kept) < hit_table.size:
        hit_table = hit_table.take(kept)
        track_of_hit = track_of_hit.index_select(0, kept)
    hit_table = slid_along_strips(hit_table, track_of_hit, len(track_id), detector)
    return track_id, hit_table, order_hits(hit_table, track_of_hit, len(track_id))


def _without_repeats(rows: BatchPoints, hit_table: HitTable, track_of_hit: Tensor, tracks: int) -> Tensor:
    """The table's hits (m,) but for those with another's position and label, which would count as further noise."""
    points, point_of_row = distinct_points(rows)
    if len(points.xyz) == len(rows.xyz):
        return torch.arange(hit_table.size, dtype=torch.int32, device=track_of_hit.device)
    point = point_of_row.to(track_of_hit.device).index_select(0, hit_table.tags[POINT])
    keys = point.long() * (tracks + 1) + track_of_hit + 1
    order = argsort(keys)
    is_new = keys.index_select(0, order).diff() != 0
    return torch.cat([order[:1], order[1:].index_select(0, where(is_new))]).int()
