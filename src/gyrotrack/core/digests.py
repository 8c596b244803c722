"""Short names for contents, by which work is resumed and results are matched with their inputs."""

import hashlib
from functools import cache
from pathlib import Path, PurePath

import msgspec
import numpy as np

DIGITS = 32  # hexadecimal, so 128 bits


def digest(*values: object) -> str:
    """Of plain values, structs, dataclasses, paths and NumPy arrays, nested in any way."""
    encoded = msgspec.msgpack.encode(values, enc_hook=_plain, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:DIGITS]


def file_digest(file: Path) -> str:
    """Of a file's bytes."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGITS]


@cache
def package_version() -> str:
    """Another version may compute something else, so it is part of what identifies any work."""
    from importlib.metadata import version  # slow to import, and not needed by every command

    return version("gyrotrack")


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        content = hashlib.sha256(np.ascontiguousarray(value).data)
        return value.dtype.str, value.shape, content.digest()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PurePath | range):
        return ascii(value)
    raise TypeError(f"a {type(value).__name__} has no digest")
