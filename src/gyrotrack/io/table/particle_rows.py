"""A table of jets with a row for each particle, as one with a row for each jet."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.columns import as_lists, floats, is_list
from gyrotrack.io.table.hidden_events import EVENT, refuse_hidden_events
from gyrotrack.io.table.limits import check_particles
from gyrotrack.io.table.reading import BATCH_ROWS, read_rows
from gyrotrack.io.table.source import Table, Types

JET_KEYS = (EVENT, "jet_id")
PARTICLE = "part_"  # before the name of a column with a value for each particle


def with_a_row_for_each_jet(table: Table, in_use: Collection[str], suspicious: bool) -> Table:
    """A run of rows with one `jet_id` becomes one row. The result always knows how many rows it has.

    If `suspicious`, no column but those `in_use` may hide events: see `refuse_hidden_events`.
    """
    if not _has_particle_rows(table):
        return table if table.rows is not None else replace(table, rows=_count_rows(table))
    keys = [name for name in JET_KEYS if table.has(name)]
    if suspicious:
        refuse_hidden_events(table, keys, in_use)
    edges = _jet_edges(table, keys)
    return replace(table, rows=len(edges) - 1, read=partial(_read_jets, table, edges))


def _has_particle_rows(table: Table) -> bool:
    if not table.has("jet_id", "part_px"):
        return False
    first = next(table.read({"part_px": pa.float64()}, 1), None)
    return first is None or not is_list(first[0])


def _count_rows(table: Table) -> int:
    return sum(map(len, table.read({table.columns[0]: pa.string()}, BATCH_ROWS)))


def _jet_edges(table: Table, keys: Sequence[str]) -> np.ndarray:
    """(jets + 1,): the row at which each jet begins, and the end."""
    jet_ids = [np.empty((0, len(keys)), np.int64)]
    starts = [np.empty(0, np.int64)]
    rows = 0
    last_start = 0
    last_ids = None
    for batch in read_rows(table, dict.fromkeys(keys, int)):
        ids = np.stack(list(batch.columns.values()), 1)
        if not len(ids):
            continue
        begins_jet = np.r_[
            last_ids is None or np.any(ids[0] != last_ids), np.any(ids[1:] != ids[:-1], axis=1)
        ]
        jet_ids.append(ids[begins_jet])
        starts.append(rows + np.flatnonzero(begins_jet))
        rows += len(ids)
        check_particles(np.diff(np.r_[last_start, starts[-1], rows]).max())
        last_start = starts[-1].max(initial=last_start)
        last_ids = ids[-1]

    ids = np.concatenate(jet_ids)
    ids = ids[np.lexsort(ids.T)]
    if len(twice := ids[1:][np.all(ids[1:] == ids[:-1], axis=1)]):
        raise GyrotrackError(
            f"the rows of jet_id {twice[0, -1]} are not together; sort it by {', '.join(keys)}"
        )
    return np.concatenate([*starts, [rows]])


def _read_jets(table: Table, edges: np.ndarray, types: Types, most: int) -> Iterator[pa.RecordBatch]:
    """Jet i is the rows from edges[i] to edges[i + 1]. Those of a jet that is not yet whole are held."""
    jet = 0
    held = None
    for batch in table.read(types, BATCH_ROWS):
        held = pa.concat_batches([held, batch]) if held else batch
        whole_jets = int(np.searchsorted(edges, edges[jet] + len(held), "right")) - 1
        while jet < whole_jets:
            stop = min(jet + most, whole_jets)
            offsets = edges[jet : stop + 1] - edges[jet]
            rows = held[: offsets[-1]]
            yield pa.record_batch({name: _for_each_jet(name, rows[name], offsets) for name in types})
            held = held[offsets[-1] :]
            jet = stop


def _for_each_jet(name: str, column: pa.Array, offsets: np.ndarray) -> pa.Array:
    """A list of its particles' values, or else the one value that its first row has and no other contradicts."""
    sizes = np.diff(offsets)
    if name.startswith(PARTICLE):
        return as_lists(sizes, column)
    if not pa.types.is_primitive(column.type):
        return column.take(offsets[:-1])
    values = floats(column)
    if np.any((values != np.repeat(values[offsets[:-1]], sizes)) & ~np.isnan(values)):
        raise GyrotrackError(
            f"{name} differs between the rows of one jet; only columns named {PARTICLE}… may"
        )
    return column.take(offsets[:-1])
