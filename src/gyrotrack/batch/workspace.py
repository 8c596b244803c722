"""Where unfinished work waits, and how finished files leave it."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from gyrotrack.core.atomic import atomic, remove


def digest(*parts: object) -> str:
    """Of the `repr` of plain values, and of this version of gyrotrack."""
    return hashlib.sha256(repr((_version(), parts)).encode()).hexdigest()[:32]


@cache
def _version() -> str:
    return version("gyrotrack")


@dataclass(frozen=True)
class Unfinished:
    """A folder on the same file system as the results, which is removed when the job is done."""

    folder: Path

    def publish(self, staged: Path, destination: Path, note: bytes = b"") -> None:
        """Move a whole file into place, having first recorded it, so that a later run knows it for its own."""
        with atomic(self._record(staged, destination.name)) as draft:
            draft.write_bytes(note)
        staged.replace(destination.resolve())

    def note(self, destination: Path) -> bytes | None:
        """What was published with the file that now stands at `destination`, or None if that is another's."""
        known = destination.is_file() and (record := self._record(destination, destination.name)).exists()
        return record.read_bytes() if known else None

    def sweep(self) -> None:
        """Free the disk of what killed runs left half written."""
        for draft in self.folder.glob("*.partial"):
            remove(draft)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _record(self, file: Path, name: str) -> Path:
        status = file.stat()
        return self.folder / f"{digest(name, status.st_size, status.st_mtime_ns)}.published"
