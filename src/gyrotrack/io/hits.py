"""Hits, truth and particles, from TrackML, ACTS, ColliderML and plain tables.

`names` say what a file calls its columns. `position` is the file's place among the inputs.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import Hits, Particles, Truth, claim_event, rows_of
from gyrotrack.io.discovery import beside, needed_beside, part_of, particles_beside
from gyrotrack.io.events import Event, EventFile
from gyrotrack.io.formats.trackml_cells import CELL_SHAPES, CELL_TYPES, cell_shapes
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.numbering import EventLookup, events_of
from gyrotrack.io.table.reading import Columns, File, read_table

SUBMISSION = pa.schema([("event_id", pa.int64()), ("hit_id", pa.int64()), ("track_id", pa.int64())])
WITH_PROBABILITY = SUBMISSION.append(pa.field("probability", pa.float32()))
NO_TRACK = 0  # in files, where tracks count from 1
MIN_WEIGHTED_HITS = 4  # TrackML gives shorter particles no weight
XYZ = ("x", "y", "z")
_TRUTH = {"particle_id": int, "weight": float}
_PARTICLES = {"particle_id": int} | dict.fromkeys(("vx", "vy", "vz", "px", "py", "pz"), float)
COLUMNS = ("event_id", "hit_id", *XYZ, *_TRUTH, *list(_PARTICLES)[1:], "q")


def read_hits(
    file: File, extra: Sequence[str] = (), names: Names = AS_GIVEN, position: int = 0
) -> Iterator[Hits]:
    """Each event of a table with columns x, y, z and those in `extra`, and optionally hit_id and event_id."""
    for event in _with_hits(file, extra, {}, names, position):
        yield _hits(event, extra)


def read_truth(file: File, names: Names = AS_GIVEN, position: int = 0) -> Iterator[Truth]:
    """Each event of a table with particle_id. With no weight column, hits of long enough particles count alike."""
    return map(_truth, _events(EventFile(file, ["hit_id", *_TRUTH], names), _TRUTH, position))


def read_labelled(
    file: File, extra: Sequence[str] = (), names: Names = AS_GIVEN, position: int = 0
) -> Iterator[tuple[Hits, Truth]]:
    """Each event's hits with their truth, row for row."""
    if not (other := truth_beside(file, names)):
        for event in _with_hits(file, extra, _TRUTH, names, position):
            yield _hits(event, extra), _truth(event)
        return
    truths = {truth.event_id: truth for truth in read_truth(other, names, position)}
    for hits in read_hits(file, extra, names, position):
        truth = truths.get(hits.event_id)
        rows = rows_of(hits.hit_id, truth.hit_id) if truth else np.full(len(hits.hit_id), -1)
        if truth is None or np.any(rows < 0):
            raise GyrotrackError(
                f"{hits.source}: {np.sum(rows < 0)} hits have no truth; this needs it for all"
            )
        yield (
            hits,
            Truth(truth.source, truth.event_id, hits.hit_id, truth.particle_id[rows], truth.weight[rows]),
        )


def read_labelled_with_particles(
    file: File, extra: Sequence[str] = (), names: Names = AS_GIVEN, position: int = 0
) -> Iterator[tuple[Hits, Truth, Particles | None]]:
    """As `read_labelled`, with each event's particles where the data describes them."""
    particles = EventLookup(read_particles(file, names, position))
    for hits, truth in read_labelled(file, extra, names, position):
        yield hits, truth, particles.take(hits)


def read_described(
    files: Sequence[File], truth_files: Sequence[File] = (), names: Names = AS_GIVEN
) -> Iterator[tuple[Hits, Truth | None, Particles | None]]:
    """Each event of `files` with whatever is known of it. Its truth may cover only some hits, in any order."""
    given = EventLookup(events_of(truth_files, partial(read_truth, names=names)))
    sources: dict[int, str] = {}
    for position, file in enumerate(files):
        truths = given
        if not truth_files:
            other = beside(file, "truth")
            labelled = other or EventFile(file, ["hit_id", "particle_id"], names).has("particle_id")
            truths = EventLookup(read_truth(other or file, names, position) if labelled else ())
        particles = EventLookup(read_particles(file, names, position))
        for hits in read_hits(file, (), names, position):
            claim_event(sources, hits.event_id, hits.source)
            truth = truths.take(hits)
            yield hits, truth, particles.take(hits) if truth else None


def truth_beside(file: File, names: Names = AS_GIVEN) -> File | None:
    """The truth file of a TrackML hits file. Any other table holds its own labels."""
    if part_of(file) != "hits":
        return None
    if beside(file, "truth") or not EventFile(file, ["particle_id"], names).has("particle_id"):
        with error_context(file):
            return needed_beside(file, "truth")
    return None


def read_particles(file: File, names: Names = AS_GIVEN, position: int = 0) -> Iterator[Particles]:
    """The particles of each event of a hits or truth file. Nothing, if the data does not describe them."""
    table = EventFile(particles_beside(file) or file, [*_PARTICLES, "q", "charge"], names)
    charge = "q" if table.has("q") else "charge"
    if table.has(*_PARTICLES, charge):
        for source, event_id, rows, _, numbered in table.events(
            _PARTICLES | {charge: float}, position=position
        ):
            ids, first = np.unique(rows["particle_id"], return_index=True)
            columns = {name: rows[name] for name in _PARTICLES} | {"q": rows[charge]}
            yield Particles(
                source, event_id, {name: column[first[ids > 0]] for name, column in columns.items()}, numbered
            )


def _events(table: EventFile, types: Mapping[str, type], position: int) -> Iterator[Event]:
    for event in table.events({"hit_id": int, **types}, ("hit_id", "weight"), position):
        yield event._replace(rows=event.rows | {"hit_id": table.ids(event, "hit_id")})


def _with_hits(
    file: File, extra: Sequence[str], more: Mapping[str, type], names: Names, position: int
) -> Iterator[Event]:
    cells = beside(file, "cells") if set(extra) & set(CELL_SHAPES) else None
    stored = [*XYZ, *(name for name in extra if not (cells and name in CELL_SHAPES))]
    table = EventFile(file, ["hit_id", *stored, *more], names, stored)
    for event in _events(table, {**dict.fromkeys(stored, float), **more}, position):
        if cells:
            event.rows.update(cell_shapes(event.rows["hit_id"], read_table(cells, CELL_TYPES)))
        yield event


def _side_by_side(rows: Columns, columns: Sequence[str]) -> np.ndarray:
    return np.stack([rows[name] for name in columns], axis=1)


def _hits(event: Event, extra: Sequence[str]) -> Hits:
    source, event_id, rows, stride, numbered = event
    more = _side_by_side(rows, extra) if extra else None
    return Hits(source, event_id, rows["hit_id"], _side_by_side(rows, XYZ), more, stride, numbered)


def _truth(event: Event) -> Truth:
    particle_id, weight = event.rows["particle_id"], event.rows.get("weight")
    if weight is None:
        _, particle, size = np.unique(particle_id, return_inverse=True, return_counts=True)
        weight = 1.0 * (particle_id > 0) * (size[particle] >= MIN_WEIGHTED_HITS)
    if np.any(weight < 0):
        raise GyrotrackError(f"{event.source}: has a negative weight")
    return Truth(event.source, event.event_id, event.rows["hit_id"], particle_id, weight, event.numbered)
