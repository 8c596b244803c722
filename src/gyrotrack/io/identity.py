"""What an input is, whatever its name and wherever it lies, so that a result can say what it came from."""

from gyrotrack.core.digests import digest
from gyrotrack.core.errors import error_context
from gyrotrack.io.formats.archives import DAMAGE, File, file_size, open_file, zip_checksum

SAMPLES = 16
SAMPLE_BYTES = 1 << 12  # a page; every shard of a job looks at all of its inputs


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
