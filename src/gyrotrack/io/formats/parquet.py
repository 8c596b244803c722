"""Parquet. The fields of records, also within lists, are columns with dotted names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import File, packed_size, seekable
from gyrotrack.io.table.limits import MAX_POINTS, check_unpacked
from gyrotrack.io.table.source import (
    Table,
    Types,
    as_lists,
    batch_rows,
    flat,
    is_list,
    list_sizes,
    plain_column,
)


def open_parquet(file: File) -> Table:
    with _opened(file) as parquet:
        leaves = [leaf for field in parquet.schema_arrow for leaf in _leaves(field.type, (field.name,))]
        names, rows = list(map(".".join, leaves)), parquet.metadata.num_rows

    def read(types: Types, most: int) -> Iterator[pa.RecordBatch]:
        places, packed = list(map(names.index, types)), packed_size(file)
        with _opened(file) as parquet:
            for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
                counts = [group.column(place).num_values for place in places]
                check_unpacked(8 * (values := sum(counts)), packed)
                if (longest := max(counts, default=0) // max(group.num_rows, 1)) > MAX_POINTS:
                    raise GyrotrackError(
                        f"has a list of {longest:,} values in one row, and the limit is {MAX_POINTS:,}"
                    )
                most = batch_rows(values / max(group.num_rows, 1), most)
            for batch in parquet.iter_batches(most, columns=[parquet.schema.column(p).path for p in places]):
                yield pa.record_batch({names[p]: _leaf(batch[leaves[p][0]], leaves[p][1:]) for p in places})

    return Table(names, rows, read)


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    with seekable(file) as stream, pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False) as parquet:
        yield parquet


def _leaves(kind: pa.DataType, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """In the order in which Parquet stores them."""
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield path
    for field in map(kind.field, range(kind.num_fields)):
        yield from _leaves(field.type, (*path, field.name) if pa.types.is_struct(kind) else path)


def _leaf(column: pa.Array, path: Sequence[str]) -> pa.Array:
    if not path:
        return column
    if is_list(column):
        return as_lists(list_sizes(column), _leaf(flat(column), path))
    record = plain_column(column)
    return _leaf(record.flatten()[record.type.get_field_index(path[0])], path[1:])
