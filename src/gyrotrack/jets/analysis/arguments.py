"""What Python callers pass where the command has a parser."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.memory import column_names


def as_list(given: Any) -> list[Any]:
    """Names or numbers as a list. A text is split at commas, as on the command line, and not into its letters."""
    if given is None:
        return []
    if isinstance(given, str):
        return [part.strip() for part in given.split(",") if part.strip()]
    return list(given) if isinstance(given, Iterable) else [given]


def as_paths(given: Any) -> list[Any]:
    """One path or several, as a list."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def filled(values: Any, missing: float) -> np.ndarray:
    """An array with `missing` wherever it is masked."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(missing), values.data)
    return np.asarray(values)


def scores_by_class(scores: Any, classes: Sequence[str]) -> np.ndarray:
    """(jets, classes). A table that names the classes, as in `QCD` or `score_QCD`, may have them in any order."""
    columns = {name.removeprefix("score_"): name for name in column_names(scores) or ()}
    if columns.keys().isdisjoint(classes):
        return filled(scores, np.nan)
    if missing := [name for name in classes if name not in columns]:
        raise GyrotrackError(
            f"the scores have no column for {missing[0]}; found {', '.join(columns.values())}"
        )
    return np.stack([filled(scores[columns[name]], np.nan) for name in classes], 1)


def check_seed(seed: int) -> None:
    if seed < 0:
        raise GyrotrackError(f"the seed is {seed}; give a whole number from 0 up")
