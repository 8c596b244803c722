"""Joining a result's shards into one file."""

from itertools import chain
from pathlib import Path

import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.results import result_tables
from gyrotrack.io.table.shards import receipt, whole_or_shards
from gyrotrack.io.table.writers import table_writer


def merge_shards(output: Path) -> int:
    """Write `output` from its shards, remove them once it stands, and return how many there were."""
    if output.exists():
        raise GyrotrackError(f"{output}: already exists; give the name that the shards had as -o")
    shards, tables = whole_or_shards(output), result_tables(output)
    first = next(tables)
    with table_writer(output, first.schema) as append:
        for table in chain([first], tables):
            with error_context(f"{output}: its shards have different columns", KeyError, pa.ArrowException):
                append(table)
    for shard in shards:
        shard.unlink()
        receipt(shard).unlink(missing_ok=True)
    return len(shards)
