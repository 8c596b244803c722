"""What an input is, whatever its name and wherever it lies, so that a result can say what it came from."""

import os

import numpy as np

from gyrotrack.core.digests import digest
from gyrotrack.core.errors import error_context
from gyrotrack.core.events import Hits
from gyrotrack.io.formats.archives import DAMAGE, File, open_file

SAMPLES = 16
SAMPLE_BYTES = 1 << 16  # so a file of up to 1 MB counts whole, and one of 100 GB costs no more
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, as in Knuth's multiplicative hashing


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
    """`points_id` of an event's hit ids and positions."""
    return points_id(hits.hit_id, hits.xyz)


def points_id(ids: np.ndarray, values: np.ndarray) -> str:
    """16 hexadecimal digits for `ids` (n,) and single-precision `values` (n, k), whatever the order of rows.

    Each row is hashed on its own and the hashes are added, so nothing needs sorting.
    """
    hashes = ids.astype(np.uint64) * _MIXER
    for column in values.astype(np.float32).view(np.uint32).T:
        hashes ^= column
        hashes *= _MIXER
        hashes ^= hashes >> np.uint64(32)
    return f"{int(hashes.sum()):016x}"
