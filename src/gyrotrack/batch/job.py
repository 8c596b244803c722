"""What a domain says about one of its jobs: how to read a task, and which rows to make of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from gyrotrack.batch.models import JobModel
from gyrotrack.core.processes import ahead
from gyrotrack.core.progress import Progress
from gyrotrack.io.table.provenance import EventSum, SpotSums
from gyrotrack.io.table.writers import Append, Metadata, table_writer


class TaskSummary(msgspec.Struct):
    """What a task made at `position` among the tasks, and a message for each event that was `refused`.

    Its event numbers, which are also its tables' first column, gain `stride` for each task before it.
    """

    totals: dict[str, int] = {}
    events: list[int] = []
    spot_sums: dict[int, SpotSums] = {}
    event_sums: dict[int, EventSum] = {}
    refused: list[str] = []
    stride: int = 0
    position: int = 0
    forced: bool = False

    def shift(self, position: int) -> int:
        """What its event numbers gain, now that tasks were added or removed ahead of it."""
        return (position - self.position) * self.stride


class TableJob:
    """Tasks, each of which adds rows to one table for each of `schemas`. It travels to workers, so it must pickle.

    `command`, `model`, `settings` and `field_tesla` go into the result's provenance.
    """

    command: str
    schemas: Sequence[pa.Schema]
    model: JobModel | None
    counted: Sequence[str] = ()  # the totals that it reports even where they are 0
    unit = "files"

    @property
    def settings(self) -> dict[str, Any]:
        """Everything but the model and the task that decides the rows, as plain values."""
        return {}

    @property
    def field_tesla(self) -> float | None:
        return None

    @property
    def identity(self) -> dict[str, Any]:
        """The settings on which the job's shards, and the runs that resume it, must agree."""
        return self.settings

    def can_reuse(self, summary: TaskSummary) -> bool:
        return True

    def depends_on(self, position: int) -> object:
        """Whatever else must be unchanged for the finished task at `position` to be used again."""
        return None

    def read(self, task: Any, position: int) -> Iterable[Any]:
        """The task's input."""
        return [task]

    def read_tasks(self, tasks: Sequence[tuple[Any, int]]) -> Iterator[Iterable[Any]]:
        """What `write` gets for each task and its position. Each is read while the one before is worked on."""

        def items(task: Any, position: int) -> Iterator[Any]:
            yield from self.read(task, position)  # so that an error comes when its task's turn does

        started = (ahead(items(*task)) for task in tasks)
        for current, _ in pairwise(chain(started, [()])):
            yield current

    def write(self, items: Iterable[Any], appends: Sequence[Append], progress: Progress) -> TaskSummary:
        """Append the rows for what `read` gave."""
        raise NotImplementedError

    def watching(self, progress: Progress) -> AbstractContextManager[object]:
        """While the job runs: a model's first use compiles its loops, which is worth a word."""
        if not self.model:
            return nullcontext()
        from gyrotrack.kernels.launch import announcing_compilation

        return announcing_compilation(progress)

    def writer(self, path: Path, schema: pa.Schema, metadata: Metadata) -> AbstractContextManager[Append]:
        return table_writer(path, schema, metadata)
