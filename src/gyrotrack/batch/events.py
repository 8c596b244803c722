"""Jobs that answer event by event, where a refused event costs no other.

Events are read ahead, and answered in batches that may span files, so that a model can keep all its threads busy
even where each file holds one event. Every file still gets its own rows and its own errors.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from gyrotrack.batch.job import TableJob, TaskSummary
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import claim_event
from gyrotrack.core.processes import ahead
from gyrotrack.core.progress import Progress
from gyrotrack.io.table.provenance import (
    FEWEST_SPOTS,
    MOST_EVENT_SUMS,
    MOST_SPOTS,
    SPOT_EVENTS,
    event_sum,
    spot_rows,
    take_spot_sums,
)
from gyrotrack.io.table.writers import Append

FIRST_BATCH = 1 / 8  # of a full one; batches then double, so that the first results and refusals come soon


class EventAnswer(NamedTuple):
    """One event's columns for each of a job's tables, without `event_id`, and what it adds to the totals."""

    tables: Sequence[Mapping[str, Any]]
    totals: Mapping[str, int]


class EventJob(TableJob):
    """`read` gives events that have a `source`, an `event_id` and a `stride`. With `force`, none is refused."""

    force: bool

    def prepare(self, event: Any) -> Any:
        """What `answer` gets. Raising a `GyrotrackError` here fails the event's whole task."""
        return event

    def answer(self, event: Any) -> EventAnswer:
        """Raising a `GyrotrackError` refuses this event, and no other."""
        raise NotImplementedError

    def answers(self, events: Sequence[Any]) -> list[EventAnswer | GyrotrackError]:
        """For a batch. A job whose model gains from that gives this in place of `answer`, and `share_of_batch`."""
        return [or_refusal(self.answer, event) for event in events]

    def share_of_batch(self, event: Any) -> float:
        return 1

    def points(self, event: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """The ids (n,) and values (n, d) by which the result is to recognise this event."""
        return None

    @property
    def identity(self) -> dict[str, Any]:
        """`force` changes no answer that was given without it, so it may be added for just the refused events."""
        return {name: value for name, value in self.settings.items() if name != "force"}

    def can_reuse(self, summary: TaskSummary) -> bool:
        return summary.forced == self.force or (self.force and not summary.refused)

    def read_tasks(self, tasks: Sequence[tuple[Any, int]]) -> Iterator[Iterable["_Queued"]]:
        stream = chain.from_iterable(ahead(self._batched(tasks)))
        for _ in tasks:
            yield (events := _until_end(stream))
            with suppress(Exception):  # its task has failed already
                deque(events, maxlen=0)

    def _batched(self, tasks: Sequence[tuple[Any, int]]) -> Iterator[list["_Queued | _End"]]:
        """All tasks' events and ends, a batch at a time."""
        batch = _Batch(self)
        items: list[_Queued | _End] = []
        room = FIRST_BATCH
        for task, position in tasks:
            try:
                for event in self.read(task, position):
                    batch.events.append(self.prepare(event))
                    batch.share += self.share_of_batch(event)
                    items.append(_Queued(event, batch, len(batch.events) - 1))
                    if batch.share >= room:
                        yield items
                        batch = _Batch(self)
                        items = []
                        room = min(2 * room, 1)
            except Exception as error:
                items.append(_End(error))
            else:
                items.append(_End(None))
        yield items

    def write(self, items: Iterable["_Queued"], appends: Sequence[Append], progress: Progress) -> TaskSummary:
        summary = TaskSummary(forced=self.force)
        totals = Counter[str]()
        sources: dict[int, str] = {}
        for event, batch, place in _with_bar(iter(items), progress):
            claim_event(sources, event.event_id, event.source)
            self._note(event, summary)
            answer = batch.answers[place]
            if isinstance(answer, GyrotrackError):
                summary.refused.append(f"{event.source}: {answer}")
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
        if len(summary.events) > MOST_EVENT_SUMS or not (points := self.points(event)):
            return
        ids, values = points
        summary.event_sums[event.event_id] = event_sum(ids, values)
        if len(summary.events) <= SPOT_EVENTS:
            count = max(MOST_SPOTS // len(summary.events), FEWEST_SPOTS)
            summary.spot_sums[event.event_id] = take_spot_sums(ids, values, spot_rows(len(ids), count))


def or_refusal(answer: Callable[..., EventAnswer], *arguments: Any) -> EventAnswer | GyrotrackError:
    try:
        return answer(*arguments)
    except GyrotrackError as error:
        return error


@dataclass
class _Batch:
    """Events that are answered together, when the first answer is asked for."""

    job: EventJob
    events: list[Any] = field(default_factory=list)
    share: float = 0

    @cached_property
    def answers(self) -> list[EventAnswer | GyrotrackError]:
        return self.job.answers(self.events)


class _Queued(NamedTuple):
    event: Any
    batch: _Batch
    place: int


class _End(NamedTuple):
    """Of a task's events, with the error that cut them short."""

    error: Exception | None


def _until_end(stream: Iterator[_Queued | _End]) -> Iterator[_Queued]:
    while isinstance(item := next(stream), _Queued):
        yield item
    if item.error:
        raise item.error


def _with_bar(events: Iterator[_Queued], progress: Progress) -> Iterator[_Queued]:
    """A file's events get a bar of their own only if there are several."""
    yield from islice(events, 1)
    for second in islice(events, 1):
        yield from progress.track(chain([second], events), "events")
