"""Jets under JetClass's branch names, a batch at a time, from ROOT or Parquet files or from memory."""

import os
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.io.tables import DAMAGE, PARQUET_SUFFIXES

BATCH_JETS = 4096  # about 8 MB of particles, which stays in the processor's cache
ROOT_READ_JETS = 8 * BATCH_JETS  # uproot has a high cost per read
SUFFIXES = (".root", *PARQUET_SUFFIXES)
_ARCHIVES = (".zip", ".tar")
_DAMAGE = (*DAMAGE, tarfile.TarError, ValueError, struct.error)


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
        parsed = map(parse, self.read(list(columns)))
        with blame(self.name, *_DAMAGE), ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, parsed, None)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, parsed, None)
                yield batch


def jet_sources(data: Any) -> list[JetSource]:
    """From files, folders and archives (each in name order), or an Awkward array or Arrow table."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if not (
        isinstance(paths, list | tuple) and paths and all(isinstance(p, str | os.PathLike) for p in paths)
    ):
        return [_in_memory(data)]
    sources = []
    for path in map(Path, paths):
        if not path.exists():
            raise GyrotrackError(f"{path}: no such file or folder")
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        if path.is_dir():
            files = [f for f in files if f.is_file() and _wanted(f.relative_to(path), SUFFIXES + _ARCHIVES)]
        found = [_in_file(file, member) for file in files for member in _members(file)]
        if not found:
            raise GyrotrackError(f"{path}: holds no .root or .parquet files")
        sources += found
    return sources


def _wanted(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.suffix.lower() in suffixes and not any(part.startswith(".") for part in path.parts)


def _members(file: Path) -> Sequence[str]:
    """The jet files in an archive, or "" for a file that is one itself."""
    suffix = file.suffix.lower()
    if suffix in SUFFIXES:
        return [""]
    if suffix not in _ARCHIVES:
        raise GyrotrackError(f"{file}: is not a .root or .parquet file, or a folder, .zip or .tar of them")
    with (
        blame(file, *_DAMAGE),
        zipfile.ZipFile(file) if suffix == ".zip" else tarfile.open(file, "r:") as archive,
    ):
        names = (
            archive.namelist()
            if isinstance(archive, zipfile.ZipFile)
            else [m.name for m in archive if m.isfile()]
        )
    return sorted(name for name in names if _wanted(Path(name), SUFFIXES))


@contextmanager
def _opened(file: Path, member: str) -> Iterator[Path | IO[bytes] | None]:
    if not member:
        yield file
    elif file.suffix.lower() == ".zip":
        with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
            yield stream
    else:
        with tarfile.open(file, "r:") as tar:
            yield tar.extractfile(member)


@contextmanager
def _tree(stream: Any) -> Iterator[Any]:
    """The TTree or RNTuple named `tree`, or the file's only one."""
    import uproot

    with (
        blame("unreadable ROOT file", uproot.DeserializationError),
        uproot.open({stream: None}, array_cache=None) as root,
    ):
        names = root.keys(cycle=False, filter_classname=["TTree", "ROOT::RNTuple"])
        if "tree" not in names and len(names) != 1:
            raise GyrotrackError(
                f"expected one tree, or one named 'tree'; found {', '.join(names) or 'none'}"
            )
        yield root["tree" if "tree" in names else names[0]]


def _in_file(file: Path, member: str) -> JetSource:
    name, is_root = str(file / member), (member or file.name).lower().endswith(".root")

    def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
        with _opened(file, member) as stream:
            if not is_root:
                with pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False) as parquet:
                    yield from parquet.iter_batches(BATCH_JETS, columns=columns)
                return
            with _tree(stream) as tree:
                for start in range(0, tree.num_entries, ROOT_READ_JETS):
                    part = tree.arrays(
                        filter_name=columns, entry_start=start, entry_stop=start + ROOT_READ_JETS
                    )
                    yield from _in_memory(part).read(columns)

    with blame(name, *_DAMAGE), _opened(file, member) as stream:
        if is_root:
            with _tree(stream) as tree:
                columns, jets = tree.keys(recursive=False), tree.num_entries
        else:
            with pq.ParquetFile(stream) as parquet:
                columns, jets = parquet.schema_arrow.names, parquet.metadata.num_rows
    status = file.stat()
    return JetSource(
        name, columns, jets, (str(file.resolve() / member), status.st_size, status.st_mtime_ns), read
    )


def _in_memory(data: Any) -> JetSource:
    if isinstance(data, pa.Table):
        return JetSource(
            "jets", data.column_names, len(data), None, lambda c: iter(data.select(c).to_batches(BATCH_JETS))
        )
    import awkward as ak

    if not isinstance(data, ak.Array | Mapping):
        raise GyrotrackError(
            f"expected files or an Awkward array with JetClass's branches, not {type(data).__name__}"
        )
    with blame("jets", ValueError):
        array = ak.Array(data)

    def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
        return iter(
            pa.table({c: ak.to_arrow(array[c], extensionarray=False) for c in columns}).to_batches(BATCH_JETS)
        )

    return JetSource("jets", array.fields, len(array), None, read)


def particles_of(batch: pa.RecordBatch, branches: Sequence[str]) -> Jets:
    """The jagged `branches` as float32. A jet whose list is null or empty in some of them has NaN there."""
    lists = [plain_column(batch[name]) for name in branches]
    for name, column in zip(branches, lists, strict=True):
        if not hasattr(column.type, "value_type") or pa.types.is_nested(column.type.value_type):
            raise GyrotrackError(f"{name} is {column.type}, where a list of numbers for each jet is expected")
    lengths = np.array([pc.list_value_length(column).fill_null(0).to_numpy() for column in lists], np.int64)
    sizes = lengths.max(0)
    values = np.empty((len(branches), sizes.sum()), np.float32)
    for name, column, length, row in zip(branches, lists, lengths, values, strict=True):
        flat = plain_column(column.flatten()).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        if len(flat) == len(row):
            row[:] = flat
        elif (uneven := (length > 0) & (length < sizes)).any():
            jet = uneven.argmax()
            raise GyrotrackError(f"{name} has {length[jet]} values in a jet of {sizes[jet]} particles")
        else:
            row[:] = np.nan
            row[np.repeat(length > 0, sizes)] = flat
    return Jets(values, np.r_[0, sizes.cumsum()])


def plain_column(column: pa.Array) -> pa.Array:
    """Without the extension type that Awkward wraps its columns in."""
    return column.storage if isinstance(column, pa.ExtensionArray) else column
