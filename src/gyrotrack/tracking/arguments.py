"""What callers hand to a tracker, as checked arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.io.table.memory import as_array, as_points, column_names
from gyrotrack.kernels.threads import parallel
from gyrotrack.tracking.batches import CheckedEvent
from gyrotrack.tracking.detector.hit_table import MAX_HITS


def checked_events(
    events: Iterable[Any], extras: Iterable[Any] | None, extra_inputs: Sequence[str]
) -> list[CheckedEvent | GyrotrackError]:
    """`checked_hits` for each event, or what is wrong with it."""
    if isinstance(events, str | Mapping) or len(getattr(events, "shape", ())) == 2:
        raise GyrotrackError("expected a list of events, each with its own hits; `find` takes a single event")
    checked = list(events)
    extras = [None] * len(checked) if extras is None else list(extras)
    if len(extras) != len(checked):
        raise GyrotrackError(f"there are {len(checked)} events, but extra inputs for {len(extras)}")

    def check(first: int, stop: int) -> None:
        for number in range(first, stop):
            try:
                checked[number] = CheckedEvent(*checked_hits(checked[number], extras[number], extra_inputs))
            except GyrotrackError as error:
                checked[number] = error

    parallel(check, len(checked), 1)
    return checked


def checked_hits(xyz: Any, extra: Any, extra_inputs: Sequence[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """Positions (n, 3), and the (n, k) `extra_inputs` if there are any."""
    points = _table(xyz, ("x", "y", "z"), "hits")
    if not extra_inputs:
        if extra is not None:
            raise GyrotrackError("this model was trained on positions alone, and takes no extra inputs")
        return points, None
    if extra is None and not column_names(xyz):
        raise GyrotrackError(f"this model needs each hit's {', '.join(extra_inputs)} too")
    values = _table(xyz if extra is None else extra, extra_inputs, "extra inputs")
    if len(values) != len(points):
        raise GyrotrackError(f"there are {len(points)} hits, but extra inputs for {len(values)}")
    return points, values


def _table(data: Any, columns: Sequence[str], what: str) -> np.ndarray:
    array = as_points(data, columns)
    if array.shape != (0,) and (array.ndim != 2 or array.shape[1] != len(columns)):
        raise GyrotrackError(f"{what} must have the shape (n, {len(columns)}), not {array.shape}")
    if len(array) > MAX_HITS:
        raise GyrotrackError(f"has {len(array):,} hits, and the limit for one event is {MAX_HITS:,}")
    if not np.isfinite(array).all():
        raise GyrotrackError(f"the hit at index {np.isfinite(array).all(axis=1).argmin()} is not finite")
    return array.reshape(-1, len(columns))


def checked_labels(labels: Any, hits: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels from 0 up, and the rank (n,) of each hit's among them, or `NOISE`."""
    labels = as_array(labels)
    if labels.shape != (hits,) or (hits and labels.dtype.kind not in "iu"):
        raise GyrotrackError(
            f"labels must be {hits} integers, one for each hit, not {labels.dtype} {labels.shape}"
        )
    labels = labels.astype(np.int64).clip(min=NOISE)
    if labels.max(initial=0) > hits:  # too sparse to count
        names, rank = np.unique(np.append(labels, NOISE), return_inverse=True)
        return names[1:], rank[:-1] - 1
    used = np.bincount(labels + 1, minlength=1)[1:] > 0  # ten times as fast as sorting
    return np.flatnonzero(used), np.append(used.cumsum() - 1, NOISE)[labels]
