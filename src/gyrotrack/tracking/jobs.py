"""Finding and fitting tracks, from files to a file."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.earlier import earlier_result
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.models import JobModel, model_record
from gyrotrack.batch.run import run_job
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import Paths, find_files
from gyrotrack.io.hits import SUBMISSION, WITH_PROBABILITY
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.results import TrackResult, read_provenance
from gyrotrack.io.table.shards import marked, whole_or_shards
from gyrotrack.io.table.writers import PARQUET_SUFFIXES, check_table_name, is_csv
from gyrotrack.tracking.answers import FindTracks, FitTracks, fit_schemas, with_details
from gyrotrack.tracking.export.finder import JOB, Finder

if TYPE_CHECKING:  # torch takes seconds to import, so a bad name is refused first
    from gyrotrack.tracking.tracker import Tracker

USUAL_MODEL = "accurate"
FITS_MARK = "-fits"
RESIDUALS_MARK = "-residuals"


def find_tracks(
    model: "str | Path | Tracker",
    inputs: Paths,
    output: str | Path,
    *,
    fit: bool = False,
    shared_hits: bool = False,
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
        `fast`, `accurate`, `thorough`, `odd`, a model folder, or a `Tracker`.
    inputs
        Files of hits, or folders or archives of them.
    output
        A .csv, .csv.gz, .parquet or .root file. CSV is a TrackML submission; the others add `probability`.
    fit
        Also write a row for each track, to the output's name with `-fits`.
    shared_hits
        Give a hit a row for each track that has it, its likeliest first.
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
        only_finds = len(outputs) == 1 and isinstance(model, str | Path) and device in ("auto", "cpu")
        kind: Any = Finder if only_finds else _tracker_class()
        tracker = JobModel.of(model, kind, JOB, device, threads, destination.staging)
        schemas = [SUBMISSION if is_csv(outputs[0]) else WITH_PROBABILITY]
        schemas += fit_schemas(tracker.load(), field_tesla, fit, bool(colliderml))
        if only_finds:
            tracker.load().prepare(progress)
        job = FindTracks(tracker, schemas, names, field_tesla, force, shared_hits)
        return run_job(job, files, destination, progress)


def _tracker_class() -> Any:
    from gyrotrack.tracking.tracker import Tracker

    return Tracker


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
    details: bool = False,
    mass_gev: float | None = None,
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
    """Write a row for each track of a result: its charge, momentum and perigee, with their covariance.

    Parameters
    ----------
    inputs
        The hits, as they were given to `find_tracks`. Other hits are refused.
    result
        A table with `hit_id` and `track_id`, or the name that its shards were given.
    output
        A .csv, .csv.gz, .parquet or .root file.
    mass_gev
        The mass that every track is taken to have; by default, the pion's.
    details
        Also count each track's layers, holes and outliers, and write a row for each of its hits to the output's
        name with `-residuals`.
    model, field_tesla
        By default those with which the tracks were found, or `accurate` and its field for another tool's.
    force
        Also fit events that the model does not suit, or whose hits are not those that the result came from.
    colliderml, names, workers, shard, scheduler, device, threads, overwrite, progress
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
    if details:
        outputs.append(marked(Path(output), RESIDUALS_MARK))
    files = find_files(inputs, "hits", outputs, result)
    execution = Execution.of(workers, shard, scheduler)
    with (
        claim_outputs(outputs, [*files, *whole_or_shards(result)], execution, overwrite) as destination,
        earlier_result(result, partial(TrackResult, force=force)) as found,
    ):
        from gyrotrack.tracking.fit.fitter import mass_squared

        mass_squared(mass_gev)  # refuses a bad one before any event is read
        model, field_tesla = fit_settings(result, model, field_tesla, progress)
        tracker = JobModel.of(model, _tracker_class(), JOB, device, threads, destination.staging)
        schemas = fit_schemas(tracker.load(), field_tesla, True, bool(colliderml))
        if details:
            tracker.load().require_layers("--details (details=True)")
            schemas = with_details(schemas)
        job = FitTracks(
            tracker, schemas, names, field_tesla, force, found, None if mass_gev is None else float(mass_gev)
        )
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
