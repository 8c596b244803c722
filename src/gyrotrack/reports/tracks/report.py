"""The tracks' report: one page on a result, against whatever truth there is."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import Paths, as_paths, find_files, listed_paths
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table.writers import write_table
from gyrotrack.kernels.launch import announcing_compilation
from gyrotrack.reports.page import PAGE, report_folder
from gyrotrack.reports.style import plot_style
from gyrotrack.reports.tracks import sections
from gyrotrack.tracking.evaluation.histograms import as_table
from gyrotrack.tracking.evaluation.rules import ScoringRules
from gyrotrack.tracking.evaluation.survey import survey_tracks
from gyrotrack.tracking.jobs import fit_settings
from gyrotrack.tracking.tracker import Tracker

FINDER = "auto"  # in place of a model: the one that found the tracks
HISTOGRAMS = "histograms.csv"


def report_tracks(
    inputs: Paths,
    result: str | Path,
    output: str | Path,
    model: str | Path | None = FINDER,
    *,
    truth: Paths = (),
    particles: Paths = (),
    rules: ScoringRules | None = None,
    event: int | None = None,
    field_tesla: float | None = None,
    names: Names = AS_GIVEN,
    threads: int | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write a page with efficiencies, fake rates, resolutions and an event display, with its plots and their table.

    Parameters
    ----------
    inputs
        Files or folders of the events, as they were given to the finder.
    result
        Any finder's table with `hit_id` and `track_id`.
    output
        The folder for the page.
    model
        What fits the tracks. By default it is the model that found them, and with None there is no fit.
    truth
        Labels for some or all hits or events, in place of those that come with the hits.
    particles
        Tables with a row for each particle, for the cuts, if they do not lie beside the hits under a usual name.
    rules
        An experiment's matching rule, cuts and categories.
    event
        The one to display; by default, the first that has hits.
    field_tesla
        The field in tesla; by default, that which the result records, or else the model's.
    names
        Other names or units of the columns.
    threads
        How many cores the fit may use; by default, all that are allowed.
    overwrite
        Replace an earlier report's files.
    force
        Go on even if the result says that it came from other hits, or the events do not suit the model.
    progress
        What is told of each step.

    Returns
    -------
    The page's path.

    Example
    -------
    >>> page = gyrotrack.report_tracks("events", "tracks.csv", "report")
    """
    inputs, truth, particles = map(as_paths, (inputs, truth, particles))
    result = Path(result)
    files = find_files(inputs, "hits", result=result)
    truth_files = find_files(truth, "truth", result=result) if truth else []
    everything = [*inputs, *files, *truth, *truth_files, *particles, result, model]
    with report_folder(Path(output), "Tracks", overwrite, everything) as page, plot_style():
        fit = _fit_of_report(result, model, field_tesla, threads, progress)
        with announcing_compilation(progress):
            survey = survey_tracks(
                files,
                result,
                truth_files,
                particles,
                tracker=fit.tracker,
                field_tesla=fit.field_tesla,
                rules=rules or ScoringRules(),
                shown_event=event,
                names=names,
                force=force,
                progress=progress,
            )
        if survey.shown is None:
            which = "" if event is None else f" in event {event}"
            raise GyrotrackError(f"{listed_paths(inputs)}: has no hits{which}")
        if truth_files and not survey.samples:
            raise GyrotrackError(
                f"{listed_paths(truth)}: labels none of the events of {listed_paths(inputs)}"
            )
        if (rules or particles) and not survey.samples:
            raise GyrotrackError(
                f"{listed_paths(inputs)}: has no labels, so there is nothing to match or cut"
            )

        about = f"The tracks of {result} in {listed_paths(inputs)}, {fit.words}."
        if not survey.samples:
            about += " No truth came with the hits; --truth (truth=) names a file of labels."
        sections.add_summary(page, survey, about)
        sections.add_detector(page, fit.conclusions)
        sections.add_display(page, survey.shown)
        for sample in survey.samples:
            sections.TruthSections(page, sample).add()
        sections.add_tracks(page, survey.tracks)
        sections.add_peaks(page, survey.peaks)
        write_table(page.folder / HISTOGRAMS, as_table(survey.histograms()))
    return Path(output) / PAGE


class _FitOfReport(NamedTuple):
    """The tracker that fits, if any, and its field; the page's words for them; what the model knows of its detector."""

    tracker: Tracker | None
    field_tesla: float | None
    words: str
    conclusions: Sequence[str] = ()


def _fit_of_report(
    result: Path, model: str | Path | None, field_tesla: float | None, threads: int | None, progress: Progress
) -> _FitOfReport:
    if model is None:
        if field_tesla is not None:
            raise GyrotrackError("a field was given, but without a fit it has no use")
        return _FitOfReport(None, None, "with no fit")
    name, field_tesla = fit_settings(result, None if model == FINDER else model, field_tesla, progress)
    tracker = Tracker.load(name, "cpu", threads)
    conclusions = tracker.card.training.get("detector", ())
    if model == FINDER and not (tracker.trajectories or (tracker.fitter and tracker.fitter.measures_momenta)):
        return _FitOfReport(
            None, None, f"with no fit, since the model {name} measures no momenta", conclusions
        )
    with error_context(f"{name} (--no-fit, or model=None, does without it)"):
        tracker.fit_columns(field_tesla)
    tesla = field_tesla or tracker.field_tesla
    if tesla is None:
        how = "with no momenta, since it does not know the field; --field (field_tesla=) gives it"
    else:
        how = f"in a field of {tesla:.3g} T" if tesla else "as straight lines"
    return _FitOfReport(tracker, field_tesla, f"fitted by the model {name} {how}", conclusions)
