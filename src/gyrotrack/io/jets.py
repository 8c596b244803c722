"""Jets under JetClass's branch names, a batch at a time, from files of any format or from memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.processes import ahead
from gyrotrack.io.discovery import files_below
from gyrotrack.io.formats.archives import is_archive, stamp
from gyrotrack.io.jet_layouts import HEADER, as_jetclass
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table.limits import check_particles
from gyrotrack.io.table.memory import memory_table
from gyrotrack.io.table.reading import DAMAGE, TABLE_SUFFIXES, TEXT_SUFFIXES, File, open_table
from gyrotrack.io.table.source import Table, plain_column

BATCH_JETS = 4096  # about 8 MB of particles, which stays in the processor's cache
_DAMAGE = (*DAMAGE, ValueError)


@dataclass(frozen=True)
class Jets:
    """Jet i is the columns offsets[i]:offsets[i + 1] of `values` (branches, particles). NaN is missing."""

    values: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True)
class JetSource:
    """A file or an array of jets. `stamp` changes when a file does; `read` yields the columns asked of it."""

    name: str
    columns: Sequence[str]
    jets: int
    stamp: object
    read: Callable[[list[str]], Iterator[pa.RecordBatch]]

    def require(self, columns: Sequence[str], advice: str) -> None:
        if missing := [name for name in columns if name not in self.columns]:
            raise GyrotrackError(f"{self.name}: has no branch {', '.join(missing)}; {advice}")

    def batches(self, columns: Sequence[str], parse: Callable[[pa.RecordBatch], Any]) -> Iterator[Any]:
        """`parse` of each batch, in order, made one ahead on another thread. Errors name this source."""
        with error_context(self.name, *_DAMAGE):
            yield from ahead(map(parse, self.read(list(columns))))


def jet_sources(data: Any, names: Names = AS_GIVEN) -> list[JetSource]:
    """From files, folders and archives (each in name order), or from memory. Sources are returned as they are."""
    if isinstance(data, list | tuple) and data and all(isinstance(item, JetSource) for item in data):
        return list(data)
    if paths := paths_in(data):
        return [jet_source(file, names) for file in jet_files(paths)]
    with error_context("jets", *_DAMAGE):
        return [_source("jets", as_jetclass(memory_table(data), names), None)]


def paths_in(data: Any) -> list[Path]:
    """Empty, unless `data` is a path or a list of them."""
    paths = data if isinstance(data, list | tuple) else [data]
    return list(map(Path, paths)) if all(isinstance(path, str | os.PathLike) for path in paths) else []


def jet_files(inputs: Iterable[Path], outputs: Sequence[Path] = ()) -> list[File]:
    """A folder's text files count only if it has no other tables, since scores and notes often lie beside jets."""

    def choose(files: list[File]) -> list[File]:
        tables = [file for file in files if file.name.lower().endswith(TABLE_SUFFIXES)]
        return [file for file in tables if not file.name.lower().endswith(TEXT_SUFFIXES)] or tables

    return files_below(inputs, choose, ".root or .parquet files, or other tables", outputs)


def jet_source(file: File, names: Names = AS_GIVEN) -> JetSource:
    with error_context(file, *_DAMAGE):
        if not is_archive(file) and not file.name.lower().endswith(TABLE_SUFFIXES):
            raise GyrotrackError(
                f"is not a {', '.join(TABLE_SUFFIXES)} file, or a folder, .zip or .tar of them"
            )
        table = as_jetclass(open_table(file, HEADER, names), names)
        return _source(str(file), table, (*stamp(file), *[repr(names)] * (names != AS_GIVEN)))


def _source(name: str, table: Table, version: object) -> JetSource:
    def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
        return table.read(dict.fromkeys(columns, pa.float64()), BATCH_JETS)

    return JetSource(name, table.columns, table.rows or 0, version, read)


def particles_of(batch: pa.RecordBatch, branches: Sequence[str]) -> Jets:
    """The jagged `branches` as float32. A jet whose list is null or empty in some of them has NaN there."""
    lists = [plain_column(batch[name]) for name in branches]
    for name, column in zip(branches, lists, strict=True):
        if not hasattr(column.type, "value_type") or pa.types.is_nested(column.type.value_type):
            raise GyrotrackError(
                f"{name} is {column.type}, where a list of numbers for each jet is expected, or a jet_id column"
            )
    lengths = np.array([_lengths(column) for column in lists], np.int64)
    sizes = lengths.max(0)
    check_particles(sizes.max(initial=0))
    values = np.empty((len(branches), sizes.sum()), np.float32)
    for name, column, length, row in zip(branches, lists, lengths, values, strict=True):
        flat = _entries(column)
        if len(flat) == len(row):
            row[:] = flat
        elif (uneven := (length > 0) & (length < sizes)).any():
            jet = uneven.argmax()
            raise GyrotrackError(f"{name} has {length[jet]} values in a jet of {sizes[jet]} particles")
        else:
            row[:] = np.nan
            row[np.repeat(length > 0, sizes)] = flat
    return Jets(values, np.r_[0, sizes.cumsum()])


def _lengths(lists: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(lists)
    return (lengths.fill_null(0) if lengths.null_count else lengths).to_numpy()


def _entries(lists: pa.Array) -> np.ndarray:
    """Integers and flags are left for the copy that follows to convert, which saves a pass."""
    flat = plain_column(lists.flatten())
    plain = not flat.null_count and (
        pa.types.is_integer(flat.type) or flat.type in (pa.float32(), pa.bool_())
    )
    return (flat if plain else flat.cast(pa.float32(), safe=False)).to_numpy(zero_copy_only=False)
