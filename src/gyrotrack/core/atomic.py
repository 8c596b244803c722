"""Writes that appear whole or not at all."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError


def refuse_existing(path: Path) -> None:
    """Stop before any work is done if the result would replace a file or a folder with files in it."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise GyrotrackError(
            f"{path}: already exists; choose another name, or pass --overwrite (overwrite=True)"
        )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write a file or folder under; it takes the place of `path` on success.

    A file replaces a file, and a folder only an empty folder. A user's outputs go through `outputs.py`.
    """
    path = path.resolve()
    with drafting(path) as draft:
        yield draft
        flush(draft)
        draft.replace(path)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield an unused hidden name beside `path`, and remove whatever is left under it."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
    finally:
        remove(draft)


def move(file: Path, path: Path) -> None:
    """Put a finished `file` in the place of `path`, all at once even if that lies on another file system."""
    try:
        file.replace(path.resolve())
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with atomic(path) as draft:
            shutil.copy2(file, draft)
        file.unlink()


def flush(path: Path) -> None:
    """Wait until a file, or every file in a folder, is on the disk, so that a power cut cannot empty it."""
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def remove_drafts(path: Path) -> None:
    """Clear away what killed runs left of `path`. Call it only once `path` is written."""
    path = path.resolve()
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        remove(draft)


def remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    draft.unlink(missing_ok=True)
