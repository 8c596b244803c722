"""Scoring a file of tracks against files of truth."""

from collections.abc import Sequence
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import NO_TRACK, read_truth
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.results import TrackResult


def score_tracks(
    truth: Sequence[Path], result: Path, progress: Progress = SILENT, names: Names = AS_GIVEN
) -> dict[str, float | int]:
    """Score `result`, or its shards, on every event of `truth`, counting only the hits that the truth lists."""
    found, files, tallies = TrackResult(result), find_files(truth, "truth"), []
    for position, file in enumerate(progress.track(files, "scoring")):
        for event in read_truth(file, names, position):
            tracks = found.labels(event, position if len(files) > 1 else None)
            with error_context(f"{result}, against {event.source}"):
                tallies.append(tally(event.particle_id, event.weight, tracks, NO_TRACK))
    if not any(event.particles for event in tallies):
        raise GyrotrackError(
            f"{', '.join(map(str, truth))}: has no particle with any weight, so there is no score"
        )
    return summarise(tallies)
