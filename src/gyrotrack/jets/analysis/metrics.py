"""How good scores are: accuracy with the paper's bootstrap, AUC, and background rejection."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from gyrotrack.core.errors import GyrotrackError

BOOTSTRAP_SAMPLES, BOOTSTRAP_SHARE = 50, 0.125  # Woodward et al. 2024, section 5
EFFICIENCIES = (0.5,)
BACKGROUND = "QCD"

Figures = dict[str, float | int | None]


def bootstrap_error(correct: np.ndarray) -> float:
    """The spread of the accuracy over resamples of an eighth of the jets, which is √8 standard errors."""
    size = max(1, round(BOOTSTRAP_SHARE * len(correct)))
    return float(
        np.std(np.random.default_rng(0).binomial(size, correct.mean(), BOOTSTRAP_SAMPLES) / size, ddof=1)
    )


def signal_ratio(scores: np.ndarray, signal: int, background: int) -> np.ndarray:
    """(jets,): what a cut between two classes is made on."""
    pair = scores[:, [signal, background]].astype(float).clip(min=1e-100)
    return pair[:, 0] / pair[:, 1]


def roc_curve(
    scores: np.ndarray, labels: np.ndarray, signal: int, background: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two classes' efficiencies at each distinct cut on the ratio of their scores, from 0 to 1."""
    rows = (labels == signal) | (labels == background)
    ratio = signal_ratio(scores[rows], signal, background)
    order = np.argsort(-ratio)
    cuts = np.flatnonzero(np.r_[np.diff(ratio[order]) != 0, True])
    signals = np.cumsum(labels[rows][order] == signal)[cuts]
    backgrounds = cuts + 1 - signals
    return np.r_[0, signals / signals[-1]], np.r_[0, backgrounds / backgrounds[-1]]


def background_of(classes: Sequence[str]) -> int:
    """QCD where it is a class, and otherwise the first."""
    return classes.index(BACKGROUND) if BACKGROUND in classes else 0


def score_jets(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    efficiencies: Sequence[float] = EFFICIENCIES,
) -> Figures:
    """Figures for `scores` (jets, classes) against `labels` (jets,), which index `classes` or are −1.

    `auc` is the mean over pairs of classes. A rejection is None when no background jet passes. With more than
    two classes, each signal has `auc_<class>` and `rejection_<percent>_<class>` against the background.
    """
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.shape != (len(labels), len(classes)):
        raise GyrotrackError(f"expected scores of shape {len(labels), len(classes)}, found {scores.shape}")
    if not all(0 < efficiency <= 1 for efficiency in efficiencies):
        raise GyrotrackError("an efficiency must lie above 0 and at most at 1, as in 0.5")
    known, scored = labels >= 0, np.isfinite(scores).all(1)
    scores, labels = scores[known & scored], labels[known & scored]
    present = np.unique(labels).tolist()
    if len(present) < 2:
        found = f"only {classes[present[0]]}" if present else "none"
        raise GyrotrackError(
            f"scoring needs scored jets of two of the classes {', '.join(classes)}; found {found}"
        )
    correct = scores.argmax(1) == labels
    curves = {pair: roc_curve(scores, labels, *pair[::-1]) for pair in combinations(present, 2)}
    areas = {pair: float(np.trapezoid(*curve)) for pair, curve in curves.items()}
    figures: Figures = {
        "accuracy": float(correct.mean()),
        "accuracy_error": bootstrap_error(correct),
        "balanced_accuracy": float(np.mean([correct[labels == label].mean() for label in present])),
        "auc": float(np.mean(list(areas.values()))),
    }
    background = background_of(classes)
    for signal in (label for label in present if label != background and background in present):
        suffix = f"_{classes[signal]}" if len(classes) > 2 else ""
        curve = curves.get((background, signal)) or roc_curve(scores, labels, signal, background)
        figures[f"auc{suffix}"] = float(np.trapezoid(*curve))
        for efficiency in efficiencies:
            passing = background_efficiency(curve, np.array([efficiency])).item()
            figures[f"rejection_{100 * efficiency:g}{suffix}"] = 1 / passing if passing else None
    return figures | {
        "jets": len(labels),
        "jets_of_other_classes": int((~known).sum()),
        "jets_without_scores": int((known & ~scored).sum()),
    }


def background_efficiency(curve: tuple[np.ndarray, np.ndarray], efficiencies: np.ndarray) -> np.ndarray:
    """At the tightest cuts that keep at least these shares of the signal."""
    signal, background = curve
    return background[np.searchsorted(signal, efficiencies)]
