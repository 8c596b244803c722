"""What an input is, whatever its name and wherever it lies, so that a result can say what it came from."""

import os

import numpy as np

from gyrotrack.core.digests import digest
from gyrotrack.core.errors import error_context
from gyrotrack.core.events import Hits
from gyrotrack.io.formats.archives import DAMAGE, File, open_file

SAMPLES = 16
SAMPLE_BYTES = 1 << 16  # so a file of up to 1 MB counts whole, and one of 100 GB costs no more


def content_id(file: File) -> str:
    """A digest of a file's size and of evenly spread runs of its bytes, the first and last among them.

    It tells one data file from another. It can miss an edit to a large file that keeps its size.
    """
    with error_context(file, *DAMAGE), open_file(file) as stream:
        size = stream.seek(0, os.SEEK_END)
        last = max(size - SAMPLE_BYTES, 0)
        runs = []
        for start in sorted({last * sample // (SAMPLES - 1) for sample in range(SAMPLES)}):
            stream.seek(start)
            runs.append(stream.read(SAMPLE_BYTES))
    return digest(size, runs)


def hits_id(hits: Hits) -> str:
    """A digest of an event's hit ids and single-precision positions, the same for any format and order of rows."""
    order = np.argsort(hits.hit_id, kind="stable")
    return digest(hits.hit_id[order].astype(np.int64), hits.xyz[order].astype(np.float32))
