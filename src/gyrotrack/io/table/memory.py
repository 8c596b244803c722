"""What Python callers pass: NumPy, torch, pandas, Polars, Arrow, Awkward, or a dict of any of them.

Each library has its own mark for a missing value. All of them become a NumPy mask or an Arrow null here, so that
whatever lies under the mark is never taken for a number.
"""

import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.arrays import array_table, arrow_values, in_memory
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.columns import as_lists, flat, floats, is_list, is_missing, list_sizes
from gyrotrack.io.table.hidden_events import event_like
from gyrotrack.io.table.source import Table, Types, listing


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names by which `data[name]` gives a column, or None for a bare array."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = data.column_names
    elif _is(data, "awkward", "Array", "Record"):
        names = data.fields
    elif _is(data, "pandas", "Series"):
        names = None
    elif hasattr(data, "keys"):
        names = data.keys()
    elif hasattr(data, "columns"):
        names = data.columns
    else:
        names = getattr(getattr(data, "dtype", None), "names", None)
    if names is None:
        return None
    return tuple(name for name in names if isinstance(name, str)) or None


def as_array(data: Any) -> np.ndarray:
    """A rectangular array in its own type, from any device, with nothing missing. No integer passes through a float."""
    array = _masked_where_missing(data)
    if np.ma.is_masked(array):
        first = np.argwhere(np.atleast_1d(np.ma.getmaskarray(array)))[0, 0]
        raise GyrotrackError(f"index {first} has no value")
    return np.asarray(array)


def as_column(data: Any) -> pa.Array:
    """One column of numbers or texts, with nulls where it has no value."""
    return pa.array(_masked_where_missing(data), from_pandas=True)


def as_points(data: Any, columns: Sequence[str], with_gaps: Collection[str] = ()) -> np.ndarray:
    """One event as float64: `columns` side by side if `data` has names, in any letter case, or else as it is.

    In the columns `with_gaps`, a missing value becomes NaN.
    """
    data = _by_column(data)
    names = column_names(data)
    chosen = _spellings(columns, names) if names else []
    if names:
        _refuse_several_events(data, [name for name in names if name not in chosen])
    with error_context("points must be numbers", TypeError, ValueError, pa.ArrowException):
        if not names:
            return np.asarray(as_array(data), np.float64)
        pairs = zip(columns, (data[name] for name in chosen), strict=True)
        array = np.stack(
            [floats(as_column(own)) if name in with_gaps else as_array(own) for name, own in pairs], -1
        )
        return np.asarray(array, np.float64)


def memory_table(data: Any) -> Table:
    """Columns may hold lists, or be arrays that are padded with zeros, NaN or a mask."""
    data = _by_column(data)
    names = column_names(data)
    if names is None:
        if not _is_rectangular(data):
            raise GyrotrackError(f"expected files, named columns or an array, not {type(data).__name__}")
        return array_table({"": in_memory(_masked_where_missing(data))})
    columns = {name: data[name] for name in names}
    if all(map(_is_rectangular, columns.values())):
        return array_table({name: in_memory(_masked_where_missing(columns[name])) for name in names})

    def read(types: Types, rows: int) -> Iterator[pa.RecordBatch]:
        return iter(pa.table({name: _as_arrow(columns[name]) for name in types}).to_batches(rows))

    return Table(names, len(columns[names[0]]), read)


def _is(data: Any, module: str, *kinds: str) -> bool:
    """Without importing the module: if nobody has, nothing is of its kinds."""
    if module not in sys.modules:
        return False
    return isinstance(data, tuple(getattr(sys.modules[module], kind) for kind in kinds))


def _is_rectangular(data: Any) -> bool:
    return isinstance(data, np.ndarray) or _is(data, "torch", "Tensor")


def _by_column(data: Any) -> Any:
    """With every named column under its name: those of records, which NumPy would take in order, and of an index."""
    if hasattr(data, "_asdict"):
        return data._asdict()
    if _is(data, "pandas", "DataFrame") and column_names(data):
        return data.reset_index([name for name in data.index.names if name and name not in data.columns])
    if isinstance(data, pa.StructArray):
        return pa.RecordBatch.from_struct_array(data)
    if isinstance(data, list | tuple) and data and (isinstance(data[0], dict) or hasattr(data[0], "_asdict")):
        rows = list(map(_by_column, data))
        return {name: [row.get(name) for row in rows] for name in rows[0]}
    return data


def _spellings(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each of `columns` as `names` spell it. An exact match goes first."""
    known = {plain_name(name): name for name in names} | {name: name for name in names}
    if missing := [name for name in columns if name not in known and plain_name(name) not in known]:
        raise GyrotrackError(
            f"has no column {', '.join(missing)}; needs {', '.join(columns)}, and found {listing(names)}"
        )
    return [known.get(name) or known[plain_name(name)] for name in columns]


def _refuse_several_events(data: Any, unused: Sequence[str]) -> None:
    for name in event_like(unused):
        numbers = np.ma.compressed(_masked_where_missing(data[name]))
        if np.any(numbers != numbers[:1]):
            raise GyrotrackError(f"its column {name} speaks of several events; give one event at a time")


def _masked_where_missing(data: Any) -> np.ndarray:
    """A rectangular array, which is a masked one if anything is missing."""
    if _is(data, "torch", "Tensor"):
        data = data.detach().cpu()
        if data.is_floating_point() and data.itemsize < 4:  # NumPy has no bfloat16
            data = data.float()
        return data.numpy()
    if _is(data, "awkward", "Array"):
        with error_context("is not rectangular", ValueError):
            return sys.modules["awkward"].to_numpy(data, allow_missing=True)
    if (
        _is(data, "pandas", "Series") and data.dtype.kind in "iub"
    ):  # with NA, pandas would make floats of them
        data = pa.array(data)
    elif _is(data, "polars", "Series"):
        data = data.to_arrow()
    if isinstance(data, pa.ChunkedArray):
        data = data.combine_chunks()
    if isinstance(data, pa.Array):
        return _from_arrow(data)
    if isinstance(data, np.ma.MaskedArray):
        return data
    if isinstance(data, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in data):
        return np.ma.stack(data)
    array = np.asarray(data)
    if array.dtype == object:
        missing = np.frompyfunc(_stands_for_missing, 1, 1)(array)
        return np.ma.array(array, mask=np.asarray(missing, bool))
    return array


def _stands_for_missing(value: object) -> bool:
    if isinstance(value, float):
        return bool(np.isnan(value))
    return value is None or ("pandas" in sys.modules and value is sys.modules["pandas"].NA)


def _from_arrow(column: pa.Array) -> np.ndarray:
    if not is_list(column):
        values = column.to_numpy(zero_copy_only=False)
        return np.ma.array(values, mask=is_missing(column)) if column.null_count else values
    if column.null_count:
        raise GyrotrackError(f"index {is_missing(column).argmax()} has no value")
    sizes = np.unique(list_sizes(column))
    if len(sizes) > 1:
        raise GyrotrackError(f"its rows have {sizes[0]} to {sizes[-1]} values; give one event at a time")
    return _from_arrow(flat(column)).reshape(len(column), sizes.sum())


def _as_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if _is(column, "awkward", "Array"):
        ak = sys.modules["awkward"]
        return ak.to_arrow(ak.to_packed(column), extensionarray=False)  # Arrow takes no strided array
    if _is(column, "polars", "Series"):
        return column.to_arrow()
    if _is_rectangular(column):
        array = _masked_where_missing(column)
        if array.ndim == 2:
            return as_lists(np.full(len(array), array.shape[1]), arrow_values(array.ravel()))
        return arrow_values(array)
    if isinstance(column, list | tuple) or (_is(column, "pandas", "Series") and column.dtype == object):
        return pa.array(list(map(_plain_row, column)), from_pandas=True)
    return pa.array(column)


def _plain_row(row: Any) -> Any:
    """One jet's values in a form that Arrow takes. It would read through a mask."""
    if isinstance(row, np.ma.MaskedArray):
        return row.tolist()
    return _masked_where_missing(row) if getattr(row, "ndim", 0) else row
