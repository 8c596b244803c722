"""What a job wrote, read back: in any format, whole or in shards, and checked against its inputs.

A result that has a provenance is checked by that. One from another tool has none, and is accepted when its
rows match the input's.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import ABSENT, NOISE, NONE_SHARED, Hits, SharedHits, Truth, rows_of
from gyrotrack.io.events import EventFile, EventRows
from gyrotrack.io.experiments.siblings import beside, part_of
from gyrotrack.io.formats.archives import DAMAGE, File
from gyrotrack.io.hits import NO_TRACK, read_hits
from gyrotrack.io.identity import content_id
from gyrotrack.io.names import AS_GIVEN, Names, plain_name
from gyrotrack.io.numbering import AboutEvent, EventLookup, distinct_events
from gyrotrack.io.owners import repeats_of_hits
from gyrotrack.io.table.provenance import (
    SPOT_EVENTS,
    Provenance,
    event_sums_agree,
    file_provenance,
    spot_sums_agree,
    take_spot_sums,
)
from gyrotrack.io.table.reading import BATCH_ROWS, open_table
from gyrotrack.io.table.shards import whole_or_shards
from gyrotrack.io.table.source import under_our_names

_WHOLE = ("event_id", "hit_id", "point_id", "track_id", "cluster_id", "file_index", "entry", "label")
_FURTHER = "further tracks"  # beside an event's columns: (2, m), the hit_id and track_id of its repeated rows
OR_FORCE = "or pass --force (force=True)"
MOST_REWINDS = (
    8  # a cluster reorders a few tasks; more show that the input is in another order than the result
)


class MissingEventError(GyrotrackError):
    """A result has nothing for an event of the input."""


def read_provenance(result: str | Path) -> Provenance | None:
    """What made a result: the command, the model, the settings, the field that was assumed, and the inputs.

    Parameters
    ----------
    result
        A table that a job wrote, or the name that its shards were given.

    Returns
    -------
    A record with `command`, `version`, `model`, `settings`, `field_tesla` and `inputs`. It is None for a table
    from another tool, and for a CSV file that has lost the `.provenance.json` beside it.

    Example
    -------
    >>> gyrotrack.read_provenance("tracks.csv").model.name
    """
    return joint_provenance(whole_or_shards(Path(result)))


def joint_provenance(shards: Sequence[Path]) -> Provenance | None:
    """That of a job's shards together, as if it had not been shared out."""
    records = [record for shard in shards if (record := file_provenance(shard))]
    if len(records) < len(shards):
        return None
    return msgspec.structs.replace(
        records[0],
        inputs=[each for record in records for each in record.inputs],
        settings=max(records, key=lambda record: record.settings.get("force", False)).settings,
        shard=None,
        incomplete=any(record.incomplete for record in records),
    )


def checked_provenance(result: Path, commands: Collection[str]) -> Provenance | None:
    """A result's provenance, unless that says that none of `commands` wrote it."""
    provenance = read_provenance(result)
    if provenance and provenance.command not in commands:
        raise GyrotrackError(
            f"{result}: was written by {provenance.command}; this needs a result of {' or '.join(commands)}"
        )
    return provenance


def read_result(path: Path, wanted: Callable[[str], bool] = bool) -> pa.Table:
    """Its ids, and its other columns that are `wanted`. From text, ids come as integers and the rest as floats."""
    tables = list(result_tables(path, wanted))
    with error_context(path, pa.ArrowException, ours=False):
        return pa.concat_tables(tables)


def result_tables(path: Path, wanted: Callable[[str], bool] = bool) -> Iterator[pa.Table]:
    """Its rows a batch at a time, or one empty table if there are none."""
    empty = True
    for file in whole_or_shards(path):
        with error_context(file, *DAMAGE):
            table = under_our_names(open_table(file, _WHOLE), _WHOLE, AS_GIVEN)
            others = [name for name in table.columns if plain_name(name) not in _WHOLE and wanted(name)]
            columns = [name for name in table.columns if name in _WHOLE or name in others]
            types = {name: pa.int64() if name in _WHOLE else pa.float64() for name in columns}
            for batch in table.read(types, BATCH_ROWS) if types else ():
                empty = False
                yield pa.table(batch)
    if empty:
        yield pa.schema(types).empty_table()


class EventPoints(NamedTuple):
    """An input's event as a result may recognise it: `ids` (n,) and `values` (n, d)."""

    event: AboutEvent
    ids: np.ndarray
    values: np.ndarray


class EventResult:
    """A result's events, to be paired with an input's. With `force`, they need not be known to belong together.

    Its columns are `types`, and the first of `ids` that it has. Events that are asked for in the result's own order
    are never held together, however many are left out between them.
    """

    def __init__(
        self,
        path: Path,
        commands: Collection[str],
        types: Mapping[str, type],
        ids: Sequence[str],
        force: bool = False,
        finite: bool = True,
    ) -> None:
        self.path = path
        self.files = whole_or_shards(path)
        self.provenance = checked_provenance(path, commands)
        self.force = force
        self._types = types
        self._ids = ids
        self._finite = finite
        self._id = ids[0]
        # Only another tool may leave the ids to the order of the rows.
        if self.provenance and not EventFile(self.files[0], [self._id]).has(self._id):
            raise GyrotrackError(f"{path}: has no column {self._id}; give the job's other table")
        inputs = self.provenance.inputs if self.provenance else []
        self._spot_sums = {
            number: spot_sums for each in inputs for number, spot_sums in each.spot_sums.items()
        }
        self._event_sums = {number: found for each in inputs for number, found in each.event_sums.items()}
        self._copies = {(each.position, each.name, each.content_id) for each in inputs}
        self._lookup: EventLookup[EventRows] | None = None
        self._wanted = 0
        self._passed: set[int] = set()
        self._rewinds = 0

    def events(self, first_file: int = 0) -> Iterator[EventRows]:
        """All of them, beginning with one of its shards."""
        files = self.files[first_file:] + self.files[:first_file]
        return distinct_events(event for file in files for event in self._read(file))

    def _read(self, file: Path) -> Iterator[EventRows]:
        table = EventFile(file, [*self._ids, *self._types])
        types = {**dict.fromkeys(self._ids, int), **self._types}
        for event in map(self._each_point_once, table.events(types, self._ids, finite=self._finite)):
            yield event._replace(rows=event.rows | {self._id: table.ids(event, *self._ids)})

    def _each_point_once(self, event: EventRows) -> EventRows:
        return event

    def take(self, other: AboutEvent) -> EventRows | None:
        """The event that goes with `other`, if there is one. One that was passed is found by reading again."""
        self._wanted = other.event_id
        if self._lookup is None or other.event_id in self._passed:
            hold = self._rewinds >= MOST_REWINDS
            self._rewinds += 1
            self._passed.clear()
            self._lookup = EventLookup(self.events() if hold else self._wanted_events())
        found = self._lookup.take(other)
        self._passed.add(other.event_id)
        return found

    def _wanted_events(self) -> Iterator[EventRows]:
        for place, event in enumerate(self.events(self._shard_with(self._wanted))):
            if place < 2 or event.event_id == self._wanted:  # a lookup begins by seeing whether there are two
                yield event
            else:
                self._passed.add(event.event_id)

    def _shard_with(self, number: int) -> int:
        """So that a job's last shard need not read all of an earlier job's."""
        for place, file in enumerate(self.files if len(self.files) > 1 else []):
            provenance = file_provenance(file)
            if provenance and any(number in each.spot_sums for each in provenance.inputs):
                return place
        return 0

    def column(self, name: str, event: AboutEvent, ids: np.ndarray, all_points: bool) -> np.ndarray:
        """(n,) the result's values for the points `ids` of `event`, which are `all_points` of it or only some."""
        if not len(ids):
            return np.empty(0, np.int64)
        found, rows = self._rows(event, ids, all_points)
        return found.rows[name][rows]

    def _rows(self, event: AboutEvent, ids: np.ndarray, all_points: bool) -> tuple[EventRows, np.ndarray]:
        if (found := self.take(event)) is None:
            which = (
                f"it is event {event.event_id}" if event.numbered else "add an event_id column to say which"
            )
            if self.provenance and self.provenance.incomplete:
                which = "that result is incomplete"
            raise MissingEventError(f"{event.source}: matches no event of {self.path}; {which}")
        listed = found.rows[self._id]
        if not self.provenance and ids.min() == 0 and np.array_equal(listed, ids + 1):
            listed = ids  # gyrotrack 0.1 counted every file's rows from 1
        rows = rows_of(ids, listed)
        if lacking := np.sum(rows == ABSENT):
            raise GyrotrackError(
                f"{self.path}: lacks {lacking} of the {len(ids)} points of {event.source}; "
                "give the inputs that it came from, and list noise too"
            )
        if len(listed) > len(ids) and not self.force and (all_points or self._has_no_more(event, len(ids))):
            raise GyrotrackError(
                f"{self.path}: lists {len(listed)} points for {event.source}, which has {len(ids)}; "
                f"give the inputs that it came from, {OR_FORCE}"
            )
        return found, rows

    def _has_no_more(self, event: AboutEvent, points: int) -> bool:
        """Whether an event that might be a selection is found to have only that many `points` in all."""
        return False

    def check_points(self, points: EventPoints) -> None:
        """Refuse an event whose points are not those from which the result was made."""
        if not self._agrees(points):
            raise GyrotrackError(
                f"{self.path}: was made from other points than those of {points.event.source}; "
                f"give the same inputs, in the same order and units, {OR_FORCE}"
            )

    def check_file(
        self, file: File, position: int, names: Names, read: Callable[[Names], Iterable[EventPoints]]
    ) -> None:
        """`check_points` for a file that is wanted only for its truth. A plain copy of an input is not read.

        Its columns and units may be those that the result records, or `names`. With no points, it passes.
        """
        if self.force or not self.provenance or (position, file.name, content_id(file)) in self._copies:
            return
        recorded = msgspec.convert(self.provenance.settings.get("names", {}), Names)
        stranger = None
        for reading in [names] if names == recorded else [names, recorded]:
            with suppress(GyrotrackError):
                events = islice(read(reading), SPOT_EVENTS)
                if not (stranger := next((each for each in events if not self._agrees(each)), None)):
                    return
        if stranger:
            self.check_points(stranger)

    def _agrees(self, points: EventPoints) -> bool:
        event, ids, values = points
        lone = len(self._spot_sums) == 1 and not event.numbered
        number = next(iter(self._spot_sums)) if lone else event.event_id
        if self.force:
            return True
        if number in self._event_sums and not event_sums_agree(self._event_sums[number], ids, values):
            return False
        if not (recorded := self._spot_sums.get(number)):
            return True
        rows = np.flatnonzero(np.isin(ids, list(recorded)))
        return spot_sums_agree(recorded, take_spot_sums(ids, values, rows))


class TrackResult(EventResult):
    """A table with a track for each hit, and a further row for each further track of a hit."""

    def __init__(self, path: Path, force: bool = False) -> None:
        super().__init__(path, ["tracks find"], {"track_id": int}, ["hit_id"], force)
        self._hits_beside: dict[str, Callable[[], Iterator[Hits]]] = {}  # by the name of the truth's file

    def labels(self, event: Hits | Truth) -> np.ndarray:
        """(n,) the first track of each of the event's hits, or `NO_TRACK`."""
        return self.memberships(event)[0] - NOISE

    def memberships(self, event: Hits | Truth) -> tuple[np.ndarray, SharedHits]:
        """As a tracker gives them, counted from 0: each hit's (n,) label or `NOISE`, and its further tracks."""
        if isinstance(event, Hits):
            self.check_points(EventPoints(event, event.hit_id, event.xyz))
        if not len(event.hit_id):
            return np.empty(0, np.int64), NONE_SHARED
        found, rows = self._rows(event, event.hit_id, isinstance(event, Hits) or event.whole)
        labels = np.maximum(found.rows["track_id"][rows], NO_TRACK) + NOISE
        if _FURTHER not in found.rows:
            return labels, NONE_SHARED
        hit_id, track_id = found.rows[_FURTHER]
        rows = rows_of(hit_id, event.hit_id)
        known = rows != ABSENT
        return labels, SharedHits(rows[known], track_id[known] + NOISE, np.ones(known.sum(), np.float32))

    def _each_point_once(self, event: EventRows) -> EventRows:
        expected = bool(self.provenance and self.provenance.settings.get("shared_hits"))
        if (repeats := repeats_of_hits(event, "track_id", expected=expected)) is None:
            return event
        further = np.stack([event.rows["hit_id"][repeats], event.rows["track_id"][repeats]])
        return event._replace(
            rows={name: each[~repeats] for name, each in event.rows.items()} | {_FURTHER: further}
        )

    def _has_no_more(self, event: AboutEvent, points: int) -> bool:
        """The hits are read only now, when the truth lists fewer than the result."""
        with suppress(GyrotrackError):  # hits that cannot be read say nothing
            if read := self._hits_beside.get(event.source):
                return sum(len(hits.hit_id) for hits in read()) == points
        return False

    def check_truth(self, file: File, position: int, names: Names = AS_GIVEN) -> None:
        """Refuse a file of truth whose hits, in it or beside it, are not those on which the tracks were found."""
        hits_file = (beside(file, "hits") if part_of(file) == "truth" else None) or file
        if hits_file != file:
            self._hits_beside[str(file)] = partial(read_hits, hits_file, (), names, position)

        def read(names: Names) -> Iterator[EventPoints]:
            for hits in read_hits(hits_file, (), names, position):
                yield EventPoints(hits, hits.hit_id, hits.xyz)

        self.check_file(hits_file, position, names, read)
