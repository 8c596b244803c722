"""The fit's errors, learned again without truth.

The filter learns from how likely the tracks' hits are. A track's curvature changes along it as the field does, so
that shows the field's shape too, though not its strength. But hits do not show how much a track has scattered before
the second of them, which decides the errors at its perigee. The beam does: a prompt track's true d0 is known.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from gyrotrack.core.events import Hits
from gyrotrack.tracking.adaptation.alignment import BEAM_MM, found_tracks, long_tracks
from gyrotrack.tracking.fit.filtering import ERROR_FEATURES, FilteredTracks
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.fit import QOP, coverage_loss
from gyrotrack.tracking.training.likelihood import PaddedTracks, negative_log_likelihood, student
from gyrotrack.training.loop import draw_rows

PROMPT_PULL = 4.0  # a track whose d0 is further off does not come from the beam
BEAM_STEP_MM = 0.1  # for a unit of its position's parameters, so that one learning rate suits all


class BeamSpot(nn.Module):
    """Where the tracks come from, across the beam."""

    def __init__(self) -> None:
        super().__init__()
        self.place = nn.Parameter(torch.zeros(2))
        self.log_width = nn.Parameter(torch.zeros(()))

    def forward(self, perigee: Tensor, d0_variance: Tensor) -> tuple[Tensor, Tensor]:
        """The χ² (t,) of each track's distance from the beam, and its variance. `perigee` begins with d0, z0, φ."""
        x, y = BEAM_STEP_MM * self.place
        d0, _, phi = perigee[:, :3].T
        variance = d0_variance + (BEAM_MM * self.log_width.exp()) ** 2
        return (d0 + x * phi.sin() - y * phi.cos()) ** 2 / variance, variance


def with_errors_relearned(tracker: Tracker, events: Sequence[Hits], context: StageContext) -> Tracker:
    """A copy with new resolutions, material, field and scales on its errors, and its layers where they were."""
    if tracker.fitter is None:
        return tracker
    fitter = copy.deepcopy(tracker.fitter)
    found = found_tracks(tracker, events, context)
    beam = BeamSpot()
    _learn_detector(fitter, beam, long_tracks(fitter, found, context), context)
    filtered = FilteredTracks(*map(torch.cat, zip(*(fitter.filter(*each) for each in found), strict=True)))
    _learn_scales(fitter, beam.requires_grad_(False), filtered, context.named("scales"))
    return replace(tracker, fitter=fitter)


def _learn_detector(fitter: Fitter, beam: BeamSpot, tracks: PaddedTracks, context: StageContext) -> None:
    def loss(step: int, generator: torch.Generator) -> Tensor:
        batch = tracks.take(draw_rows(len(tracks.xyz), schedule.batch, generator))
        of_hits, perigee, covariance = negative_log_likelihood(
            fitter, fitter.surfaces(hold_field=True), batch
        )
        chi2, variance = beam(perigee.nan_to_num(), covariance[:, 0, 0].nan_to_num(1).abs())
        return (of_hits + student(chi2, variance, 1).where(chi2 < PROMPT_PULL**2, 0)).nanmean()

    schedule = context.settings.detector
    learned = [*fitter.detector_parameters(), *beam.parameters()]
    context.fit(nn.ParameterList(learned), loss, schedule)


def _learn_scales(fitter: Fitter, beam: BeamSpot, filtered: FilteredTracks, context: StageContext) -> None:
    """Scattering has no direction, so the errors of z0 and the angles change as that of d0. That of q/p stays."""
    features = filtered.features[:, :ERROR_FEATURES].contiguous()
    before = fitter.errors(features)
    d0_variance = filtered.covariance[:, 0, 0]
    chi2, _ = beam(filtered.parameters, d0_variance * (2 * before[:, 0]).exp())
    prompt = (chi2 < PROMPT_PULL**2).nonzero()[:, 0]
    is_scattered = torch.arange(before.shape[1]) != QOP

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = prompt[draw_rows(len(prompt), schedule.batch, generator)]
        log_scale = fitter.errors(features[rows])
        chi2, _ = beam(filtered.parameters[rows], d0_variance[rows] * (2 * log_scale[:, 0]).exp())
        change = log_scale - before[rows]
        of_others = (change - is_scattered * change[:, :1].detach()).square().sum(1)
        return (coverage_loss(0.5 * (chi2 + 1e-6).log()) + of_others).mean()

    schedule = context.settings.errors
    if len(prompt) > schedule.batch:
        context.fit(fitter.errors, loss, schedule)
