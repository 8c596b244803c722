"""Finding and fitting tracks, from files to a file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import error_context
from gyrotrack.core.events import NOISE, Hits, claim_event
from gyrotrack.core.processes import ahead
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.hits import SUBMISSION, WITH_PROBABILITY, read_hits
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.results import TrackResult
from gyrotrack.io.table.reading import File
from gyrotrack.io.table.writers import Append, is_csv, table_writer
from gyrotrack.kernels.launch import announcing_compilation
from gyrotrack.tracking.fit.fitter import COLUMNS
from gyrotrack.tracking.tracker import Tracker


def result_schema(output: Path) -> pa.Schema:
    """CSV is a TrackML submission, which may have no further column."""
    return SUBMISSION if is_csv(output) else WITH_PROBABILITY


def fit_schema() -> pa.Schema:
    return pa.schema([("event_id", pa.int64()), *((n, pa.from_numpy_dtype(t)) for n, t in COLUMNS.items())])


def find_tracks(
    tracker: Tracker,
    files: Sequence[File],
    output: Path,
    progress: Progress = SILENT,
    names: Names = AS_GIVEN,
) -> dict[str, int]:
    """Write a row for each hit of `files`, in their order, and return the totals."""
    events = (hits for hits, _ in _events(files, tracker.extra_inputs, names, progress))
    with table_writer(output, result_schema(output)) as append, announcing_compilation(progress):
        return write_tracks(tracker, events, append)


def write_tracks(
    tracker: Tracker, events: Iterable[Hits], append: Append, append_fits: Append | None = None
) -> dict[str, int]:
    totals = {"events": 0, "hits": 0, "tracks": 0}
    for hits in events:
        with error_context(hits.source):
            labels, probability = tracker.find_with_probability(hits.xyz, hits.extra)
        ids = {"event_id": np.full(len(labels), hits.event_id or 0), "hit_id": hits.hit_id}
        append(ids | {"track_id": labels - NOISE, "probability": probability})
        if append_fits:
            _fit(tracker, hits, labels, append_fits)
        totals["events"] += 1
        totals["hits"] += len(labels)
        totals["tracks"] += int(labels.max(initial=NOISE)) + 1
    return totals


def fit_tracks(
    tracker: Tracker,
    files: Sequence[File],
    result: Path,
    output: Path,
    progress: Progress = SILENT,
    names: Names = AS_GIVEN,
) -> dict[str, int]:
    """Write a row for each track that `result`, or its shards, has in the events of `files`."""
    found, totals = TrackResult(result), {"events": 0, "tracks": 0}
    with table_writer(output, fit_schema()) as append, announcing_compilation(progress):
        for hits, as_read in _events(files, (), names, progress):
            labels = found.labels(hits if len(files) > 1 else as_read) + NOISE
            totals["events"] += 1
            totals["tracks"] += _fit(tracker, hits, labels, append)
    return totals


def _fit(tracker: Tracker, hits: Hits, labels: np.ndarray, append: Append) -> int:
    with error_context(hits.source):
        fits = tracker.fit(hits.xyz, labels)
    count = len(fits["track_id"])
    append(fits | {"event_id": np.full(count, hits.event_id or 0), "track_id": fits["track_id"] - NOISE})
    return count


def _events(
    files: Sequence[File], extra: Sequence[str], names: Names, progress: Progress
) -> Iterator[tuple[Hits, Hits]]:
    """Each event with its number and as it was read, which happens while the one before is worked on."""
    sources: dict[int, str] = {}
    placed = ((i, hits) for i, file in enumerate(files) for hits in read_hits(file, extra, names, i))
    for position, hits in progress.track(ahead(placed), "events"):
        claim_event(sources, number := position if hits.event_id is None else hits.event_id, hits.source)
        yield replace(hits, event_id=number), hits
