"""Columns of numbers in CSV or Parquet files."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.io.text import parse_text, plain_name

File = Path | zipfile.Path
Columns = dict[str, np.ndarray]

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", *PARQUET_SUFFIXES)
DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException, csv.Error, UnicodeError)


def read_table(file: File, types: Mapping[str, type], optional: Collection[str] = ()) -> Columns:
    """The columns named in `types`, each `int` (int64) or `float` (float64), with no value missing.

    Names match in any letter case. An `optional` column that the file lacks is left out.
    """
    arrow_types = {name: pa.int64() if kind is int else pa.float64() for name, kind in types.items()}
    with blame(file, *DAMAGE):
        names, table = read_arrow(file, arrow_types)
        if missing := [name for name in types if name not in names and name not in optional]:
            raise GyrotrackError(f"has no column {', '.join(missing)}; found {', '.join(names)[:200]}")
        if twice := [name for name in types if names.count(name) > 1]:
            raise GyrotrackError(f"has more than one column named {twice[0]}")
        if any(column.null_count for column in table.columns):
            table = table.filter(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))
        return {name: _numbers(name, table[name], arrow_types[name]) for name in table.column_names}


def read_arrow(file: File, types: Mapping[str, pa.DataType]) -> tuple[list[str], pa.Table]:
    """All of a file's column names, and a table of those in `types`, unchecked."""
    name = file.name.lower()
    if not name.endswith(PARQUET_SUFFIXES):
        data = file.read_bytes()
        return parse_text(gzip.decompress(data) if name.endswith(".gz") else data, types)
    with file.open("rb") as stream:
        parquet = pyarrow.parquet.ParquetFile(stream)
        spelt = parquet.schema_arrow.names
        table = parquet.read([column for column in spelt if plain_name(column) in types])
    return list(map(plain_name, spelt)), table.rename_columns(list(map(plain_name, table.column_names)))


def _numbers(name: str, column: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray:
    if column.null_count:
        raise GyrotrackError(f"{name} is empty in data row {column.is_null().to_numpy().argmax() + 1}")
    if kind == pa.int64() and pa.types.is_floating(column.type):
        values = column.to_numpy()
        if np.any(np.spacing(np.abs(values)) > 1):
            raise GyrotrackError(f"{name} holds ids as floats too large to be exact; store them as integers")
    with blame(f"column {name}", pa.ArrowException):
        return column.cast(kind).to_numpy()


def check_table_name(path: Path) -> None:
    """Refuse an output that cannot be a table, before any work is done."""
    if path.is_dir():
        raise GyrotrackError(f"{path}: is a folder; name a .csv, .csv.gz or .parquet file")
    if not path.name.lower().endswith((".csv", ".csv.gz", *PARQUET_SUFFIXES)):
        raise GyrotrackError(f"{path}: unknown output format; end the name with .csv, .csv.gz or .parquet")


@contextmanager
def table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that appends a mapping of columns. The file appears only if the block succeeds."""
    check_table_name(path)
    with atomic(path) as draft, draft.open("wb") as raw:
        name = path.name.lower()
        with gzip.GzipFile("", "wb", 1, raw, mtime=0) if name.endswith(".gz") else raw as stream:
            if name.endswith(PARQUET_SUFFIXES):
                writer = pyarrow.parquet.ParquetWriter(stream, schema, compression="zstd")
            else:
                header = io.StringIO()
                csv.writer(header, lineterminator="\n").writerow(schema.names)
                stream.write(header.getvalue().encode())
                options = pyarrow.csv.WriteOptions(include_header=False)
                writer = pyarrow.csv.CSVWriter(stream, schema, write_options=options)
            with writer:
                yield lambda columns: writer.write_table(
                    pa.table([columns[n] for n in schema.names], schema=schema)
                )


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    """Write all of `columns` at once, atomically."""
    with table_writer(path, pa.table(columns).schema) as append:
        append(columns)
