"""One task's part of a job's tables, kept on the disk until every task is done."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.batch.job import TableJob, TaskSummary
from gyrotrack.core.atomic import atomic
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.table.writers import Append, gathering


@dataclass(frozen=True)
class Part:
    """The result of the `task` at `position`, under a `stem` that holds a digest of all that decides it."""

    task: Any
    position: int
    stem: Path

    def __str__(self) -> str:
        return str(self.task)

    def summary(self, job: TableJob) -> TaskSummary | None:
        """None, unless the part is whole and need not be done again."""
        try:
            summary = msgspec.json.decode(self.stem.with_suffix(".json").read_bytes(), type=TaskSummary)
        except (FileNotFoundError, msgspec.MsgspecError):
            return None
        return summary if job.can_reuse(summary) else None

    def read(self, job: TableJob) -> Iterable[Any]:
        return next(job.read_tasks([(self.task, self.position)]))

    def make(
        self, job: TableJob, items: Iterable[Any] | None = None, progress: Progress = SILENT
    ) -> TaskSummary:
        """Do the task, on `items` if they are being read already."""
        self.stem.with_suffix(".json").unlink(missing_ok=True)  # it would speak for rows that are replaced
        with ExitStack() as stack:
            appends = [stack.enter_context(self._writer(*table)) for table in enumerate(job.schemas)]
            summary = job.write(self.read(job) if items is None else items, appends, progress)
        summary.position = self.position
        with atomic(self.stem.with_suffix(".json")) as draft:
            draft.write_bytes(msgspec.json.encode(summary))
        return summary

    def rows(self, table: int, shift: int) -> Iterator[pa.Table]:
        """Its rows of the job's `table`, with `shift` added to their first column."""
        with self._file(table).open("rb") as stream:
            for batch in pa.ipc.open_stream(stream):
                first = pc.add(batch[0], shift).cast(batch[0].type) if shift else batch[0]
                yield pa.table([first, *batch.columns[1:]], schema=batch.schema)

    def _file(self, table: int) -> Path:
        return self.stem.with_suffix(f".{table}.arrow")

    @contextmanager
    def _writer(self, table: int, schema: pa.Schema) -> Iterator[Append]:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with (
            atomic(self._file(table)) as draft,
            draft.open("wb") as stream,
            pa.ipc.new_stream(stream, schema, options=options) as writer,
            gathering(lambda rows: writer.write_table(rows.combine_chunks()), schema) as append,
        ):
            yield append
