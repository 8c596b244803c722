"""A table of scores against the labels of the jets that were tagged."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import error_context
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.metrics import EFFICIENCIES, Figures, score_jets
from gyrotrack.jets.analysis.training_jets import trained_on, training_record
from gyrotrack.jets.results import SCORE, read_scores


def score_files(
    truth: Any,
    result: str | Path,
    efficiencies: Sequence[float] = EFFICIENCIES,
    *,
    background: str | None = None,
    model: str | Path | None = None,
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
    model
        The tagger's folder, if it has moved or the result does not name it.
    all_jets
        Count the training jets too.
    force
        Take the rows as they come, even if the result says that they belong to other jets.
    names
        The files' own names for branches.

    Returns
    -------
    The figures of `score_jets`.

    Example
    -------
    >>> totals = tag_files(Tagger.load("top"), "jets.parquet", "top-scores.parquet")
    >>> score_files("jets.parquet", "top-scores.parquet", [0.3, 0.5])["auc"] > 0.95
    True
    """
    result = Path(result)
    sources = jet_sources(truth, names)
    table = read_scores(result, sources, force)
    columns = [name for name in table.column_names if name.startswith(SCORE)]
    classes = [name.removeprefix(SCORE) for name in columns]
    with error_context(result, pa.ArrowException):
        scores = np.stack([table[name].cast(pa.float64()).to_numpy() for name in columns], 1)
    labels = np.concatenate([read_labels(source, classes) for source in sources])

    folder = None if model is None else Path(model)
    seen = None if all_jets or folder is None else trained_on(folder, sources)
    if folder is not None:
        background = background or training_record(folder).get("background")
    with error_context(sources[0].name):
        return score_jets(scores, labels, classes, efficiencies, background, seen)
