"""A short way in for a few jets in memory, as an event loop has them.

The general reader takes a millisecond to work out what a table holds, which is ten times what one jet's scores
cost. This takes only what leaves nothing to work out: plain numbers under the exact names of the branches.
Anything else, good or bad, is left to that reader.
"""

import sys
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.io.jets import Jets
from gyrotrack.io.table.limits import MAX_PARTICLES
from gyrotrack.jets.features import MOMENTA, TaggerInputs

MAX_JETS = 64  # one block of the fused loops

_Lists = tuple[np.ndarray, np.ndarray]  # the values of all jets, and the offsets of each jet's


def few_plain_jets(data: Any, inputs: TaggerInputs) -> Jets | None:
    """What `columns.read_jets` would give for `data`, or None if it takes that to tell."""
    columns = None if inputs.jet_columns else _columns(data, inputs.branches)
    if not columns or any(column is None for column in columns):
        return None
    offsets = columns[0][1]
    start, stop = int(offsets[0]), int(offsets[-1])
    if not 1 <= len(offsets) - 1 <= MAX_JETS or stop - start > MAX_PARTICLES:
        return None
    values = np.empty((len(columns), stop - start), np.float32)
    for row, (own_values, own_offsets) in zip(values, columns, strict=True):
        if own_values.dtype.kind not in "biuf" or own_offsets.tobytes() != offsets.tobytes():
            return None
        row[:] = own_values[start:stop]
    return Jets(values, offsets.astype(np.int64) - start)


def _columns(data: Any, branches: list[str]) -> list[Any] | None:
    if type(data) is np.ndarray:
        if data.ndim == 3 and data.shape[2] == len(branches) == len(MOMENTA) and len(data) <= MAX_JETS:
            return [_padded_lists(data[..., i]) for i in range(len(MOMENTA))]
    elif type(data) is dict:
        return [_padded_lists(data.get(name)) for name in branches]
    elif isinstance(data, pa.Table | pa.RecordBatch):
        if len(data) <= MAX_JETS:
            places = map(data.schema.get_field_index, branches)
            return [_arrow_lists(data.column(place)) if place >= 0 else None for place in places]
    elif "awkward" in sys.modules and isinstance(data, sys.modules["awkward"].Array):
        records = _unmasked(data.layout)
        if records.length > MAX_JETS:
            return None
        picked = None
        if type(records).__name__ == "IndexedArray":  # what a cut leaves
            picked = records.index.data
            records = _unmasked(records.content)
        if records.is_record:
            contents = dict(zip(records.fields, records.contents, strict=True))
            return [_awkward_lists(contents.get(name), records.length, picked) for name in branches]
    return None


def _padded_lists(array: Any) -> _Lists | None:
    if type(array) is not np.ndarray or array.ndim != 2 or len(array) > MAX_JETS or not array.size:
        return None
    return array.ravel(), np.arange(0, array.size + 1, array.shape[1])


def _arrow_lists(column: Any) -> _Lists | None:
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if not isinstance(column, pa.ListArray | pa.LargeListArray) or column.null_count or not len(column):
        return None
    values = column.flatten()
    if values.null_count:
        return None
    offsets = column.offsets.to_numpy()
    return values.to_numpy(zero_copy_only=False), offsets - offsets[0]


def _awkward_lists(layout: Any, jets: int, picked: np.ndarray | None) -> _Lists | None:
    lists = _unmasked(layout)
    if type(lists).__name__ != "ListOffsetArray" or lists.parameters:  # text has parameters
        return None
    numbers = _unmasked(lists.content)
    if not numbers.is_numpy or type(numbers.data) is not np.ndarray or numbers.data.ndim != 1:
        return None
    offsets = lists.offsets.data
    if picked is None:
        return numbers.data, offsets[: jets + 1]
    runs = [numbers.data[offsets[jet] : offsets[jet + 1]] for jet in picked.tolist()]
    return (np.concatenate(runs), np.array([0, *accumulate(map(len, runs))])) if runs else None


def _unmasked(layout: Any) -> Any:
    """Without the wrapper that says that values could be missing, and that none is."""
    return layout.content if type(layout).__name__ == "UnmaskedArray" else layout
