"""Point clouds in any table, or in TrackML's or ACTS's files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE, rows_of
from gyrotrack.io.discovery import beside, needed_beside, part_of
from gyrotrack.io.events import EVENT, EventFile
from gyrotrack.io.hits import read_truth
from gyrotrack.io.names import AS_GIVEN, Names, plain_name
from gyrotrack.io.table.reading import File, Kind, whole_numbers
from gyrotrack.io.table.source import listing

POINT, LABEL, WEIGHT, CLUSTER = "point_id", "label", "weight", "cluster_id"
RESULT = pa.schema([*((name, pa.int64()) for name in (EVENT, POINT, CLUSTER)), ("probability", pa.float32())])
IDS = (POINT, "hit_id")
_SCIENTIFIC = re.compile(r"-?\d\.\d{15,}e\+(0\d|1[0-4])")  # a whole number as numpy.savetxt writes it


@dataclass(frozen=True)
class Layout:
    """A table's own names. `event` and `weight` may be absent only if they are left at their usual names."""

    event: str = EVENT
    label: str = LABEL
    noise: str = str(NOISE)
    weight: str = WEIGHT
    names: Names = AS_GIVEN

    @property
    def all_names(self) -> Names:
        roles = {EVENT: self.event, LABEL: self.label, WEIGHT: self.weight}
        moved = {ours: theirs for ours, theirs in roles.items() if plain_name(theirs) != ours}
        return replace(self.names, columns={**self.names.columns, **moved})


class Cloud(NamedTuple):
    """One event: `point_id` (n,), `values` (n, columns), and if asked for, `label` and `weight` (n,)."""

    source: str
    event_id: int
    point_id: np.ndarray
    values: np.ndarray
    label: np.ndarray | None
    weight: np.ndarray | None
    stride: int = 0
    numbered: bool = True


def read_clouds(
    files: Iterable[File],
    columns: Sequence[str],
    layout: Layout,
    labelled: bool = False,
    *,
    coordinates: Sequence[str] | None = None,
    first_position: int = 0,
) -> Iterator[Cloud]:
    """Each event of `files`. One with no id takes its file's place, and points with none count from 1."""
    for position, file in enumerate(files, first_position):
        yield from _clouds(file, position, columns, layout, labelled)


def _clouds(
    file: File, position: int, columns: Sequence[str], layout: Layout, labelled: bool
) -> Iterator[Cloud]:
    names = layout.all_names
    if labelled and plain_name(names.columns.get(LABEL, LABEL)) in map(plain_name, columns):
        raise GyrotrackError(f"{layout.label} is the label, so it cannot also be an input")
    types: dict[str, Kind] = dict.fromkeys(IDS, int)
    types |= dict.fromkeys(columns, float)
    truth = beside(file, "truth") if labelled and part_of(file) == "hits" else None
    table = EventFile(
        file, [*types, *(LABEL, WEIGHT, "particle_id") * (labelled and not truth)], names, columns
    )
    if labelled and not truth:
        types |= {WEIGHT: float} | _labels(table, layout)
    elif not table.has(*IDS[1:]) and not columns:
        raise GyrotrackError(f"{file}: has no column hit_id, by which to find its truth")
    for event in table.events(types, {WEIGHT, *IDS} - set(columns), position):
        rows, point_id = event.rows, table.ids(event, *IDS)
        label, weight = (rows.get(LABEL), rows.get(WEIGHT)) if labelled else (None, None)
        if truth:
            rows["particle_id"], weight = _from_truth(truth, rows.get("hit_id", point_id), file)
        if labelled and label is None:
            label = np.where(rows["particle_id"] > 0, rows["particle_id"], NOISE)
        values = np.array([rows[name] for name in columns]).reshape(len(columns), len(point_id)).T
        yield Cloud(
            event.source, event.event_id, point_id, values, label, weight, event.stride, event.numbered
        )


def _labels(table: EventFile, layout: Layout) -> dict[str, Kind]:
    if table.has(LABEL):
        return {LABEL: _Numbering(layout.noise)}
    if table.has("particle_id"):
        return {"particle_id": int}
    with error_context(table.file):
        if part_of(table.file) == "hits":
            needed_beside(table.file, "truth")
        raise GyrotrackError(
            f"needs one column {LABEL}, or another --label; found {listing(table.table.columns)}"
        )


def _from_truth(file: File, hit_id: np.ndarray, hits: File) -> tuple[np.ndarray, np.ndarray]:
    truth = next(read_truth(file), None)
    if truth is None or np.any((rows := rows_of(hit_id, truth.hit_id)) < 0):
        raise GyrotrackError(f"{file}: lacks some of the hits of {hits.name}")
    return truth.particle_id[rows], truth.weight[rows]


class _Numbering:
    """Numbers a file's labels as they first appear. They are compared as text, so no id passes through a float."""

    def __init__(self, noise: str) -> None:
        self.numbers = {self._plain(pa.array([noise]))[0]: NOISE}

    def __call__(self, column: pa.Array) -> np.ndarray:
        if pa.types.is_floating(column.type):
            column = pa.array(whole_numbers(column))
        encoded, numbers = column.dictionary_encode(), self.numbers
        texts = self._plain(encoded.dictionary)
        if "" in texts:
            raise GyrotrackError("has an empty label; noise needs a label too")
        own = np.array([numbers.setdefault(text, len(numbers) - 1) for text in texts], np.int64)
        return own[encoded.indices.to_numpy()]

    @staticmethod
    def _plain(labels: pa.Array) -> list[str]:
        text = pc.utf8_trim_whitespace(labels.cast(pa.string()))
        text = pc.replace_substring_regex(text, r"^(-?\d+)[.,]0*$", r"\1")
        return [f"{float(t):.0f}" if _SCIENTIFIC.fullmatch(t) else t for t in text.to_pylist()]
