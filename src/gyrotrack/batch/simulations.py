"""A simulator as a job. What it makes depends on its seed alone, not on where or in what shares it runs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gyrotrack.batch.job import TableJob, TaskSummary
from gyrotrack.core.progress import Progress
from gyrotrack.io.table.writers import Append, Metadata


@dataclass
class SimulatePieces(TableJob):
    """One table of what `piece` makes of each task, given these `options`. `size` counts a task's `things`."""

    command: str
    piece: Callable[[Any], Any]
    options: dict[str, Any]
    schemas: Sequence[pa.Schema]
    things: str
    size: Callable[[Any], int]
    own_writer: Callable[[Path, pa.Schema], AbstractContextManager[Append]] | None = None

    model = None
    unit = "pieces"

    @property
    def settings(self) -> dict[str, Any]:
        return self.options

    def write(self, items: Iterable[Any], appends: Sequence[Append], progress: Progress) -> TaskSummary:
        (task,) = items
        appends[0](self.piece(task))
        return TaskSummary({self.things: self.size(task)})

    def writer(self, path: Path, schema: pa.Schema, metadata: Metadata) -> AbstractContextManager[Append]:
        if not self.own_writer:
            return super().writer(path, schema, metadata)
        # A job that reads nothing knows its provenance before it has any rows.
        return self.own_writer(path, schema.with_metadata(metadata()))
