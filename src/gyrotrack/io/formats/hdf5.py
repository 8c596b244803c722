"""HDF5: a group of arrays, one array of records, or a frame in either of pandas' formats. Nothing is unpickled."""

import pickletools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  It registers Blosc, with which pandas packed the top-tagging files.
import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import File, packed_size, seekable
from gyrotrack.io.formats.arrays import PICKLED, Stored, array_table
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, listing

_LITERALS = re.compile(r"(SHORT_)?(BIN)?(STRING|UNICODE)|(BIN)?INT\d?|LONG")


def open_hdf5(file: File, name: str | None) -> Table:
    """The group or array at the path `name`, or else the only group that has arrays."""
    with _opened(file) as root:
        groups = _groups(root)
        chosen = "/" + name.strip("/") if name else next(iter(groups)) if len(groups) == 1 else ""
        arrays = {dataset.name: dataset for group in groups.values() for dataset in group}
        if chosen not in groups and chosen not in arrays:
            raise GyrotrackError(f"choose one of its groups with --tree: {listing(groups)}")
        datasets = {_last(d): d for d in groups.get(chosen) or [arrays[chosen]]}
        stored = {
            key: Stored(d.shape or (), d.dtype, partial(_blocks, file, d.name), _labels(d))
            for key, d in datasets.items()
            if "pandas_type" not in d.parent.attrs or re.fullmatch(r"table|block\d+_values", key)
        }
    return array_table(stored, packed_size(file))


@contextmanager
def _opened(file: File) -> Iterator[h5py.File]:
    with (
        seekable(file) as stream,
        error_context("HDF5", OSError, KeyError, RuntimeError, TypeError),
        h5py.File(stream, "r", locking="best-effort") as root,
    ):
        yield root


def _last(node: Any) -> str:
    return node.name.rpartition("/")[2]


def _groups(root: h5py.File) -> dict[str, list[h5py.Dataset]]:
    """Without pandas' indices and categories, and without arrays whose data lies in other files."""
    groups: dict[str, list[h5py.Dataset]] = {}

    def visit(path: str, node: Any) -> None:
        own = isinstance(node, h5py.Dataset) and node.shape and not (node.external or node.is_virtual)
        if own and not re.search(r"(^|/)(_i_table|meta)/", path):
            groups.setdefault(node.parent.name, []).append(node)

    root.visititems(visit)
    return groups


def _labels(dataset: h5py.Dataset) -> dict[str, list[str]]:
    """The names of the columns in one of pandas' blocks."""
    if "pandas_type" not in dataset.parent.attrs:
        return {}
    if not dataset.dtype.names:
        items = dataset.parent[_last(dataset).replace("_values", "_items")]
        labels = {"": [item.decode() if isinstance(item, bytes) else str(item) for item in items[:100_000]]}
    else:
        # These lists are pickles. Listing a pickle's literals runs none of it.
        with error_context("its column names are damaged", ValueError):
            labels = {
                field: [
                    str(value)
                    for code, value, _ in pickletools.genops(bytes(dataset.attrs[f"{field}_kind"]))
                    if _LITERALS.fullmatch(code.name)
                ]
                for field in dataset.dtype.names
                if field.startswith("values_block_")
            }
    for field, names in labels.items():
        kind = dataset.dtype[field] if field else dataset.dtype
        if not kind.hasobject and len(names) != prod((*dataset.shape[1:], *kind.shape)):
            raise GyrotrackError("its column names are not plain text")
    return labels


def _blocks(file: File, path: str, rows: int) -> Iterator[np.ndarray]:
    with _opened(file) as root:
        dataset = root[path]
        if "PSEUDOATOM" in dataset.attrs:
            raise GyrotrackError(f"{path} {PICKLED}")
        chunk = dataset.chunks or (1,)
        check_unpacked(prod(chunk) * dataset.dtype.itemsize, packed_size(file))
        span = rows * -(-chunk[0] // rows)  # no chunk is then unpacked more than twice
        for start in range(0, len(dataset), span):
            block = _rows(dataset, start, min(span, len(dataset) - start))
            yield from (block[i : i + rows] for i in range(0, len(block), rows))


def _rows(dataset: h5py.Dataset, start: int, count: int) -> np.ndarray:
    """As stored where that is NumPy's layout too: h5py cannot convert PyTables' booleans, and is slow on records."""
    kind = dataset.id.get_type()
    as_stored = kind.get_class() in (h5py.h5t.BITFIELD, h5py.h5t.COMPOUND)
    if not as_stored or dataset.dtype.hasobject or kind.get_size() != dataset.dtype.itemsize:
        return dataset[start : start + count]
    block, space = np.empty((count, *dataset.shape[1:]), dataset.dtype), dataset.id.get_space()
    space.select_hyperslab((start, *[0] * (block.ndim - 1)), block.shape)
    dataset.id.read(h5py.h5s.create_simple(block.shape), space, block, kind)
    return block
