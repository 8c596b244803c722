"""Finding tracks from files to a file."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gyrotrack.core.errors import blame
from gyrotrack.core.events import NOISE, Hits, claim_event
from gyrotrack.core.kernels import announcing_compilation
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.hits import SUBMISSION, WITH_PROBABILITY, read_hits
from gyrotrack.io.tables import PARQUET_SUFFIXES, File, table_writer
from gyrotrack.tracking.tracker import Tracker


def find_tracks(
    tracker: Tracker, files: Sequence[File], output: Path, progress: Progress = SILENT
) -> dict[str, int]:
    """Write a row for each hit of `files`, in their order, and return the totals."""
    totals, sources = {"events": 0, "hits": 0, "tracks": 0}, dict[int, str]()
    schema = WITH_PROBABILITY if output.name.lower().endswith(PARQUET_SUFFIXES) else SUBMISSION
    with table_writer(output, schema) as append, announcing_compilation(progress):
        for number, hits in enumerate(_events(files, progress)):
            event_id = number if hits.event_id is None else hits.event_id
            claim_event(sources, event_id, hits.source)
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
