"""What a command wrote, read back: in any format, whole or in shards."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import Hits, Truth, claim_event, rows_of
from gyrotrack.io.events import Event, EventFile
from gyrotrack.io.hits import NO_TRACK
from gyrotrack.io.table.reading import BATCH_ROWS, DAMAGE, Columns, open_table, without_empty_rows
from gyrotrack.io.table.shards import whole_or_shards

_WHOLE = ("event_id", "hit_id", "point_id", "track_id", "cluster_id", "file_index", "entry", "label")


def read_result(path: Path) -> pa.Table:
    """All of it. From text, ids come as integers and the other columns as floats."""
    tables = list(result_tables(path))
    with error_context(path, pa.ArrowException, ours=False):
        return pa.concat_tables(tables)


def result_tables(path: Path) -> Iterator[pa.Table]:
    """Its rows a batch at a time, or one empty table if there are none."""
    empty = True
    for file in whole_or_shards(path):
        with error_context(file, *DAMAGE):
            table = open_table(file, _WHOLE)
            types = {name: pa.int64() if name in _WHOLE else pa.float64() for name in table.columns if name}
            for batch in table.read(types, BATCH_ROWS):
                empty = False
                yield pa.table(without_empty_rows(batch))
    if empty:
        yield pa.schema(types).empty_table()


def event_rows(
    path: Path,
    types: Mapping[str, type],
    optional: Collection[str] = (),
    ids: Sequence[str] = (),
    finite: bool = True,
) -> Iterator[Event]:
    """Its events, of which none may come twice. The first of `ids` gets the points' ids, from whichever is there."""
    sources: dict[int, str] = {}
    for file in whole_or_shards(path):
        table = EventFile(file, [*ids, *types])
        for event in table.events({**dict.fromkeys(ids, int), **types}, (*ids, *optional), finite=finite):
            if event.event_id is not None:
                claim_event(sources, event.event_id, event.source)
            yield event._replace(rows=event.rows | {ids[0]: table.ids(event, *ids)}) if ids else event


class Result:
    """A result's events by number. Those that are asked for in the result's own order are never held together."""

    def __init__(self, path: Path, types: Mapping[str, type], ids: Sequence[str]) -> None:
        self.path, self._coming = path, event_rows(path, types, ids=ids)
        self._held: dict[int | None, Columns] = {}
        self._taken: set[int | None] = set()
        self._read_until(lambda: len(self._held) > 1)
        self._only = list(self._held) if len(self._held) == 1 else []

    def take(self, event_id: int | None, source: str) -> Columns | None:
        """Where one side does not say which event it is, a result with a single event is meant."""
        key = self._only[0] if self._only and None in (event_id, *self._only) else event_id
        if key in self._taken:
            raise GyrotrackError(f"{source}: is a second truth for one event of {self.path}")
        self._read_until(lambda: key in self._held or key is None)
        self._taken.add(key)
        return self._held.pop(key, None)

    def _read_until(self, enough: Callable[[], bool]) -> None:
        while not enough() and (event := next(self._coming, None)):
            self._held[event.event_id] = event.rows


class TrackResult(Result):
    def __init__(self, path: Path) -> None:
        super().__init__(path, {"track_id": int}, ["hit_id"])

    def labels(self, event: Hits | Truth, position: int | None = None) -> np.ndarray:
        """(n,) the track of each of the event's hits, or `NO_TRACK`. Each event can be asked for once.

        An event that has no number goes by `position`, its file's place among several inputs.
        """
        number = position if event.event_id is None else event.event_id
        if (found := self.take(number, event.source)) is None:
            if not len(event.hit_id):
                return np.empty(0, np.int64)
            which = (
                "it does not say which, so add an event_id column"
                if number is None
                else f"it is event {number}"
            )
            raise GyrotrackError(f"{event.source}: matches no event of {self.path}; {which}")
        rows = rows_of(event.hit_id, found["hit_id"])
        if np.any(rows < 0):
            raise GyrotrackError(
                f"{self.path}, against {event.source}: lacks {np.sum(rows < 0)} of the labelled hits; "
                "list hits on no track with track_id 0"
            )
        return np.maximum(found["track_id"][rows], NO_TRACK)
