"""Writes that appear whole or not at all."""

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
        raise GyrotrackError(f"{path}: already exists; choose another name, or pass --overwrite")


@contextmanager
def atomic(path: Path, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write a file or folder under; it takes the place of `path` on success.

    A file replaces a file. A folder replaces an empty folder, or with `replace_folder` any: the old one
    is deleted only once the new one stands.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        if replace_folder and path.is_dir():
            old = path.replace(draft.with_suffix(".old"))
            draft.replace(path)
            draft = old
        else:
            draft.replace(path)
    finally:
        remove(draft)


def remove_drafts(path: Path) -> None:
    """Clear away what killed runs left of `path`. Call it only once `path` is written."""
    path = path.resolve()
    for suffix in ("partial", "old"):
        for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.{suffix}"):
            remove(draft)


def remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    draft.unlink(missing_ok=True)
