"""Point clouds in any table, or in TrackML's or ACTS's files."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import ABSENT, NOISE, rows_of
from gyrotrack.io.events import EVENT, EventFile, EventRows
from gyrotrack.io.experiments.siblings import beside, existing_namesake, needed_beside, part_of
from gyrotrack.io.formats.archives import File
from gyrotrack.io.formats.text_numbers import MISSING_WORDS
from gyrotrack.io.hits import read_truth_of
from gyrotrack.io.hits_and_cells import HitsAndCells, asks_for_both
from gyrotrack.io.names import AS_GIVEN, Names, plain_name, require_names
from gyrotrack.io.numbering import EventLookup
from gyrotrack.io.table.columns import NO_ID, NO_SHORT_ID, floats, whole_numbers
from gyrotrack.io.table.reading import Kind
from gyrotrack.io.table.source import listing

POINT = "point_id"
LABEL = "label"
WEIGHT = "weight"
CLUSTER = "cluster_id"
PARTICLE = "particle_id"  # serves as the label where there is none
IDS = (POINT, "hit_id")
RESULT = pa.schema(
    [(EVENT, pa.int64()), (POINT, pa.int64()), (CLUSTER, pa.int64()), ("probability", pa.float32())]
)
_SCIENTIFIC = re.compile(r"-?\d\.\d{15,}e\+(0\d|1[0-4])")  # a whole number as numpy.savetxt writes it


@dataclass(frozen=True)
class Layout:
    """A table's own names, and its label for `noise`. `event` and `weight` may be absent under their usual names.

    The `optional` inputs may have gaps. `targets` are further columns of truth, which are read with the labels.
    """

    event: str = EVENT
    label: str = LABEL
    noise: str = str(NOISE)
    weight: str = WEIGHT
    names: Names = AS_GIVEN
    optional: Sequence[str] = ()
    targets: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_names(self.names)

    @property
    def all_names(self) -> Names:
        columns = dict(self.names.columns)
        for ours, theirs in ((EVENT, self.event), (LABEL, self.label), (WEIGHT, self.weight)):
            if plain_name(theirs) != ours and columns.setdefault(ours, theirs) != theirs:
                raise GyrotrackError(f"{ours} is said to be both {theirs} and {columns[ours]}")
        return replace(self.names, columns=columns)


class Cloud(NamedTuple):
    """One event: `point_id` (n,), `values` (n, columns), and if asked for, `label` and `weight` (n,).

    `io/numbering.py` explains `event_id`, `stride` and `numbered`. It is `whole` if it cannot be a selection of
    the event's points: its ids are only the places of its rows, or it is a file of hits with their truth beside it.
    """

    source: str
    event_id: int
    point_id: np.ndarray
    values: np.ndarray
    label: np.ndarray | None
    weight: np.ndarray | None
    stride: int = 0
    numbered: bool = True
    whole: bool = False
    targets: Mapping[str, np.ndarray] = {}


def read_clouds(
    files: Iterable[File],
    columns: Sequence[str],
    layout: Layout,
    labelled: bool = False,
    *,
    coordinates: Sequence[str] | None = None,
    first_position: int = 0,
) -> Iterator[Cloud]:
    """Each event of `files`, the first of which is at `first_position` among the inputs.

    `coordinates` are those of the `columns` that a common unit applies to, whatever they are called.
    """
    names = layout.all_names.with_coordinates(coordinates or (), columns)
    if labelled and plain_name(names.theirs(LABEL) or LABEL) in map(plain_name, columns):
        raise GyrotrackError(f"{names.theirs(LABEL) or LABEL} is the label, so it cannot also be an input")
    for name in layout.targets:
        if plain_name(name) in map(plain_name, (*columns, EVENT, *IDS, LABEL, WEIGHT, PARTICLE)):
            raise GyrotrackError(f"{name} is read for another purpose, so it cannot also be a target")
    has_noise = False
    source = None
    for position, file in enumerate(files, first_position):
        for cloud in _clouds(file, position, columns, replace(layout, names=names), labelled):
            has_noise = has_noise or (cloud.label is not None and NOISE in cloud.label)
            source = file
            yield cloud
    if labelled and source and not has_noise and str(layout.noise) != str(NOISE):
        raise GyrotrackError(f"{source}: no point has the label {layout.noise}, which is to be noise")


def _clouds(
    file: File, position: int, columns: Sequence[str], layout: Layout, labelled: bool
) -> Iterator[Cloud]:
    names = layout.names
    noise = layout.noise if labelled else None
    types: dict[str, Kind] = {**dict.fromkeys(IDS, int), **dict.fromkeys(columns, float)}
    types |= dict.fromkeys(layout.targets, target_values)
    truth_file = None
    if noise is not None and part_of(file) == "hits" and not names.theirs(LABEL):
        truth_file = beside(file, "truth")
    elif noise is not None and (other := existing_namesake(file, "truth")):
        own = EventFile(file, [LABEL, PARTICLE], names)
        truth_file = None if own.has(LABEL) or own.has(PARTICLE) else other
    has_own_labels = noise is not None and not truth_file
    wanted = [*types, LABEL, WEIGHT, PARTICLE] if has_own_labels else types
    table = (
        HitsAndCells(file, wanted, names) if asks_for_both(names) else EventFile(file, wanted, names, columns)
    )
    table.check_names([*columns, *layout.targets, EVENT, *IDS, LABEL, WEIGHT, PARTICLE])
    if has_own_labels:
        types |= {WEIGHT: float, **_label_type(table, str(noise))}
    elif not columns and not table.has("hit_id"):
        raise GyrotrackError(f"{file}: has no column hit_id, by which to find its truth")
    if noise is not None and LABEL not in types and str(noise) not in (str(NOISE), "0"):
        raise GyrotrackError(f"{file}: is labelled by {PARTICLE}, where noise is 0 or less, and not {noise}")

    whole = bool(truth_file) or not any(map(table.has, IDS))
    truths = EventLookup(read_truth_of(table, truth_file, position) if truth_file else ())
    for event in table.events(
        types, {WEIGHT, *IDS} - set(columns), position, with_gaps=[*layout.optional, *layout.targets]
    ):
        point_id = table.ids(event, *IDS)
        label = None
        weight = None
        if truth_file:
            label, weight = _labels_from_truth(truths, event, event.rows.get("hit_id", point_id))
        elif has_own_labels:
            label = event.rows[LABEL] if LABEL in types else _as_labels(event.rows[PARTICLE])
            weight = event.rows.get(WEIGHT)
        values = np.array([event.rows[name] for name in columns]).reshape(len(columns), len(point_id)).T
        targets = {name: event.rows[name] for name in layout.targets}
        yield Cloud(
            event.source,
            event.event_id,
            point_id,
            values,
            label,
            weight,
            event.stride,
            event.numbered,
            whole,
            targets,
        )


def _label_type(table: EventFile, noise: str) -> dict[str, Kind]:
    """The column that holds a table's labels, and how to read it."""
    if table.has(LABEL) and (table.names.theirs(LABEL) or not table.names.theirs(PARTICLE)):
        return {LABEL: _LabelNumbers(noise)}
    if table.has(PARTICLE):
        return {PARTICLE: int}
    with error_context(table.file):
        if part_of(table.file) == "hits":
            needed_beside(table.file, "truth")
        raise GyrotrackError(
            f"needs one column {LABEL}, or another that is named as the label; found {listing(table.table.columns)}"
        )


def target_values(column: pa.Array) -> np.ndarray:
    """Floats with NaN for a missing one, or if some are no numbers, texts with an empty one."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return floats(column.cast(pa.float64(), safe=False))
    texts = np.array(_label_texts(column.fill_null("")), str)
    is_missing = np.isin(texts, list(MISSING_WORDS))
    with suppress(ValueError):
        return np.where(is_missing, "nan", np.char.replace(texts, ",", ".")).astype(float)
    return np.where(is_missing, "", texts)


def _as_labels(particle_id: np.ndarray) -> np.ndarray:
    return np.where(particle_id > 0, particle_id, NOISE)


def _labels_from_truth(
    truths: EventLookup, event: EventRows, hit_id: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The label and weight of each hit."""
    truth = truths.take(event)
    if truth is None or np.any((rows := rows_of(hit_id, truth.hit_id)) == ABSENT):
        raise GyrotrackError(f"{event.source}: the truth beside it lacks some of its hits")
    return _as_labels(truth.particle_id[rows]), truth.weight[rows]


class _LabelNumbers:
    """Numbers a file's labels as they first appear. They are compared as text, so no id passes through a float."""

    def __init__(self, noise: str) -> None:
        self.numbers = {_label_texts(pa.array([noise]))[0]: NOISE}

    def __call__(self, column: pa.Array) -> np.ndarray:
        if pa.types.is_floating(column.type):
            column = pa.array(whole_numbers(column))
        if pa.types.is_dictionary(column.type):  # it may list categories that no point has
            column = column.dictionary_decode()
        encoded = column.dictionary_encode()
        numbers = []
        for text in _label_texts(encoded.dictionary):
            if text in MISSING_WORDS and text not in self.numbers:
                raise GyrotrackError(f"has a missing label ({text or 'empty'}); noise needs a label too")
            numbers.append(self.numbers.setdefault(text, len(self.numbers) - 1))
        return np.array(numbers, np.int64)[encoded.indices.to_numpy()]


def _label_texts(labels: pa.Array) -> list[str]:
    """Each whole number and each accent is spelt in one way, and an unsigned −1 as −1."""
    texts = pc.utf8_trim_whitespace(labels.cast(pa.string()))
    texts = pc.replace_substring_regex(texts, r"^(-?\d+)[.,]0*$", r"\1")
    texts = pc.replace_substring_regex(texts, f"^({NO_ID}|{NO_SHORT_ID})$", "-1")
    return [
        f"{float(text):.0f}" if _SCIENTIFIC.fullmatch(text) else unicodedata.normalize("NFC", text)
        for text in texts.to_pylist()
    ]
