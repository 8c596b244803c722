"""What Python callers pass: NumPy, torch, pandas, Arrow, Awkward, or a dict of any of them."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.arrays import array_table, in_memory
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.source import Table, Types, as_lists, flat, is_list, list_sizes, listing


def _is(data: Any, module: str, *kinds: str) -> bool:
    """Without importing the module: if nobody has, nothing is of its kinds."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], k) for k in kinds))


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names that `data` carries, or None for a bare array."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = data.column_names
    elif _is(data, "awkward", "Array", "Record"):
        names = data.fields
    elif _is(data, "pandas", "Series"):
        names = None
    else:
        names = data.keys() if hasattr(data, "keys") else getattr(getattr(data, "dtype", None), "names", None)
    texts = () if names is None else tuple(name for name in names if isinstance(name, str))
    return texts or None


def as_array(data: Any) -> np.ndarray:
    """A rectangular array in its own type, from any device. No integer passes through a float."""
    if _is(data, "torch", "Tensor"):
        data = data.detach().cpu()
        return (data.float() if data.is_floating_point() and data.itemsize < 4 else data).numpy()
    if isinstance(data, pa.ChunkedArray) or (_is(data, "pandas", "Series") and data.dtype.kind in "iu"):
        data = pa.chunked_array([data] if _is(data, "pandas", "Series") else data).combine_chunks()
    if isinstance(data, pa.Array):
        if data.null_count:
            raise GyrotrackError(f"index {data.is_null().index(True)} has no value")
        if not is_list(data):
            return data.to_numpy(zero_copy_only=False)
        if len(sizes := np.unique(list_sizes(data))) > 1:
            raise GyrotrackError(f"its rows have {sizes[0]} to {sizes[-1]} values; give one event at a time")
        return as_array(flat(data)).reshape(len(data), sizes.sum())
    if _is(data, "awkward", "Array"):
        return sys.modules["awkward"].to_numpy(data, allow_missing=False)
    return np.asarray(data)


def as_points(data: Any, columns: Sequence[str]) -> np.ndarray:
    """Float64: `columns` side by side if `data` has names, in any letter case, or else the array as it is."""
    names = column_names(data)
    found = {plain_name(name): name for name in names or ()} | {name: name for name in names or ()}
    spelt = [found.get(name) or found.get(plain_name(name)) for name in columns]
    if names and None in spelt:
        missing = ", ".join(name for name, theirs in zip(columns, spelt, strict=True) if not theirs)
        raise GyrotrackError(
            f"has no column {missing}; needs {', '.join(columns)}, and found {listing(names)}"
        )
    with error_context("points must be numbers", TypeError, ValueError, pa.ArrowException):
        array = np.stack([as_array(data[name]) for name in spelt], -1) if names else as_array(data)
        return np.asarray(array, np.float64)


def memory_table(data: Any) -> Table:
    """Columns may hold lists, or be arrays that are padded with zeros."""
    names = column_names(data)
    if names is None:
        if not (isinstance(data, np.ndarray) or _is(data, "torch", "Tensor")):
            raise GyrotrackError(f"expected files, named columns or an array, not {type(data).__name__}")
        return array_table({"": in_memory(as_array(data))})
    columns = {name: data[name] for name in names}
    if all(isinstance(c, np.ndarray) or _is(c, "torch", "Tensor") for c in columns.values()):
        return array_table({name: in_memory(as_array(column)) for name, column in columns.items()})

    def read(types: Types, rows: int) -> Iterator[pa.RecordBatch]:
        return iter(pa.table({name: _arrow(columns[name]) for name in types}).to_batches(rows))

    return Table(names, len(columns[names[0]]), read)


def _arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if _is(column, "awkward", "Array"):
        ak = sys.modules["awkward"]
        return ak.to_arrow(ak.to_packed(column), extensionarray=False)  # Arrow takes no strided array
    if _is(column, "torch", "Tensor") or isinstance(column, np.ndarray):
        array = as_array(column)
        return (
            as_lists(np.full(len(array), array.shape[1]), array.ravel())
            if array.ndim == 2
            else pa.array(array)
        )
    if isinstance(column, list):
        column = [as_array(row) if hasattr(row, "ndim") and row.ndim else row for row in column]
    return pa.array(column)
