"""How good scores are: accuracy, the area under the ROC curve, and background rejection."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError

BACKGROUND = "QCD"  # unless the user names another
EFFICIENCIES = (0.5,)  # of the signal; JetClass quotes most rejections here
ROC_EFFICIENCIES = np.arange(5, 101) / 100  # of the signal, where ROC curves are stored and drawn
SMALLEST_SCORE = 1e-100  # keeps the ratio of two scores finite, and lies below every float32

Figures = dict[str, float | int | None]


class RocCurve(NamedTuple):
    """The efficiencies (cuts,) of signal and background, from the tightest cut to the loosest."""

    signal: np.ndarray
    background: np.ndarray

    @property
    def area(self) -> float:
        """The AUC."""
        return float(np.trapezoid(self.signal, self.background))

    def background_at(self, signal_efficiencies: np.ndarray) -> np.ndarray:
        """The background's efficiency at the tightest cuts that keep at least these shares of the signal."""
        return self.background[np.searchsorted(self.signal, signal_efficiencies)]


def signal_ratio(scores: np.ndarray, signal: int, background: int) -> np.ndarray:
    """(jets,): the ratio of two columns of `scores` (jets, classes), on which a cut between them is made."""
    pair = scores[:, [signal, background]].astype(float).clip(min=SMALLEST_SCORE)
    return pair[:, 0] / pair[:, 1]


def roc_curve(scores: np.ndarray, labels: np.ndarray, signal: int, background: int) -> RocCurve:
    """A point for each distinct cut, from `scores` (jets, classes) and `labels` (jets,)."""
    rows = (labels == signal) | (labels == background)
    ratio = signal_ratio(scores[rows], signal, background)
    order = np.argsort(-ratio)
    # Jets with equal ratios pass together, so a cut lies after the last of each run of them.
    last_passing = np.flatnonzero(np.r_[np.diff(ratio[order]) != 0, True])
    signals = np.cumsum(labels[rows][order] == signal)[last_passing]
    backgrounds = last_passing + 1 - signals
    return RocCurve(np.r_[0, signals / signals[-1]], np.r_[0, backgrounds / backgrounds[-1]])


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


def balanced_mean(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(...): the mean over the classes of each one's mean of `values` (..., jets), whatever their sizes."""
    return np.mean([values[..., labels == label].mean(-1) for label in np.unique(labels)], axis=0)


def jet_influence(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(jets,): numbers whose plain mean has the standard error of the `balanced_mean` of `values` (jets,)."""
    influence = np.zeros(len(labels))
    present = np.unique(labels)
    for label in present:
        own = labels == label
        influence[own] = (values[own] - values[own].mean()) * len(labels) / (len(present) * own.sum())
    return influence


def chance_auc_error(signals: int, backgrounds: int) -> float:
    """The standard deviation of the AUC of scores that know nothing (Mann and Whitney 1947)."""
    return float(np.sqrt((signals + backgrounds + 1) / (12 * signals * backgrounds)))


def score_jets(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    efficiencies: Sequence[float] = EFFICIENCIES,
    background: str | None = None,
    trained_on: np.ndarray | None = None,
) -> Figures:
    """Measure a tagger's scores against the true classes.

    Parameters
    ----------
    scores : (jets, classes) array
        As from `Tagger.predict`. Jets with NaN scores are left out and counted.
    labels : (jets,) array of int
        Each jet's place in `classes`. Jets with −1 are of other classes, and are left out and counted.
    classes : list of str
        The names of the columns of `scores`.
    efficiencies : list of float
        The signal efficiencies at which to give the background's rejection.
    background : str, optional
        The class that is rejected. By default QCD if it is a class, and otherwise the first.
    trained_on : (jets,) array of bool, optional
        The jets that the tagger was trained or validated on. They are left out and counted.

    Returns
    -------
    dict
        `accuracy` and `balanced_accuracy` with standard errors, `auc` (the mean over pairs of classes),
        `rejection_<percent>` (None if no background passes) and the counts of jets. With more than two
        classes, each signal has `auc_<class>` and `rejection_<percent>_<class>` against the background.

    Example
    -------
    >>> score_jets([[0.9, 0.1], [0.2, 0.8]], [0, 1], ["QCD", "Tbqq"])["auc"]
    1.0
    """
    scores = np.asarray(scores)
    labels = np.asarray(labels)
    _check_arguments(scores, labels, classes, efficiencies)

    labelled = labels >= 0
    unseen = labelled if trained_on is None else labelled & ~np.asarray(trained_on)
    used = unseen & np.isfinite(scores).all(1)
    counts = {
        "jets": int(used.sum()),
        "jets_of_other_classes": int((~labelled).sum()),
        "jets_without_scores": int((unseen & ~used).sum()),
    }
    if seen := int((labelled & ~unseen).sum()):
        counts["jets_seen_in_training"] = seen
    scores = scores[used]
    labels = labels[used].astype(np.intp)
    present = np.unique(labels).tolist()
    if len(present) < 2:
        raise GyrotrackError(_too_few_classes(classes, present, counts))

    correct = is_correct(scores, labels)
    curves = {
        (first, second): roc_curve(scores, labels, second, first)
        for first, second in combinations(present, 2)
    }
    figures: Figures = {
        "accuracy": float(correct.mean()),
        "accuracy_error": float(correct.std() / np.sqrt(len(correct))),
        "balanced_accuracy": float(balanced_mean(correct, labels)),
        "balanced_accuracy_error": float(jet_influence(correct, labels).std() / np.sqrt(len(correct))),
        "auc": float(np.mean([curve.area for curve in curves.values()])),
    }
    rejected = background_of(classes, background)
    for signal in present:
        if signal == rejected or rejected not in present:
            continue
        suffix = f"_{classes[signal]}" if len(classes) > 2 else ""
        curve = curves.get((rejected, signal)) or roc_curve(scores, labels, signal, rejected)
        figures[f"auc{suffix}"] = curve.area
        for efficiency, passing in zip(
            efficiencies, curve.background_at(np.array(efficiencies)), strict=True
        ):
            figures[f"rejection_{100 * efficiency:g}{suffix}"] = 1 / float(passing) if passing else None
    return figures | counts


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
