"""What every format is opened as: named columns that are read a batch at a time, as Arrow.

Renaming, units and other projects' layouts all wrap a table in another with derived columns. A derived column is
made only when it is read, so one that nobody asks for costs nothing.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.names import NO_COLUMN, Names, plain_name
from gyrotrack.io.table.columns import flat, floats, is_list, list_sizes, shaped_like

Types = Mapping[str, pa.DataType]

BATCH_VALUES = 1 << 22  # 32 MB at most, however long the rows are
LISTING_CHARACTERS = 200  # a message names no more columns than fit in two lines


@dataclass(frozen=True)
class Table:
    """`read(types, rows)` yields the columns in `types`, at most `rows` at a time. Only text heeds the types.

    A column has a value or a list in each row, and whatever is missing is null. `rows` is None where only reading
    would tell. `unnamed` are the columns of a lone bare array, which are taken in their order. `stored_types` are
    the columns' own, where the format lists them. Points that have no id count from `first_id` in each event.
    A table that `lists_unmeasured` hits marks them with an x of NaN.
    """

    columns: Sequence[str]
    rows: int | None
    read: Callable[[Types, int], Iterator[pa.RecordBatch]]
    unnamed: Sequence[str] = ()
    stored_types: Types = field(default_factory=dict)
    first_id: int = 1
    lists_unmeasured: bool = False

    def has(self, *columns: str) -> bool:
        return set(columns).issubset(self.columns)


class DerivedColumn(NamedTuple):
    """What `make` makes of the columns `inputs`. From text they are read as `input_type`, or else as it is itself."""

    inputs: Sequence[str]
    make: Callable[..., pa.Array] = lambda column: column
    input_type: pa.DataType | None = None


def with_derived(table: Table, columns: Mapping[str, DerivedColumn]) -> Table:
    """With further `columns`, which hide any of the same names."""

    def read(types: Types, rows: int) -> Iterator[pa.RecordBatch]:
        if columns.keys().isdisjoint(types):
            yield from table.read(types, rows)
            return
        asked = {name: columns.get(name) or DerivedColumn([name]) for name in types}
        inputs: dict[str, pa.DataType] = {}
        for name, column in asked.items():
            inputs |= dict.fromkeys(column.inputs, column.input_type or types[name])
        for batch in table.read(inputs, rows):
            made = {name: column.make(*map(batch.column, column.inputs)) for name, column in asked.items()}
            yield pa.record_batch(made)

    if not columns:
        return table
    added = [name for name in columns if name not in table.columns]
    return replace(table, columns=[*table.columns, *added], read=read)


def with_lacking(table: Table, columns: Mapping[str, DerivedColumn]) -> Table:
    """With those of `columns` that the table lacks and has the inputs for."""
    has = set(table.columns)
    possible = {name: column for name, column in columns.items() if has.issuperset(column.inputs)}
    return with_derived(table, {name: column for name, column in possible.items() if name not in has})


def computed(inputs: Sequence[str], function: Callable[..., np.ndarray]) -> DerivedColumn:
    """`function` of each entry of the `inputs`, whether they hold values or lists. It gets floats, NaN if missing."""

    def make(*columns: pa.Array) -> pa.Array:
        sizes = [list_sizes(column) if is_list(column) else None for column in columns]
        if not all(np.array_equal(size, sizes[0]) for size in sizes[1:]):  # type: ignore[arg-type]
            raise GyrotrackError(f"the lists of {', '.join(inputs)} differ in length")
        with error_context(f"column {', '.join(inputs)}", pa.ArrowException), np.errstate(all="ignore"):
            values = function(*(floats(flat(column)) for column in columns))
        return shaped_like(columns[0], values)

    return DerivedColumn(inputs, make, pa.float64())


def under_our_names(table: Table, ours: Collection[str], names: Names, in_order: Sequence[str] = ()) -> Table:
    """With each of `ours` that it has, in any letter case or as `names` say. A bare array's are `in_order`."""
    spellings: dict[str, list[str]] = {}
    for column in table.columns:
        spellings.setdefault(plain_name(column), []).append(column)
    given = {name: names.theirs(name) for name in ours}
    if given.get("event_id") == NO_COLUMN:
        del given["event_id"]
        table = replace(table, columns=[name for name in table.columns if name != "event_id"])
    if len(table.unnamed) == len(in_order) and not any(map(given.get, in_order)):
        given |= dict(zip(in_order, table.unnamed, strict=True))

    renamed = {}
    for name, theirs in given.items():
        found = spellings.get(plain_name(theirs or name), [])
        if theirs and found.count(theirs) == 1:
            found = [theirs]
        if theirs and not found:
            raise GyrotrackError(
                f"has no column {theirs}, which is to be {name}; found {listing(table.columns)}"
            )
        if len(found) > 1:
            raise GyrotrackError(f"has more than one column named {theirs or name}")
        if found and found != [name]:
            renamed[name] = DerivedColumn(found)
    return with_derived(table, renamed)


def in_our_units(table: Table, names: Names) -> Table:
    if not (names.factors or names.length_mm or names.energy_gev):
        return table
    scaled = {}
    for name in table.columns:
        if (factor := names.factor(name)) not in (None, 1):
            scaled[name] = computed([name], partial(np.multiply, factor))
    return with_derived(table, scaled)


def listing(columns: Iterable[str]) -> str:
    return ", ".join(columns)[:LISTING_CHARACTERS] or "none"


def batch_rows(values_per_row: float, most: int) -> int:
    """How many rows to read at a time, so that a batch stays within `BATCH_VALUES`."""
    return max(1, min(most, int(BATCH_VALUES / max(values_per_row, 1))))
