"""A table's events, one at a time, whether it has a row for each point or for each event."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.discovery import event_number
from gyrotrack.io.formats import acts
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.numbering import number_event
from gyrotrack.io.table.limits import MAX_HELD_ROWS, check_points
from gyrotrack.io.table.reading import (
    DAMAGE,
    Columns,
    File,
    Kind,
    Rows,
    joined,
    open_table,
    present,
    read_rows,
)
from gyrotrack.io.table.source import in_our_units, named

EVENT = "event_id"

_Found = tuple[int | None, Columns]


class EventRows(NamedTuple):
    """`source` names it in messages. Its id gains `stride` for each input that comes before its file."""

    source: str
    event_id: int
    rows: Columns
    stride: int
    numbered: bool


Event = EventRows


class EventFile:
    """A table, opened for the columns in `wanted`. A bare array's columns are `in_order`."""

    def __init__(
        self, file: File, wanted: Collection[str], names: Names = AS_GIVEN, in_order: Sequence[str] = ()
    ) -> None:
        self.file, self.names, wanted = file, names, [EVENT, *wanted]
        with error_context(file, *DAMAGE):
            table = acts.from_acts(file, open_table(file, (*wanted, *acts.COLUMNS), names))
            self.table = in_our_units(named(table, wanted, names, in_order), names)
        self.first_id = 0 if acts.is_acts(file, table) else 1

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.table.columns)

    def events(
        self,
        types: Mapping[str, Kind],
        optional: Collection[str] = (),
        position: int = 0,
        finite: bool = True,
    ) -> Iterator[EventRows]:
        """`position` is the file's place among the inputs."""
        with error_context(self.file, *DAMAGE):
            types = present(self.table, {EVENT: int, **types}, {EVENT, *optional})
            batches = read_rows(self.table, types, finite)
            head = list(islice(batches, 1))
            by_row = bool(head) and head[0].sizes is not None and EVENT not in head[0].columns
            by_file = self.names.by_file or (by_row and EVENT not in types)
            found: Iterable[_Found]
            if by_row:
                found = _by_row(chain(head, batches))
            elif EVENT in types:
                head += islice(batches, 1)
                counted = head if len(head) < 2 else read_rows(self.table, {EVENT: int})
                found = _by_id(chain(head, batches), _sizes(counted), types)
            else:
                found = [(event_number(self.file), _whole(chain(head, batches), types))]
            for number, rows in found:
                source = f"{self.file}, event {number}" if by_row or EVENT in types else str(self.file)
                event_id, stride, numbered = number_event(number, position, by_file)
                yield EventRows(source, event_id, rows, stride, numbered)

    def ids(self, event: EventRows, *columns: str) -> np.ndarray:
        """The points' distinct ids: the first of `columns` that the event has, or else their places in it."""
        name = next((name for name in columns if name in event.rows), None)
        if name is None:
            return np.arange(len(next(iter(event.rows.values())))) + self.first_id
        ordered = np.sort(event.rows[name])
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise GyrotrackError(
                f"{event.source}: {name} {twice[0]} is used twice; several events need an event_id column"
            )
        return event.rows[name]


def _whole(batches: Iterable[Rows], types: Mapping[str, Kind]) -> Columns:
    parts, size = [], 0
    for rows in batches:
        check_points(size := size + len(next(iter(rows.columns.values()))))
        parts.append(rows.columns)
    return joined(parts, types)


def _by_row(batches: Iterable[Rows]) -> Iterator[_Found]:
    entry = 0
    for rows in batches:
        points, ends = rows.points(), np.cumsum(np.asarray(rows.sizes)).tolist()
        numbers = rows.per_row[EVENT].tolist() if EVENT in rows.per_row else range(entry, entry + len(ends))
        for number, start, end in zip(numbers, [0, *ends], ends, strict=False):
            yield number, {name: column[start:end] for name, column in points.items()}
        entry += len(ends)


def _sizes(batches: Iterable[Rows]) -> Counter[int]:
    """How many points each event has. Knowing that, an event can leave as soon as its last row is read."""
    sizes = Counter[int]()
    for rows in batches:
        ids, counts = np.unique(rows.columns[EVENT], return_counts=True)
        sizes.update(dict(zip(ids.tolist(), counts.tolist(), strict=True)))
        check_points(max(map(sizes.__getitem__, ids.tolist()), default=0))
    return sizes


def _by_id(batches: Iterable[Rows], missing: Counter[int], types: Mapping[str, Kind]) -> Iterator[_Found]:
    begun: dict[int, list[Columns]] = {}
    held = 0
    for rows in batches:
        points = rows.points()
        if np.any(points[EVENT][1:] < points[EVENT][:-1]):
            order = np.argsort(points[EVENT], kind="stable")
            points = {name: column[order] for name, column in points.items()}
        ids = points[EVENT]
        starts = np.flatnonzero(np.r_[len(ids) > 0, ids[1:] != ids[:-1]]).tolist()
        held += len(ids)
        for number, start, end in zip(ids[starts].tolist(), starts, [*starts[1:], len(ids)], strict=False):
            begun.setdefault(number, []).append({name: column[start:end] for name, column in points.items()})
            missing[number] -= end - start
            if not missing[number]:
                event = joined(begun.pop(number), types)
                held -= len(event[EVENT])
                yield number, event
        if held > MAX_HELD_ROWS:
            raise GyrotrackError(
                f"its events are mixed over more than {MAX_HELD_ROWS:,} rows; sort it by {EVENT}"
            )
    if any(missing.values()):
        raise GyrotrackError("changed while it was read")
