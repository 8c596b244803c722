"""What an input is, whatever its name and wherever it lies, so that a result can say what it came from."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import pyarrow as pa

from gyrotrack.core.digests import digest
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import DAMAGE, File, file_size, open_file, zip_checksum
from gyrotrack.io.formats.remote import RemoteFile
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.reading import open_table

SAMPLES = 16
SAMPLE_BYTES = 1 << 12  # a page; every shard of a job looks at all of its inputs
_LABELLING = {"event_id", "hit_id", "point_id", "particle_id", "label", "weight"}


def content_id(file: File) -> str:
    """A digest of a file's size and of evenly spread runs of its bytes, the first and last among them.

    It tells one data file from another. It can miss an edit to a large file that keeps its size. A zip's member
    goes by the checksum that the zip lists, so it has another id once it is extracted.
    """
    with error_context(file, *DAMAGE):
        size = file_size(file)
        if (checksum := zip_checksum(file)) is not None:
            return digest(size, checksum)
        with open_file(file, in_order=False) as stream:
            if size <= SAMPLES * SAMPLE_BYTES:
                return digest(size, stream.read())
            runs = []
            for sample in range(SAMPLES):
                stream.seek((size - SAMPLE_BYTES) * sample // (SAMPLES - 1))
                runs.append(stream.read(SAMPLE_BYTES))
    return digest(size, runs)


def refuse_copies(files: Sequence[File]) -> None:
    """Refuse two files with the same bytes. Only files of one size are read, and whole only if they begin alike."""
    groups: list[list[File]] = [[file for file in files if not isinstance(file, RemoteFile)]]
    for key in (file_size, _start_id, _whole_id):
        groups = [alike for group in groups for alike in _alike(group, key)]
    for first, second, *_ in groups:
        if _holds_measurements(first):
            raise GyrotrackError(
                f"{second}: is a copy of {first}, and would count twice; leave one of them out"
            )


def _alike(files: Sequence[File], key: Callable[[File], Hashable]) -> list[list[File]]:
    groups = defaultdict(list)
    for file in files:
        with suppress(GyrotrackError, *DAMAGE):  # reading it will say what is wrong
            groups[key(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _start_id(file: File) -> bytes:
    with open_file(file) as stream:
        return hashlib.sha256(stream.read(SAMPLE_BYTES)).digest()


def _whole_id(file: File) -> bytes:
    whole = hashlib.sha256()
    with open_file(file) as stream:
        while block := stream.read(1 << 20):
            whole.update(block)
    return whole.digest()


def _holds_measurements(file: File) -> bool:
    """Skims that kept nothing are alike by right, and so may be the labels of two small events."""
    with suppress(GyrotrackError, *DAMAGE):
        table = open_table(file)
        for name in [name for name in table.columns if plain_name(name) not in _LABELLING][:1]:
            return (
                table.rows > 0
                if table.rows is not None
                else any(map(len, table.read({name: pa.string()}, 1)))
            )
    return False
