"""The cache's folder, which keeps bytes between runs. Reading it imports neither Numba nor torch.

It is only ever a convenience. If it is missing, full or damaged, things are compiled again. Each file is named after
everything that decides its contents, so one folder can serve many versions and kinds of CPU at once.
"""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _versions() -> tuple[str, ...]:
    return sys.version, *map(version, ("numba", "llvmlite", "numpy"))


def _file(key: object) -> Path:
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "gyrotrack", hashlib.sha256(repr((key, _versions())).encode()).hexdigest())


def fetch(key: object) -> bytes | None:
    """What was stored under the `repr` of `key`, if it is there and whole."""
    with suppress(OSError, RuntimeError):  # the second is for a user with no home
        stored = _file(key).read_bytes()
        contents = stored[CHECKSUM_BYTES:]
        if hashlib.sha256(contents).digest() == stored[:CHECKSUM_BYTES]:
            return contents
    return None


def store(key: object, contents: bytes) -> None:
    """Keep `contents` if there is room. A file that is cut short fails its checksum, and is written again."""
    with suppress(OSError, RuntimeError):
        file = _file(key)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(contents).digest() + contents)
