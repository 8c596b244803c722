"""Which number an event gets, and how two streams of events are paired by it.

A file may state its events' numbers, in a column or in its name. If it does not, they follow from its `position`
among the inputs. Either way an event's number is

    (its number in a file at position 0) + position × stride,

so what was worked out for a file stays good when other files are put before it.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import claim_event
from gyrotrack.io.formats.archives import File

FILE_STRIDE = 10**9  # more events than any one file holds


class AboutEvent(Protocol):
    """Anything that belongs to one event. It is `numbered` unless its file's position is all that there is to go by."""

    @property
    def source(self) -> str: ...

    @property
    def event_id(self) -> int: ...

    @property
    def numbered(self) -> bool: ...


E = TypeVar("E", bound=AboutEvent)


class EventNumber(NamedTuple):
    event_id: int
    stride: int
    numbered: bool


def number_event(own: int | None, position: int, by_file: bool) -> EventNumber:
    """For an event whose file gives it the number `own`, or none. `by_file` keeps each file's numbers apart."""
    if by_file:
        return EventNumber((own or 0) + position * FILE_STRIDE, FILE_STRIDE, True)
    if own is None:
        return EventNumber(position, 1, False)
    return EventNumber(own, 0, True)


def events_of(files: Iterable[File], read: Callable[..., Iterable[E]]) -> Iterator[E]:
    """The events of all `files`, each of which is read by `read(file, position=...)`. No number may come twice."""
    return distinct_events(
        event for position, file in enumerate(files) for event in read(file, position=position)
    )


def distinct_events(events: Iterable[E]) -> Iterator[E]:
    """`events`, until one has the number of an earlier one, which is refused."""
    sources: dict[int, str] = {}
    for event in events:
        claim_event(sources, event.event_id, event.source)
        yield event


class EventLookup(Generic[E]):
    """One stream's events, to be paired with another's. It reads no further than the event that is asked for.

    Events pair by number. Where one side does not say which event it is, the other must have only one.
    """

    def __init__(self, events: Iterable[E]) -> None:
        self._coming = distinct_events(events)
        self._held: dict[int, E] = {}
        self._takers: dict[int, str] = {}
        self._read_until(lambda: len(self._held) > 1)
        self._only = next(iter(self._held.values())) if len(self._held) == 1 else None

    def take(self, other: AboutEvent) -> E | None:
        """The event that goes with `other`, if there is one. Each is handed out once."""
        number = other.event_id
        if self._only is not None and not (other.numbered and self._only.numbered):
            number = self._only.event_id
            if number in self._takers:
                raise GyrotrackError(
                    f"{self._only.source}: cannot be paired, since it may go with {self._takers[number]} "
                    f"or with {other.source}; give them all an event_id column"
                )
        if number in self._takers:
            claim_event(self._takers, number, other.source)
        self._read_until(lambda: number in self._held)
        if number not in self._held:
            return None
        self._takers[number] = other.source
        return self._held.pop(number)

    def _read_until(self, enough: Callable[[], bool]) -> None:
        while not enough() and (event := next(self._coming, None)) is not None:
            self._held[event.event_id] = event
