"""A table's events, one at a time, whether it has a row for each point or for each event."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.experiments import acts, colliderml, edm4hep
from gyrotrack.io.experiments.siblings import companions, event_number, part_of
from gyrotrack.io.formats.archives import DAMAGE, File
from gyrotrack.io.names import AS_GIVEN, NO_COLUMN, Names, plain_name, require_names
from gyrotrack.io.numbering import number_event
from gyrotrack.io.table.hidden_events import EVENT, refuse_hidden_events
from gyrotrack.io.table.limits import MAX_HELD_ROWS, check_points
from gyrotrack.io.table.reading import (
    ROOT_SUFFIXES,
    Columns,
    Kind,
    Rows,
    check_tree,
    has_suffix,
    joined,
    open_table,
    present,
    read_rows,
)
from gyrotrack.io.table.source import Table, in_our_units, listing, under_our_names

XYZ = ("x", "y", "z")
# A column that is added where rows are left out, so that the others keep their ids.
_PLACE = "place in the event"

_OwnEvent = tuple[int | None, Columns]  # with the number that its file gives it, if any


class EventRows(NamedTuple):
    """One event's columns. `source` names it in messages, and `io/numbering.py` explains the rest."""

    source: str
    event_id: int
    rows: Columns
    stride: int
    numbered: bool


class EventFile:
    """A table, opened for the columns in `wanted`. A bare array's columns are `in_order`.

    A file that `goes_with` another, as truth does with hits, need not have the columns that `names` give.
    """

    def __init__(
        self,
        file: File,
        wanted: Collection[str],
        names: Names = AS_GIVEN,
        in_order: Sequence[str] = (),
        goes_with: "EventFile | None" = None,
    ) -> None:
        require_names(names)
        self.file = file
        self.names = names
        self.wanted = [EVENT, *wanted]
        with error_context(file, *DAMAGE):
            table = open_table(file, (*self.wanted, *acts.COLUMNS), names)
            table = colliderml.from_colliderml(file, table, goes_with.table if goes_with else None)
            table = acts.from_acts(file, table)
            if has_suffix(file, ROOT_SUFFIXES):
                table = edm4hep.from_edm4hep(table, names)
            if goes_with:
                names = _applicable(names, table)
            ours = [*self.wanted, "x"] if table.lists_unmeasured else self.wanted
            self.table: Table = in_our_units(under_our_names(table, ours, names, in_order), names)

    def has(self, *columns: str) -> bool:
        return self.table.has(*columns)

    def check_names(self, known: Collection[str], others: Sequence[File] = ()) -> None:
        """Refuse a name that is none of the `known` columns, or is given for a column that no file has.

        One set of names serves all commands on the same files, so a name may be for a column that is not read now.
        It must then be true of this file, of those beside it, or of the `others` that are read with it.
        """
        if self.names == AS_GIVEN:
            return
        with error_context(self.file, *DAMAGE):
            self.names.check(known)
            check_tree(self.names, [self.file, *others])
            for ours, theirs in self.names.columns.items():
                if (ours, theirs) == (EVENT, NO_COLUMN) or _has_column(self.table, theirs):
                    continue
                files = (*others, *companions(self.file))
                if not any(_has_column(open_table(file, known, self.names), theirs) for file in files):
                    raise GyrotrackError(
                        f"has no column {theirs}, which is to be {ours}; found {listing(self.table.columns)}"
                    )

    def events(
        self,
        types: Mapping[str, Kind],
        optional: Collection[str] = (),
        position: int = 0,
        finite: bool = True,
        with_gaps: Collection[str] = (),
    ) -> Iterator[EventRows]:
        """`position` is the file's place among the inputs.

        A missing float is NaN in the columns `with_gaps`, and in all unless they must be `finite`.
        """
        with error_context(self.file, *DAMAGE):
            types = present(self.table, {EVENT: int, **types}, {EVENT, *optional})
            may_be_missing = (
                [*with_gaps] if finite else [name for name, kind in types.items() if kind is float]
            )
            if self.table.lists_unmeasured:
                types["x"] = float
                may_be_missing += XYZ
            batches = read_rows(self.table, types, finite, may_be_missing)
            head = list(islice(batches, 1))
            has_event_rows = bool(head) and head[0].sizes is not None and EVENT not in head[0].columns
            by_row = _by_row(chain(head, batches))
            found = by_row if has_event_rows else self._from_point_rows(head, batches, types)
            if self.table.lists_unmeasured:
                found = _only_digitised(found)

            # Rows are counted anew in each file, so such numbers must be kept apart.
            by_file = self.names.by_file or (has_event_rows and EVENT not in types)
            for own_number, rows in found:
                source = str(self.file)
                if has_event_rows or EVENT in types:
                    source += f", event {own_number}"
                event_id, stride, numbered = number_event(own_number, position, by_file)
                yield EventRows(source, event_id, rows, stride, numbered)

    def listed_events(self, types: Mapping[str, Kind], position: int = 0) -> Iterator[EventRows]:
        """For a table with rows of lists in each event, such as particles with their hits: a row for each entry."""
        with error_context(self.file, *DAMAGE):
            types = present(self.table, {EVENT: int, **types}, {EVENT})

            def entries() -> Iterator[Rows]:
                return (Rows(rows.points(), None, {}) for rows in read_rows(self.table, types))

            found: Iterable[_OwnEvent]
            if EVENT in types:
                found = _by_id(entries(), _event_sizes(entries()), types)
            else:
                found = [(event_number(self.file), _as_one_event(entries(), types))]
            for own_number, rows in found:
                source = f"{self.file}, event {own_number}" if EVENT in types else str(self.file)
                event_id, stride, numbered = number_event(own_number, position, self.names.by_file)
                yield EventRows(source, event_id, rows, stride, numbered)

    def ids(self, event: EventRows, *columns: str) -> np.ndarray:
        """The points' distinct ids: the first of `columns` that the event has, or else their places in it."""
        name = next((name for name in (*columns, _PLACE) if name in event.rows), None)
        if name is None:
            return np.arange(len(next(iter(event.rows.values())))) + self.table.first_id
        ordered = np.sort(event.rows[name])
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise GyrotrackError(
                f"{event.source}: {name} {twice[0]} is used twice; several events need an event_id column"
            )
        return event.rows[name]

    def _from_point_rows(
        self, head: list[Rows], batches: Iterator[Rows], types: Mapping[str, Kind]
    ) -> Iterator[_OwnEvent]:
        """`head` are the batches that were already taken."""
        if self.names.theirs(EVENT) != NO_COLUMN:
            keys = [EVENT] if EVENT in types else []
            refuse_hidden_events(self.table, keys, [*self.wanted, *self.names.columns.values()])
        if EVENT in types:
            head += islice(batches, 1)
            is_whole = len(head) < 2
            sizes = _event_sizes(head if is_whole else read_rows(self.table, {EVENT: int}))
            yield from _by_id(chain(head, batches), sizes, types)
        elif self.table.rows != 0 or part_of(self.file):  # a skim that kept no rows holds no event
            yield event_number(self.file), _as_one_event(chain(head, batches), types)


def _has_column(table: Table, name: str) -> bool:
    return plain_name(name) in map(plain_name, table.columns)


def _applicable(names: Names, table: Table) -> Names:
    """Those of `names` that are true of the table."""
    pairs = names.columns.items()
    return replace(
        names, columns={ours: own for ours, own in pairs if own == NO_COLUMN or _has_column(table, own)}
    )


def _as_one_event(batches: Iterable[Rows], types: Mapping[str, Kind]) -> Columns:
    parts = []
    size = 0
    for rows in batches:
        size += len(next(iter(rows.columns.values())))
        check_points(size)
        parts.append(rows.columns)
    return joined(parts, types)


def _by_row(batches: Iterable[Rows]) -> Iterator[_OwnEvent]:
    rows_before = 0
    for rows in batches:
        points = rows.points()
        ends = np.cumsum(np.asarray(rows.sizes)).tolist()
        numbers = rows.per_row.get(EVENT, rows_before + np.arange(len(ends))).tolist()
        for number, start, end in zip(numbers, [0, *ends], ends, strict=False):
            yield number, _rows_between(points, start, end)
        rows_before += len(ends)


def _event_sizes(batches: Iterable[Rows]) -> Counter[int]:
    """How many points each event has. Knowing that, an event can leave as soon as its last row is read."""
    sizes = Counter[int]()
    for rows in batches:
        numbers, counts = np.unique(rows.columns[EVENT], return_counts=True)
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            sizes[number] += count
            check_points(sizes[number])
    return sizes


def _by_id(batches: Iterable[Rows], unread: Counter[int], types: Mapping[str, Kind]) -> Iterator[_OwnEvent]:
    """`unread` starts as each event's size. The rows of an event that is not yet whole are held."""
    begun: dict[int, list[Columns]] = {}
    held = 0
    for rows in batches:
        points = rows.points()
        if np.any(points[EVENT][1:] < points[EVENT][:-1]):
            order = np.argsort(points[EVENT], kind="stable")
            points = {name: column[order] for name, column in points.items()}
        numbers = points[EVENT]
        starts = np.flatnonzero(np.r_[len(numbers) > 0, numbers[1:] != numbers[:-1]]).tolist()
        ends = [*starts[1:], len(numbers)]
        held += len(numbers)
        for number, start, end in zip(numbers[starts].tolist(), starts, ends, strict=False):
            begun.setdefault(number, []).append(_rows_between(points, start, end))
            unread[number] -= end - start
            if not unread[number]:
                event = joined(begun.pop(number), types)
                held -= len(event[EVENT])
                yield number, event
        if held > MAX_HELD_ROWS:
            raise GyrotrackError(
                f"its events are mixed over more than {MAX_HELD_ROWS:,} rows; sort it by {EVENT}"
            )
    if any(unread.values()):
        raise GyrotrackError("changed while it was read")


def _rows_between(columns: Columns, start: int, end: int) -> Columns:
    return {name: column[start:end] for name, column in columns.items()}


def _only_digitised(events: Iterable[_OwnEvent]) -> Iterator[_OwnEvent]:
    """Without ACTS's simulated hits that left no measurement, and so have no position."""
    simulated = 0
    measured = 0
    for number, rows in events:
        places = np.flatnonzero(~np.isnan(rows["x"]))
        simulated += len(rows["x"])
        measured += len(places)
        if len(places) < len(rows["x"]):
            rows = {name: column[places] for name, column in rows.items()} | {_PLACE: places}
        if not all(np.isfinite(rows[axis]).all() for axis in XYZ if axis in rows):
            raise GyrotrackError(f"event {number} has a hit whose position is not finite")
        yield number, rows
    if simulated and not measured:
        raise GyrotrackError(
            "none of its hits is digitised; for the simulated ones, name their columns "
            "(--column x=true_x,y=true_y,z=true_z)"
        )
