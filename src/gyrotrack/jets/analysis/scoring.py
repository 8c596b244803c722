"""A table of scores against the labels of the jets that were tagged."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from gyrotrack.batch.models import model_record
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import model_folder
from gyrotrack.io.jet_labels import UNLABELLED
from gyrotrack.io.jets import JetSource, jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.results import read_provenance
from gyrotrack.jets.analysis.jet_columns import has_numbers
from gyrotrack.jets.analysis.metrics import EFFICIENCIES, Figures, check_class_weights, score_jets
from gyrotrack.jets.analysis.regression import score_targets
from gyrotrack.jets.analysis.reweighting import equalise_spectra
from gyrotrack.jets.analysis.training_jets import TaggerPast
from gyrotrack.jets.analysis.truth import ALL_JETS, ClassValues, JetTruth
from gyrotrack.jets.results import answer_columns, answered, read_scores

if TYPE_CHECKING:
    from gyrotrack.jets.tagger import Tagger

_NO_PAST = TaggerPast({}, None)


def score_files(
    truth: Any,
    result: str | Path,
    efficiencies: Sequence[float] = EFFICIENCIES,
    *,
    background: str | None = None,
    label: str | None = None,
    classes: ClassValues = None,
    weight: str | None = None,
    select: str | None = None,
    reweight: Sequence[str] | None = None,
    model: "str | Path | Tagger | None" = None,
    all_jets: bool = False,
    force: bool = False,
    names: Names = AS_GIVEN,
) -> Figures:
    """Measure a table of scores against the labels of the jets that were tagged.

    The jets that the tagger was trained or validated on are left out, and counted.

    Parameters
    ----------
    truth
        The files that were tagged, in any order, or the same jets in memory.
    result
        What `tag_files` wrote, or a table from another tool with a `score_<class>` column for each class.
    efficiencies
        The signal efficiencies at which to give the background's rejection.
    background
        The class that is rejected. By default it is the one that the tagger was trained against.
    label, classes
        As for `train_tagger`, with the tagger's names for the classes. By default, what it was trained with.
    weight, select, reweight
        As for `train_tagger`. They hold only if they are given here.
    model
        The tagger or its folder, if that has moved or the result does not name it.
    all_jets
        Count the training jets too.
    force
        Take the rows as they come, even if the result says that they belong to other jets.
    names
        The files' own names for branches.

    Returns
    -------
    The figures of `score_jets`, and for each target whose truth the jets have, its bias, resolution and pull.

    Example
    -------
    >>> totals = tag_files(Tagger.load("top"), "jets.parquet", "top-scores.parquet")
    >>> score_files("jets.parquet", "top-scores.parquet", [0.3, 0.5])["auc"] > 0.95
    True
    """
    result = Path(result)
    columns, named = JetTruth.parse(classes, label, weight, select, reweight)
    sources = jet_sources(truth, names)
    table = read_scores(result, sources, force)
    scored, targets = answered(table.column_names)
    if unknown := [name for name in named if name not in scored]:
        raise GyrotrackError(f"{result}: has no scores for {unknown[0]}; its classes are {', '.join(scored)}")
    if named and not columns.values:
        scored = named
    with error_context(result, pa.ArrowException):
        scores = np.stack(
            [table[name].cast(pa.float64()).to_numpy() for name in answer_columns(scored, targets)], 1
        )
    past = _past_of(result, model, all_jets)
    if not background and past.record.get("background") in scored:
        background = past.record["background"]
    return measure_scores(
        scores, scored, targets, sources, columns, past, efficiencies, background, all_jets
    ).figures


def _past_of(result: Path, model: "str | Path | Tagger | None", all_jets: bool) -> TaggerPast:
    """Of the tagger that made `result`. One that the result names must be found, unless its jets do not matter."""
    provenance = read_provenance(result)
    recorded = provenance and provenance.model
    if model is not None and not isinstance(model, str | os.PathLike):
        return TaggerPast.of(model)
    name = model or (recorded and recorded.name)
    if not name:
        return _NO_PAST
    try:
        if not recorded or model_record(name, "jets").weights == recorded.weights:
            return TaggerPast.read(model_folder(name, "jets"))
    except GyrotrackError:
        if model:
            raise
    if all_jets and not model:
        return _NO_PAST
    raise GyrotrackError(
        f"{result}: its tagger is not in {name}, so the jets that it was trained on cannot be left out; "
        "give its folder with --model (model=), or count every jet with --all-jets (all_jets=True)"
    )


@dataclass(frozen=True)
class MeasuredScores:
    """The `figures`, and the `labels` and `weights` (jets,) behind them. A jet that is left out is UNLABELLED."""

    figures: Figures
    labels: np.ndarray
    weights: np.ndarray


def measure_scores(
    scores: np.ndarray,
    classes: Sequence[str],
    targets: Sequence[str],
    sources: Sequence[JetSource],
    truth: JetTruth,
    past: TaggerPast,
    efficiencies: Sequence[float],
    background: str | None,
    all_jets: bool,
) -> MeasuredScores:
    """For a tagger's answers (jets, classes + 2 targets) on all jets in `sources`. Those that count are reweighted."""
    checked = [
        name for name in targets if not classes or all(has_numbers(source, name) for source in sources)
    ]
    truth = replace(
        truth.with_labels_of(past.record, sources), targets=tuple(checked), ignores_labels=not classes
    )
    known = truth.read(sources, classes or [ALL_JETS])
    seen = np.zeros(len(scores), bool) if all_jets else past.has_seen(sources)
    used = (known.labels != UNLABELLED) & ~seen & np.isfinite(scores).all(1)
    weights = known.weights
    with error_context(sources[0].name):
        if truth.reweight and used.any():
            check_class_weights(known.labels[used], weights[used], classes or [ALL_JETS])
            weights[used] = equalise_spectra(known.spectra[used], known.labels[used], weights[used])
        rows = known.selected if truth.select else slice(None)
        if classes:
            figures = score_jets(
                scores[rows, : len(classes)],
                known.labels[rows],
                classes,
                efficiencies,
                background,
                seen[rows],
                weights[rows],
            )
        else:
            figures = {
                "jets": int(used.sum()),
                "jets_without_scores": int(np.sum(known.selected & ~seen & ~used)),
                "jets_seen_in_training": int(np.sum(known.selected & seen)),
            }
        if checked:
            places = [
                len(classes) + 2 * targets.index(name) + output for name in checked for output in (0, 1)
            ]
            figures |= score_targets(checked, scores[:, places][used], known.targets[used], weights[used])
    if truth.select:
        figures["jets_not_selected"] = int(np.sum(~known.selected))
    return MeasuredScores(figures, np.where(used, known.labels, UNLABELLED), weights)
