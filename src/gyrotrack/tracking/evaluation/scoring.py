"""Scoring a file of tracks against files of truth."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.locks import lock_output
from gyrotrack.core.outputs import check_file
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.io.discovery import Paths, as_paths, find_files, listed_paths
from gyrotrack.io.experiments.siblings import companions
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import read_particles, read_truth
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.numbering import EventLookup, events_of
from gyrotrack.io.results import TrackResult
from gyrotrack.io.table.writers import check_table_name, write_table
from gyrotrack.tracking.evaluation.binning import Binning, look_ahead
from gyrotrack.tracking.evaluation.counts import TruthCounts
from gyrotrack.tracking.evaluation.histograms import as_table
from gyrotrack.tracking.evaluation.labelled_tracks import LabelledTracks, ParticleReader
from gyrotrack.tracking.evaluation.rules import ALL, ScoringRules


def score_tracks(
    truth: Paths,
    result: str | Path,
    progress: Progress = SILENT,
    names: Names = AS_GIVEN,
    *,
    rules: ScoringRules | None = None,
    particles: Paths = (),
    histograms: str | Path | None = None,
    overwrite: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Score a result on every event of the truth, counting only the hits that the truth lists.

    Parameters
    ----------
    truth
        Files or folders of events with truth, or of tables that label some or all hits.
    result
        A table with `hit_id` and `track_id`, or the name that its shards were given.
    progress
        What is told of each step.
    names
        Other names or units of the columns.
    rules
        An experiment's matching rule, cuts and categories.
    particles
        Tables with a row for each particle, for the cuts, if they do not lie beside the truth under a usual name.
    histograms
        A CSV or Parquet file for the efficiencies and fake rates in bins.
    overwrite
        Replace that file if it exists.
    force
        Take the result even if it says that it came from other hits.

    Returns
    -------
    The TrackML `score`, `efficiency`, `fake_rate`, `duplicate_rate`, and the numbers of `events`, `particles` and
    `tracks`. With `rules`, the rates are `efficiency`, `ghost_rate`, `clone_rate` and `hit_efficiency`, each with its
    `_error`, and `categories` has the particles' figures for each.

    Example
    -------
    >>> rules = gyrotrack.ScoringRules(purity=0.7, categories={"central": "abs(eta) < 1"})
    >>> gyrotrack.score_tracks("events", "tracks.csv", rules=rules)["categories"]["central"]["efficiency"]
    """
    truth = as_paths(truth)
    found = TrackResult(Path(result), force)
    files = find_files(truth, "truth", result=Path(result))
    for position, file in enumerate(files):
        found.check_truth(file, position, names)
    listed = listed_paths(truth)
    particle_files = as_paths(particles)
    if rules is None and histograms is None and not particle_files:
        return _trackml_figures(files, found, names, progress, listed)

    if histograms is not None:
        if Path(histograms).resolve() == found.path.resolve():  # which may exist only as shards
            raise GyrotrackError(f"{histograms}: is also an input; write the histograms elsewhere")
        siblings = [other for file in files for other in companions(file)]
        _check_histograms_file(
            Path(histograms), overwrite, [*truth, *files, *siblings, *particle_files, *found.files]
        )
    counts = _counted(files, particle_files, found, rules or ScoringRules(), names, progress)
    if not counts.categories[ALL].particles:
        raise GyrotrackError(f"{listed}: has no particle that passes the cuts, so there is no score")
    if histograms is not None:
        with lock_output(Path(histograms)), error_context(f"cannot write {histograms}", OSError, ours=False):
            write_table(Path(histograms), as_table(counts.histograms()))
    if rules is None and not particle_files:
        return summarise(counts.tallies)
    return counts.figures()


def _check_histograms_file(file: Path, overwrite: bool, inputs: list[File]) -> None:
    check_table_name(file)
    if file.suffix.lower() == ".root":
        raise GyrotrackError(f"{file}: the histograms' table has names in it; write .csv or .parquet")
    check_file(file, overwrite, inputs)


def _trackml_figures(
    files: list[File], found: TrackResult, names: Names, progress: Progress, listed: str
) -> dict[str, Any]:
    """These need no particles, so none are read."""
    tallies = []
    for event in events_of(progress.track(files, "scoring"), partial(read_truth, names=names)):
        tallies.append(tally(event.particle_id, event.weight, found.labels(event) + NOISE))
    if not any(event.particles for event in tallies):
        raise GyrotrackError(f"{listed}: has no particle with any weight, so there is no score")
    return summarise(tallies)


def _counted(
    files: list[File],
    particle_files: list[Path],
    found: TrackResult,
    rules: ScoringRules,
    names: Names,
    progress: Progress,
) -> TruthCounts:
    reader = ParticleReader(files, files, particle_files, rules.columns, names)
    described = EventLookup(events_of(files, partial(read_particles, names=names)))

    def labelled() -> Iterator[LabelledTracks]:
        for truth in events_of(progress.track(files, "scoring"), partial(read_truth, names=names)):
            labels, shared = found.memberships(truth)
            yield reader.labelled_tracks(labels, truth, described.take(truth), shared)

    first, events = look_ahead(labelled(), lambda event: len(event.labels))
    counts = TruthCounts(rules, True, Binning.of(first, [event.labels for event in first], []))
    for event in events:
        counts.add(event)
    return counts
