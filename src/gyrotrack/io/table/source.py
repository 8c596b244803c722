"""What every format is opened as: named columns that are read a batch at a time, as Arrow."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.names import Names, plain_name

Types = Mapping[str, pa.DataType]

BATCH_VALUES = 1 << 22  # 32 MB at most, however long the rows are


@dataclass(frozen=True)
class Table:
    """`read(types, rows)` yields the columns in `types`, at most `rows` at a time. Only text heeds the types.

    A column has a value or a list in each row. `rows` is None where only reading would tell. `unnamed` are
    the columns of a lone bare array, which are taken in their order.
    """

    columns: Sequence[str]
    rows: int | None
    read: Callable[[Types, int], Iterator[pa.RecordBatch]]
    unnamed: Sequence[str] = ()


class Recipe(NamedTuple):
    """A column that `make` makes from others, which text holds as `kind`, or by default as the column's type."""

    inputs: Sequence[str]
    make: Callable[..., pa.Array] = lambda column: column
    kind: pa.DataType | None = None


def derived(table: Table, recipes: Mapping[str, Recipe]) -> Table:
    """With further columns, each made only if it is read."""

    def read(types: Types, rows: int) -> Iterator[pa.RecordBatch]:
        if recipes.keys().isdisjoint(types):
            return table.read(types, rows)
        used = {name: recipes.get(name) or Recipe([name]) for name in types}
        needs = {
            column: recipe.kind or types[name] for name, recipe in used.items() for column in recipe.inputs
        }
        return (
            pa.record_batch({name: r.make(*map(batch.column, r.inputs)) for name, r in used.items()})
            for batch in table.read(needs, rows)
        )

    return replace(
        table, columns=[*table.columns, *(n for n in recipes if n not in table.columns)], read=read
    )


def named(table: Table, ours: Collection[str], names: Names, in_order: Sequence[str] = ()) -> Table:
    """With each of `ours` that it has, in any letter case or as `names` say. A bare array's are `in_order`."""
    spellings: dict[str, list[str]] = {}
    for column in table.columns:
        spellings.setdefault(plain_name(column), []).append(column)
    mapped = {plain_name(name): theirs for name, theirs in names.columns.items()}
    given = {name: mapped.get(plain_name(name)) for name in ours}
    if len(table.unnamed) == len(in_order) and not any(map(given.get, in_order)):
        given |= dict(zip(in_order, table.unnamed, strict=True))
    recipes = {}
    for name, theirs in given.items():
        found = (
            [theirs]
            if theirs and table.columns.count(theirs) == 1
            else spellings.get(plain_name(theirs or name))
        )
        if not found and theirs:
            raise GyrotrackError(
                f"has no column {theirs}, which is to be {name}; found {listing(table.columns)}"
            )
        if found and len(found) > 1:
            raise GyrotrackError(f"has more than one column named {theirs or name}")
        if found and found != [name]:
            recipes[name] = Recipe(found)
    return derived(table, recipes)


def in_our_units(table: Table, names: Names) -> Table:
    factors = (
        {name: names.factors.get(plain_name(name), 1) for name in table.columns} if names.factors else {}
    )
    return derived(
        table, {name: formula([name], partial(np.multiply, by)) for name, by in factors.items() if by != 1}
    )


def formula(inputs: Sequence[str], function: Callable[..., np.ndarray]) -> Recipe:
    """`function` of each entry of the `inputs`, as floats, whether they hold values or lists."""

    def make(*columns: pa.Array) -> pa.Array:
        sizes = list(map(list_sizes, columns))
        if not all(np.array_equal(size, sizes[0]) for size in sizes):
            raise GyrotrackError(f"the lists of {', '.join(inputs)} differ in length")
        with error_context(f"column {', '.join(inputs)}", pa.ArrowException), np.errstate(all="ignore"):
            values = function(*(floats(flat(column)) for column in columns))
        return pa.array(values) if sizes[0] is None else as_lists(sizes[0], values)

    return Recipe(inputs, make, pa.float64())


def listing(columns: Iterable[str]) -> str:
    return ", ".join(columns)[:200] or "none"


def batch_rows(values_per_row: float, most: int) -> int:
    return max(1, min(most, int(BATCH_VALUES / max(values_per_row, 1))))


def plain_column(column: pa.Array) -> pa.Array:
    """Without the extension type that Awkward wraps its columns in."""
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def is_list(column: pa.Array) -> bool:
    return isinstance(plain_column(column), pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def list_sizes(column: pa.Array) -> Any:
    """(rows,) lengths, with 0 for a null, or None if the column does not hold lists."""
    return pc.list_value_length(plain_column(column)).fill_null(0).to_numpy() if is_list(column) else None


def flat(column: pa.Array) -> pa.Array:
    """The entries of its lists, or its values."""
    return plain_column(plain_column(column).flatten() if is_list(column) else column)


def floats(column: pa.Array) -> np.ndarray:
    """As float64, with NaN for a null."""
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def as_lists(sizes: np.ndarray, values: Any) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.r_[0, sizes.cumsum(dtype=np.int64)], values)
