"""Labels that a Python caller gives as an array, as the columns `label_<class>` that training reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.jets import JetSource
from gyrotrack.io.table.memory import as_array

LABEL = "label_"


def with_labels(
    sources: Sequence[JetSource], labels: Any, classes: Sequence[str] | None
) -> tuple[list[JetSource], list[str]]:
    """`sources` with `labels` in place of their own, and the classes. A label is a name, or an index into those."""
    with error_context("labels", TypeError, ValueError):
        names, chosen = _class_names(as_array(labels), classes)
    ends = np.cumsum([source.jets for source in sources])
    if len(names) != ends[-1]:
        raise GyrotrackError(f"there are {len(names)} labels for {ends[-1]} jets")
    labelled = []
    for source, own in zip(sources, np.split(names, ends[:-1]), strict=True):
        flags = pa.record_batch({LABEL + name: own == name for name in chosen})
        kept = [name for name in source.columns if not name.startswith(LABEL) and name != "jet_label"]
        columns = [*kept, *flags.column_names]
        labelled.append(
            replace(source, columns=columns, fingerprint=None, read=partial(_read, source, flags))
        )
    return labelled, chosen


def _class_names(labels: np.ndarray, classes: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    """Each jet's class, and the classes to train on."""
    if labels.ndim != 1:
        raise GyrotrackError(f"give one for each jet, and not an array of shape {labels.shape}")
    if labels.dtype.kind in "biuf":
        if not (labels % 1 == 0).all():
            raise GyrotrackError("must be names or whole numbers")
        labels = labels.astype(np.int64)
        if classes is not None:
            if ((labels < 0) | (labels >= len(classes))).any():
                raise GyrotrackError(f"must be from 0 to {len(classes) - 1}, as places among the classes")
            labels = np.array(classes)[labels]
    return labels.astype(str), list(map(str, np.unique(labels) if classes is None else classes))


def _read(source: JetSource, flags: pa.RecordBatch, columns: list[str]) -> Iterator[pa.RecordBatch]:
    wanted = flags.select([name for name in columns if name in flags.column_names])
    others = [name for name in columns if name not in flags.column_names]
    if not others:
        yield wanted
        return
    start = 0
    for batch in source.read(others):
        for name in wanted.column_names:
            batch = batch.append_column(name, wanted[name][start : start + len(batch)])
        start += len(batch)
        yield batch
