"""Vertices from a file of fitted tracks to files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.earlier import EarlierResult, earlier_result
from gyrotrack.batch.events import EventAnswer, EventJob
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.models import JobModel
from gyrotrack.batch.run import run_job
from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.settings import JOB
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.events import EventFile, EventRows
from gyrotrack.io.results import EventResult
from gyrotrack.io.table.shards import marked, whole_or_shards
from gyrotrack.io.table.writers import check_table_name
from gyrotrack.tracking.fit.fitter import check_field
from gyrotrack.tracking.vertices.beam import check_beam
from gyrotrack.tracking.vertices.secondary import (
    FURTHER,
    VALUE_COLUMNS,
    WHOLE_COLUMNS,
    find_secondary_vertices,
)
from gyrotrack.tracking.vertices.selection import NEEDED, check_columns
from gyrotrack.tracking.vertices.vertexer import Vertexer, Vertices

EVENTS_PER_TASK = 20  # some seconds of work at pile-up 200
FIELD_TOLERANCE = 0.02  # a learned field is about this close to the nominal one
POSITION = ("x", "y", "z", "x_error", "y_error", "z_error")


def _schema(whole: Sequence[str], real: Sequence[str]) -> pa.Schema:
    return pa.schema([*((name, pa.int64()) for name in whole), *((name, pa.float64()) for name in real)])


TRACKS = _schema(
    ["event_id", "track_id", "vertex_id", "in_fit"], ["probability", *(f"vertex_{name}" for name in POSITION)]
)
VERTICES = _schema(
    ["event_id", "vertex_id", "tracks", "tracks_in_fit"], [*POSITION, "sum_pt2", "beam_x", "beam_y"]
)
SECONDARY = _schema(["event_id", *WHOLE_COLUMNS], VALUE_COLUMNS)
SECONDARY_MARK = "-secondary"


def find_vertices(
    model: str | Path | Vertexer,
    fits: str | Path,
    output: str | Path,
    *,
    per_vertex: str | Path | None = None,
    secondary: bool = False,
    field_tesla: float | None = None,
    beam_width_mm: float | None = None,
    beam_mm: Sequence[float] | None = None,
    force: bool = False,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write a row for each fitted track with its vertex, counted from 1; 0 means none.

    Parameters
    ----------
    model
        `collisions`, a folder from `train_vertexer`, or a `Vertexer`.
    fits
        What `fit_tracks` wrote, or the name that its shards were given.
    output, per_vertex
        A .csv, .csv.gz, .parquet or .root file, and optionally another with a row for each vertex.
    secondary
        Also write a row for each two-track decay or conversion, to the output's name with `-secondary`.
    field_tesla
        The field of the fits, which `secondary` needs, if they do not record it.
    beam_width_mm, beam_mm, force
        As `Vertexer.find` takes them.
    workers, shard, scheduler, device, threads, overwrite, progress
        As `find_tracks` takes them.

    Returns
    -------
    The numbers of events, tracks and vertices.

    Example
    -------
    >>> gyrotrack.find_vertices("collisions", "tracks-fits.csv", "assigned.csv", per_vertex="collisions.csv")
    """
    check_beam(beam_mm, beam_width_mm)
    fits = Path(fits)
    check_table_name(Path(output))
    outputs = [Path(output)]
    schemas = [TRACKS]
    if per_vertex:
        outputs.append(Path(per_vertex))
        schemas.append(VERTICES)
    if secondary:
        outputs.append(marked(Path(output), SECONDARY_MARK))
        schemas.append(SECONDARY)
    open_fits = partial(_open_fits, columns=NEEDED + FURTHER if secondary else NEEDED)
    execution = Execution.of(workers, shard, scheduler)
    with claim_outputs(outputs, whole_or_shards(fits), execution, overwrite) as destination:
        named = model.clusterer if isinstance(model, Vertexer) else model
        clusterer: JobModel = JobModel.of(named, Clusterer, JOB, device, threads, destination.staging)
        vertexer: JobModel = replace(
            clusterer, kind=Vertexer, given=model if isinstance(model, Vertexer) else None
        )
        beam = {
            "beam_width_mm": None if beam_width_mm is None else float(beam_width_mm),
            "beam_mm": None if beam_mm is None else list(map(float, beam_mm)),
        }
        found = open_fits(fits)
        numbers = [event.event_id for event in found.events()]
        starts = range(0, len(numbers), EVENTS_PER_TASK)
        tasks = [EventRun(numbers[start : start + EVENTS_PER_TASK]) for start in starts]
        tesla = _field_of(found, field_tesla, needed=secondary)
        with earlier_result(fits, open_fits) as tracks:
            job = FindVertices(vertexer, schemas, tracks, beam, force, tesla)
            return run_job(job, tasks, destination, progress)


def _field_of(fits: EventResult, given_tesla: float | None, needed: bool) -> float | None:
    """Momenta give the tracks' curvatures back only in the field that they were fitted in."""
    check_field(given_tesla)
    recorded = fits.provenance.field_tesla if fits.provenance else None
    if given_tesla is None and recorded is None and needed:
        raise GyrotrackError(
            f"{fits.path}: does not record the field of its fits; give it with --field (field_tesla=)"
        )
    if given_tesla and recorded and abs(given_tesla / recorded - 1) > FIELD_TOLERANCE:
        raise GyrotrackError(
            f"{fits.path}: was fitted in {recorded:.3g} T, not in {given_tesla:g} T; fit the tracks again in that field"
        )
    return recorded or (given_tesla and float(given_tesla))


def _open_fits(path: Path, columns: Sequence[str]) -> EventResult:
    telling = ["outliers", "pt"]
    table = EventFile(whole_or_shards(path)[0], telling)
    with error_context(path):
        check_columns([name for name in telling if table.has(name)])
    types = dict.fromkeys(columns, float)
    return EventResult(path, ["tracks fit", "tracks find"], types, ["track_id"], finite=False)


@dataclass(frozen=True)
class EventRun:
    """Events that follow each other in the file."""

    numbers: list[int]

    def __str__(self) -> str:
        return f"events {self.numbers[0]} to {self.numbers[-1]}"


class _Wanted(NamedTuple):
    source: str
    event_id: int
    stride: int = 0
    numbered: bool = True


@dataclass
class FindVertices(EventJob):
    model: JobModel[Vertexer]
    schemas: Sequence[pa.Schema]
    fits: EarlierResult[EventResult]
    beam: dict[str, Any]
    force: bool
    fitted_tesla: float | None

    command = "tracks vertices"
    counted = ("events", "tracks", "vertices")
    unit = "runs of events"

    @property
    def settings(self) -> dict[str, Any]:
        return self.beam | {
            "force": self.force,
            "fits": self.fits.content_ids,
            "field_tesla": self.fitted_tesla,
        }

    @property
    def field_tesla(self) -> float | None:
        return self.fitted_tesla

    def depends_on(self, position: int) -> object:
        return self.fits.fingerprints

    def read(self, task: EventRun, position: int) -> Iterable[_Wanted]:
        return [_Wanted(f"{self.fits.path}, event {number}", number) for number in task.numbers]

    def prepare(self, event: _Wanted) -> EventRows | None:
        return self.fits.opened().take(event)

    def answer(self, event: EventRows) -> EventAnswer:
        found = self.model.load().find(event.rows, force=self.force, **self.beam)
        tracks, vertices = _tables(found)
        totals = {"tracks": len(found.vertex), "vertices": len(found.position)}
        track_id = event.rows["track_id"]
        tables = [tracks | {"track_id": track_id}]
        if VERTICES in self.schemas:
            tables.append(vertices)
        if SECONDARY in self.schemas and self.fitted_tesla:
            decays = find_secondary_vertices(event.rows, self.fitted_tesla, **self.beam)
            tables.append(
                decays | {name: track_id[decays[name]] for name in ("positive_track", "negative_track")}
            )
        return EventAnswer(tables, totals)


def _tables(found: Vertices) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """A row for each track, and a row for each vertex."""
    count = len(found.position)
    errors = np.sqrt(found.covariance.diagonal(0, 1, 2))
    position = dict(zip(POSITION, np.c_[found.position, errors].T, strict=True))
    tracks = {
        "vertex_id": found.vertex - NOISE,
        "in_fit": found.in_fit.astype(np.int64),
        "probability": found.probability,
        # A track with no vertex, as -1, reads the NaN at the end.
        **{f"vertex_{name}": np.append(column, np.nan)[found.vertex] for name, column in position.items()},
    }
    assigned = found.vertex != NOISE
    vertices = position | {
        "vertex_id": np.arange(count) - NOISE,
        "tracks": np.bincount(found.vertex[assigned], minlength=count),
        "tracks_in_fit": np.bincount(found.vertex[assigned & found.in_fit], minlength=count),
        "sum_pt2": found.sum_pt2,
        "beam_x": np.full(count, found.beam[0]),
        "beam_y": np.full(count, found.beam[1]),
    }
    return tracks, vertices
