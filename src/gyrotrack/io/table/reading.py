"""The one way to a table in any format, and its columns as checked NumPy arrays."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import DAMAGE, File, is_archive, members
from gyrotrack.io.formats.npy import open_numpy
from gyrotrack.io.formats.parquet import open_parquet
from gyrotrack.io.formats.text import open_text
from gyrotrack.io.names import AS_GIVEN, Names, plain_name
from gyrotrack.io.table.columns import (
    NO_SHORT_ID,
    flat,
    floats,
    is_list,
    is_missing,
    list_sizes,
    whole_numbers,
)
from gyrotrack.io.table.limits import check_points
from gyrotrack.io.table.source import Table, in_our_units, listing, under_our_names
from gyrotrack.io.table.writers import PARQUET_SUFFIXES

Columns = dict[str, np.ndarray]
Kind = type | Callable[[pa.Array], np.ndarray]  # int, float, or what makes numbers of labels

TEXT_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz")
ROOT_SUFFIXES = (".root",)
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
NUMPY_SUFFIXES = (".npy", ".npz")
BATCH_ROWS = 1 << 20  # 8 MB a column, and the hits of several events at pile-up 200
_GRID_ATTEMPT = re.compile(r"(?<=\.root)\.\d+$")  # ATLAS's grid jobs name their files like a.root.1
_ARROW_TYPES: dict[Kind, pa.DataType] = {int: pa.int64(), float: pa.float64()}


class Rows(NamedTuple):
    """A batch. With `sizes` (rows,), `columns` hold lists of those lengths end to end, and the rest are `per_row`."""

    columns: Columns
    sizes: np.ndarray | None
    per_row: Columns

    def points(self) -> Columns:
        """Every column with a value for each point."""
        if self.sizes is None:
            return self.columns
        return self.columns | {name: np.repeat(column, self.sizes) for name, column in self.per_row.items()}


def has_suffix(file: File, suffixes: tuple[str, ...]) -> bool:
    return _GRID_ATTEMPT.sub("", file.name.lower()).endswith(suffixes)


def _open_root(file: File, names: Names) -> Table:
    from gyrotrack.io.formats.root import open_root  # uproot is slow to import, as is h5py

    return open_root(file, (names.tree or "").partition(":")[0])


def _open_hdf5(file: File, names: Names) -> Table:
    from gyrotrack.io.formats.hdf5 import open_hdf5

    return open_hdf5(file, names.tree)


# Every format but text, by its suffixes.
OPENERS: dict[tuple[str, ...], Callable[[File, Names], Table]] = {
    PARQUET_SUFFIXES: lambda file, names: open_parquet(file),
    ROOT_SUFFIXES: _open_root,
    HDF5_SUFFIXES: _open_hdf5,
    NUMPY_SUFFIXES: lambda file, names: open_numpy(file),
}
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *(suffix for suffixes in OPENERS for suffix in suffixes))


def open_table(file: File, wanted: Iterable[str] = (), names: Names = AS_GIVEN) -> Table:
    """By its suffix; any other than ours is text, whose header `wanted` helps to find. Errors do not name the file."""
    for suffixes, opener in OPENERS.items():
        if has_suffix(file, suffixes):
            return opener(file, names)
    if is_archive(file):
        raise GyrotrackError(f"is an archive of {len(members(file))} files, where one table is expected")
    return open_text(file, set(map(plain_name, (*wanted, *names.columns.values()))))


def check_tree(names: Names, files: Collection[File]) -> None:
    """Refuse the name of a tree unless one of the `files` that are read together can have trees."""
    if names.tree and not any(has_suffix(file, ROOT_SUFFIXES + HDF5_SUFFIXES) for file in files):
        raise GyrotrackError(f"the tree {names.tree} is asked for, but only ROOT and HDF5 files have trees")


def read_table(
    file: File, types: Mapping[str, Kind], optional: Collection[str] = (), names: Names = AS_GIVEN
) -> Columns:
    """All of the columns named in `types`, each `int` (int64) or `float` (float64), with no value missing.

    Names match in any letter case. An `optional` column that the file lacks is left out.
    """
    with error_context(file, *DAMAGE):
        table = under_our_names(open_table(file, types, names), types, names)
        return read_whole(in_our_units(table, names), types, optional)


def read_whole(table: Table, types: Mapping[str, Kind], optional: Collection[str] = ()) -> Columns:
    """`read_table`, for one that is open."""
    types = present(table, types, optional)
    return joined([rows.points() for rows in read_rows(table, types)], types)


def present(table: Table, types: Mapping[str, Kind], optional: Collection[str]) -> dict[str, Kind]:
    """Those of `types` that the table has. Only the `optional` may be absent."""
    if missing := [name for name in types if not table.has(name) and name not in optional]:
        raise GyrotrackError(f"has no column {', '.join(missing)}; found {listing(table.columns)}")
    return {name: kind for name, kind in types.items() if table.has(name)}


def joined(parts: list[Columns], types: Mapping[str, Kind]) -> Columns:
    """The rows of all `parts`, of which there may be none."""
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return {name: np.empty(0, np.float64 if kind is float else np.int64) for name, kind in types.items()}
    return {name: np.concatenate([part[name] for part in parts]) for name in types}


def read_rows(
    table: Table, types: Mapping[str, Kind], finite: bool = False, may_be_missing: Collection[str] = ()
) -> Iterator[Rows]:
    """Batches of checked columns. A missing value is refused, but not in those that `may_be_missing`."""
    if not types:
        return
    arrow_types = {name: _ARROW_TYPES.get(kind, pa.string()) for name, kind in types.items()}
    rows_before = 0
    for batch in table.read(arrow_types, BATCH_ROWS):
        lists = [name for name in types if is_list(batch[name])]
        sizes = _common_sizes(batch, lists, rows_before) if lists else None
        columns = {}
        for name, kind in types.items():
            place = _Place(rows_before, sizes if name in lists else None)
            if name in may_be_missing:
                with error_context(f"column {name}", pa.ArrowException):
                    columns[name] = (floats if kind is float else kind)(flat(batch[name]))
            else:
                columns[name] = _numbers(name, flat(batch[name]), kind, finite, place)
        per_row = {name: columns.pop(name) for name in types if lists and name not in lists}
        yield Rows(columns, sizes, per_row)
        rows_before += len(batch)


class _Place(NamedTuple):
    """Where a column's entries lie in their file, for messages."""

    rows_before: int
    sizes: np.ndarray | None

    def of_first(self, bad: np.ndarray) -> str:
        row = bad.argmax()
        if self.sizes is not None:
            row = np.searchsorted(self.sizes.cumsum(), row, "right")
        return f"in data row {self.rows_before + row + 1}"


def _common_sizes(batch: pa.RecordBatch, lists: list[str], rows_before: int) -> np.ndarray:
    sizes = list_sizes(batch[lists[0]])
    check_points(sizes.max(initial=0))
    for name in lists[1:]:
        if np.any(uneven := list_sizes(batch[name]) != sizes):
            where = _Place(rows_before, None).of_first(uneven)
            raise GyrotrackError(f"{name} and {lists[0]} differ in length {where}")
    return sizes


def _numbers(name: str, column: pa.Array, kind: Kind, finite: bool, place: _Place) -> np.ndarray:
    if column.null_count:
        advice = "; noise needs a label too" if kind not in _ARROW_TYPES or name == "particle_id" else ""
        raise GyrotrackError(f"{name} is empty {place.of_first(is_missing(column))}{advice}")
    with error_context(f"column {name}", pa.ArrowException):
        if kind is int:
            ids = whole_numbers(column)
            return np.where(ids == NO_SHORT_ID, -1, ids) if name == "particle_id" else ids
        if kind is not float:
            return kind(column)
        values = floats(column)
    if finite and np.any(bad := ~np.isfinite(values)):
        raise GyrotrackError(f"{name} is {values[bad.argmax()]} {place.of_first(bad)}; it must be finite")
    return values
