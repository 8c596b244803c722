"""Joining a result's shards into one file."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gyrotrack.batch.destination import claim_outputs, is_incomplete_result
from gyrotrack.batch.execution import HERE
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import claim_event
from gyrotrack.io.formats.archives import DAMAGE
from gyrotrack.io.results import joint_provenance, result_tables
from gyrotrack.io.table.provenance import KEY, file_provenance, remove_result
from gyrotrack.io.table.shards import INCOMPLETE, finished_shards, legacy_job_file, marked, shard_names
from gyrotrack.io.table.writers import PARQUET_SUFFIXES, table_writer


def merge_shards(output: str | Path, *, force: bool = False) -> int:
    """Write a result from its shards, and remove them once it stands.

    Shards of different inputs, models or settings are refused, and so is an event number that two of them have.

    Parameters
    ----------
    output
        The name that every shard was given as its output.
    force
        Also join shards that have lost their provenance, and so cannot be checked.

    Returns
    -------
    The number of shards.

    Example
    -------
    >>> for shard in ("0/2", "1/2"):
    ...     gyrotrack.find_tracks("fast", "events", "sharded.parquet", shard=shard)
    >>> gyrotrack.merge_shards("sharded.parquet")
    """
    output = Path(output)
    if output.exists():
        raise GyrotrackError(
            f"{output}: already exists; it is merged already, or some of the shards that replace it are missing"
        )
    names = shard_names(output)
    with claim_outputs([output], [], HERE, overwrite=False) as destination:
        shards = finished_shards(output, list(map(_whole_or_incomplete, names)))
        if not force:
            _refuse_unrecorded(shards)
        provenance = joint_provenance(shards)
        tables = _tables(shards)
        first = next(tables)
        with (
            error_context(f"cannot write {output}", OSError, ours=False),
            table_writer(
                destination.staged(0), first.schema, provenance.metadata if provenance else dict
            ) as append,
        ):
            for table in chain([first], tables):
                if table.column_names != first.column_names:
                    raise GyrotrackError(f"{output}: its shards have different columns")
                with error_context(f"{output}: its shards have different columns", pa.ArrowException):
                    append(table)
        if provenance and shards != names:
            rest = destination.publish_incomplete(provenance)
            lacking = next(shard for shard in shards if shard not in names)
            raise GyrotrackError(f"{lacking}: lacks bad files or refused events, so {rest}")
        destination.publish(provenance)
        for shard in shards:
            remove_result(shard)
            legacy_job_file(shard).unlink(missing_ok=True)
    return len(shards)


def _whole_or_incomplete(shard: Path) -> Path:
    rest = marked(shard, INCOMPLETE)
    return rest if not shard.exists() and is_incomplete_result(rest) else shard


def _refuse_unrecorded(shards: Sequence[Path]) -> None:
    for shard in shards:
        if not file_provenance(shard) and not legacy_job_file(shard).exists():
            raise GyrotrackError(
                f"{shard}: does not say which job made it, so it cannot be checked against the other shards; "
                "copy the .provenance.json files along with CSV shards, or pass --force (force=True)"
            )


def _tables(shards: Sequence[Path]) -> Iterator[pa.Table]:
    sources: dict[int, str] = {}
    for shard in shards:
        events: set[int] = set()
        for table in (
            _parquet_tables(shard) if shard.suffix.lower() in PARQUET_SUFFIXES else result_tables(shard)
        ):
            if "event_id" in table.column_names:
                events.update(pc.unique(table["event_id"]).to_pylist())
            yield table
        for number in sorted(events):
            claim_event(sources, number, str(shard))


def _parquet_tables(shard: Path) -> Iterator[pa.Table]:
    """With their own types and metadata, such as an embedding's curvatures."""
    with error_context(shard, *DAMAGE), shard.open("rb") as stream, pq.ParquetFile(stream) as file:
        metadata = {
            key: text for key, text in (file.schema_arrow.metadata or {}).items() if key != KEY.encode()
        }
        yield file.schema_arrow.with_metadata(metadata).empty_table()
        for group in range(file.num_row_groups):
            yield file.read_row_group(group)
