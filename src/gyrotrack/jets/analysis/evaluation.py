"""A tagger on labelled jets: its figures, its ROC curves, and what its cuts do to the background's mass."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gyrotrack.io.jet_labels import UNLABELLED, read_labels
from gyrotrack.io.jets import JetSource
from gyrotrack.jets.analysis.metrics import (
    ROC_EFFICIENCIES,
    Figures,
    RocCurve,
    background_of,
    roc_curve,
    score_jets,
)
from gyrotrack.jets.analysis.sculpting import Sculpting, measure_sculpting
from gyrotrack.jets.analysis.training_jets import trained_on
from gyrotrack.jets.tagger import Tagger


@dataclass(frozen=True)
class TaggerEvaluation:
    """`curves` and `sculpting` have an entry for each signal, against the `background`."""

    figures: Figures
    background: str
    curves: dict[str, RocCurve]
    sculpting: dict[str, Sculpting]


def evaluate_tagger(
    tagger: Tagger,
    model_folder: Path,
    sources: Sequence[JetSource],
    background: str | None = None,
    all_jets: bool = False,
    force: bool = False,
) -> TaggerEvaluation:
    """On the jets that have scores, and unless `all_jets` only on those that the tagger has not seen."""
    classes = tagger.classes
    rejected = background_of(classes, background or tagger.card.training.get("background"))
    scores, mass_gev = _scores_and_masses(tagger, sources, force)
    labels = np.concatenate([read_labels(source, classes) for source in sources])
    seen = np.zeros(len(labels), bool) if all_jets else trained_on(model_folder, sources)
    figures = score_jets(scores, labels, classes, background=classes[rejected], trained_on=seen)

    labels[seen | np.isnan(scores[:, 0])] = UNLABELLED
    present = set(np.unique(labels).tolist()) - {UNLABELLED}
    curves = {}
    sculpting = {}
    for signal in sorted(present - {rejected}) if rejected in present else ():
        passing = roc_curve(scores, labels, signal, rejected).background_at(ROC_EFFICIENCIES)
        curves[classes[signal]] = RocCurve(ROC_EFFICIENCIES, passing)
        sculpting[classes[signal]] = measure_sculpting(scores, labels, mass_gev, signal, rejected)
    return TaggerEvaluation(figures, classes[rejected], curves, sculpting)


def _scores_and_masses(
    tagger: Tagger, sources: Sequence[JetSource], force: bool
) -> tuple[np.ndarray, np.ndarray]:
    scores = [np.empty((0, len(tagger.classes)), np.float32)]
    masses = [np.empty(0, np.float32)]
    for source in tagger.open(sources):
        for found in tagger.describe(source, force):
            scores.append(tagger.score(found))
            masses.append(found.mass_gev)
    return np.concatenate(scores), np.concatenate(masses)
