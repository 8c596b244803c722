"""Jets under JetClass's branch names, a batch at a time, from files of any format or from memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.processes import ahead
from gyrotrack.io.discovery import Paths, files_below
from gyrotrack.io.formats.archives import DAMAGE, File, fingerprint, is_archive
from gyrotrack.io.jet_layouts import HEADER, as_jetclass
from gyrotrack.io.names import AS_GIVEN, Names, require_names
from gyrotrack.io.table.columns import flat, is_list, list_sizes, plain_column
from gyrotrack.io.table.limits import check_particles
from gyrotrack.io.table.memory import memory_table
from gyrotrack.io.table.reading import TABLE_SUFFIXES, TEXT_SUFFIXES, check_tree, has_suffix, open_table
from gyrotrack.io.table.source import Table

BATCH_JETS = 4096  # about 8 MB of particles, which stays in the processor's cache
IN_MEMORY = "jets"  # what messages call a source that is no file
_BAD_JETS = (*DAMAGE, ValueError)


@dataclass(frozen=True)
class Jets:
    """Jet i is the columns offsets[i]:offsets[i + 1] of `values` (branches, particles). NaN is missing."""

    values: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True)
class JetSource:
    """A `file` or an array of jets. `read` yields the columns asked of it.

    `fingerprint` changes when the file does, or the way in which it is read. For an array both are None.
    """

    name: str
    columns: Sequence[str]
    jets: int
    fingerprint: object
    read: Callable[[list[str]], Iterator[pa.RecordBatch]]
    file: File | None = None

    def require(self, columns: Sequence[str], advice: str) -> None:
        if missing := [name for name in columns if name not in self.columns]:
            raise GyrotrackError(f"{self.name}: has no branch {', '.join(missing)}; {advice}")

    def batches(self, columns: Sequence[str], parse: Callable[[pa.RecordBatch], Any]) -> Iterator[Any]:
        """`parse` of each batch, in order, made one ahead on another thread. Errors name this source."""
        with error_context(self.name, *_BAD_JETS):
            yield from ahead(map(parse, self.read(list(columns))))


def jet_sources(
    data: Any, names: Names = AS_GIVEN, extra: Sequence[str] = (), counted: bool = True
) -> list[JetSource]:
    """From files, folders and archives (each in name order), or from memory. Sources are returned as they are.

    `extra` are the columns that will be read beside JetClass's. `names` may speak of no others.
    Where jets are `counted`, as in a training or a score, a copy of a file is refused.
    """
    require_names(names)
    if isinstance(data, Iterator):  # such as Path.glob's
        data = list(data)
    if isinstance(data, list | tuple) and data and all(isinstance(item, JetSource) for item in data):
        return list(data)
    if paths := paths_in(data):
        return [jet_source(file, names, extra) for file in jet_files(paths, counted=counted)]
    with error_context(IN_MEMORY, *_BAD_JETS):
        check_tree(names, [])
        return [_source(as_jetclass(memory_table(data), names, extra), None, None)]


def paths_in(data: Any) -> list[Path]:
    """Empty, unless `data` is a path or a list of them."""
    paths = data if isinstance(data, list | tuple) else [data]
    return list(map(Path, paths)) if all(isinstance(path, str | os.PathLike) for path in paths) else []


def jet_files(inputs: Paths, outputs: Sequence[Path] = (), counted: bool = True) -> list[File]:
    """A folder's text files count only if it has no other tables, since notes often lie beside jets."""

    def choose(files: list[File]) -> list[File]:
        tables = [file for file in files if has_suffix(file, TABLE_SUFFIXES)]
        return [file for file in tables if not has_suffix(file, TEXT_SUFFIXES)] or tables

    return files_below(inputs, choose, ".root or .parquet files, or other tables", outputs, counted=counted)


def jet_source(file: File, names: Names = AS_GIVEN, extra: Sequence[str] = ()) -> JetSource:
    require_names(names)
    with error_context(file, *_BAD_JETS):
        if not is_archive(file) and not has_suffix(file, TABLE_SUFFIXES):
            raise GyrotrackError(
                f"is not a {', '.join(TABLE_SUFFIXES)} file, or a folder, .zip or .tar of them"
            )
        check_tree(names, [file])
        table = as_jetclass(open_table(file, (*HEADER, *extra), names), names, extra)
        return _source(table, file, (*fingerprint(file), repr(names)))


def _source(table: Table, file: File | None, version: object) -> JetSource:
    def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
        return table.read(dict.fromkeys(columns, pa.float64()), BATCH_JETS)

    return JetSource(str(file or IN_MEMORY), table.columns, table.rows or 0, version, read, file)


def particles_of(batch: pa.RecordBatch, branches: Sequence[str]) -> Jets:
    """The jagged `branches` as float32. A jet whose list is null or empty in some of them has NaN there."""
    lists = [plain_column(batch[name]) for name in branches]
    for name, column in zip(branches, lists, strict=True):
        if not is_list(column) or pa.types.is_nested(column.type.value_type):
            raise GyrotrackError(
                f"{name} is {column.type}, where a list of numbers for each jet is expected, or a jet_id column"
            )
    lengths = np.array(list(map(list_sizes, lists)), np.int64)
    sizes = lengths.max(0)
    check_particles(sizes.max(initial=0))
    values = np.empty((len(branches), sizes.sum()), np.float32)
    for name, column, length, row in zip(branches, lists, lengths, values, strict=True):
        entries = _entries(column)
        if len(entries) == len(row):
            row[:] = entries
        elif np.any(uneven := (length > 0) & (length < sizes)):
            jet = uneven.argmax()
            raise GyrotrackError(f"{name} has {length[jet]} values in a jet of {sizes[jet]} particles")
        else:
            row[:] = np.nan
            row[np.repeat(length > 0, sizes)] = entries
    return Jets(values, np.r_[0, sizes.cumsum()])


def _entries(lists: pa.Array) -> np.ndarray:
    """Integers and flags are left for the copy that follows to convert, which saves a pass."""
    entries = flat(lists)
    copyable = pa.types.is_integer(entries.type) or entries.type in (pa.float32(), pa.bool_())
    if entries.null_count or not copyable:
        entries = entries.cast(pa.float32(), safe=False)
    return entries.to_numpy(zero_copy_only=False)
