"""Each layer's shift, resolutions and material, by the likelihood of the tracks that are found."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.events import Hits
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.kalman import Surface
from gyrotrack.tracking.fit.ordering import OrderedHits
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import NothingToLearn, StageContext
from gyrotrack.tracking.training.likelihood import PaddedTracks, negative_log_likelihood, usable_tracks
from gyrotrack.training.loop import draw_rows

MIN_HITS = 5  # shorter tracks say little, and more of them are fakes
ENOUGH_HITS = 1_000_000  # their tracks fill the batches of a usual schedule
SHIFT_STEP_MM = 0.4  # for a unit of its parameter, so that one learning rate suits it and the logarithms
BLUR_MM = 0.3  # is added to every resolution at first, so that far hits pull too, and is gone by half way
BEAM_MM = 0.02  # tracks come from the beam line, which fixes the shift that all layers share
SHIFT_PENALTY = 0.01  # for each mm²: what no track can tell stays at 0


def realigned(tracker: Tracker, events: Sequence[Hits], context: StageContext) -> Tracker:
    """A copy with new shifts, and with its fit's resolutions and material learned again."""
    fitter = copy.deepcopy(tracker.fitter) or Fitter(tracker.detector.layers)
    tracks = long_tracks(fitter, found_tracks(first_round(tracker), events, context), context)
    schedule = context.settings.detector
    moves = nn.Parameter(torch.zeros(tracker.detector.shifts.shape))

    def loss(step: int, generator: torch.Generator) -> Tensor:
        batch = tracks.take(draw_rows(len(tracks.xyz), schedule.batch, generator))
        shifts_mm = SHIFT_STEP_MM * moves
        moved = batch._replace(xyz=batch.xyz - shifts_mm[batch.layer_bin // BINS_PER_LAYER])
        blur_mm = BLUR_MM * max(1 - 2 * step / schedule.steps, 0) ** 2
        of_hits, parameters, covariance = negative_log_likelihood(fitter, _surfaces(fitter, blur_mm), moved)
        # Cauchy tails on d0, since some tracks do not come from the beam.
        d0_variance = covariance[:, 0, 0].detach() + BEAM_MM**2
        of_beam = torch.log1p(parameters[:, 0] ** 2 / d0_variance / 4)
        return (of_hits + of_beam).nanmean() + SHIFT_PENALTY * shifts_mm.square().sum()

    context.fit(nn.ParameterList([moves, fitter.profiles]), loss, schedule)
    old = tracker.detector.shifts
    detector = tracker.detector._replace(shifts=old + SHIFT_STEP_MM * moves.detach().to(old))
    return replace(tracker, detector=detector, fitter=fitter if tracker.fitter else None)


def first_round(tracker: Tracker) -> Tracker:
    """It finds the tracks that align best. Later rounds take long while misalignment leaves them most of the hits."""
    return replace(tracker, rounds=tracker.rounds[:1], follower=None)


def first_events(events: Sequence[Hits], hits: int) -> Sequence[Hits]:
    """As many as it takes to have so many hits."""
    return events[: 1 + int(np.searchsorted(np.cumsum([len(event.xyz) for event in events]), hits))]


def found_tracks(
    tracker: Tracker, events: Sequence[Hits], context: StageContext
) -> list[tuple[HitTable, OrderedHits]]:
    found = []
    for hits in context.progress.track(first_events(events, ENOUGH_HITS), f"{context.name}: finding tracks"):
        found.append(tracker.ordered_hits(hits.xyz, tracker.find(hits.xyz, hits.extra, force=True))[1:])
    return found


def long_tracks(
    fitter: Fitter, found: Sequence[tuple[HitTable, OrderedHits]], context: StageContext
) -> PaddedTracks:
    parts = []
    for hit_table, ordered in found:
        rows = usable_tracks(fitter, hit_table, ordered, ordered.sizes >= MIN_HITS)
        parts.append(PaddedTracks.of(hit_table, ordered, rows))
    tracks = PaddedTracks.joined(parts)
    if not len(tracks.xyz):
        raise NothingToLearn(context.name)
    return tracks


def _surfaces(fitter: Fitter, blur_mm: float) -> Tensor:
    """The fitter's, with wider resolutions. A single layer's field gets no gradient, since hits cannot tell it."""
    columns = dict(zip(Surface._fields, fitter.surfaces(hold_field=True).T, strict=True))
    for name in ("sigma_u", "sigma_v"):
        columns[name] = (columns[name] ** 2 + blur_mm**2).sqrt()
    return torch.stack(list(columns.values()), 1)
