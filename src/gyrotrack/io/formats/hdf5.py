"""HDF5: a group of arrays, one array of records, or a frame in either of pandas' formats. Nothing is unpickled."""

import pickletools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import ceil, prod
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  It registers Blosc, with which pandas packed the top-tagging files.
import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import File, packed_size, seekable
from gyrotrack.io.formats.arrays import PICKLED, StoredArray, array_table, in_runs
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, listing

MAX_PANDAS_COLUMNS = 100_000  # the top-tagging files have 806
FILL_ATTRIBUTES = ("_FillValue", "missing_value")  # netCDF's and the CF conventions' marks
_PANDAS_VALUES = re.compile(r"table|block\d+_values")
_PANDAS_BOOKKEEPING = re.compile(r"(^|/)(_i_table|meta)/")  # indices and categories
_PICKLE_LITERAL = re.compile(r"(SHORT_)?(BIN)?(STRING|UNICODE)|(BIN)?INT\d?|LONG")


def open_hdf5(file: File, name: str | None) -> Table:
    """The group or array at the path `name`, or else the only group that has arrays."""
    with _opened(file) as root:
        arrays = {
            _own_name(dataset): StoredArray(
                dataset.shape, dataset.dtype, partial(_blocks, file, dataset.name), _pandas_labels(dataset)
            )
            for dataset in _chosen(_groups(root), name)
            if not _is_pandas(dataset) or _PANDAS_VALUES.fullmatch(_own_name(dataset))
        }
    return array_table(arrays, packed_size(file))


@contextmanager
def _opened(file: File) -> Iterator[h5py.File]:
    with (
        seekable(file) as stream,
        error_context("HDF5", OSError, KeyError, RuntimeError, TypeError),
        h5py.File(stream, "r", locking="best-effort") as root,
    ):
        yield root


def _own_name(dataset: h5py.Dataset) -> str:
    return dataset.name.rpartition("/")[2]


def _is_pandas(dataset: h5py.Dataset) -> bool:
    return "pandas_type" in dataset.parent.attrs


def _groups(root: h5py.File) -> dict[str, list[h5py.Dataset]]:
    """Each group's arrays, without those whose data lies in other files."""
    groups: dict[str, list[h5py.Dataset]] = {}

    def visit(path: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or not node.shape:
            return
        if not (node.external or node.is_virtual or _PANDAS_BOOKKEEPING.search(path)):
            groups.setdefault(node.parent.name, []).append(node)

    root.visititems(visit)
    return groups


def _chosen(groups: dict[str, list[h5py.Dataset]], name: str | None) -> list[h5py.Dataset]:
    if not name and len(groups) == 1:
        return next(iter(groups.values()))
    choices = {dataset.name: [dataset] for group in groups.values() for dataset in group} | groups
    if name and (found := choices.get("/" + name.strip("/"))):
        return found
    problem = f"has no group or array {name}" if name else "has no single group of arrays"
    raise GyrotrackError(f"{problem}; choose (--tree, or tree= in Names) from: {listing(groups)}")


def _pandas_labels(dataset: h5py.Dataset) -> dict[str, list[str]]:
    """The names of the columns in one of pandas' blocks, for each field of its records or under ""."""
    if not _is_pandas(dataset):
        return {}
    if dataset.dtype.names:
        blocks = [field for field in dataset.dtype.names if field.startswith("values_block_")]
        labels = {field: _literals(bytes(dataset.attrs[f"{field}_kind"])) for field in blocks}
    else:
        items = dataset.parent[_own_name(dataset).replace("_values", "_items")][:MAX_PANDAS_COLUMNS]
        labels = {"": [item.decode() if isinstance(item, bytes) else str(item) for item in items]}
    for field, names in labels.items():
        dtype = dataset.dtype[field] if field else dataset.dtype
        if not dtype.hasobject and len(names) != prod((*dataset.shape[1:], *dtype.shape)):
            raise GyrotrackError("its column names are not plain text")
    return labels


def _literals(pickled: bytes) -> list[str]:
    """The strings and integers in a pickle. Listing them runs none of it."""
    with error_context("its column names are damaged", ValueError):
        steps = list(pickletools.genops(pickled))
    return [str(value) for code, value, _ in steps if _PICKLE_LITERAL.fullmatch(code.name)]


def _blocks(file: File, path: str, rows: int) -> Iterator[np.ndarray]:
    with _opened(file) as root:
        dataset = root[path]
        if "PSEUDOATOM" in dataset.attrs:
            raise GyrotrackError(f"{path} {PICKLED}")
        chunk = dataset.chunks or (1,)
        check_unpacked(prod(chunk) * dataset.dtype.itemsize, packed_size(file))
        marks = _missing_marks(dataset)
        if not marks and _has_unwritten_rows(dataset):
            raise GyrotrackError(f"{path} has rows that were never written, and would read as 0")
        span = rows * ceil(chunk[0] / rows)  # no chunk is then unpacked more than twice
        for start in range(0, len(dataset), span):
            block = _rows(dataset, start, min(span, len(dataset) - start))
            yield from in_runs(_masked(block, marks), rows)


def _has_own_fill(dataset: h5py.Dataset) -> bool:
    return dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED


def _missing_marks(dataset: h5py.Dataset) -> list[tuple[str, Any]]:
    """The values that stand for none, each with the field of the records that it is for, or ""."""
    marks = [("", dataset.attrs[name]) for name in FILL_ATTRIBUTES if name in dataset.attrs]
    is_pytables = "CLASS" in dataset.attrs  # it sets a fill of 0 on everything
    if is_pytables or not _has_own_fill(dataset):
        return marks
    for field in dataset.dtype.names or [""]:
        dtype = dataset.dtype[field] if field else dataset.dtype
        fill = dataset.fillvalue[field] if field else dataset.fillvalue
        # Arrays are filled with 0, and labels with −1 for noise, without meaning that these are no values.
        if dtype.base.kind in "fiu" and np.all(fill != 0) and (dtype.base.kind == "f" or np.all(fill != -1)):
            marks.append((field, fill))
    return marks


def _has_unwritten_rows(dataset: h5py.Dataset) -> bool:
    """As a writer leaves them that stops early. Padded lists may lack whole chunks, so they are not looked at."""
    if dataset.ndim > 1 or not len(dataset) or _has_own_fill(dataset):
        return False
    if dataset.chunks:
        return dataset.id.get_num_chunks() < ceil(len(dataset) / dataset.chunks[0])
    return dataset.id.get_storage_size() == 0


def _masked(block: np.ndarray, marks: list[tuple[str, Any]]) -> np.ndarray:
    if not marks:
        return block
    mask: Any = np.ma.make_mask_none(block.shape, block.dtype)
    for marked_field, mark in marks:
        for field in [marked_field] if marked_field else block.dtype.names or [""]:
            values, own_mask = (block[field], mask[field]) if field else (block, mask)
            if values.dtype.kind in "fiu":
                own_mask |= np.isin(values, np.asarray(mark).astype(values.dtype))
    return np.ma.array(block, mask=mask)


def _rows(dataset: h5py.Dataset, start: int, count: int) -> np.ndarray:
    """As stored where that is NumPy's layout too: h5py cannot convert PyTables' booleans, and is slow on records."""
    stored_type = dataset.id.get_type()
    as_stored = stored_type.get_class() in (h5py.h5t.BITFIELD, h5py.h5t.COMPOUND)
    if not as_stored or dataset.dtype.hasobject or stored_type.get_size() != dataset.dtype.itemsize:
        return dataset[start : start + count]
    block = np.empty((count, *dataset.shape[1:]), dataset.dtype)
    selection = dataset.id.get_space()
    selection.select_hyperslab((start, *[0] * (block.ndim - 1)), block.shape)
    dataset.id.read(h5py.h5s.create_simple(block.shape), selection, block, stored_type)
    return block
