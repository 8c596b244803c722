"""Which class a jet belongs to: JetClass's `label_<class>` flags, or JetClass-II's `jet_label` numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.jet_layouts import FLAG
from gyrotrack.io.jets import JetSource
from gyrotrack.io.table.columns import floats, plain_column

UNLABELLED = -1  # a jet of none of the classes asked for, or whose label is missing
NUMBERED = "jet_label"
# The three parts of JetClass-II (Li et al. 2024). Any single number names a class too.
GROUPS = {"QCD": range(161, 188), "Res2P": range(15), "Res34P": range(15, 161)}


def class_names(source: JetSource) -> list[str]:
    """The classes that a source has labels for, whether or not it has such jets."""
    if flagged := [name.removeprefix(FLAG) for name in source.columns if name.startswith(FLAG)]:
        return flagged
    return list(GROUPS) if NUMBERED in source.columns else []


class Labeller:
    """Reads the labels of one source as indices into `classes`, from the branches in `columns`."""

    def __init__(self, source: JetSource, classes: Sequence[str]) -> None:
        if not class_names(source):
            raise GyrotrackError(
                f"{source.name}: has no {FLAG}<class> or {NUMBERED} branch, and this needs labels; "
                f"another branch can be named as one (--column {FLAG}Tbqq=is_top)"
            )
        self.classes = classes
        self.columns = [FLAG + name for name in classes if FLAG + name in source.columns]
        if not self.columns and NUMBERED in source.columns and any(map(_numbers, classes)):
            self.columns = [NUMBERED]

    def __call__(self, batch: pa.RecordBatch) -> np.ndarray:
        """(jets,). A jet that is of several of the classes is refused."""
        members = self.members(batch)
        counts = members.sum(0)
        if np.any(counts > 1):
            both = [self.classes[index] for index in np.flatnonzero(members[:, counts.argmax()]).tolist()]
            raise GyrotrackError(f"has a jet that is both {both[0]} and {both[1]}; classes must not overlap")
        labels = np.full(len(batch), UNLABELLED)
        for index, is_member in enumerate(members):
            labels[is_member] = index
        return labels

    def members(self, batch: pa.RecordBatch) -> np.ndarray:
        """(classes, jets): which jets are of each class."""
        values = {name: floats(plain_column(batch[name])) for name in self.columns}
        members = np.zeros((len(self.classes), len(batch)), bool)
        for index, name in enumerate(self.classes):
            if NUMBERED in values:
                members[index] = np.isin(values[NUMBERED], _numbers(name))
            elif FLAG + name in values:
                members[index] = values[FLAG + name] > 0
        return members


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
    classes = list(dict.fromkeys(name for source in sources for name in class_names(source)))
    present = np.zeros(len(classes), bool)
    for source in sources:
        labeller = Labeller(source, classes)
        for members in source.batches(labeller.columns, labeller.members):
            present |= members.any(1)
    return [name for name, has_jets in zip(classes, present, strict=True) if has_jets]
