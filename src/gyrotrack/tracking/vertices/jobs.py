"""Vertices from a file of fitted tracks to files."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.results import event_rows
from gyrotrack.io.table.reading import Columns, table_writer
from gyrotrack.kernels.launch import announcing_compilation
from gyrotrack.tracking.vertices.vertexer import BEAM_WIDTH_MM, NEEDED, Vertexer, Vertices

PLACE = ("x", "y", "z", "x_error", "y_error", "z_error")


def _schema(whole: tuple[str, ...], real: tuple[str, ...]) -> pa.Schema:
    return pa.schema([*((name, pa.int64()) for name in whole), *((name, pa.float64()) for name in real)])


TRACKS = _schema(
    ("event_id", "track_id", "vertex_id", "in_fit"), ("probability", *(f"vertex_{n}" for n in PLACE))
)
VERTICES = _schema(("event_id", "vertex_id", "tracks", "tracks_in_fit"), (*PLACE, "sum_pt2"))


def find_vertices(
    vertexer: Vertexer,
    fits: Path,
    output: Path,
    per_vertex: Path | None = None,
    beam_width_mm: float = BEAM_WIDTH_MM,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write a row for each track to `output`, and for each vertex to `per_vertex`. Returns the totals."""
    totals = {"events": 0, "tracks": 0, "vertices": 0}
    events = event_rows(fits, dict.fromkeys(NEEDED, float), ids=["track_id"], finite=False)
    with ExitStack() as writers, announcing_compilation(progress):
        add_tracks = writers.enter_context(table_writer(output, TRACKS))
        add_vertices = writers.enter_context(table_writer(per_vertex, VERTICES)) if per_vertex else None
        for event in progress.track(events, "events"):
            with error_context(event.source):
                found = vertexer.find(event.rows, beam_width_mm)
            tracks, vertices = _tables(found, event.event_id or 0)
            add_tracks(tracks | {"track_id": event.rows["track_id"]})
            if add_vertices:
                add_vertices(vertices)
            totals["events"] += 1
            totals["tracks"] += len(found.vertex)
            totals["vertices"] += len(found.position)
    return totals


def _tables(found: Vertices, event_id: int) -> tuple[Columns, Columns]:
    count, errors = len(found.position), np.sqrt(found.covariance.diagonal(0, 1, 2))
    place = dict(zip(PLACE, np.c_[found.position, errors].T, strict=True))
    tracks = {
        "event_id": np.full(len(found.vertex), event_id),
        "vertex_id": found.vertex - NOISE,
        "in_fit": found.in_fit.astype(np.int64),
        "probability": found.probability,
        **{f"vertex_{name}": np.append(column, np.nan)[found.vertex] for name, column in place.items()},
    }
    return tracks, place | {
        "event_id": np.full(count, event_id),
        "vertex_id": np.arange(count) - NOISE,
        "tracks": np.bincount(found.vertex[found.vertex != NOISE]),
        "tracks_in_fit": np.bincount(found.vertex[found.in_fit]),
        "sum_pt2": found.sum_pt2,
    }
