"""The one way to a table in any format, and its columns as checked NumPy arrays."""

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
from gyrotrack.io.table.limits import check_points
from gyrotrack.io.table.source import Table, flat, in_our_units, is_list, list_sizes, listing, named
from gyrotrack.io.table.writers import PARQUET_SUFFIXES, check_table_name, table_writer, write_table

__all__ = ["DAMAGE", "PARQUET_SUFFIXES", "File", "check_table_name", "table_writer", "write_table"]

Columns = dict[str, np.ndarray]
Kind = type | Callable[[pa.Array], np.ndarray]  # int, float, or what makes numbers of labels

TEXT_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz")
HDF5_SUFFIXES, NUMPY_SUFFIXES = (".h5", ".hdf5", ".hdf"), (".npy", ".npz")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, ".root", *HDF5_SUFFIXES, *NUMPY_SUFFIXES)
BATCH_ROWS = 1 << 20
_ARROW: dict[Kind, pa.DataType] = {int: pa.int64(), float: pa.float64()}
_NO_ID = 2**64 - 1  # what ACTS writes for none


class Rows(NamedTuple):
    """A batch. With `sizes` (rows,), `columns` hold lists of those lengths end to end, and the rest are `per_row`."""

    columns: Columns
    sizes: np.ndarray | None
    per_row: Columns

    def points(self) -> Columns:
        """Every column with a value for each point."""
        return self.columns | {name: np.repeat(c, self.sizes) for name, c in self.per_row.items()}  # type: ignore[arg-type]


def open_table(file: File, wanted: Iterable[str] = (), names: Names = AS_GIVEN) -> Table:
    """By its suffix; any other than ours is text, whose header `wanted` helps to find. Errors do not name the file."""
    name = file.name.lower()
    if name.endswith(PARQUET_SUFFIXES):
        return open_parquet(file)
    if name.endswith(NUMPY_SUFFIXES):
        return open_numpy(file)
    if name.endswith(".root"):
        from gyrotrack.io.formats.root import open_root

        return open_root(file, names.tree)
    if name.endswith(HDF5_SUFFIXES):
        from gyrotrack.io.formats.hdf5 import open_hdf5

        return open_hdf5(file, names.tree)
    if is_archive(file):
        raise GyrotrackError(f"is an archive of {len(members(file))} files, where one table is expected")
    return open_text(file, set(map(plain_name, (*wanted, *names.columns.values()))))


def read_table(
    file: File, types: Mapping[str, Kind], optional: Collection[str] = (), names: Names = AS_GIVEN
) -> Columns:
    """All of the columns named in `types`, each `int` (int64) or `float` (float64), with no value missing.

    Names match in any letter case. An `optional` column that the file lacks is left out.
    """
    with error_context(file, *DAMAGE):
        table = in_our_units(named(open_table(file, types, names), types, names), names)
        types = present(table, types, optional)
        return joined([rows.points() for rows in read_rows(table, types)], types)


def present(table: Table, types: Mapping[str, Kind], optional: Collection[str]) -> dict[str, Kind]:
    """Those of `types` that the table has. Only the `optional` may be absent."""
    if missing := [name for name in types if name not in table.columns and name not in optional]:
        raise GyrotrackError(f"has no column {', '.join(missing)}; found {listing(table.columns)}")
    return {name: kind for name, kind in types.items() if name in table.columns}


def joined(parts: list[Columns], types: Mapping[str, Kind]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    empty = {name: np.empty(0, np.float64 if kind is float else np.int64) for name, kind in types.items()}
    return {name: np.concatenate([empty[name], *(part[name] for part in parts)]) for name in types}


def read_rows(table: Table, types: Mapping[str, Kind], finite: bool = False) -> Iterator[Rows]:
    """Rows that are empty in all of the columns are left out."""
    done = 0
    for batch in (
        table.read({n: _ARROW.get(k, pa.string()) for n, k in types.items()}, BATCH_ROWS) if types else ()
    ):
        lists = [name for name in types if is_list(batch[name])]
        if not lists:
            batch = without_empty_rows(batch)
        sizes = list_sizes(batch[lists[0]]) if lists else None
        for name in lists:
            check_points((own := list_sizes(batch[name])).max(initial=0))
            if (uneven := own != sizes).any():
                raise GyrotrackError(
                    f"{name} and {lists[0]} differ in length in data row {done + uneven.argmax() + 1}"
                )
        columns = {
            name: _numbers(name, flat(batch[name]), kind, finite, done, sizes if name in lists else None)
            for name, kind in types.items()
        }
        per_row = {name: columns.pop(name) for name in types if lists and name not in lists}
        yield Rows(columns, sizes, per_row)
        done += len(batch)


def without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(np.any([column.is_valid().to_numpy(False) for column in batch.columns], axis=0))


def _numbers(
    name: str, column: pa.Array, kind: Kind, finite: bool, done: int, sizes: np.ndarray | None
) -> np.ndarray:
    def row(bad: np.ndarray) -> str:
        index = bad.argmax() if sizes is None else np.searchsorted(sizes.cumsum(), bad.argmax(), "right")
        return f"in data row {done + index + 1}"

    if column.null_count:
        advice = "" if kind in _ARROW else "; noise needs a label too"
        raise GyrotrackError(f"{name} is empty {row(column.is_null().to_numpy(False))}{advice}")
    with error_context(f"column {name}", pa.ArrowException):
        if kind is int:
            return whole_numbers(column)
        values = column.cast(pa.float64(), safe=False).to_numpy() if kind is float else kind(column)
    if finite and (bad := ~np.isfinite(values)).any():
        raise GyrotrackError(f"{name} is {values[bad.argmax()]} {row(bad)}; it must be finite")
    return values


def whole_numbers(column: pa.Array) -> np.ndarray:
    """As int64. No id passes through a float, and one that has been through one is refused unless it is exact."""
    if pa.types.is_floating(column.type) and np.any(np.spacing(np.abs(column.to_numpy())) > 1):
        raise GyrotrackError("holds ids as floats too large to be exact; store them as integers")
    if column.type == pa.uint64():
        values = column.to_numpy()
        if np.all((values < 2**63) | (values == _NO_ID)):
            return values.view(np.int64)
    return column.cast(pa.int64()).to_numpy()
