"""Finding and fitting tracks, from files to a file."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.earlier import EarlierResult, earlier_result
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.job import EventAnswer, EventJob
from gyrotrack.batch.models import JobModel, model_record
from gyrotrack.batch.run import run_job
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE, Hits
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import Paths, find_files
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import SUBMISSION, WITH_PROBABILITY, read_hits
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.results import TrackResult, read_provenance
from gyrotrack.io.table.shards import marked, whole_or_shards
from gyrotrack.io.table.writers import PARQUET_SUFFIXES, check_table_name, is_csv

if TYPE_CHECKING:  # torch takes seconds to import, so a bad name is refused first
    from gyrotrack.tracking.tracker import Tracker

JOB = "tracks"
USUAL_MODEL = "accurate"
FITS_MARK = "-fits"


def find_tracks(
    model: "str | Path | Tracker",
    inputs: Paths,
    output: str | Path,
    *,
    fit: bool = False,
    colliderml: str | Path | None = None,
    field_tesla: float | None = None,
    force: bool = False,
    names: Names = AS_GIVEN,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write a row for each hit with its track, counted from 1; 0 means none. After a kill, the same call resumes.

    Parameters
    ----------
    model
        `fast`, `accurate`, `thorough`, a model folder, or a `Tracker`.
    inputs
        Files of hits, or folders or archives of them.
    output
        A .csv, .csv.gz, .parquet or .root file. CSV is a TrackML submission; the others add `probability`.
    fit
        Also write a row for each track, to the output's name with `-fits`.
    colliderml
        Also write the fitted tracks to this .parquet file, as ColliderML's table of tracks.
    field_tesla
        The central field along z, with its sign, if it is not the one that the model learned.
    force
        Also answer for events that the model does not suit.
    names
        The files' own column names and units.
    workers, shard, scheduler
        Run on this many processes; do only one share, such as `"3/50"`; run on the Dask cluster at this address.
    device, threads
        As `Tracker.load` takes them.
    overwrite, progress
        Whether an existing output is replaced, and who is told how the job goes.

    Returns
    -------
    The numbers of events, hits and tracks. After bad files or refused events, the rest are written to the
    output's name with `.incomplete`, and a `GyrotrackError` is raised.

    Example
    -------
    >>> gyrotrack.find_tracks("fast", "events", "found.parquet", fit=True)
    """
    outputs = track_outputs(Path(output), fit, colliderml)
    files = find_files(inputs, "hits", outputs)
    with claim_outputs(outputs, files, Execution.of(workers, shard, scheduler), overwrite) as destination:
        from gyrotrack.tracking.tracker import Tracker

        tracker = JobModel.of(model, Tracker, JOB, device, threads, destination.staging)
        schemas = [SUBMISSION if is_csv(outputs[0]) else WITH_PROBABILITY]
        schemas += _fit_schemas(tracker.load(), field_tesla, fit, bool(colliderml))
        return run_job(FindTracks(tracker, schemas, names, field_tesla, force), files, destination, progress)


def track_outputs(output: Path, fit: bool, colliderml: str | Path | None) -> list[Path]:
    """The tables that `find_tracks` writes, and without `fit` those of `fit_tracks`."""
    check_table_name(output)
    outputs = [output, marked(output, FITS_MARK)] if fit else [output]
    if colliderml:
        if not str(colliderml).lower().endswith(PARQUET_SUFFIXES):
            raise GyrotrackError(
                f"{colliderml}: end the name with .parquet, which can hold ColliderML's lists"
            )
        outputs.append(Path(colliderml))
    return outputs


def fit_tracks(
    inputs: Paths,
    result: str | Path,
    output: str | Path,
    model: "str | Path | Tracker | None" = None,
    *,
    colliderml: str | Path | None = None,
    field_tesla: float | None = None,
    force: bool = False,
    names: Names = AS_GIVEN,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write a row for each track of a result: its charge, momentum and perigee, with their covariance.

    Parameters
    ----------
    inputs
        The hits, as they were given to `find_tracks`. Other hits are refused.
    result
        A table with `hit_id` and `track_id`, or the name that its shards were given.
    output
        A .csv, .csv.gz, .parquet or .root file.
    model, field_tesla
        By default those with which the tracks were found, or `accurate` and its field for another tool's.
    force
        Also fit events that the model does not suit, or whose hits are not those that the result came from.
    colliderml, names, workers, shard, scheduler, threads, overwrite, progress
        As `find_tracks` takes them.

    Returns
    -------
    The numbers of events and tracks.

    Example
    -------
    >>> gyrotrack.fit_tracks("events", "tracks.csv", "fitted.parquet")
    """
    result = Path(result)
    outputs = track_outputs(Path(output), False, colliderml)
    files = find_files(inputs, "hits", outputs, result)
    execution = Execution.of(workers, shard, scheduler)
    with (
        claim_outputs(outputs, [*files, *whole_or_shards(result)], execution, overwrite) as destination,
        earlier_result(result, partial(TrackResult, force=force)) as found,
    ):
        from gyrotrack.tracking.tracker import Tracker

        model, field_tesla = fit_settings(result, model, field_tesla, progress)
        tracker = JobModel.of(model, Tracker, JOB, "cpu", threads, destination.staging)
        schemas = _fit_schemas(tracker.load(), field_tesla, True, bool(colliderml))
        job = FitTracks(tracker, schemas, names, field_tesla, force, found)
        return run_job(job, files, destination, progress)


def fit_settings(
    result: str | Path, model: Any = None, field_tesla: float | None = None, progress: Progress = SILENT
) -> tuple[Any, float | None]:
    """The model and field with which to fit a result's tracks: those given, or else those that found them."""
    provenance = read_provenance(result)
    if not provenance or not provenance.model:
        if model is None:
            progress.say(f"{result}: does not say which model found its tracks, so {USUAL_MODEL} fits them")
        return USUAL_MODEL if model is None else model, field_tesla
    finder = provenance.model
    if field_tesla is None:
        field_tesla = provenance.settings.get("field_tesla")
    if model is not None:
        if isinstance(model, str | Path) and model_record(model, JOB).weights != finder.weights:
            other = finder.name or "another model"
            progress.say(f"{result}: was found by {other}, so the probabilities of {model} may not suit it")
        return model, field_tesla
    with suppress(GyrotrackError):
        if finder.name and model_record(finder.name, JOB) == finder:
            return finder.name, field_tesla
    which = f"{finder.name}, which has since been moved or changed" if finder.name else "a model in memory"
    raise GyrotrackError(f"{result}: was found by {which}; name the model with --model (model=)")


def _fit_schemas(tracker: "Tracker", field_tesla: float | None, flat: bool, lists: bool) -> list[pa.Schema]:
    """Those that are wanted of our table of fits and ColliderML's, once it is known that they can be made."""
    from gyrotrack.tracking.fit import colliderml
    from gyrotrack.tracking.fit.fitter import COLUMNS, check_field

    check_field(field_tesla)
    schemas = []
    if flat:
        columns = [(name, pa.from_numpy_dtype(kind)) for name, kind in COLUMNS.items()]
        schemas.append(pa.schema([("event_id", pa.int64()), *columns]))
    if lists:
        schemas.append(colliderml.SCHEMA)
    if schemas:
        tracker.require_fit(field_tesla)
    return schemas


@dataclass
class _TrackerJob(EventJob):
    model: "JobModel[Tracker]"
    schemas: Sequence[pa.Schema]
    names: Names
    given_tesla: float | None
    force: bool

    def __post_init__(self) -> None:
        if self.given_tesla is not None:
            self.given_tesla = float(self.given_tesla)  # so that -2 and -2.0 are one job

    @property
    def settings(self) -> dict[str, Any]:
        return {"names": self.names, "field_tesla": self.given_tesla, "force": self.force}

    @property
    def field_tesla(self) -> float | None:
        with suppress(GyrotrackError):  # a model that cannot fit has learned no field
            return self.model.load().field_tesla if self.given_tesla is None else self.given_tesla
        return None

    def _fit(self, hits: Hits, labels: np.ndarray, schemas: Sequence[pa.Schema]) -> tuple[list[Any], int]:
        """The event's rows for each of `schemas`, and its number of tracks."""
        from gyrotrack.tracking.fit.colliderml import SCHEMA, event_row

        fits = self.model.load().fit(hits.xyz, labels, field_tesla=self.given_tesla, force=self.force)
        fits["track_id"] = fits["track_id"] - NOISE
        tables = [event_row(hits, labels, fits) if schema == SCHEMA else fits for schema in schemas]
        return tables, len(fits["track_id"])


class FindTracks(_TrackerJob):
    """Further schemas ask for the tracks' fits."""

    command = "tracks find"
    counted = ("events", "hits", "tracks")

    def read(self, task: File, position: int) -> Iterable[Hits]:
        return read_hits(task, self.model.load().extra_inputs, self.names, position)

    def points(self, event: Hits) -> tuple[np.ndarray, np.ndarray]:
        return event.hit_id, event.xyz

    def answer(self, event: Hits) -> EventAnswer:
        labels, probability = self.model.load().find_with_probability(
            event.xyz, event.extra, field_tesla=self.given_tesla, force=self.force
        )
        tables = [{"hit_id": event.hit_id, "track_id": labels - NOISE, "probability": probability}]
        if len(self.schemas) > 1:
            tables += self._fit(event, labels, self.schemas[1:])[0]
        return EventAnswer(tables, {"hits": len(labels), "tracks": int(labels.max(initial=NOISE)) + 1})


@dataclass
class FitTracks(_TrackerJob):
    found: EarlierResult[TrackResult]

    command = "tracks fit"
    counted = ("events", "tracks")

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"tracks": self.found.content_ids}

    def depends_on(self, position: int) -> object:
        return position, self.found.versions  # an event with no number is looked up by its file's position

    def read(self, task: File, position: int) -> Iterable[Hits]:
        return read_hits(task, (), self.names, position)

    def prepare(self, event: Hits) -> tuple[Hits, np.ndarray]:
        return event, self.found.opened().labels(event) + NOISE

    def answer(self, event: tuple[Hits, np.ndarray]) -> EventAnswer:
        tables, tracks = self._fit(*event, self.schemas)
        return EventAnswer(tables, {"tracks": tracks})
