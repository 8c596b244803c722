"""A job that makes tables, and one task's part of them, kept until every task is done."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.atomic import atomic
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.table.writers import Append, gathering, table_writer


class Summary(msgspec.Struct):
    """What a task made. Its `events`, and its tables' first column, gain `stride` for each task before it.

    A part therefore stays good when inputs are added or removed ahead of its own.
    """

    totals: dict[str, int] = {}
    events: list[int] = []
    stride: int = 0


class Job:
    """Tasks, each of which adds rows to one table for each of `schemas`. It travels to workers, so it must pickle."""

    schemas: Sequence[pa.Schema]
    unit = "files"

    @property
    def key(self) -> object:
        """The model and settings, as plain values: everything but the task that decides a result."""
        raise NotImplementedError

    def read(self, task: Any) -> Iterable[Any]:
        """The task's input. Where one process does all tasks, this starts during the task before."""
        return [task]

    def write(self, items: Iterable[Any], appends: Sequence[Append], progress: Progress) -> Summary:
        raise NotImplementedError

    def writer(self, path: Path, schema: pa.Schema) -> AbstractContextManager[Append]:
        return table_writer(path, schema)


@dataclass(frozen=True)
class Part:
    """The result of `task`, under a `stem` that holds a digest of all that decides it."""

    task: Any
    position: int
    stem: Path

    def __str__(self) -> str:
        return str(self.task)

    def summary(self) -> Summary | None:
        """None, until the part is whole."""
        file = self.stem.with_suffix(".json")
        return msgspec.json.decode(file.read_bytes(), type=Summary) if file.exists() else None

    def make(self, job: Job, items: Iterable[Any], progress: Progress = SILENT) -> Summary:
        with ExitStack() as stack:
            appends = [stack.enter_context(self._writer(i, schema)) for i, schema in enumerate(job.schemas)]
            summary = job.write(items, appends, progress)
        with atomic(self.stem.with_suffix(".json")) as draft:
            draft.write_bytes(msgspec.json.encode(summary))
        return summary

    def tables(self, number: int, stride: int) -> Iterator[pa.Table]:
        """Its rows of the job's table of that `number`."""
        with pa.OSFile(str(self.stem.with_suffix(f".{number}.arrow"))) as stream:
            for batch in pa.ipc.open_stream(stream):
                first = pc.add(batch[0], self.position * stride).cast(batch[0].type) if stride else batch[0]
                yield pa.table([first, *batch.columns[1:]], schema=batch.schema)

    @contextmanager
    def _writer(self, number: int, schema: pa.Schema) -> Iterator[Append]:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with (
            atomic(self.stem.with_suffix(f".{number}.arrow")) as draft,
            draft.open("wb") as stream,
            pa.ipc.new_stream(stream, schema, options=options) as writer,
            gathering(lambda table: writer.write_table(table.combine_chunks()), schema) as append,
        ):
            yield append
