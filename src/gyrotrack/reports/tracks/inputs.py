"""An event as the tracks' report sees it: hits, tracks, fits, and whatever truth there is."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE, Hits, Particles, Truth, claim_event, rows_of
from gyrotrack.io.discovery import beside
from gyrotrack.io.events import EventFile
from gyrotrack.io.hits import read_hits, read_particles, read_truth
from gyrotrack.io.names import Names
from gyrotrack.io.results import TrackResult
from gyrotrack.io.table.reading import Columns, File
from gyrotrack.tracking.tracker import Tracker

T = TypeVar("T", Truth, Particles)


class Labels(NamedTuple):
    """The `rows` of the hits that are labelled, with each one's particle and weight."""

    rows: np.ndarray
    particle_id: np.ndarray
    weight: np.ndarray


class Event(NamedTuple):
    """`labels` (n,) are the tracks of `xyz` (n, 3), one below their ids in the result; `fits` has a row for each."""

    source: str
    number: int
    xyz: np.ndarray
    labels: np.ndarray
    fits: Columns | None = None
    truth: Labels | None = None
    particles: Columns | None = None

    @property
    def complete(self) -> bool:
        """Whether every hit is labelled."""
        return self.truth is not None and len(self.truth.rows) == len(self.labels)


class _ByEvent(Generic[T]):
    """Reads no further ahead than the event that is asked for."""

    def __init__(self, coming: Iterator[T]) -> None:
        self._coming: Iterator[T] = coming
        self._held: dict[int | None, T] = {}
        self._seen: dict[int | None, str] = {}

    def take(self, event_id: int | None, alone: bool) -> T | None:
        """Where one side does not say which event it is, the hits must be `alone` in their input."""
        while event_id not in self._held and (event := next(self._coming, None)):
            if event.event_id in self._seen:
                raise GyrotrackError(
                    f"{event.source}: is about the same event as {self._seen[event.event_id]}"
                )
            self._held[event.event_id], self._seen[event.event_id] = event, event.source
        if event_id in self._held or not (None in self._seen or (event_id is None and len(self._held) == 1)):
            return self._held.pop(event_id, None)
        if not (alone and self._held):
            source = self._seen.get(None) or next(iter(self._seen.values()))
            raise GyrotrackError(f"{source}: cannot be paired with its hits; give both an event_id column")
        return self._held.popitem()[1]


def read_events(
    files: Sequence[File], result: Path, truth: Sequence[File], tracker: Tracker | None, names: Names
) -> Iterator[Event]:
    """Labels come from the `truth` files if there are any, and else from the hits' own file or that beside it."""
    found, sources = TrackResult(result), dict[int, str]()
    given = _ByEvent(event for i, file in enumerate(truth) for event in read_truth(file, names, i))
    for position, file in enumerate(files):
        labelled = given if truth else _ByEvent(_own_truth(file, names, position))
        described = _ByEvent(read_particles(file, names, position))
        for hits in read_hits(file, (), names, position):
            claim_event(sources, number := position if hits.event_id is None else hits.event_id, hits.source)
            labels = found.labels(hits) + NOISE
            with error_context(hits.source):
                fits = tracker.fit(hits.xyz, labels) if tracker else None
            known = _labels(hits, labelled.take(hits.event_id, len(files) == 1 or not truth))
            particles = described.take(hits.event_id, True) if known else None
            yield Event(
                hits.source, number, hits.xyz, labels, fits, known, particles.columns if particles else None
            )


def _own_truth(file: File, names: Names, position: int) -> Iterator[Truth]:
    other = beside(file, "truth")
    if other or EventFile(file, ["hit_id", "particle_id"], names).has("particle_id"):
        yield from read_truth(other or file, names, position)


def _labels(hits: Hits, truth: Truth | None) -> Labels | None:
    if truth is None or not len(truth.hit_id):
        return None
    if np.any((rows := rows_of(truth.hit_id, hits.hit_id)) < 0):
        raise GyrotrackError(
            f"{truth.source}: labels hit {truth.hit_id[rows.argmin()]}, which {hits.source} lacks"
        )
    return Labels(rows, truth.particle_id, truth.weight)
