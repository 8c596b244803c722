"""Finding and scoring tracks from files to files."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gyrotrack.clustering.score import summarise, tally
from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.core.events import NOISE, Hits, rows_of
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import SUBMISSION, WITH_PROBABILITY, read_events, read_hits, read_truth
from gyrotrack.io.tables import PARQUET_SUFFIXES, Columns, File, table_writer

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker

NO_TRACK = 0  # in files; tracks count from 1


def find_tracks(
    tracker: "Tracker", files: Sequence[File], output: Path, progress: Progress = SILENT
) -> dict[str, int]:
    """Write a row for each hit of `files`, in their order, and return the totals."""
    totals, sources = {"events": 0, "hits": 0, "tracks": 0}, dict[int, str]()
    schema = WITH_PROBABILITY if output.name.lower().endswith(PARQUET_SUFFIXES) else SUBMISSION
    with table_writer(output, schema) as append:
        for number, hits in zip(count(), _events(files, progress)):
            event_id = number if hits.event_id is None else hits.event_id
            if event_id in sources:
                raise GyrotrackError(
                    f"{hits.source}: is event {event_id}, as is {sources[event_id]}; run them apart"
                )
            sources[event_id] = hits.source
            with blame(hits.source):
                labels, probability = tracker.find_with_probability(hits.xyz)
            ids = {
                "event_id": np.full(len(labels), event_id),
                "hit_id": hits.hit_id,
                "track_id": labels - NOISE,
            }
            append(ids | {"probability": probability})
            totals["events"] += 1
            totals["hits"] += len(labels)
            totals["tracks"] += int(labels.max(initial=NOISE)) + 1
    return totals


def _events(files: Sequence[File], progress: Progress) -> Iterator[Hits]:
    """Each file is read while the one before it is tracked."""
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(list, read_hits(files[0]))
        for position in progress.track(range(len(files)), "files"):
            events = upcoming.result()
            if position + 1 < len(files):
                upcoming = reader.submit(list, read_hits(files[position + 1]))
            yield from progress.track(events, "events") if len(events) > 1 else events


def score_tracks(truth: Iterable[Path], result: Path, progress: Progress = SILENT) -> dict[str, float | int]:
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
