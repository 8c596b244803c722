"""Rectangular arrays as a table, for NumPy's files, HDF5 and memory.

The first axis counts rows. An array `a` of two axes gives a column of lists, `a`, and also the columns `a.0`,
`a.1` and so on; one of three axes gives those as lists. The fields of a record array are columns too.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, Types, as_lists, batch_rows

MAX_NUMBERED = 256  # a longer last axis counts points, not columns
PICKLED = "holds pickled Python objects, which are never loaded; store numbers or fixed-width strings"


class Stored(NamedTuple):
    """An array, and what yields it so many rows at a time. `labels` name the last axis, by field or under ""."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[int], Iterator[np.ndarray]]
    labels: Mapping[str, Sequence[str]] = {}


class _Column(NamedTuple):
    array: str
    field: str
    place: int | None
    lists: tuple[int, ...] | None  # (rows, width) if it holds padded lists
    real: bool

    def of(self, blocks: Mapping[str, np.ndarray]) -> np.ndarray:
        values = blocks[self.array][self.field] if self.field else blocks[self.array]
        return values if self.place is None else values[..., self.place]


def in_memory(array: np.ndarray) -> Stored:
    return Stored(
        array.shape, array.dtype, lambda rows: (array[i : i + rows] for i in range(0, len(array), rows))
    )


def array_table(arrays: Mapping[str, Stored], packed: int | None = None) -> Table:
    """Lists end at their last entry that is neither 0 nor NaN in some array of floats of their shape."""
    arrays = {name: stored for name, stored in arrays.items() if stored.shape}
    columns = [found for name in arrays for found in _columns(name, arrays[name], len(arrays) == 1)]
    by_name = dict(columns)

    def read(types: Types, most: int) -> Iterator[pa.RecordBatch]:
        wanted = {name: by_name[name] for name in types}
        shapes = {column.lists for column in wanted.values() if column.lists}
        witnesses = [column for column in by_name.values() if column.lists in shapes and column.real]
        needed = {column.array: arrays[column.array] for column in (*wanted.values(), *witnesses)}
        if len(lengths := {stored.shape[0] for stored in needed.values()}) > 1:
            raise GyrotrackError(
                f"{', '.join(needed)} have {min(lengths)} to {max(lengths)} rows, not all alike"
            )
        size = sum(prod(stored.shape[1:]) * stored.dtype.itemsize for stored in needed.values())
        if packed is not None:
            check_unpacked(size * max(lengths), packed)
        streams = [stored.blocks(batch_rows(size / 8, most)) for stored in needed.values()]
        for parts in zip(*streams, strict=True):
            blocks = dict(zip(needed, parts, strict=True))
            kept = {
                s: _unpadded([c.of(blocks) for c in witnesses if c.lists == s], len(parts[0]), s[1])
                for s in shapes
            }
            yield pa.record_batch(
                {name: _arrow(c.of(blocks), kept[c.lists] if c.lists else None) for name, c in wanted.items()}
            )

    lengths = Counter(stored.shape[0] for stored in arrays.values())
    bare = len(arrays) == 1 and not any(stored.labels or stored.dtype.names for stored in arrays.values())
    unnamed = [name for name, column in columns if bare and column.place is not None]
    return Table(
        [name for name, _ in columns], max(lengths, key=lengths.__getitem__, default=0), read, unnamed
    )


def _columns(array: str, stored: Stored, alone: bool) -> Iterator[tuple[str, _Column]]:
    for field in stored.dtype.names or [""]:
        kind = stored.dtype[field] if field else stored.dtype
        name = field if field and alone else ".".join(filter(None, (array, field)))
        shape, real = (*stored.shape, *kind.shape), kind.base.kind == "f"
        if labels := stored.labels.get(field):
            for place, label in enumerate(labels):
                yield label, _Column(array, field, place if len(shape) > 1 else None, None, real)
            continue
        if name and len(shape) <= 2:
            yield name, _Column(array, field, None, shape if len(shape) == 2 else None, real)
        if len(shape) in (2, 3) and shape[-1] <= MAX_NUMBERED and (kind.shape or not field):
            for place in range(shape[-1]):
                lists = shape[:2] if len(shape) == 3 else None
                yield f"{name}.{place}".lstrip("."), _Column(array, field, place, lists, real)


def _unpadded(witnesses: list[np.ndarray], rows: int, width: int) -> np.ndarray:
    """(rows, width): which entries come before the padding."""
    filled = np.full((rows, width), not witnesses)
    for values in witnesses:
        filled |= np.abs(values) > 0
    return np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]


def _arrow(values: np.ndarray, kept: np.ndarray | None) -> pa.Array:
    if kept is not None:
        return as_lists(kept.sum(1), _arrow(values[kept], None))
    native = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
    return pa.array(np.ascontiguousarray(values, native))
