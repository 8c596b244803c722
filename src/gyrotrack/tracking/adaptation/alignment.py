"""Each layer's shift, resolutions and material, by the likelihood of the tracks that are found."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from gyrotrack.core.events import Hits
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.kalman import Surface
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, draw
from gyrotrack.tracking.training.likelihood import PaddedTracks, negative_log_likelihood, usable_tracks

MIN_HITS = 5  # shorter tracks say little, and more of them are fakes
SHIFT_STEP_MM = 0.4  # for a unit of its parameter, so that one learning rate suits it and the logarithms
BLUR_MM = 0.3  # is added to every resolution at first, so that far hits pull too, and is gone by half way
BEAM_MM = 0.02  # tracks come from the beam line, which fixes the shift that all layers share
SHIFT_PENALTY = 0.01  # for each mm²: what no track can tell stays at 0


def realigned(tracker: Tracker, events: Sequence[Hits], context: StageContext) -> Tracker:
    """A copy with new shifts, and with its fit's resolutions and material learned again."""
    fitter = copy.deepcopy(tracker.fitter) or Fitter(tracker.detector.layers)
    tracks = _long_tracks(tracker, fitter, events, context)
    schedule = context.settings.detector
    moves = nn.Parameter(torch.zeros(tracker.detector.shifts.shape))

    def loss(step: int, generator: torch.Generator) -> Tensor:
        batch = tracks.take(draw(len(tracks.xyz), schedule.batch, generator))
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


def with_errors_relearned(tracker: Tracker, events: Sequence[Hits], context: StageContext) -> Tracker:
    """A copy with its fit's resolutions and material learned again, and its layers where they were."""
    if tracker.fitter is None:
        return tracker
    fitter = copy.deepcopy(tracker.fitter)
    tracks = _long_tracks(tracker, fitter, events, context)
    schedule = context.settings.detector

    def loss(step: int, generator: torch.Generator) -> Tensor:
        batch = tracks.take(draw(len(tracks.xyz), schedule.batch, generator))
        return negative_log_likelihood(fitter, _surfaces(fitter, blur_mm=0.0), batch)[0].nanmean()

    context.fit(nn.ParameterList([fitter.profiles]), loss, schedule)
    return replace(tracker, fitter=fitter)


def _long_tracks(
    tracker: Tracker, fitter: Fitter, events: Sequence[Hits], context: StageContext
) -> PaddedTracks:
    parts = []
    for hits in context.progress.track(events, f"{context.name}: finding tracks"):
        _, hit_table, ordered = tracker.ordered_hits(hits.xyz, tracker.find(hits.xyz, hits.extra, force=True))
        rows = usable_tracks(fitter, hit_table, ordered, ordered.sizes >= MIN_HITS)
        parts.append(PaddedTracks.of(hit_table, ordered, rows))
    tracks = PaddedTracks.joined(parts)
    if not len(tracks.xyz):
        raise NothingToLearn(context.name)
    return tracks


def _surfaces(fitter: Fitter, blur_mm: float) -> Tensor:
    """The fitter's, with wider resolutions. The field gets no gradient, since hits alone cannot tell it."""
    columns = dict(zip(Surface._fields, fitter.surfaces().T, strict=True))
    for name in ("field_z", "field_r"):
        columns[name] = columns[name].detach()
    for name in ("sigma_u", "sigma_v"):
        columns[name] = (columns[name] ** 2 + blur_mm**2).sqrt()
    return torch.stack(list(columns.values()), 1)
