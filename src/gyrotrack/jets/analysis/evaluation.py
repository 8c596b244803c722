"""A tagger on labelled jets: its figures, its ROC curves, and what its cuts do to the background's mass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.jet_labels import UNLABELLED
from gyrotrack.io.jets import JetSource
from gyrotrack.jets.analysis.metrics import EFFICIENCIES, ROC_EFFICIENCIES, Figures, background_of, roc_curve
from gyrotrack.jets.analysis.scoring import measure_scores
from gyrotrack.jets.analysis.sculpting import Sculpting, measure_sculpting
from gyrotrack.jets.analysis.training_jets import TaggerPast
from gyrotrack.jets.analysis.truth import JetTruth
from gyrotrack.jets.tagger import Tagger


@dataclass(frozen=True)
class TaggerEvaluation:
    """`curves` and `sculpting` have an entry for each signal, against the `background`."""

    figures: Figures
    background: str
    curves: dict[str, tuple[np.ndarray, np.ndarray]]  # the efficiencies of signal and background
    sculpting: dict[str, Sculpting]
    remarks: list[str]  # on the jets that got no scores
    training: dict[str, Any]  # the tagger's record


def evaluate_tagger(
    tagger: Tagger,
    sources: Sequence[JetSource],
    truth: JetTruth,
    background: str | None = None,
    all_jets: bool = False,
    force: bool = False,
) -> TaggerEvaluation:
    """On the jets that have scores, and unless `all_jets` only on those that the tagger has not seen."""
    classes = tagger.classes
    past = TaggerPast.of(tagger)
    rejected = background_of(classes, background or past.record.get("background"))
    background = classes[rejected] if classes else ""
    scores, mass_gev, remarks = _tag(tagger, sources, force)
    try:
        measured = measure_scores(
            scores,
            classes,
            list(tagger.card.targets),
            sources,
            truth,
            past,
            EFFICIENCIES,
            background,
            all_jets,
        )
    except GyrotrackError as error:
        raise GyrotrackError("; ".join([str(error), *remarks])) from error

    labels, weights = measured.labels, measured.weights
    present = set(np.unique(labels).tolist()) - {UNLABELLED}
    curves = {}
    sculpting = {}
    for signal in sorted(present - {rejected}) if rejected in present else ():
        curve = roc_curve(scores, labels, weights, signal, rejected)
        curves[classes[signal]] = ROC_EFFICIENCIES, curve.background_at(ROC_EFFICIENCIES)
        sculpting[classes[signal]] = measure_sculpting(scores, labels, weights, mass_gev, signal, rejected)
    return TaggerEvaluation(measured.figures, background, curves, sculpting, remarks, past.record)


def _tag(
    tagger: Tagger, sources: Sequence[JetSource], force: bool
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The jets' scores and masses, and lines that say which were outside the tagger's ranges."""
    scores = [np.empty((0, len(tagger.columns)), np.float32)]
    masses = [np.empty(0, np.float32)]
    counts: Counter[str] = Counter()
    for source in tagger.open(sources):
        for found, own_counts in tagger.describe(source, force):
            scores.append(tagger.score(found))
            masses.append(found.mass_gev)
            counts.update(own_counts)
    return np.concatenate(scores), np.concatenate(masses), tagger.guard.explain(counts)
