"""Telling our own results from inputs, by their columns, where both lie in one folder.

Every job lists all its inputs, so this must stay cheap: of each file only the first line or the list of columns is
read. A result that is missed is refused later for the columns that it lacks.
"""

import gzip
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import DAMAGE, File
from gyrotrack.io.table.reading import ROOT_SUFFIXES, has_suffix, open_table
from gyrotrack.io.table.writers import PARQUET_SUFFIXES, is_csv

HEAD_BYTES = 1 << 14  # hold the header of a text, and the first list of branches of a tree that we wrote

# Each kind of result has all of these columns.
_SIGNATURES = (
    {"event_id", "track_id", "hits", "phi", "z0"},  # fits
    {"event_id", "track_id", "vertex_id", "in_fit"},  # tracks' vertices
    {"event_id", "vertex_id", "tracks_in_fit"},  # vertices
    {"event_id", "positive_track", "negative_track", "is_best"},  # secondary vertices
    {"event_id", "track_id", "residual_u", "residual_v"},  # hits' residuals
    {"event_id", "cluster_id", "points", "probability"},  # clusters
    {"event_id", "points", "clusters", "noise_points"},  # events of clusters
    {"file_index", "entry"},  # jets' scores and embeddings
)
# These have no other columns either, since an input may have them among its own. Other tools' tracks count too.
_EXACT = (
    {"hit_id", "track_id"},
    {"event_id", "hit_id", "track_id"},
    {"event_id", "hit_id", "track_id", "probability"},
    {"event_id", "point_id", "cluster_id", "probability"},
)
_MEASURED = {"x", "part_px", "part_pt"}  # a user's input may have a result's columns joined to it
_KEY_COLUMN = re.compile(rb"track_id|cluster_id|vertex_id|positive_track|noise_points|file_index")
# The hidden list of what we wrote into a folder. Simulated events have one too, but those are inputs.
_RECORD = re.compile(r"\.gyrotrack-.*(model|scan|report).*\.json")


def recorded_outputs(files: Iterable[Path]) -> set[Path]:
    """What we wrote into the folder of these `files` as a model, a scan or a report."""
    outputs = set()
    for record in files:
        if _RECORD.fullmatch(record.name):
            with suppress(OSError, ValueError, TypeError):
                outputs |= {record.parent / path for path in json.loads(record.read_bytes())}
    return outputs


def is_result(file: File) -> bool:
    """Archives are not looked into, since we write none."""
    if not isinstance(file, Path):
        return False
    try:
        columns = set(_columns(file))
    except (GyrotrackError, *DAMAGE):  # reading it will say what is wrong
        return False
    if "tracks_in_fit" not in columns and columns & _MEASURED:
        return False
    return columns in _EXACT or any(signature <= columns for signature in _SIGNATURES)


def _columns(file: Path) -> Collection[str]:
    """Nothing, where it is clear without them that the file is no result."""
    if has_suffix(file, PARQUET_SUFFIXES):
        with file.open("rb") as stream:  # Arrow takes no path that is not UTF-8
            return pq.read_schema(stream).names
    if is_csv(file):
        with gzip.open(file) if has_suffix(file, (".gz",)) else file.open("rb") as text:
            return text.readline(HEAD_BYTES).decode(errors="replace").strip().replace('"', "").split(",")
    if has_suffix(file, ROOT_SUFFIXES):
        with file.open("rb") as stream:
            if _KEY_COLUMN.search(stream.read(HEAD_BYTES)):  # opening a tree takes a hundred times as long
                return open_table(file).columns
    return ()
