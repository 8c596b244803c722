"""Results as CSV, Parquet or a ROOT tree. A file appears under its name only when it is whole."""

import csv
import gzip
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError

Append = Callable[[Mapping[str, Any] | pa.Table], None]
Metadata = Callable[[], Mapping[str, str]]
_Write = Callable[[pa.Table], None]

CSV_SUFFIXES = (".csv", ".csv.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")
GZIP_LEVEL = 1  # the fastest
GROUP_ROWS = 1 << 16  # small events are gathered, since each row group or basket has a fixed cost
_FORMATS = ".csv, .csv.gz, .parquet or .root"


def is_csv(path: Path) -> bool:
    return path.name.lower().endswith(CSV_SUFFIXES)


def check_table_name(path: Path) -> None:
    """Refuse an output that cannot be a table, before any work is done."""
    if path.is_dir():
        raise GyrotrackError(f"{path}: is a folder; name a {_FORMATS} file")
    if not path.name.lower().endswith((*CSV_SUFFIXES, *PARQUET_SUFFIXES, ".root")):
        raise GyrotrackError(f"{path}: unknown output format; end the name with {_FORMATS}")


@contextmanager
def table_writer(path: Path, schema: pa.Schema, metadata: Metadata = dict) -> Iterator[Append]:
    """Yield a function that appends a mapping of columns. The file appears only if the block succeeds.

    `metadata` is called once all rows are written, for texts that a Parquet or ROOT file holds beside them.
    """
    check_table_name(path)
    name = path.name.lower()
    opened = _csv if is_csv(path) else _root if name.endswith(".root") else _parquet
    with (
        atomic(path) as draft,
        draft.open("w+b") as raw,
        gzip.GzipFile("", "wb", GZIP_LEVEL, raw, mtime=0) if name.endswith(".gz") else raw as stream,
        opened(stream, schema, metadata) as write,
        gathering(write, schema) as append,
    ):
        yield append


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    """Write all of `columns` at once, atomically."""
    table = pa.table(columns)
    with table_writer(path, table.schema) as append:
        append(table)


@contextmanager
def gathering(write: _Write, schema: pa.Schema, rows: int = GROUP_ROWS) -> Iterator[Append]:
    """Yield a function that takes columns, and passes them on to `write` once there are `rows` of them."""
    held: list[pa.Table] = []
    count = 0

    def append(columns: Mapping[str, Any] | pa.Table) -> None:
        nonlocal count
        held.append(pa.table([columns[name] for name in schema.names], schema=schema))
        count += len(held[-1])
        if count >= rows:
            write(pa.concat_tables(held))
            held.clear()
            count = 0

    yield append
    if count:
        write(pa.concat_tables(held))


@contextmanager
def _csv(stream: Any, schema: pa.Schema, metadata: Metadata) -> Iterator[_Write]:
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(schema.names)
    stream.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False)
    with pyarrow.csv.CSVWriter(stream, schema, write_options=options) as writer:
        yield writer.write_table


@contextmanager
def _parquet(stream: Any, schema: pa.Schema, metadata: Metadata) -> Iterator[_Write]:
    # Ids and scores gain nothing from a dictionary. Lists of coordinates hardly shrink, and nothing filters on them.
    options: dict[str, Any] = {"compression": "zstd", "use_dictionary": False}
    if pa.list_(pa.float32()) in schema.types:
        options |= {"compression": "none", "write_statistics": False}
    with pyarrow.parquet.ParquetWriter(stream, schema, **options) as writer:
        yield writer.write_table
        writer.add_key_value_metadata(dict(metadata()))


@contextmanager
def _root(stream: Any, schema: pa.Schema, metadata: Metadata) -> Iterator[_Write]:
    """A TTree, which every version of ROOT reads."""
    import uproot

    def arrays(table: pa.Table) -> dict[str, Any]:
        return {name: table[name].to_numpy() for name in schema.names}

    with uproot.recreate(stream) as root:
        tree = root.mktree(
            "tree", {name: array.dtype for name, array in arrays(schema.empty_table()).items()}
        )
        yield lambda table: tree.extend(arrays(table))
        for key, text in metadata().items():
            root[key] = text
