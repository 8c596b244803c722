"""Weights that give all classes one spectrum, and how well a spectrum alone tells the classes apart.

Both work on a histogram whose bins hold equal numbers of jets along each axis, so that a falling spectrum is
followed as closely in its tail as at its peak.
"""

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.analysis.metrics import mean_auc

JETS_PER_BIN = 15  # of the smallest class: fewer give noisy weights, more leave a slope within each bin
MAX_BINS = 64  # along one axis; the slope within so narrow a bin moves an AUC by under 0.001


def equalise_spectra(spectra: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(jets,): `weights`, times the factors that give each class the same histogram of `spectra` (jets, k).

    The common histogram is the harmonic mean of the classes' own, which loses the fewest effective jets. It is
    empty where any class is, so the jets there get no weight. Nor do those with a missing value. Each class keeps
    the sum of its weights.
    """
    known = np.isfinite(spectra).all(1)
    present, place = np.unique(labels, return_inverse=True)
    equalised = np.zeros(len(labels))
    if known.any():
        bins = _bins(spectra[known], spectra[known], int(np.bincount(place).min()))
        histograms = _histograms(bins, place[known], weights[known], len(present), bins.max() + 1)
        shared = (histograms > 0).all(0)
        totals = np.bincount(place, weights)[:, None]
        common = 1 / (totals / histograms[:, shared]).sum(0)
        factors = np.zeros_like(histograms)
        factors[:, shared] = totals * common / (common.sum() * histograms[:, shared])
        equalised[known] = weights[known] * factors[place[known], bins]
    if not equalised.any():
        raise GyrotrackError("the classes' spectra do not overlap, so no weights can make them alike")
    return equalised


def spectrum_auc(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The AUC that `values` (jets,) alone give: every other jet fills the histograms that classify the rest."""
    classes = int(labels.max()) + 1
    fitted = np.arange(len(labels)) % 2 == 0
    if min(np.bincount(labels[own], weights[own], classes).min() for own in (fitted, ~fitted)) <= 0:
        return 0.5
    bins = _bins(values[:, None], values[fitted, None], int(np.bincount(labels[fitted]).min()))
    histograms = _histograms(bins[fitted], labels[fitted], weights[fitted], classes, bins.max() + 1)
    scores = histograms.clip(min=0).T[bins[~fitted]]
    return mean_auc(scores, labels[~fitted], weights[~fitted])


def _bins(spectra: np.ndarray, reference: np.ndarray, jets: int) -> np.ndarray:
    """(jets,): each one's bin, among as many as `jets` can fill. The edges are quantiles of `reference`."""
    per_axis = int(np.clip((jets / JETS_PER_BIN) ** (1 / spectra.shape[1]), 2, MAX_BINS))
    bins = np.zeros(len(spectra), np.int64)
    for values, own in zip(spectra.T, reference.T, strict=True):
        edges = np.unique(own)
        if len(edges) > per_axis:  # or else a flag or a count has a bin for each of its values
            edges = np.quantile(own, np.arange(1, per_axis + 1) / per_axis, method="lower")
        bins = bins * per_axis + edges[:-1].searchsorted(values)
    return bins


def _histograms(
    bins: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, size: int
) -> np.ndarray:
    """(classes, size)."""
    return np.bincount(labels * size + bins, weights, classes * size).reshape(classes, size)
