"""Point clouds in any table with a row for each point, or in TrackML files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.core.events import NOISE, rows_of
from gyrotrack.io.discovery import event_number, truth_beside
from gyrotrack.io.hits import read_truth
from gyrotrack.io.tables import DAMAGE, Columns, File, read_arrow, read_table
from gyrotrack.io.text import plain_name

EVENT, POINT, LABEL, WEIGHT, CLUSTER = "event_id", "point_id", "label", "weight", "cluster_id"
RESULT = pa.schema([*((name, pa.int64()) for name in (EVENT, POINT, CLUSTER)), ("probability", pa.float32())])
_IDS = (POINT, "hit_id")


@dataclass(frozen=True)
class Layout:
    """A table's own names. `event` and `weight` may be absent only if they are left at their usual names."""

    event: str = EVENT
    label: str = LABEL
    noise: str = str(NOISE)
    weight: str = WEIGHT


class Cloud(NamedTuple):
    """One event: `point_id` (n,), `values` (n, columns), and if asked for, `label` and `weight` (n,)."""

    source: str
    event_id: int
    point_id: np.ndarray
    values: np.ndarray
    label: np.ndarray | None
    weight: np.ndarray | None


def read_clouds(
    files: Iterable[File], columns: Sequence[str], layout: Layout, labelled: bool = False
) -> Iterator[Cloud]:
    """Each event of `files`. Events with no id count from 0, and points with none from 1 in their event."""
    numbers, event = count(), plain_name(layout.event)
    for file in files:
        table, labels = _read_file(file, [plain_name(name) for name in columns], layout, labelled)
        for given, at in _events(table.get(event)):
            source = str(file) if given is None else f"{file}, event {given}"
            rows = {name: column[at] for name, column in table.items()}
            size = len(next(iter(rows.values()), labels))
            point_id = next((rows[name] for name in _IDS if name in rows), np.arange(1, size + 1))
            ordered = np.sort(point_id)
            if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
                raise GyrotrackError(
                    f"{source}: point {twice[0]} is listed twice; several events need {event}"
                )
            values = np.array([rows[plain_name(name)] for name in columns]).reshape(len(columns), size).T
            event_id = next(i for i in (given, event_number(file), next(numbers)) if i is not None)
            truth = (labels[at], rows.get(plain_name(layout.weight))) if labelled else (None, None)
            yield Cloud(source, event_id, point_id, values, *truth)


def _events(event_id: np.ndarray | None) -> Iterator[tuple[int | None, slice | np.ndarray]]:
    if event_id is None:
        yield None, slice(None)
        return
    order = np.argsort(event_id, kind="stable")
    ids, starts = np.unique(event_id[order], return_index=True)
    yield from zip(ids.tolist(), np.split(order, starts[1:]), strict=False)


def _read_file(file: File, columns: list[str], layout: Layout, labelled: bool) -> tuple[Columns, np.ndarray]:
    event, weight = plain_name(layout.event), plain_name(layout.weight)
    if labelled and plain_name(layout.label) in columns:
        raise GyrotrackError(f"{layout.label} is the label, so it cannot also be an input")
    types = dict.fromkeys([*columns, *[weight] * labelled], float) | dict.fromkeys([event, *_IDS], int)
    table = read_table(file, types, {EVENT, WEIGHT, *_IDS} - set(columns))
    for name, column in table.items():
        if not (finite := np.isfinite(column)).all():
            row = finite.argmin()
            raise GyrotrackError(f"{file}: {name} is {column[row]} in data row {row + 1}; it must be finite")
    if not labelled:
        return table, np.empty(0)
    if (beside := truth_beside(file)) is file or "hit_id" not in table:
        labels = _read_labels(file, plain_name(layout.label), layout.noise)
        if missing := len(next(iter(table.values()), labels)) - len(labels):
            raise GyrotrackError(
                f"{file}: {abs(missing)} rows have a {layout.label} without numbers, or numbers without one; "
                "noise needs a label too"
            )
        return table, labels
    truth = next(read_truth(beside), None)
    if truth is None or np.any((rows := rows_of(table["hit_id"], truth.hit_id)) < 0):
        raise GyrotrackError(f"{beside}: lacks some of the hits of {file.name}")
    particle = truth.particle_id[rows]
    return table | {weight: truth.weight[rows]}, np.where(particle > 0, particle, NOISE)


def _read_labels(file: File, name: str, noise: str) -> np.ndarray:
    """A number for each label that is not empty. They are compared as text, so no id passes through a float."""
    with blame(file, *DAMAGE):
        names, table = read_arrow(file, {name: pa.string()})
        if names.count(name) != 1:
            raise GyrotrackError(
                f"needs one column {name}, or another --label; found {', '.join(names)[:200]}"
            )
    column = table[name]
    if pa.types.is_floating(column.type):
        column = pa.array(read_table(file, {name: int})[name])
    with blame(f"{file}: column {name}", pa.ArrowException):
        text = pa.chunked_array([[noise], *pa.chunked_array(column).cast(pa.string()).chunks], pa.string())
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^(-?\d+)[.,]0*$", r"\1")
    given = text[1:].filter(pc.not_equal(text[1:], "")).combine_chunks()
    return np.where(pc.equal(given, text[0]), NOISE, given.dictionary_encode().indices)
