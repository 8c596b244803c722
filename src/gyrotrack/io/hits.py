"""Hits, truth and track labels, from TrackML files and plain tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import Hits, Particles, Truth, rows_of
from gyrotrack.io.cells import CELL_SHAPES, cell_shapes
from gyrotrack.io.discovery import beside, event_number, truth_beside
from gyrotrack.io.tables import Columns, File, read_arrow, read_table

SUBMISSION = pa.schema([("event_id", pa.int64()), ("hit_id", pa.int64()), ("track_id", pa.int64())])
WITH_PROBABILITY = SUBMISSION.append(pa.field("probability", pa.float32()))
NO_TRACK = 0  # in files, where tracks count from 1
MIN_WEIGHTED_HITS = 4  # TrackML gives shorter particles no weight


def read_hits(file: File, extra: Sequence[str] = ()) -> Iterator[Hits]:
    """Each event of a table with columns x, y, z and those in `extra`, and optionally hit_id and event_id."""
    cells = beside(file, "cells") if set(extra) & set(CELL_SHAPES) else None
    stored = [name for name in extra if not (cells and name in CELL_SHAPES)]
    for source, event_id, rows in read_events(file, dict.fromkeys([*"xyz", *stored], float)):
        if cells:
            rows |= cell_shapes(
                rows["hit_id"], read_table(cells, {"hit_id": int, "ch0": int, "ch1": int, "value": float})
            )
        more = np.stack([rows[name] for name in extra], axis=1) if extra else None
        yield Hits(source, event_id, rows["hit_id"], np.stack([rows[axis] for axis in "xyz"], axis=1), more)


def read_particles(file: File) -> Iterator[Particles]:
    """The particles of each event of a hits or truth file. Nothing, if the data does not describe them."""
    types = {"particle_id": int} | dict.fromkeys(("vx", "vy", "vz", "px", "py", "pz", "q"), float)
    file = beside(file, "particles") or file
    if set(types) <= set(read_arrow(file, {"particle_id": pa.string()})[0]):
        for source, event_id, rows in read_events(file, types):
            ids, first = np.unique(rows["particle_id"], return_index=True)
            yield Particles(source, event_id, {name: rows[name][first[ids > 0]] for name in types})


def read_truth(file: File) -> Iterator[Truth]:
    """Each event of a table with particle_id. With no weight column, hits of long enough particles count alike."""
    for source, event_id, rows in read_events(file, {"particle_id": int, "weight": float}):
        particle_id = rows["particle_id"]
        if "weight" not in rows:
            _, particle, size = np.unique(particle_id, return_inverse=True, return_counts=True)
            rows["weight"] = 1.0 * (particle_id > 0) * (size[particle] >= MIN_WEIGHTED_HITS)
        if np.any(rows["weight"] < 0):
            raise GyrotrackError(f"{source}: has a negative weight")
        yield Truth(source, event_id, rows["hit_id"], particle_id, rows["weight"])


def read_labelled(file: File, extra: Sequence[str] = ()) -> Iterator[tuple[Hits, Truth]]:
    """Each event's hits with their truth, row for row."""
    truths = {truth.event_id: truth for truth in read_truth(truth_beside(file))}
    for hits in read_hits(file, extra):
        truth = truths.get(hits.event_id)
        rows = rows_of(hits.hit_id, truth.hit_id) if truth else np.full(len(hits.hit_id), -1)
        if truth is None or np.any(rows < 0):
            raise GyrotrackError(
                f"{hits.source}: {np.sum(rows < 0)} hits have no truth; training needs it for all"
            )
        yield (
            hits,
            Truth(truth.source, truth.event_id, hits.hit_id, truth.particle_id[rows], truth.weight[rows]),
        )


def read_events(file: File, types: Mapping[str, type]) -> Iterator[tuple[str, int | None, Columns]]:
    """A table's rows by event, as (name for messages, event id if known, columns). Hit ids default to 1, 2, ..."""
    table = read_table(file, {"event_id": int, "hit_id": int, **types}, ("event_id", "hit_id", "weight"))
    for name, column in table.items():
        if not (finite := np.isfinite(column)).all():
            row = finite.argmin()
            raise GyrotrackError(f"{file}: {name} is {column[row]} in data row {row + 1}; it must be finite")
    events: list[tuple[str, int | None, slice | np.ndarray]] = [(str(file), event_number(file), slice(None))]
    if "event_id" in table:
        order = np.argsort(table["event_id"], kind="stable")
        ids, starts = np.unique(table["event_id"][order], return_index=True)
        events = [
            (f"{file}, event {i}", int(i), at)
            for i, at in zip(ids, np.split(order, starts[1:]), strict=False)
        ]
    for source, event_id, at in events:
        rows = {name: column[at] for name, column in table.items()}
        hit_id = np.sort(rows.setdefault("hit_id", np.arange(1, len(next(iter(rows.values()))) + 1)))
        if len(twice := hit_id[1:][hit_id[1:] == hit_id[:-1]]):
            raise GyrotrackError(
                f"{source}: hit_id {twice[0]} is used twice; several events need an event_id column"
            )
        yield source, event_id, rows
