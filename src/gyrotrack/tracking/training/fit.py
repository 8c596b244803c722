"""Teaching the fit: the detector by the likelihood of hits and of true perigees, and then the networks."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.core.events import rows_of
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.fitter import ERROR_FEATURES, PARAMETERS, Fitter, true_perigee
from gyrotrack.tracking.fit.ordering import OrderedHits
from gyrotrack.tracking.matching import match_tracks
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import Lesson, draw
from gyrotrack.tracking.training.likelihood import Padded, sound_tracks, student, surprise
from gyrotrack.tracking.training.samples import Event
from gyrotrack.training.loop import seeded

MIN_TESLA = 0.01  # a weaker field measures no momentum
PROMPT_MM = 5.0  # further out, the true perigee depends on a field that the particle never saw
COVERAGE = 0.6827  # of the true values, within one error
# The networks also see one event with these shares of its labels shuffled: other finders' fakes are worse than ours.
SHUFFLED = (0.7, 1.0)


class Found(NamedTuple):
    """One event's tracks, whether each is `real` (c,), and the columns of its particle, NaN where unknown."""

    hit_table: HitTable
    ordered_hits: OrderedHits
    real: Tensor
    particles: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, tracker: Tracker, event: Event, labels: np.ndarray) -> "Found":
        owner = match_tracks(labels, event.truth.particle_id).majority
        rows = np.where(owner > 0, rows_of(owner, event.particles["particle_id"]), -1)
        particles = {name: np.append(column, np.nan)[rows] for name, column in event.particles.items()}
        return cls(*tracker.ordered_hits(event.hits.xyz, labels)[1:], torch.from_numpy(owner > 0), particles)

    def perigees(self, fitter: Fitter) -> Tensor:
        """(c, 5) true values."""
        true = true_perigee(self.particles, float(fitter.tesla))
        return torch.tensor(np.stack([true[name] for name in PARAMETERS], 1))


def learn_fit(tracker: Tracker, events: Sequence[Event], lesson: Lesson) -> Fitter | None:
    """The fit learns from the tracks that this tracker finds, so that it knows their wrong hits and its fakes."""
    labels = [
        tracker.find(e.hits.xyz, e.hits.extra) for e in lesson.progress.track(events, "fit: finding tracks")
    ]
    found = [Found.of(tracker, *pair) for pair in zip(events, labels, strict=True)]
    tesla = _central_field(found) if found else 0.0
    if abs(tesla) < MIN_TESLA:
        cause = "the tracks show no magnetic field" if found else "the events have no particles' momenta"
        lesson.progress.say(f"{cause}, so the model finds tracks but cannot fit them")
        return None
    lesson.progress.say(f"fit: the central field is {tesla:+.3f} T along z")
    with seeded(lesson.seed):
        fitter = Fitter(tracker.detector.layers)
    fitter.tesla.fill_(tesla)
    fitter.usual_curvature.fill_(usual_curvature([event.ordered_hits for event in found]))
    _teach_detector(fitter, found, lesson.named("detector"))
    rng = np.random.default_rng(lesson.seed)
    for share in SHUFFLED:
        mixed, rows = labels[0].copy(), np.flatnonzero(rng.random(len(labels[0])) < share)
        mixed[rows] = rng.permutation(mixed[rows])
        found.append(Found.of(tracker, events[0], mixed))
    _teach_networks(fitter, found, lesson.named("errors"))
    return fitter


def _squared_pulls(values: Tensor, covariance: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """(c, 5), and the variances."""
    miss, variance = values - true, covariance.diagonal(dim1=1, dim2=2)
    miss[:, 2] = torch.remainder(miss[:, 2] + math.pi, 2 * math.pi) - math.pi
    return miss**2 / variance, variance


def usual_curvature(ordered_hits: Sequence[OrderedHits]) -> float:
    """The median over long tracks, which follows the field."""
    return float(
        torch.cat([c.helix[c.sizes >= c.sizes.median().clamp(min=1), 0] for c in ordered_hits]).abs().median()
    )


def _central_field(events: Sequence[Found]) -> float:
    """From the curvature of the quarter of the tracks that stay nearest to z = 0."""
    k, _, _, slope = torch.cat(
        [e.ordered_hits.helix.where(e.ordered_hits.sizes[:, None] > 0, math.nan) for e in events]
    ).T
    px, py, q = (np.concatenate([event.particles[name] for event in events]) for name in ("px", "py", "q"))
    tesla = -k.numpy() * np.hypot(px, py) / np.where(q == 0, np.nan, q) / kalman.CURVATURE_PER_TESLA
    known = np.flatnonzero(np.isfinite(tesla))
    central = known[np.argsort(slope.abs().numpy()[known])[: len(known) // 4]]
    return float(np.median(tesla[central])) if len(central) else 0.0


def _teach_detector(fitter: Fitter, events: Sequence[Found], lesson: Lesson) -> None:
    parts = []
    for event in events:
        (hit_table, ordered_hits, _, particles), perigees = event, event.perigees(fitter)
        rows = sound_tracks(fitter, hit_table, ordered_hits, perigees.isfinite().all(1))
        prompt = torch.tensor(np.hypot(particles["vx"], particles["vy"]) < PROMPT_MM)
        parts.append((*Padded.of(hit_table, ordered_hits, rows), perigees[rows], prompt[rows]))
    *fields, perigees, prompt = map(torch.cat, zip(*parts, strict=True))
    tracks, schedule = Padded(*fields), lesson.settings.detector

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw(len(prompt), schedule.batch, generator)
        of_hits, values, covariance = surprise(fitter, fitter.places(), tracks.take(rows))
        of_truth = student(*_squared_pulls(values, covariance, perigees[rows]), 1).sum(1)
        return (of_hits + prompt[rows] * of_truth).nanmean()

    lesson.fit(torch.nn.ParameterList([fitter.profiles, fitter.energy_loss]), loss, schedule)


def _teach_networks(fitter: Fitter, events: Sequence[Found], lesson: Lesson) -> None:
    true = torch.cat([event.perigees(fitter) for event in events])
    values, spread, chi2, x = map(
        torch.cat, zip(*(fitter.filter(*event[:2]) for event in events), strict=True)
    )
    pulls = _squared_pulls(*fitter.in_perigee_terms(values, spread), true)[0].float()
    real, fitted = torch.cat([event.real for event in events]).to(x), chi2.isfinite()
    x, real, known, pulls = (
        x[fitted],
        real[fitted],
        pulls[fitted].isfinite(),
        pulls[fitted].nan_to_num(0, 0, 0),
    )
    fitter.errors.standardise(x[:, :ERROR_FEATURES])
    fitter.verdict.standardise(x)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw(len(x), lesson.settings.errors.batch, generator)
        log_scale, logit = fitter.judge(x.index_select(0, rows))
        beyond = 0.5 * (pulls[rows] + 1e-6).log() - log_scale
        of_errors = (beyond.relu() - (1 - COVERAGE) * beyond) * known[rows]  # least at that quantile
        return of_errors.mean() + 4 * binary_cross_entropy_with_logits(logit, real[rows])

    lesson.fit(torch.nn.ModuleList([fitter.errors, fitter.verdict]), loss, lesson.settings.errors)
