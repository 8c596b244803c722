"""Scoring a file of tracks against files of truth."""

from functools import partial
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.io.discovery import Paths, as_paths, find_files
from gyrotrack.io.hits import NO_TRACK, read_truth
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.numbering import events_of
from gyrotrack.io.results import TrackResult


def score_tracks(
    truth: Paths,
    result: str | Path,
    progress: Progress = SILENT,
    names: Names = AS_GIVEN,
    *,
    force: bool = False,
) -> dict[str, float | int]:
    """Score `result`, or its shards, on every event of `truth`, counting only the hits that the truth lists.

    Truth whose hits are not those on which the tracks were found is refused, unless `force` is given.
    """
    truth = as_paths(truth)
    found = TrackResult(Path(result), force)
    files = find_files(truth, "truth", result=Path(result))
    for position, file in enumerate(files):
        found.check_truth(file, position, names)
    tallies = []
    for event in events_of(progress.track(files, "scoring"), partial(read_truth, names=names)):
        tracks = found.labels(event)
        with error_context(f"{result}, against {event.source}"):
            tallies.append(tally(event.particle_id, event.weight, tracks, NO_TRACK))
    if not any(event.particles for event in tallies):
        raise GyrotrackError(
            f"{', '.join(map(str, truth))}: has no particle with any weight, so there is no score"
        )
    return summarise(tallies)
