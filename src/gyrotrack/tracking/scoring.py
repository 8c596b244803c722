"""Scoring a file of tracks against files of truth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gyrotrack.clustering.score import summarise, tally
from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.core.events import rows_of
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import NO_TRACK, read_events, read_truth
from gyrotrack.io.tables import Columns


def score_tracks(truth: Sequence[Path], result: Path, progress: Progress = SILENT) -> dict[str, float | int]:
    """Score `result` on every event of `truth`, counting only the hits that the truth lists."""
    found = {event_id: rows for _, event_id, rows in read_events(result, {"track_id": int})}
    tallies, seen = [], set()
    for file in progress.track(find_files(truth, "truth"), "scoring"):
        for event in read_truth(file):
            # Where one side does not say which event it is, a result with a single event is meant.
            lone = len(found) == 1 and (event.event_id is None or None in found)
            key = next(iter(found)) if lone else event.event_id
            if key not in found:
                which = (
                    "it does not say which, so add an event_id column"
                    if key is None
                    else f"it is event {key}"
                )
                raise GyrotrackError(f"{event.source}: matches no event of {result}; {which}")
            if key in seen:
                raise GyrotrackError(f"{event.source}: is a second truth for one event of {result}")
            seen.add(key)
            with blame(f"{result}, against {event.source}"):
                tallies.append(
                    tally(event.particle_id, event.weight, _tracks_of(event.hit_id, found[key]), NO_TRACK)
                )
    if not any(event.particles for event in tallies):
        raise GyrotrackError(
            f"{', '.join(map(str, truth))}: has no particle with any weight, so there is no score"
        )
    return summarise(tallies)


def _tracks_of(hit_id: np.ndarray, found: Columns) -> np.ndarray:
    rows = rows_of(hit_id, found["hit_id"])
    if np.any(rows < 0):
        raise GyrotrackError(
            f"lacks {np.sum(rows < 0)} of the labelled hits; list hits on no track with track_id 0"
        )
    return np.maximum(found["track_id"][rows], NO_TRACK)
