"""Training the fit: first the detector, by the likelihood of hits and of true perigees, and then the networks.

The fit models a solenoid. Whether the detector is one shows in the truth: the tracks' curvatures must follow their
particles' q / pT. Where they do not, or there are no true momenta, the fit learns from the hits alone. It then
gives χ² and probabilities, but no momenta.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.events import rows_of
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.fit.filtering import ERROR_FEATURES, FilteredTracks
from gyrotrack.tracking.fit.fitter import MAX_TESLA, MIN_TESLA, Fitter
from gyrotrack.tracking.fit.kalman import CURVATURE_PER_TESLA, Surface
from gyrotrack.tracking.fit.ordering import OrderedHits
from gyrotrack.tracking.fit.perigee import PARAMETERS, perigee_of
from gyrotrack.tracking.matching import match_tracks
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.likelihood import (
    PaddedTracks,
    negative_log_likelihood,
    student,
    usable_tracks,
)
from gyrotrack.tracking.training.samples import PARTICLE_COLUMNS, TrainingEvent
from gyrotrack.tracking.training.variation import varied, with_more_noise
from gyrotrack.training.loop import draw_rows, seeded

PHI = PARAMETERS.index("phi")
QOP = PARAMETERS.index("qop")
PROMPT_MM = 5.0  # further out, the true perigee depends on a field that the particle never saw
COVERAGE = 0.6827  # of the true values, within one error
SCORER_WEIGHT = 4.0  # of the scorer's loss beside the errors'
# The networks also see one event with these shares of its labels shuffled: other finders' fakes are worse than ours.
SHUFFLED_SHARES = (0.7, 1.0)
VARIED_SHARE = 1 / 3  # of the events are seen again with misaligned hits, lest a high χ² alone make a fake
MOST_NOISE = 0.25  # as many are seen again with up to this share of their hits added as noise
# A typical track's curvature must be this close to what its momentum gives. In a solenoid it is within a few
# percent. In a dipole or in no field, half of the tracks even bend the wrong way.
MAX_TYPICAL_RESIDUAL = 1 / 3
CENTRAL_SHARE = 0.25  # of the hits: those nearest to the origin say what the central field is
MAX_BIAS = 0.05  # in the median of the fitted q/p over the true one


class MatchedTracks(NamedTuple):
    """One event's tracks, whether each is `real` (t,), and the columns (t,) of its particle, NaN where unknown."""

    hit_table: HitTable
    ordered: OrderedHits
    real: Tensor
    particles: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, tracker: Tracker, event: TrainingEvent, labels: np.ndarray) -> "MatchedTracks":
        _, hit_table, ordered = tracker.ordered_hits(event.hits.xyz, labels)
        majority = match_tracks(labels, event.truth.particle_id).majority
        tracks = cls(hit_table, ordered, torch.from_numpy(majority > 0), {})
        if not event.particles:
            return tracks.without_momenta()
        rows = np.where(majority > 0, rows_of(majority, event.particles["particle_id"]), -1)
        particles = {name: np.append(event.particles[name], np.nan)[rows] for name in PARTICLE_COLUMNS}
        return tracks._replace(particles=particles)

    def without_momenta(self) -> "MatchedTracks":
        return self._replace(particles=dict.fromkeys(PARTICLE_COLUMNS, np.full(len(self.real), np.nan)))

    def true_perigees(self, fitter: Fitter) -> Tensor:
        """(t, 5)"""
        true = perigee_of(self.particles, fitter.field_tesla)
        return torch.tensor(np.stack([true[name] for name in PARAMETERS], 1))


def learn_fit(tracker: Tracker, events: Sequence[TrainingEvent], context: StageContext) -> Fitter | None:
    """A fit for the tracks that this tracker finds, whose wrong hits and fakes it knows. None if it finds none."""
    finding = context.progress.track(events, "fit: finding tracks")
    labels = [tracker.find(event.hits.xyz, event.hits.extra) for event in finding]
    matched = [MatchedTracks.of(tracker, *pair) for pair in zip(events, labels, strict=True)]
    with seeded(context.seed):
        fitter = Fitter(tracker.detector.layers)
    if not any(len(usable_tracks(fitter, each.hit_table, each.ordered, each.real)) for each in matched):
        context.progress.say("there are no tracks to learn a fit from, so the model cannot fit tracks")
        return None

    estimates = _field_estimates(matched)
    obstacle = _why_no_solenoid(estimates)
    if obstacle is None:
        fitter.tesla.fill_(float(np.median(estimates)))
    else:
        matched = [each.without_momenta() for each in matched]
    fitter.usual_curvature.fill_(usual_curvature([each.ordered for each in matched]))
    _train_detector(fitter, matched, context.named("detector"))
    obstacle = obstacle or _why_momenta_are_wrong(fitter, matched)

    rng = np.random.default_rng(context.seed)
    for share in SHUFFLED_SHARES:
        shuffled = labels[0].copy()
        rows = np.flatnonzero(rng.random(len(shuffled)) < share)
        shuffled[rows] = rng.permutation(shuffled[rows])
        matched.append(MatchedTracks.of(tracker, events[0], shuffled))
    again = math.ceil(VARIED_SHARE * len(events))
    misaligned = (
        varied(event, tracker.detector, context.settings.variation, rng) for event in events[:again]
    )
    noisy = (with_more_noise(event, rng.uniform(0, MOST_NOISE), rng) for event in events[-again:])
    for event in chain(misaligned, noisy):
        matched.append(MatchedTracks.of(tracker, event, tracker.find(event.hits.xyz, event.hits.extra)))
    _train_networks(fitter, matched, context.named("errors"))

    if obstacle:
        context.progress.say(f"{obstacle}, so the model finds tracks but cannot fit them")
        fitter.forget_field()
    else:
        context.progress.say(f"fit: the central field is {fitter.field_tesla:+.3f} T along z")
    return fitter


def usual_curvature(events: Sequence[OrderedHits]) -> float:
    """The median size of the curvature, over the longer half of each event's tracks. It follows the field."""
    long = [each.helix[each.sizes >= each.sizes.median().clamp(min=1), 0] for each in events]
    return float(torch.cat(long).abs().median())


def coverage_loss(log_pull: Tensor) -> Tensor:
    """Quantile regression: the mean of this is least where a share `COVERAGE` of the |pulls| are under 1."""
    return log_pull.relu() - (1 - COVERAGE) * log_pull


def _field_estimates(events: Sequence[MatchedTracks]) -> np.ndarray:
    """The field in tesla that would bend each of the quarter of the tracks that stay nearest to z = 0."""
    seeds = torch.cat([each.ordered.helix.where(each.ordered.sizes[:, None] > 0, np.nan) for each in events])
    k, _, _, slope = seeds.numpy().T
    px, py, q = (np.concatenate([each.particles[name] for each in events]) for name in ("px", "py", "q"))
    tesla = -k * np.hypot(px, py) / np.where(q == 0, np.nan, q) / CURVATURE_PER_TESLA
    known = np.flatnonzero(np.isfinite(tesla))
    return tesla[known[np.argsort(np.abs(slope[known]))[: len(known) // 4]]]


def _why_no_solenoid(estimates: np.ndarray) -> str | None:
    """None if the tracks agree on one field along z."""
    if not len(estimates):
        return "the events have no particles' momenta"
    tesla = np.median(estimates)
    if abs(tesla) < MIN_TESLA or np.median(np.abs(estimates / tesla - 1)) > MAX_TYPICAL_RESIDUAL:
        return "the tracks show no magnetic field along z"
    if abs(tesla) > MAX_TESLA:
        return f"the tracks would need {tesla:.0f} T (are the particles' momenta in GeV?)"
    return None


def _why_momenta_are_wrong(fitter: Fitter, events: Sequence[MatchedTracks]) -> str | None:
    """None if the trained filter gives the true momenta back. The errors' network would only hide a failure."""
    filtered, true = _filtered(fitter, events)
    fitted, _ = fitter.in_perigee_terms(filtered.parameters, filtered.covariance)
    residual = fitted[:, QOP] / true[:, QOP] - 1
    residual = residual[residual.isfinite()]
    bias = float(residual.median())
    typical = float(residual.abs().median())
    if abs(bias) <= MAX_BIAS and typical <= MAX_TYPICAL_RESIDUAL:
        return None
    return f"the fitted q/p is typically {typical:.0%} from the true one, with a bias of {bias:+.0%}"


def _filtered(fitter: Fitter, events: Sequence[MatchedTracks]) -> tuple[FilteredTracks, Tensor]:
    """All tracks of the events, and their true perigees (t, 5)."""
    parts = [fitter.filter(each.hit_table, each.ordered) for each in events]
    filtered = FilteredTracks(*map(torch.cat, zip(*parts, strict=True)))
    return filtered, torch.cat([each.true_perigees(fitter) for each in events])


def _squared_pulls(parameters: Tensor, covariance: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """Those (t, 5), and the variances (t, 5)."""
    residual = parameters - true
    residual[:, PHI] = wrap_angle(residual[:, PHI])
    variance = covariance.diagonal(dim1=1, dim2=2)
    return residual**2 / variance, variance


def _train_detector(fitter: Fitter, events: Sequence[MatchedTracks], context: StageContext) -> None:
    """The field's shape, the resolutions and the material: from real tracks' hits, and prompt ones' perigees."""
    with_momenta = any(np.isfinite(each.particles["q"]).any() for each in events)
    padded, perigees, radii = [], [], []
    for each in events:
        true = each.true_perigees(fitter)
        wanted = true.isfinite().all(1) if with_momenta else each.real
        rows = usable_tracks(fitter, each.hit_table, each.ordered, wanted)
        padded.append(PaddedTracks.of(each.hit_table, each.ordered, rows))
        perigees.append(true[rows].nan_to_num())
        radii.append(torch.tensor(np.hypot(each.particles["vx"], each.particles["vy"]))[rows])
    tracks = PaddedTracks.joined(padded)
    true = torch.cat(perigees)
    prompt = torch.cat(radii) < PROMPT_MM
    schedule = context.settings.detector

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(prompt), schedule.batch, generator)
        of_hits, parameters, covariance = negative_log_likelihood(
            fitter, fitter.surfaces(), tracks.take(rows)
        )
        of_perigee = student(*_squared_pulls(parameters, covariance, true[rows]), 1).sum(1)
        return (of_hits + of_perigee.where(prompt[rows], 0)).nanmean()

    context.fit(torch.nn.ParameterList(fitter.detector_parameters()), loss, schedule)

    # The first estimate of the central field came from whole tracks, which lose energy and reach its fringes.
    distance_mm = tracks.xyz[tracks.present].norm(dim=1)
    central = tracks.layer_bin[tracks.present][
        distance_mm.argsort()[: math.ceil(CENTRAL_SHARE * len(distance_mm))]
    ]
    if with_momenta:
        fitter.rescale_field(
            float(fitter.surfaces().detach()[central, Surface._fields.index("field_z")].mean())
        )


def _train_networks(fitter: Fitter, events: Sequence[MatchedTracks], context: StageContext) -> None:
    filtered, true = _filtered(fitter, events)
    fitted = filtered.chi2.isfinite()
    features = filtered.features[fitted]
    real = torch.cat([each.real for each in events])[fitted].float()
    pulls2, _ = _squared_pulls(*fitter.in_perigee_terms(filtered.parameters, filtered.covariance), true)
    pulls2 = pulls2[fitted].float()
    known = pulls2.isfinite()
    log_pulls = 0.5 * (pulls2.nan_to_num(0, 0, 0) + 1e-6).log()
    fitter.errors.standardise(features[:, :ERROR_FEATURES])
    fitter.scorer.standardise(features)
    schedule = context.settings.errors

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(features), schedule.batch, generator)
        log_scale, logit = fitter.networks(features.index_select(0, rows))
        of_errors = coverage_loss(log_pulls[rows] - log_scale).where(known[rows], 0)
        return of_errors.mean() + SCORER_WEIGHT * binary_cross_entropy_with_logits(logit, real[rows])

    context.fit(torch.nn.ModuleList([fitter.errors, fitter.scorer]), loss, schedule)
