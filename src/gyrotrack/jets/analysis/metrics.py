"""How good scores are: accuracy, the area under the ROC curve, and background rejection.

Every figure takes weights, which may be negative. A weighted mean x̄ has the variance Σ w²(x − x̄)² / (Σ w)².
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.analysis.arguments import as_list, filled, scores_by_class

BACKGROUND = "QCD"  # unless the user names another
EFFICIENCIES = (0.5,)  # of the signal; JetClass quotes most rejections here
ROC_EFFICIENCIES = np.arange(5, 101) / 100  # of the signal, where ROC curves are stored and drawn
SMALLEST_SCORE = 1e-100  # keeps the ratio of two scores finite, and lies below every float32

Figures = dict[str, float | int | None]


class RocCurve(NamedTuple):
    """From the tightest cut to the loosest (cuts,): the lowest ratio that passes, and the classes' efficiencies."""

    ratio: np.ndarray
    signal: np.ndarray
    background: np.ndarray

    @property
    def area(self) -> float:
        """The AUC."""
        return float(np.trapezoid(self.signal, self.background))

    def cuts_at(self, signal_efficiencies: np.ndarray) -> np.ndarray:
        """The places of the tightest cuts that keep at least these shares of the signal."""
        reached = np.maximum.accumulate(self.signal)  # negative weights let an efficiency fall
        return reached.searchsorted(np.clip(signal_efficiencies, 0, 1))

    def background_at(self, signal_efficiencies: np.ndarray) -> np.ndarray:
        return self.background[self.cuts_at(signal_efficiencies)]


def signal_ratio(scores: np.ndarray, signal: int, background: int) -> np.ndarray:
    """(jets,): the ratio of two columns of `scores` (jets, classes), on which a cut between them is made."""
    numerator = scores[:, signal].astype(float).clip(min=SMALLEST_SCORE)
    return numerator / scores[:, background].astype(float).clip(min=SMALLEST_SCORE)


def roc_curve(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, signal: int, background: int
) -> RocCurve:
    """A point for each distinct cut, from `scores` (jets, classes), `labels` and `weights` (jets,)."""
    rows = np.flatnonzero((labels == signal) | (labels == background))
    ratio = signal_ratio(scores, signal, background)[rows]
    order = np.argsort(-ratio)
    ratio = ratio[order]
    rows = rows[order]
    # Jets with equal ratios pass together, so a cut lies after the last of each run of them.
    last_passing = np.flatnonzero(np.r_[ratio[1:] != ratio[:-1], True])
    is_signal = labels[rows] == signal
    ordered_weights = weights[rows]
    signals = np.where(is_signal, ordered_weights, 0).cumsum()[last_passing]
    backgrounds = np.where(is_signal, 0, ordered_weights).cumsum()[last_passing]
    return RocCurve(
        np.r_[np.inf, ratio[last_passing]],
        np.r_[0, signals / signals[-1]],
        np.r_[0, backgrounds / backgrounds[-1]],
    )


def mean_auc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Over all pairs of the columns of `scores`."""
    pairs = combinations(range(scores.shape[1]), 2)
    return float(np.mean([roc_curve(scores, labels, weights, *pair).area for pair in pairs]))


def background_of(classes: Sequence[str], background: str | None = None) -> int:
    """The place in `classes` of `background`. By default that is QCD if it is a class, and else the first."""
    classes = list(classes)
    if not background:
        return classes.index(BACKGROUND) if BACKGROUND in classes else 0
    if background not in classes:
        raise GyrotrackError(f"the background {background} is none of the classes {', '.join(classes)}")
    return classes.index(background)


def is_correct(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(..., jets): whether the highest of `scores` (..., jets, classes) is the label's. NaN never is."""
    return (scores.argmax(-1) == labels) & ~np.isnan(scores[..., 0])


def balanced_shares(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(jets,): `weights`, scaled so that each class has the same sum, and all together 1."""
    totals = np.bincount(labels, weights)
    return weights / (np.count_nonzero(np.bincount(labels)) * totals[labels])


def jet_influence(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(jets,): numbers whose plain mean has the standard error of `values @ balanced_shares(labels, weights)`."""
    class_means = np.bincount(labels, weights * values)[labels] / np.bincount(labels, weights)[labels]
    return len(labels) * balanced_shares(labels, weights) * (values - class_means)


def effective_jets(weights: np.ndarray) -> float:
    """The number of unweighted jets that would measure a mean as well (Kish)."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def chance_auc_error(signals: float, backgrounds: float) -> float:
    """The standard deviation of the AUC of scores that know nothing (Mann and Whitney 1947)."""
    return float(np.sqrt((signals + backgrounds + 1) / (12 * signals * backgrounds)))


def mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    bessel = np.sqrt(len(values) / max(1, len(values) - 1))
    return float(mean), float(bessel * np.linalg.norm(weights * (values - mean)) / weights.sum())


def check_class_weights(labels: np.ndarray, weights: np.ndarray, classes: Sequence[str]) -> None:
    """No efficiency is defined for a class whose weights cancel."""
    totals = np.bincount(labels, weights)
    for label in np.flatnonzero(np.bincount(labels)).tolist():
        if not totals[label] > 0 or not np.isfinite(totals[label]):
            raise GyrotrackError(
                f"the weights of the {classes[label]} jets sum to {totals[label]:g}, and must sum to more than 0"
            )


def score_jets(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    efficiencies: Sequence[float] = EFFICIENCIES,
    background: str | None = None,
    trained_on: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Figures:
    """Measure a tagger's scores against the true classes.

    Parameters
    ----------
    scores
        (jets, classes), as from `Tagger.predict`, or a table with a column `score_<class>` for each class.
        Jets with NaN scores are left out and counted.
    labels
        (jets,): each jet's place in `classes`. Jets with −1 are of other classes, and are left out and counted.
    classes
        The names of the columns of `scores`.
    efficiencies
        The signal efficiencies at which to give the background's rejection.
    background
        The class that is rejected. By default QCD if it is a class, and otherwise the first.
    trained_on
        (jets,): true for the jets that the tagger was trained or validated on. They are left out and counted.
    weights
        (jets,): event weights, which may be negative.

    Returns
    -------
    `accuracy`, `balanced_accuracy`, `auc` (the mean over pairs of classes), `rejection_<percent>` (None if no
    background passes) and the counts of jets. Names that end in `_error` are standard errors. With more than two
    classes, each signal has `auc_<class>` and `rejection_<percent>_<class>` against the background.

    Example
    -------
    >>> score_jets([[0.9, 0.1], [0.2, 0.8]], [0, 1], ["QCD", "Tbqq"])["auc"]
    1.0
    """
    classes = as_list(classes)
    efficiencies = [float(efficiency) for efficiency in as_list(efficiencies)]
    scores = scores_by_class(scores, classes)
    labels = filled(labels, -1)
    _check_arguments(scores, labels, classes, efficiencies)
    seen = _per_jet(trained_on, "trained_on", np.zeros(len(labels), bool))
    if np.ma.is_masked(weights):
        raise GyrotrackError("some weights are masked; give each jet a weight, or the label −1")
    weights = _per_jet(weights, "weights", np.ones(len(labels)))
    rejected = background_of(classes, background)

    labelled = labels >= 0
    unseen = labelled & ~seen
    used = unseen & np.isfinite(scores).all(1)
    counts = {
        "jets": int(used.sum()),
        "jets_of_other_classes": int((~labelled).sum()),
        "jets_without_scores": int((unseen & ~used).sum()),
    }
    if (labelled & seen).any():
        counts["jets_seen_in_training"] = int((labelled & seen).sum())
    scores = scores[used]
    labels = labels[used].astype(np.intp)
    weights = weights[used]
    present = np.flatnonzero(np.bincount(labels)).tolist()
    if len(present) < 2:
        raise GyrotrackError(_too_few_classes(classes, present, counts))
    check_class_weights(labels, weights, classes)

    figures = _accuracies(is_correct(scores, labels), labels, weights)
    pairs = [pair[::-1] if pair[0] == rejected else pair for pair in combinations(present, 2)]
    areas = []
    against_background: Figures = {}
    for signal, other in pairs:
        curve = roc_curve(scores, labels, weights, signal, other)
        areas.append(curve.area)
        if other == rejected:
            suffix = f"_{classes[signal]}" if len(classes) > 2 else ""
            against_background[f"auc{suffix}"] = areas[-1]
            ratio = signal_ratio(scores, signal, rejected)
            jets = [(ratio[labels == label], weights[labels == label]) for label in (signal, rejected)]
            for efficiency in efficiencies:
                name = f"rejection_{100 * efficiency:g}{suffix}"
                against_background[name], against_background[f"{name}_error"] = _rejection(
                    curve, efficiency, *jets
                )
    return figures | {"auc": float(np.mean(areas))} | against_background | counts


def _accuracies(correct: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Figures:
    accuracy, error = mean_and_error(correct, weights)
    totals = np.bincount(labels, weights)
    present = totals > 0
    return {
        "accuracy": accuracy,
        "accuracy_error": error,
        "balanced_accuracy": float(
            np.mean(np.bincount(labels, weights * correct)[present] / totals[present])
        ),
        "balanced_accuracy_error": float(
            jet_influence(correct, labels, weights).std() / np.sqrt(len(labels))
        ),
    }


def _rejection(
    curve: RocCurve,
    efficiency: float,
    signal: tuple[np.ndarray, np.ndarray],
    background: tuple[np.ndarray, np.ndarray],
) -> tuple[float | None, float | None]:
    """It and its error, given each class's ratios and weights.

    The error has two parts: counting the background that passes, and placing the cut with a finite signal sample.
    """
    place = curve.cuts_at(np.array(efficiency))
    passing = float(curve.background[place])
    if passing <= 0:
        return None, None
    signal_error, counting_error = (
        mean_and_error(ratio >= curve.ratio[place], weights)[1] for ratio, weights in (signal, background)
    )
    tighter, looser = curve.background_at(efficiency + np.array([-signal_error, signal_error]))
    return 1 / passing, float(np.hypot(counting_error, (looser - tighter) / 2)) / passing**2


def _per_jet(given: np.ndarray | None, name: str, default: np.ndarray) -> np.ndarray:
    values = default if given is None else np.asarray(given, default.dtype)
    if values.shape != default.shape:
        raise GyrotrackError(f"expected {name} of shape {default.shape}, found {values.shape}")
    return values


def _check_arguments(
    scores: np.ndarray, labels: np.ndarray, classes: Sequence[str], efficiencies: Sequence[float]
) -> None:
    if (
        labels.ndim != 1
        or labels.dtype.kind not in "biuf"
        or not np.isin(labels, range(-1, len(classes))).all()
    ):
        raise GyrotrackError(f"expected a label for each jet, from 0 to {len(classes) - 1}, or −1 for none")
    if scores.shape != (len(labels), len(classes)):
        raise GyrotrackError(f"expected scores of shape {len(labels), len(classes)}, found {scores.shape}")
    if (scores < 0).any():
        raise GyrotrackError("some scores are negative; give probabilities, and not logits")
    if not all(0 < efficiency <= 1 for efficiency in efficiencies):
        raise GyrotrackError("an efficiency must lie above 0 and at most at 1, as in 0.5")


def _too_few_classes(classes: Sequence[str], present: list[int], counts: dict[str, int]) -> str:
    found = f"only {classes[present[0]]}" if present else "none"
    message = f"scoring needs scored jets of two of the classes {', '.join(classes)}; found {found}"
    if seen := counts.get("jets_seen_in_training"):
        message += f"; {seen} jets were used in training, so give others"
    if unscored := counts["jets_without_scores"]:
        message += f"; {unscored} jets have no scores, being empty or outside the tagger's range"
    return message
