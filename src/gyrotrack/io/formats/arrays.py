"""Rectangular arrays as a table, for NumPy's files, HDF5 and memory.

The first axis counts rows. An array `a` of two axes gives a column of lists, `a`, and also the columns `a.0`,
`a.1` and so on; one of three axes gives those as lists. The fields of a record array are columns too.

Lists of unequal lengths can only be stored padded. A list ends at its last entry that is neither 0, NaN nor masked
in some array of floats of its shape, so all lists of one shape are cut alike, whichever of them are read.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.columns import as_lists
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, Types, batch_rows

MAX_NUMBERED = 256  # a longer last axis counts points, not columns
PICKLED = "holds pickled Python objects, which are never loaded; store numbers or fixed-width strings"


class StoredArray(NamedTuple):
    """An array, and what yields it so many rows at a time. `labels` name the last axis, by field or under ""."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[int], Iterator[np.ndarray]]
    labels: Mapping[str, Sequence[str]] = {}


class _ArrayColumn(NamedTuple):
    """Where a column lies: in which array, in which field of its records, and at which place of the last axis."""

    array: str
    field: str
    place: int | None
    list_shape: tuple[int, ...] | None  # (rows, width) if it holds padded lists
    is_float: bool

    def of(self, blocks: Mapping[str, np.ndarray]) -> np.ndarray:
        values = blocks[self.array][self.field] if self.field else blocks[self.array]
        return values if self.place is None else values[..., self.place]


def in_memory(array: np.ndarray) -> StoredArray:
    return StoredArray(array.shape, array.dtype, partial(in_runs, array))


def in_runs(array: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    return (array[start : start + rows] for start in range(0, len(array), rows))


def array_table(arrays: Mapping[str, StoredArray], packed_bytes: int | None = None) -> Table:
    """`packed_bytes` is the size of the file that holds the `arrays`, if one does."""
    arrays = {name: stored for name, stored in arrays.items() if stored.shape}
    alone = len(arrays) == 1
    columns = [found for name, stored in arrays.items() for found in _columns(name, stored, alone)]
    lengths = Counter(stored.shape[0] for stored in arrays.values())
    usual_length = max(lengths, key=lengths.__getitem__, default=0)
    bare = alone and not any(stored.labels or stored.dtype.names for stored in arrays.values())
    unnamed = [name for name, column in columns if bare and column.place is not None]
    read = partial(_read, arrays, dict(columns), packed_bytes)
    return Table([name for name, _ in columns], usual_length, read, unnamed)


def arrow_values(values: np.ndarray) -> pa.Array:
    """Of one axis. What is masked becomes null."""
    native = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
    mask = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    return pa.array(np.ascontiguousarray(values, native), mask=mask)


def _columns(array: str, stored: StoredArray, alone: bool) -> Iterator[tuple[str, _ArrayColumn]]:
    for field in stored.dtype.names or [""]:
        dtype = stored.dtype[field] if field else stored.dtype
        shape = (*stored.shape, *dtype.shape)
        column = partial(_ArrayColumn, array, field, is_float=dtype.base.kind == "f")
        if labels := stored.labels.get(field):
            for place, label in enumerate(labels):
                yield label, column(place if len(shape) > 1 else None, None)
            continue
        name = field if field and alone else ".".join(filter(None, (array, field)))
        if name and len(shape) <= 2:
            yield name, column(None, shape if len(shape) == 2 else None)
        # In an array of records, only a field's own last axis can count columns.
        if len(shape) in (2, 3) and shape[-1] <= MAX_NUMBERED and (dtype.shape or not field):
            for place in range(shape[-1]):
                yield f"{name}.{place}".lstrip("."), column(place, shape[:2] if len(shape) == 3 else None)


def _read(
    arrays: Mapping[str, StoredArray],
    columns: Mapping[str, _ArrayColumn],
    packed_bytes: int | None,
    types: Types,
    most: int,
) -> Iterator[pa.RecordBatch]:
    wanted = {name: columns[name] for name in types}
    shapes = {column.list_shape for column in wanted.values() if column.list_shape}
    padded = [column for column in columns.values() if column.list_shape in shapes and column.is_float]
    needed = {column.array: arrays[column.array] for column in (*wanted.values(), *padded)}
    lengths = {stored.shape[0] for stored in needed.values()}
    if len(lengths) > 1:
        raise GyrotrackError(f"{', '.join(needed)} have {min(lengths)} to {max(lengths)} rows, not all alike")
    row_bytes = sum(prod(stored.shape[1:]) * stored.dtype.itemsize for stored in needed.values())
    if packed_bytes is not None:
        check_unpacked(row_bytes * max(lengths), packed_bytes)

    streams = [stored.blocks(batch_rows(row_bytes / 8, most)) for stored in needed.values()]
    for parts in zip(*streams, strict=True):
        blocks = dict(zip(needed, parts, strict=True))
        kept = {}
        for shape in shapes:
            alike = [column.of(blocks) for column in padded if column.list_shape == shape]
            kept[shape] = _before_padding(alike, len(parts[0]), shape[1])
        batch = {}
        for name, column in wanted.items():
            if column.list_shape:
                own = kept[column.list_shape]
                batch[name] = as_lists(own.sum(1), arrow_values(column.of(blocks)[own]))
            else:
                batch[name] = arrow_values(column.of(blocks))
        yield pa.record_batch(batch)


def _before_padding(arrays: list[np.ndarray], rows: int, width: int) -> np.ndarray:
    """(rows, width): which entries belong to their lists. With no floats to show the padding, all do."""
    filled = np.full((rows, width), not arrays)
    for values in arrays:
        filled |= np.abs(np.ma.filled(values, 0)) > 0
    return np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
