"""The tracks' report: one page on a result, against whatever truth there is."""

from collections.abc import Sequence
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.launch import announcing_compilation
from gyrotrack.reports.page import PAGE, report_folder
from gyrotrack.reports.style import plot_style
from gyrotrack.reports.tracks import sections as track_page
from gyrotrack.reports.tracks.counts import Found, Judged
from gyrotrack.reports.tracks.inputs import read_events
from gyrotrack.tracking.tracker import Tracker

Paths = str | Path | Sequence[str | Path]


def report_tracks(
    inputs: Paths,
    result: str | Path,
    output: str | Path,
    model: str | Path | None = "accurate",
    *,
    truth: Paths = (),
    event: int | None = None,
    names: Names = AS_GIVEN,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write a page and its plots to the folder `output`, on the tracks that `result` has in `inputs`. Returns the page.

    `model` fits the tracks, unless it is None. `truth` replaces the labels that come with the hits, and may cover
    only some hits or events. `event` is the one to display; by default, the first that has hits.
    """
    inputs, truth = _paths(inputs), _paths(truth)
    files, labels = find_files(inputs, "hits"), find_files(truth, "truth")
    with report_folder(Path(output), "Tracks", overwrite) as page, plot_style():
        tracker = None if model is None else Tracker.load(model, "cpu", threads)
        with error_context(f"{model} (--no-fit does without it)"):
            tesla = tracker.field_tesla if tracker else 0.0
        found, judged, shown = Found(), {complete: Judged(complete) for complete in (True, False)}, None
        with announcing_compilation(progress):
            for each in progress.track(read_events(files, Path(result), labels, tracker, names), "events"):
                found.add(each)
                if each.truth:
                    judged[each.complete].add(each, tesla)
                if shown is None and len(each.labels) and event in (None, each.number):
                    shown = each
        samples = [sample for sample in judged.values() if sample.tallies]
        if shown is None:
            raise GyrotrackError(
                f"{_listed(inputs)}: has no hits" + f" in event {event}" * (event is not None)
            )
        if labels and not samples:
            raise GyrotrackError(f"{_listed(truth)}: labels none of the events of {_listed(inputs)}")

        about = f"The tracks of {result} in {_listed(inputs)}, "
        about += "with no fit." if model is None else f"fitted by the model {model}."
        about += "" if samples else " No truth came with the hits; --truth names a file of labels."
        track_page.add_summary(page, found, samples, about)
        track_page.add_display(page, shown)
        for sample in samples:
            track_page.add_judged(page, sample)
        track_page.add_found(page, found)
    return Path(output) / PAGE


def _paths(given: Paths) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else list(map(Path, given))


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths[:3])) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)
