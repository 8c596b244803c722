"""Which class a jet belongs to: JetClass's `label_<class>` flags, or JetClass-II's `jet_label` numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.jets import JetSource
from gyrotrack.io.table.source import plain_column

UNLABELLED = -1  # a jet of none of the classes asked for
NUMBERED = "jet_label"
# The three parts of JetClass-II (Li et al. 2024). Any single number names a class too.
GROUPS = {"QCD": range(161, 188), "Res2P": range(15), "Res34P": range(15, 161)}


def class_names(source: JetSource) -> list[str]:
    """The classes that a source has labels for, whether or not it has such jets."""
    flagged = [name.removeprefix("label_") for name in source.columns if name.startswith("label_")]
    return flagged or (list(GROUPS) if NUMBERED in source.columns else [])


class Labeller:
    """Reads the labels of one source as indices into `classes`, from the branches in `columns`."""

    def __init__(self, source: JetSource, classes: Sequence[str]) -> None:
        self.classes, known = classes, class_names(source)
        flags = [f"label_{name}" for name in classes if f"label_{name}" in source.columns]
        numbered = NUMBERED in source.columns and any(map(_numbers, classes))
        self.columns = flags or [NUMBERED] * numbered
        if not known:
            raise GyrotrackError(
                f"{source.name}: has no label_<class> or {NUMBERED} branch, and this needs labels"
            )

    def __call__(self, batch: pa.RecordBatch) -> np.ndarray:
        """(jets,). A jet that fits several classes gets the last of them."""
        labels = np.full(len(batch), UNLABELLED)
        values = {
            c: plain_column(batch[c]).cast(pa.float64()).to_numpy(zero_copy_only=False) for c in self.columns
        }
        for index, name in enumerate(self.classes):
            if NUMBERED in values:
                labels[np.isin(values[NUMBERED], _numbers(name))] = index
            elif f"label_{name}" in values:
                labels[values[f"label_{name}"] > 0] = index
        return labels


def _numbers(name: str) -> Sequence[int]:
    return [int(name)] if name.isdecimal() else GROUPS.get(name, [])


def read_labels(source: JetSource, classes: Sequence[str]) -> np.ndarray:
    """(jets,): each jet's index in `classes`, or UNLABELLED."""
    labeller = Labeller(source, classes)
    if not labeller.columns or not source.jets:
        return np.full(source.jets, UNLABELLED, np.int16)
    return np.concatenate(list(source.batches(labeller.columns, labeller)), dtype=np.int16)


def classes_present(sources: Sequence[JetSource]) -> list[str]:
    """The classes that have jets, in the order of their branches."""
    names = list(dict.fromkeys(name for source in sources for name in class_names(source)))
    found = {int(label) for source in sources for label in np.unique(read_labels(source, names))}
    return [name for index, name in enumerate(names) if index in found]
