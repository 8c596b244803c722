"""Hits, truth and particles, from TrackML, ACTS, ColliderML, acorn and plain tables.

`names` say what a file calls its columns. `position` is the file's place among the inputs.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import ABSENT, FurtherOwners, Hits, Particles, Truth, claim_event, rows_of
from gyrotrack.io.events import XYZ, EventFile, EventRows
from gyrotrack.io.experiments.cells import CELL_SHAPES, read_cell_shapes
from gyrotrack.io.experiments.siblings import (
    beside,
    existing_namesake,
    needed_beside,
    part_of,
    particles_beside,
)
from gyrotrack.io.formats.archives import File
from gyrotrack.io.formats.remote import as_remote
from gyrotrack.io.names import AS_GIVEN, GEV, Names, require_names
from gyrotrack.io.numbering import EventLookup
from gyrotrack.io.owners import (
    HIT_LISTS,
    default_weights,
    has_hit_lists,
    read_hit_lists,
    repeats_of_hits,
    with_hit_lists,
)
from gyrotrack.io.table.reading import Columns

SUBMISSION = pa.schema([("event_id", pa.int64()), ("hit_id", pa.int64()), ("track_id", pa.int64())])
WITH_PROBABILITY = SUBMISSION.append(pa.field("probability", pa.float32()))
NO_TRACK = 0  # in files, where tracks count from 1
# A collision's particles have a median pT of 0.2 to 2 GeV, which is 200 or more in MeV.
MAX_MEDIAN_PT_GEV = 30.0

_MOMENTUM = ("px", "py", "pz")
_ORIGIN = ("vx", "vy", "vz", *_MOMENTUM)
_TRUE_CROSSINGS = (("tx", "ty", "tz"), ("true_x", "true_y", "true_z"))  # TrackML's and ACTS's; ColliderML's
_TRUTH = {"particle_id": int, "weight": float}
COLUMNS = ("event_id", "hit_id", *XYZ, *_TRUTH, *_ORIGIN, "q")


def read_hits(
    file: File | str, extra: Sequence[str] = (), names: Names = AS_GIVEN, position: int = 0
) -> Iterator[Hits]:
    """Read the events of one file of hits, one at a time.

    Parameters
    ----------
    file : path
        A table with the columns x, y and z, and optionally hit_id and event_id.
    extra : list of str
        Further columns to read, such as a tracker's `extra_inputs`.
    names : Names
        The file's own names and units.
    position : int
        The file's place among several, which numbers events that have no number of their own.

    Returns
    -------
    iterator of Hits
        Each has `event_id`, `hit_id` (n,), `xyz` (n, 3) in mm, and `extra` (n, k) or None.

    Example
    -------
    >>> for event in read_hits("events/event000000000-hits.csv"):
    ...     labels = tracker.find(event.xyz)
    """
    hits = _HitsFile(file, extra, names)
    hits.check_names(hits.known)
    yield from hits.hits(position)


def read_truth(file: File | str, names: Names = AS_GIVEN, position: int = 0) -> Iterator[Truth]:
    """Each event of a table with particle_id. With no weight column, hits of long enough particles count alike."""
    table = EventFile(_as_file(file), ["hit_id", *_TRUTH], names)
    table.check_names(COLUMNS)
    if not table.has("particle_id") and (other := existing_namesake(table.file, "truth")):
        yield from read_truth_of(table, other, position)
    else:
        yield from _truths(table, table, position)


def read_labelled(
    file: File | str, extra: Sequence[str] = (), names: Names = AS_GIVEN, position: int = 0
) -> Iterator[tuple[Hits, Truth]]:
    """Each event's hits with their truth, row for row."""
    other = truth_beside(_as_file(file), names)
    table = _HitsFile(file, extra, names, {} if other else _TRUTH)
    table.check_names(table.known)
    if not other:
        owners = _ListedOwners(table, position)
        for event, shared in table.rows(position, owners.optional):
            yield table.as_hits(event), owners.added_to(_as_truth(event, shared))
        return
    truths = EventLookup(read_truth_of(table, other, position))
    for hits in table.hits(position):
        truth = truths.take(hits)
        rows = rows_of(hits.hit_id, truth.hit_id) if truth else np.full(len(hits.hit_id), ABSENT)
        if truth is None or np.any(rows == ABSENT):
            raise GyrotrackError(
                f"{hits.source}: {np.sum(rows == ABSENT)} hits have no truth; this needs it for all"
            )
        yield (
            hits,
            replace(
                truth, hit_id=hits.hit_id, particle_id=truth.particle_id[rows], weight=truth.weight[rows]
            ),
        )


def read_labelled_with_particles(
    file: File, extra: Sequence[str] = (), names: Names = AS_GIVEN, position: int = 0
) -> Iterator[tuple[Hits, Truth, Particles | None]]:
    """As `read_labelled`, with each event's particles and true crossing points where the data has them."""
    crossings = EventLookup(_true_crossings(_as_file(file), names, position))
    particles = EventLookup(read_particles(file, names, position))
    for hits, truth in read_labelled(file, extra, names, position):
        if event := crossings.take(hits):
            truth = replace(truth, xyz=event.rows["xyz"][rows_of(hits.hit_id, event.rows["hit_id"])])
        yield hits, truth, particles.take(hits)


def _true_crossings(file: File, names: Names, position: int) -> Iterator[EventRows]:
    """With `hit_id` (n,) and `xyz` (n, 3), in which NaN means unknown."""
    if names.factor("x") not in (None, 1):  # their unit may be either
        return
    wanted = ["hit_id", *(name for columns in _TRUE_CROSSINGS for name in columns)]
    table = EventFile(truth_beside(file, names) or file, wanted, names, goes_with=EventFile(file, (), names))
    for columns in [columns for columns in _TRUE_CROSSINGS if table.has(*columns)][:1]:
        for event in table.events(
            {"hit_id": int, **dict.fromkeys(columns, float)}, ["hit_id"], position, False
        ):
            hit_id, first = np.unique(
                event.rows["hit_id"] if "hit_id" in event.rows else table.ids(event), return_index=True
            )
            yield event._replace(rows={"hit_id": hit_id, "xyz": _side_by_side(event.rows, columns)[first]})


def read_described(
    files: Sequence[File], truth_files: Sequence[File] = (), names: Names = AS_GIVEN
) -> Iterator[tuple[Hits, Truth | None, Particles | None]]:
    """Each event of `files` with whatever is known of it. Its truth may cover only some hits, in any order.

    Truth comes from the `truth_files` if there are any, and else from the hits' own file or the one beside it.
    """
    truths: EventLookup[Truth] = EventLookup(())
    sources: dict[int, str] = {}
    for position, file in enumerate(files):
        table = _HitsFile(file, (), names)
        table.check_names(table.known, truth_files)
        if not truth_files:
            truths = EventLookup(_own_truth(table, position))
        elif position == 0:
            each_file = (read_truth_of(table, other, place) for place, other in enumerate(truth_files))
            truths = EventLookup(truth for of_file in each_file for truth in of_file)
        particles = EventLookup(read_particles(file, names, position))
        for hits in table.hits(position):
            claim_event(sources, hits.event_id, hits.source)
            truth = truths.take(hits)
            yield hits, truth, particles.take(hits) if truth else None


def read_truth_of(hits: EventFile, file: File, position: int) -> Iterator[Truth]:
    """The truth in `file`, which goes with the open table `hits`."""
    return _truths(EventFile(file, ["hit_id", *_TRUTH], hits.names, goes_with=hits), hits, position)


def truth_beside(file: File, names: Names = AS_GIVEN) -> File | None:
    """The truth file of a TrackML hits file, or the namesake of a table that has no labels of its own."""
    if part_of(file) != "hits":
        other = existing_namesake(file, "truth")
        return other if other and not EventFile(file, ["particle_id"], names).has("particle_id") else None
    if beside(file, "truth") or not EventFile(file, ["particle_id"], names).has("particle_id"):
        with error_context(file):
            return needed_beside(file, "truth")
    return None


def read_particles(file: File | str, names: Names = AS_GIVEN, position: int = 0) -> Iterator[Particles]:
    """The particles of each event of a hits or truth file. Nothing, if the data does not describe them."""
    require_names(names)
    file = _as_file(file)
    other = particles_beside(file)
    wanted = ["particle_id", *_ORIGIN, "q", "charge"]
    own_names = replace(names, tree=None) if other else names  # the tree is the hits'
    table = EventFile(other or file, wanted, own_names, goes_with=EventFile(file, (), names))
    if other and not table.has(*_ORIGIN):  # it may only list their hits
        table = EventFile(file, wanted, names, goes_with=table)
    charge = "q" if table.has("q") else "charge"
    types = {"particle_id": int} | dict.fromkeys((*_ORIGIN, charge), float)
    if lacking := [name for name in types if not table.has(name)]:
        if given := [name for name in (*_ORIGIN, "q") if names.theirs(name)]:
            raise GyrotrackError(
                f"{table.file}: has {given[0]}, but particles also need {', '.join(lacking)}"
            )
        return
    for event in table.events(types, position=position, finite=False):  # noise has no momentum
        ids, first = np.unique(event.rows["particle_id"], return_index=True)
        rows = first[ids > 0]
        columns = {name: event.rows[name][rows] for name in ("particle_id", *_ORIGIN)}
        columns["q"] = event.rows[charge][rows]
        for name, values in columns.items():
            if np.any(bad := ~np.isfinite(values)):
                raise GyrotrackError(
                    f"{event.source}: particle {ids[ids > 0][bad.argmax()]} has no finite {name}"
                )
        if names.factor("px") is None and _is_acorns_in_mev(table, columns):
            columns |= {name: columns[name] * GEV["mev"] for name in _MOMENTUM}
        yield Particles(event.source, event.event_id, columns, event.numbered)


class _HitsFile(EventFile):
    """A table that is open for positions, the `extra` inputs, and the columns in `more`."""

    def __init__(
        self, file: File | str, extra: Sequence[str], names: Names, more: Mapping[str, type] = {}
    ) -> None:
        require_names(names)
        file = _as_file(file)
        self.extra = [extra] if isinstance(extra, str) else list(extra)
        self.known = [*COLUMNS, *self.extra]
        shapes = [name for name in self.extra if name in CELL_SHAPES and not names.theirs(name)]
        self.cells = beside(file, "cells") if shapes else None
        self.shapes = shapes if self.cells else []
        stored = [*XYZ, *(name for name in self.extra if name not in self.shapes)]
        self.types = {**dict.fromkeys(stored, float), **more}
        axes = [names.theirs(axis) or axis for axis in XYZ]
        if len(set(axes)) < len(XYZ):
            raise GyrotrackError(f"{file}: x, y and z must be three columns, not {', '.join(axes)}")
        super().__init__(file, ["hit_id", *self.types], names, stored)

    def rows(
        self, position: int, optional: Sequence[str] = ()
    ) -> Iterator[tuple[EventRows, FurtherOwners | None]]:
        for event, shared in _each_hit_once(self, self.types, position, optional):
            if self.cells:
                shapes = read_cell_shapes(self.cells, self.file, event.rows["hit_id"])
                event.rows.update({name: shapes[name] for name in self.shapes})
            yield event, shared

    def hits(self, position: int) -> Iterator[Hits]:
        return (self.as_hits(event) for event, _ in self.rows(position))

    def as_hits(self, event: EventRows) -> Hits:
        xyz = _side_by_side(event.rows, XYZ)
        extra = _side_by_side(event.rows, self.extra) if self.extra else None
        return Hits(
            event.source, event.event_id, event.rows["hit_id"], xyz, extra, event.stride, event.numbered
        )


def _as_file(file: File | str) -> File:
    if isinstance(file, str | os.PathLike):
        return as_remote(file) or Path(file)
    return file


def _side_by_side(rows: Columns, columns: Sequence[str]) -> np.ndarray:
    return np.stack([rows[name] for name in columns], axis=1)


def _each_hit_once(
    table: EventFile, types: Mapping[str, type], position: int, optional: Sequence[str] = ()
) -> Iterator[tuple[EventRows, FurtherOwners | None]]:
    """With its hit_id. A hit may have a row for each of its owners."""
    measured = [name for name in types if name not in _TRUTH]
    for event in table.events({"hit_id": int, **types}, ["hit_id", *optional], position):
        shared = None
        if (repeats := repeats_of_hits(event, "particle_id", measured)) is not None:
            if "particle_id" in event.rows:
                shared = FurtherOwners(event.rows["hit_id"][repeats], event.rows["particle_id"][repeats])
            event = event._replace(rows={name: column[~repeats] for name, column in event.rows.items()})
        yield event._replace(rows=event.rows | {"hit_id": table.ids(event, "hit_id")}), shared


class _ListedOwners:
    """What the particles beside `hits` say of whose each hit is, if they list their hits."""

    def __init__(self, hits: EventFile, position: int) -> None:
        file = particles_beside(hits.file)
        self.file = file if file and has_hit_lists(file, hits) else None
        self.optional = list(_TRUTH) if self.file else ["weight"]  # of the truth's own columns
        self._events = EventLookup(read_hit_lists(self.file, hits, position) if self.file else ())

    def added_to(self, truth: Truth) -> Truth:
        if event := self._events.take(truth):
            return with_hit_lists(truth, event.rows[HIT_LISTS], event.rows["particle_id"], event.source)
        if self.file and np.any(truth.particle_id > 0):
            raise GyrotrackError(f"{truth.source}: its particles are not in {self.file}")
        return truth


def _truths(table: EventFile, hits: EventFile, position: int) -> Iterator[Truth]:
    owners = _ListedOwners(hits, position)
    for event, shared in _each_hit_once(table, _TRUTH, position, owners.optional):
        yield owners.added_to(replace(_as_truth(event, shared), whole=not table.has("hit_id")))


def _own_truth(hits: EventFile, position: int) -> Iterator[Truth]:
    other = beside(hits.file, "truth") if part_of(hits.file) else truth_beside(hits.file, hits.names)
    table = EventFile(other or hits.file, ["hit_id", *_TRUTH], hits.names, goes_with=hits)
    if other or table.has("particle_id") or _ListedOwners(hits, position).file:
        yield from _truths(table, hits, position)


def _as_truth(event: EventRows, shared: FurtherOwners | None) -> Truth:
    hit_id = event.rows["hit_id"]
    particle_id = event.rows.get("particle_id", np.zeros(len(hit_id), np.int64))
    has_own_weights = "weight" in event.rows
    weight = event.rows["weight"] if has_own_weights else default_weights(particle_id)
    if np.any(weight < 0):
        raise GyrotrackError(f"{event.source}: has a negative weight")
    return Truth(
        event.source,
        event.event_id,
        hit_id,
        particle_id,
        weight,
        event.numbered,
        shared=shared,
        has_own_weights=has_own_weights,
    )


def _is_acorns_in_mev(table: EventFile, columns: Columns) -> bool:
    """acorn adds `radius` and `pt` to a collision's particles, which some of its versions give in MeV.

    Those that it takes from ACTS, with `particle_eta`, are in GeV and may come from a particle gun.
    """
    if not table.has("radius", "pt") or table.has("particle_eta") or not len(columns["px"]):
        return False
    return bool(np.median(np.hypot(columns["px"], columns["py"])) > MAX_MEDIAN_PT_GEV)
