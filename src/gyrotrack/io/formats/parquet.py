"""Parquet. The fields of records, also within lists, are columns with dotted names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import File, packed_size, seekable
from gyrotrack.io.table.columns import as_lists, flat, is_list, list_sizes, plain_column
from gyrotrack.io.table.limits import MAX_NESTED_VALUES, MAX_POINTS, check_unpacked
from gyrotrack.io.table.source import Table, Types, batch_rows

BUFFER_BYTES = 1 << 20  # of each column, so that a large row group is not read whole


def open_parquet(file: File) -> Table:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        rows = parquet.metadata.num_rows
    paths = [path for field in schema for path in _leaf_paths(field.type, (field.name,))]
    names = [".".join(path) for path in paths]
    ranges = {name: index for name, index in _range_index(schema, rows).items() if name not in names}

    def read(types: Types, most: int) -> Iterator[pa.RecordBatch]:
        leaves = {name: names.index(name) for name in types if name not in ranges}
        start = 0
        with _opened(file) as parquet:
            rows = _safe_batch_rows(parquet.metadata, list(leaves.values()), packed_size(file), most)
            stored_paths = [parquet.schema.column(leaf).path for leaf in leaves.values()]
            for batch in parquet.iter_batches(rows, columns=stored_paths):
                columns = {name: _leaf(batch, paths[leaf]) for name, leaf in leaves.items()}
                for name in ranges.keys() & types.keys():
                    part = ranges[name][start : start + len(batch)]
                    columns[name] = pa.array(np.arange(part.start, part.stop, part.step))
                start += len(batch)
                yield pa.record_batch(columns)

    stored_types = {field.name: _storage(field.type) for field in schema}
    return Table([*names, *ranges], rows, read, stored_types=stored_types)


def _range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores no column for a named index that counts evenly, such as hit_id, but only its ends.

    Ends that do not fit the `rows` are left from before another program cut the table, and pandas ignores them too.
    """
    indices = [
        each for each in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(each, dict)
    ]
    ranges = {each["name"]: range(each["start"], each["stop"], each["step"]) for each in indices}
    return {name: index for name, index in ranges.items() if isinstance(name, str) and len(index) == rows}


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    with (
        seekable(file) as stream,
        pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False) as parquet,
    ):
        yield parquet


def _safe_batch_rows(metadata: pq.FileMetaData, leaves: Sequence[int], packed_bytes: int, most: int) -> int:
    """How many rows to read at a time. What is past a limit is refused from its counts, before it is unpacked."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        counts = [group.column(leaf).num_values for leaf in leaves]
        check_unpacked(8 * sum(counts), packed_bytes)
        rows = max(group.num_rows, 1)
        for leaf, count in zip(leaves, counts, strict=True):
            is_nested = metadata.schema.column(leaf).max_repetition_level > 1
            limit = MAX_NESTED_VALUES if is_nested else MAX_POINTS
            if count // rows > limit:
                raise GyrotrackError(
                    f"has a list of {count // rows:,} values in one row, and the limit is {limit:,}"
                )
        most = batch_rows(sum(counts) / rows, most)
    return most


def _storage(data_type: pa.DataType) -> pa.DataType:
    return getattr(data_type, "storage_type", data_type)


def _leaf_paths(data_type: pa.DataType, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The field names that lead to each stored column, in the order in which Parquet stores them."""
    data_type = _storage(data_type)
    if not data_type.num_fields:
        yield path
    for field in map(data_type.field, range(data_type.num_fields)):
        yield from _leaf_paths(field.type, (*path, field.name) if pa.types.is_struct(data_type) else path)


def _leaf(batch: pa.RecordBatch, path: Sequence[str]) -> pa.Array:
    return _within(batch[path[0]], path[1:])


def _within(column: pa.Array, path: Sequence[str]) -> pa.Array:
    if not path:
        return column
    if is_list(column):
        return as_lists(list_sizes(column), _within(flat(column), path))
    records = plain_column(column)
    return _within(records.flatten()[records.type.get_field_index(path[0])], path[1:])
