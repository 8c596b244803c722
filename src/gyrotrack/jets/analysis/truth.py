"""What the user's own columns say of each jet: its class, its weight, and whether it is selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.cuts import Cut
from gyrotrack.io.jet_labels import UNLABELLED, classes_present, read_labels
from gyrotrack.io.jets import JetSource
from gyrotrack.io.table.columns import floats
from gyrotrack.jets.analysis.arguments import as_list
from gyrotrack.jets.analysis.jet_columns import find_column, read_column, read_numbers

MAX_CLASSES = 200  # JetClass-II has 188; a column with more values holds no labels
MAX_REWEIGHTED = 3  # columns; beyond this the bins of their joint histogram are too wide to equalise anything
ALL_JETS = "all"  # the one class of a regression that reads no labels
_FLAGS = {"false": "0", "true": "1"}

ClassValues = Sequence[str] | Mapping[str, Any] | str | None  # as `--classes` gives them, or names to values


@dataclass(frozen=True)
class TruthColumns:
    """A row for each jet. One that is not `selected`, or is of no class that was asked for, is UNLABELLED."""

    labels: np.ndarray
    selected: np.ndarray
    weights: np.ndarray
    spectra: np.ndarray  # (jets, reweighted columns)
    targets: np.ndarray  # (jets, targets), NaN where missing


class JetTruth(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which columns to read. Without a `label`, the classes are those of JetClass's or JetClass-II's branches.

    `values` are those of `label` that make each class. A class that has none is named after its value.
    """

    label: str = ""
    values: dict[str, list[str]] = {}
    weight: str = ""
    select: str = ""
    reweight: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    ignores_labels: bool = False  # every jet is then of the class ALL_JETS

    @classmethod
    def parse(
        cls,
        classes: ClassValues = None,
        label: str | None = None,
        weight: str | None = None,
        select: str | None = None,
        reweight: Sequence[str] | None = None,
        target: Sequence[str] | None = None,
    ) -> tuple["JetTruth", list[str]]:
        """From a caller's arguments. It also returns the names in `classes`. A target with none is learned alone."""
        names, values = _parse_classes(classes, bool(label))
        columns = tuple(dict.fromkeys(as_list(reweight)))
        if len(columns) > MAX_REWEIGHTED:
            raise GyrotrackError(f"cannot reweight in {', '.join(columns)}; give at most {MAX_REWEIGHTED}")
        if select:
            Cut(select)
        targets = tuple(dict.fromkeys(as_list(target)))
        ignores_labels = bool(targets) and not names and not label
        return cls(label or "", values, weight or "", select or "", columns, targets, ignores_labels), names

    @classmethod
    def parse_pairs(
        cls, background: str, signals: Sequence[str], classes: ClassValues, *columns: Any
    ) -> tuple["JetTruth", list[str]]:
        """Like `parse`, for a background and its signals. Their values stand with their names, or in `classes`."""
        chosen = [*as_list(background), *as_list(signals)]
        if not classes:
            return cls.parse(chosen, *columns)
        truth, _ = cls.parse(classes, *columns)
        if lacking := [name for name in chosen if name not in truth.values]:
            raise GyrotrackError(
                f"beside a signal, give classes only for their values; {lacking[0]} has none, as in {lacking[0]}=1"
            )
        return truth, chosen

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.reweight)

    def with_labels_of(self, record: Mapping[str, Any], sources: Sequence[JetSource]) -> "JetTruth":
        """With the label column of a tagger's training `record`, if the jets have it and no other was given."""
        trained = msgspec.convert(record.get("truth", {}), JetTruth)
        if trained.ignores_labels and not self.label:
            return msgspec.structs.replace(self, ignores_labels=True)
        if self.label:
            applies = self.label == trained.label and not self.values
        else:
            applies = bool(trained.label) and all(find_column(source, trained.label) for source in sources)
        return msgspec.structs.replace(self, label=trained.label, values=trained.values) if applies else self

    def classes_in(self, sources: Sequence[JetSource]) -> list[str]:
        """The classes that are named, or else all that have jets."""
        if self.ignores_labels:
            return [ALL_JETS]
        if not self.label:
            return classes_present(sources)
        if self.values:
            return list(self.values)
        found = set()
        for source in sources:
            found.update(pc.unique(read_column(source, self.label)).to_pylist())
            if len(found) > MAX_CLASSES:
                raise GyrotrackError(
                    f"{source.name}: {self.label} has over {MAX_CLASSES} values; name the classes, as in QCD=0,top=1"
                )
        known = [value for value in found if value is not None and value == value]
        ordered = sorted(known, key=lambda value: (isinstance(value, str), value))
        return [value if isinstance(value, str) else f"{value:.15g}" for value in ordered]

    def read(self, sources: Sequence[JetSource], classes: Sequence[str]) -> TruthColumns:
        """For all jets of `sources`, in their order. Labels are places in `classes`."""
        parts = [self._read(source, classes) for source in sources]
        return TruthColumns(
            *(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(TruthColumns))
        )

    def _read(self, source: JetSource, classes: Sequence[str]) -> TruthColumns:
        labels = self._read_labels(source, classes)
        cut = Cut(self.select) if self.select else None
        counted = [name for name in (self.weight, *self.reweight, *self.targets) if name]
        numbers = read_numbers(source, counted + (cut.columns if cut else []))
        selected = cut(numbers) if cut else np.ones(len(labels), bool)
        labels[~selected] = UNLABELLED
        weights = numbers[self.weight] if self.weight else np.ones(len(labels))
        if missing := np.sum(~np.isfinite(weights) & (labels != UNLABELLED)):
            raise GyrotrackError(
                f"{source.name}: {missing} jets have no finite {self.weight}; "
                f"a cut such as 'abs({self.weight}) < 1e30' leaves them out"
            )

        def table(names: Sequence[str]) -> np.ndarray:
            return np.array([numbers[name] for name in names]).reshape(len(names), len(labels)).T

        return TruthColumns(labels, selected, weights, table(self.reweight), table(self.targets))

    def _read_labels(self, source: JetSource, classes: Sequence[str]) -> np.ndarray:
        if self.ignores_labels:
            return np.zeros(source.jets, np.int16)
        if not self.label:
            return read_labels(source, classes)
        column = read_column(source, self.label).combine_chunks()
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        labels = np.full(len(column), UNLABELLED, np.int16)
        for place, name in enumerate(classes):
            values = self.values.get(name, [] if self.values else [name])
            if is_text:
                matches = pc.is_in(column, pa.array(values, column.type)).to_numpy(zero_copy_only=False)
            else:
                with error_context(source.name, pa.ArrowException):
                    matches = np.isin(floats(column), [self._number(value) for value in values])
            if (labels[matches] != UNLABELLED).any():
                other = classes[labels[matches].max()]
                raise GyrotrackError(f"the classes {other} and {name} share a value of {self.label}")
            labels[matches] = place
        return labels

    def _number(self, value: str) -> float:
        try:
            return float(_FLAGS.get(value.lower(), value))
        except ValueError:
            raise GyrotrackError(
                f"{self.label} holds numbers, and {value} is none; give each class its number, as in {value}=1"
            ) from None


USUAL_TRUTH = JetTruth()


def _parse_classes(classes: ClassValues, has_label: bool) -> tuple[list[str], dict[str, list[str]]]:
    """The names, and the values of each if any is given. A name that is repeated gathers several values."""
    if isinstance(classes, Mapping):
        pairs = [(str(name), str(value)) for name, values in classes.items() for value in as_list(values)]
    else:
        texts = [str(text) for text in as_list(classes)]
        if not any(text.find("=") > 0 for text in texts):
            return texts, {}
        pairs = [(text.partition("=")[0].strip(), text.rpartition("=")[2].strip()) for text in texts]
    if not has_label:
        raise GyrotrackError(
            "classes with values, as in QCD=0, need the column that holds them: --label (label=)"
        )
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return list(values), values
