"""The last steps of learning a fit: the scale of its errors, and the probability that a track is real."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from gyrotrack.core.angles import wrap_angle
from gyrotrack.tracking.evaluation.matches import match_tracks
from gyrotrack.tracking.fit.perigee import polar_angle
from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter, quality
from gyrotrack.tracking.trajectories.survey import TRUTH, TrackSample

COVERAGE = 0.6827  # of the true values, within one error
MIN_PULLS = 500  # which give their width to 4%
# Other finders' fakes are worse than ours, so some events are also seen with this share of their labels shuffled.
SHUFFLED_SHARE = 0.7
SHUFFLED_EVENTS = 0.05  # of them all
PRIOR_WIDTH = 10.0  # of each weight, which keeps them finite where no track is a fake


class FoundEvent(NamedTuple):
    """Hits (n, 3), with a finder's `labels` and the true `particle_id`, each (n,)."""

    xyz: np.ndarray
    labels: np.ndarray
    particle_id: np.ndarray


def with_scaled_errors(fitter: TrajectoryFitter, sample: TrackSample) -> TrajectoryFitter:
    """Each error then covers the truth as a Gaussian's does, whatever the apparatus leaves out."""
    fits = fitter(sample.xyz, np.arange(len(sample.xyz)), sample.track, len(sample.charge))
    if fitter.apparatus.barrel:
        fits["theta"] = polar_angle(fits["eta"])
    columns = np.column_stack([sample.vertex, sample.momentum, sample.charge]).T
    scales = np.ones(5)
    for k, (name, true) in enumerate(fitter.true_parameters(dict(zip(TRUTH, columns, strict=True))).items()):
        miss = wrap_angle(fits[name] - true) if name == "phi" else fits[name] - true
        pulls = np.abs(miss) / np.sqrt(fits[f"cov_{name}_{name}"])
        if np.isfinite(pulls).sum() >= MIN_PULLS:
            scales[k] = max(np.nanquantile(pulls, COVERAGE), 0.1)
    return replace(fitter, scales=scales)


def with_probabilities(fitter: TrajectoryFitter, events: Sequence[FoundEvent]) -> TrajectoryFitter:
    """By a logistic regression, on the fit's `quality`, of whether one particle has most of a track's hits."""
    rng = np.random.default_rng(0)
    events = list(events)
    for event in events[: 1 + int(SHUFFLED_EVENTS * len(events))]:
        labels = event.labels.copy()
        rows = np.flatnonzero(rng.random(len(labels)) < SHUFFLED_SHARE)
        labels[rows] = rng.permutation(labels[rows])
        events.append(event._replace(labels=labels))
    tables, verdicts = [], []
    for xyz, labels, particle_id in events:
        rows = np.flatnonzero(labels >= 0)
        names, track = np.unique(labels[rows], return_inverse=True)
        tables.append(quality(fitter(xyz, rows, track, len(names))))
        verdicts.append(match_tracks(labels, particle_id).majority > 0)
    features, is_real = np.concatenate(tables), np.concatenate(verdicts)
    fitted = np.isfinite(features).all(1)
    features, is_real = features[fitted], is_real[fitted]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = (
            np.logaddexp(0, np.where(is_real, -logits, logits)).sum() + weights @ weights / PRIOR_WIDTH**2 / 2
        )
        return value, (expit(logits) - is_real) @ features + weights / PRIOR_WIDTH**2

    bounds = (None, None), (None, None), (None, 0), (None, 0)  # a worse fit is never the more probable
    return replace(fitter, weights=minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x)
