"""What a domain says about one of its jobs: how to read a task, and which rows to make of it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from gyrotrack.batch.models import JobModel
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import claim_event
from gyrotrack.core.progress import Progress
from gyrotrack.io.table.provenance import (
    FEWEST_PROBES,
    MOST_PROBES,
    PROBED_EVENTS,
    Probes,
    probe_rows,
    take_probes,
)
from gyrotrack.io.table.writers import Append, Metadata, table_writer


class TaskSummary(msgspec.Struct):
    """What a task made at `position` among the tasks, and a message for each event that was `refused`.

    Its event numbers, which are also its tables' first column, gain `stride` for each task before it.
    """

    totals: dict[str, int] = {}
    events: list[int] = []
    probes: dict[int, Probes] = {}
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
        """The task's input, which is read ahead on another thread."""
        return [task]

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


class EventAnswer(NamedTuple):
    """One event's columns for each of a job's tables, without `event_id`, and what it adds to the totals."""

    tables: Sequence[Mapping[str, Any]]
    totals: Mapping[str, int]


class EventJob(TableJob):
    """A job that answers event by event. `read` gives events that have a `source`, an `event_id` and a `stride`."""

    force: bool

    @property
    def identity(self) -> dict[str, Any]:
        """`force` changes no answer that was given without it, so it may be added for just the refused events."""
        return {name: value for name, value in self.settings.items() if name != "force"}

    def can_reuse(self, summary: TaskSummary) -> bool:
        return summary.forced == self.force or (self.force and not summary.refused)

    def prepare(self, event: Any) -> Any:
        """What `answer` gets. Raising a `GyrotrackError` here fails the whole task."""
        return event

    def answer(self, event: Any) -> EventAnswer:
        """Raising a `GyrotrackError` refuses this event, and no other."""
        raise NotImplementedError

    def points(self, event: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """The ids (n,) and values (n, d) by which the result is to recognise this event."""
        return None

    def write(self, items: Iterable[Any], appends: Sequence[Append], progress: Progress) -> TaskSummary:
        summary = TaskSummary(forced=self.force)
        totals = Counter[str]()
        sources: dict[int, str] = {}
        for event in _with_bar(iter(items), progress):
            claim_event(sources, event.event_id, event.source)
            self._note(event, summary)
            prepared = self.prepare(event)
            try:
                answer = self.answer(prepared)
            except GyrotrackError as error:
                summary.refused.append(f"{event.source}: {error}")
                continue
            for append, columns in zip(appends, answer.tables, strict=False):  # the last may not be wanted
                rows = len(next(iter(columns.values())))
                append({**columns, "event_id": np.full(rows, event.event_id)})
            totals.update(answer.totals, events=1)
        summary.totals = dict(totals)
        return summary

    def _note(self, event: Any, summary: TaskSummary) -> None:
        summary.events.append(event.event_id)
        summary.stride = event.stride
        if len(summary.events) <= PROBED_EVENTS and (points := self.points(event)):
            ids, values = points
            count = max(MOST_PROBES // len(summary.events), FEWEST_PROBES)
            summary.probes[event.event_id] = take_probes(ids, values, probe_rows(len(ids), count))


def _with_bar(events: Iterator[Any], progress: Progress) -> Iterator[Any]:
    """A file's events get a bar of their own only if there are several."""
    yield from islice(events, 1)
    for second in islice(events, 1):
        yield from progress.track(chain([second], events), "events")
