"""The events that a tracker learns from, out of files or out of arrays."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import Hits, Truth, rows_of
from gyrotrack.core.progress import Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import XYZ, read_labelled_with_particles
from gyrotrack.io.names import Names
from gyrotrack.io.owners import HIT_LISTS, default_weights, fewest_track_hits, weighted_from, with_hit_lists
from gyrotrack.io.table.columns import NO_SHORT_ID
from gyrotrack.io.table.memory import as_array, as_points, column_names
from gyrotrack.tracking.arguments import checked_hits
from gyrotrack.tracking.search import MIN_TRACK_HITS

PARTICLE_COLUMNS = ("vx", "vy", "vz", "px", "py", "pz", "q")


class TrainingEvent(NamedTuple):
    """`particles` holds `particle_id` and the `PARTICLE_COLUMNS`, or nothing."""

    hits: Hits
    truth: Truth
    particles: Mapping[str, np.ndarray]

    @property
    def has_weight(self) -> bool:
        return bool(self.truth.weight[self.truth.particle_id > 0].any())

    def arrays(self) -> tuple[np.ndarray | None, ...]:
        """All that a training's result depends on."""
        return (
            self.hits.xyz,
            self.hits.extra,
            self.truth.particle_id,
            self.truth.weight,
            self.truth.xyz,
            *(self.truth.shared or ()),
            *self.particles.values(),
        )


def first_events(events: Sequence[TrainingEvent], hits: int, fewest: int = 1) -> list[TrainingEvent]:
    """As many as it takes to have so many hits."""
    count = 1 + int(np.searchsorted(np.cumsum([len(event.hits.xyz) for event in events]), hits))
    return list(events[: max(count, fewest)])


def read_training_events(
    data: Sequence[Path], extra: Sequence[str], names: Names, most: int, seed: int, progress: Progress
) -> list[TrainingEvent]:
    """Up to `most` events that have weight. Files are drawn at random, since folders may be ordered by pile-up."""
    files = find_files(data, "hits")

    def usable() -> Iterator[tuple[int, TrainingEvent]]:
        for position in progress.track(
            np.random.default_rng(seed).permutation(len(files)).tolist(), "reading"
        ):
            for hits, truth, particles in read_labelled_with_particles(
                files[position], extra, names, position
            ):
                event = TrainingEvent(hits, truth, particles.columns if particles else {})
                if event._replace(truth=weighted_from(truth, MIN_TRACK_HITS)).has_weight:
                    yield position, event

    in_order_of_files = sorted(islice(usable(), most), key=lambda pair: pair[0])
    return _with_suited_weights([event for _, event in in_order_of_files])


def _with_suited_weights(events: list[TrainingEvent]) -> list[TrainingEvent]:
    """Those that have any. Where the data gives no weights, all events together say how short a track may be."""
    fewest = fewest_track_hits([event.truth for event in events])
    weighted = (event._replace(truth=weighted_from(event.truth, fewest)) for event in events)
    return [event for event in weighted if event.has_weight]


def given_training_events(
    events: Sequence[Any],
    particle_ids: Sequence[Any],
    weights: Sequence[Any] | None,
    particles: Sequence[Any] | None,
    extra: Sequence[str],
) -> list[TrainingEvent]:
    """The same from the arguments of `Tracker.train`."""
    if isinstance(events, str | Path) or column_names(events):
        raise GyrotrackError("give a list with an array or a table for each event; train_tracker takes files")
    for name, given in {"particle_ids": particle_ids, "weights": weights, "particles": particles}.items():
        if given is not None and len(given) != len(events):
            raise GyrotrackError(f"there are {len(events)} events, but {name} for {len(given)}")
    made = []
    for number, event in enumerate(events):
        source = f"event {number}"
        with error_context(source):
            hits = _hits(source, number, event, extra)
            truth = _truth(hits, particle_ids[number], None if weights is None else weights[number])
            described = {}
            if particles is not None:
                columns = set(column_names(particles[number]) or ())
                if lists_hits := {"particle_id", HIT_LISTS} <= columns:
                    truth = _with_owners(truth, event, particles[number])
                if not lists_hits or columns >= {"px", "py", "pz"}:
                    described = _particles(particles[number])
            made.append(TrainingEvent(hits, truth, described))
    return _with_suited_weights(made)


def _hits(source: str, number: int, event: Any, extra: Sequence[str]) -> Hits:
    columns = (*XYZ, *extra)
    table = as_points(event, columns)
    if table.ndim != 2 or table.shape[1] != len(columns):
        raise GyrotrackError(
            f"must have the shape (n, {len(columns)}) for {', '.join(columns)}, not {table.shape}"
        )
    xyz, values = checked_hits(table[:, : len(XYZ)], table[:, len(XYZ) :] if extra else None, extra)
    return Hits(source, number, np.arange(len(xyz)), xyz, values)


def _truth(hits: Hits, particle_ids: Any, weights: Any) -> Truth:
    count = len(hits.xyz)
    particle_id = as_array(particle_ids)
    if particle_id.shape != (count,) or (count and particle_id.dtype.kind not in "iu"):
        raise GyrotrackError(
            f"needs {count} integer particle ids, not {particle_id.dtype} {particle_id.shape}"
        )
    particle_id = np.where(particle_id == NO_SHORT_ID, -1, particle_id.astype(np.int64))  # as in files
    weight = default_weights(particle_id) if weights is None else as_points(weights, ())
    if weight.shape != (count,) or not np.all(np.isfinite(weight) & (weight >= 0)):
        raise GyrotrackError(f"needs {count} weights, each finite and 0 or more")
    return Truth(
        hits.source, hits.event_id, hits.hit_id, particle_id, weight, has_own_weights=weights is not None
    )


def _with_owners(truth: Truth, event: Any, particles: Any) -> Truth:
    """The particles' lists hold the event's `hit_id`, or its rows from 0 if it has no such column."""
    lists = [np.asarray(hit_ids, np.int64) for hit_ids in particles[HIT_LISTS]]
    owner = np.repeat(as_array(particles["particle_id"]).astype(np.int64), list(map(len, lists)))
    rows = np.concatenate([np.empty(0, np.int64), *lists])
    if "hit_id" in (column_names(event) or ()):
        rows = rows_of(rows, as_array(event["hit_id"]).astype(np.int64))
    return with_hit_lists(truth, rows, owner, "the table of particles")


def _particles(table: Any) -> dict[str, np.ndarray]:
    if "particle_id" not in (column_names(table) or ()):
        raise GyrotrackError(f"its particles need the columns particle_id, {', '.join(PARTICLE_COLUMNS)}")
    particle_id, first = np.unique(as_array(table["particle_id"]).astype(np.int64), return_index=True)
    values = as_points(table, PARTICLE_COLUMNS)[first[particle_id > 0]]
    return {"particle_id": particle_id[particle_id > 0], **dict(zip(PARTICLE_COLUMNS, values.T, strict=True))}
