"""Giving a model folder the reference by which it refuses events."""

from functools import partial
from pathlib import Path

from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import Paths, as_paths, find_files
from gyrotrack.io.hits import read_hits
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.numbering import events_of
from gyrotrack.tracking.tracker import JOB, Tracker


def save_with_reference(
    tracker: Tracker,
    inputs: Paths,
    folder: Path,
    names: Names = AS_GIVEN,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> None:
    """Write `tracker.with_reference` of the events in these files."""
    paths = as_paths(inputs)
    check_model_output(folder, JOB, overwrite, paths)
    events = events_of(find_files(paths, "hits"), partial(read_hits, extra=tracker.extra_inputs, names=names))
    tracker.with_reference(progress.track(events, "finding tracks")).save(folder, overwrite)
