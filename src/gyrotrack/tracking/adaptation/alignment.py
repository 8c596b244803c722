"""Each layer's shift, resolutions and material, by the likelihood of the tracks that are found."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from gyrotrack.core.events import Hits
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.kalman import SIGMA_U, SIGMA_V
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import Lesson, NothingToLearn, draw
from gyrotrack.tracking.training.likelihood import Padded, sound_tracks, surprise

FEWEST_HITS = 5  # shorter tracks say little, and more of them are fakes
SHIFT_STEP_MM = 0.4  # for a unit of its parameter, so that one learning rate suits it and the logarithms
BLUR_MM = 0.3  # is added to every resolution at first, so that far hits pull too, and is gone by half way
BEAM_MM = 0.02  # tracks come from the beam line, which fixes the shift that all layers share
SHIFT_PENALTY = 0.01  # for each mm²: what no track can tell stays at 0


def realigned(tracker: Tracker, events: Sequence[Hits], lesson: Lesson, move_layers: bool = True) -> Tracker:
    """With its fit's errors learned again and, if `move_layers`, its shifts. The field is left as it is."""
    fitter = copy.deepcopy(tracker.fitter) or Fitter(tracker.detector.layers)
    parts = []
    for hits in lesson.progress.track(events, f"{lesson.name}: finding tracks"):
        _, hit_table, ordered_hits = tracker.ordered_hits(hits.xyz, tracker.find(hits.xyz, hits.extra))
        parts.append(
            Padded.of(
                hit_table,
                ordered_hits,
                sound_tracks(fitter, hit_table, ordered_hits, ordered_hits.sizes >= FEWEST_HITS),
            )
        )
    tracks, schedule = Padded(*map(torch.cat, zip(*parts, strict=True))), lesson.settings.detector
    if not len(tracks.xyz):
        raise NothingToLearn(lesson.name)
    moves = nn.Parameter(torch.zeros(tracker.detector.shifts.shape))
    step_mm = SHIFT_STEP_MM * move_layers

    def loss(step: int, generator: torch.Generator) -> Tensor:
        batch, places = tracks.take(draw(len(tracks.xyz), schedule.batch, generator)), fitter.places()
        blur = BLUR_MM * move_layers * max(1 - 2 * step / schedule.steps, 0) ** 2
        field, errors, material = places.tensor_split([SIGMA_U, SIGMA_V + 1], 1)
        places = torch.cat([field.detach(), (errors**2 + blur**2).sqrt(), material], 1)
        moved = batch._replace(xyz=batch.xyz - step_mm * moves[batch.site // BINS_PER_LAYER])
        of_hits, values, covariance = surprise(fitter, places, moved)
        of_beam = torch.log1p(values[:, 0] ** 2 / (covariance[:, 0, 0].detach() + BEAM_MM**2) / 4)
        return (of_hits + move_layers * of_beam).nanmean() + SHIFT_PENALTY * (step_mm * moves).square().sum()

    lesson.fit(nn.ParameterList([moves, fitter.profiles]), loss, schedule)
    shifts = tracker.detector.shifts
    detector = tracker.detector._replace(shifts=shifts + step_mm * moves.detach().to(shifts))
    return replace(tracker, detector=detector, fitter=tracker.fitter and fitter)
