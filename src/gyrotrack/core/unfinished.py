"""Where unfinished work waits: in `<output>.unfinished`, for a later run of the same job to resume.

Everything that we put there is named after a digest of all that decides it. So other inputs or settings
start afresh, and whatever else lies in a folder of that name is known not to be ours.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gyrotrack.core.atomic import remove
from gyrotrack.core.digests import DIGITS, digest, package_version
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.locks import lock_output
from gyrotrack.core.processes import is_rank_zero, world_size

_OURS = re.compile(rf"\.?[0-9a-f]{{{DIGITS}}}(\..*)?")  # a digest with any suffixes, or the draft of one


@dataclass(frozen=True)
class Unfinished:
    """The unfinished work of one output, under `root`, or with `job` only that job's. It can be pickled."""

    root: Path
    job: str = ""

    @property
    def folder(self) -> Path:
        """The job's own folder, in which any name may be used. Whoever writes first makes it."""
        return self.root / self.job

    def checkpoint(self, name: str) -> Path:
        """The file for the checkpoint of one stage of a training."""
        return self.folder / f"{name}.safetensors"

    def place_for(self, *key: object) -> Path:
        """The path, to which suffixes may be added, for the piece of work that `key` decides."""
        return self.folder / _versioned_digest(*key)

    def sweep(self) -> None:
        """Free the disk of what killed runs left half written. Not for work that shards share."""
        for draft in self.folder.glob("*.partial"):
            if _OURS.fullmatch(draft.name):
                remove(draft)

    def discard(self) -> None:
        """Call this once the output is written, or when the work is of no further use."""
        if not is_rank_zero():
            return
        ours = [self.folder] if self.job else [e for e in self.root.glob("*") if _OURS.fullmatch(e.name)]
        for entry in ours:
            with suppress(OSError):  # another shard is removing it too
                remove(entry)
        with suppress(OSError):  # it holds another job's work, or something of the user's
            self.root.rmdir()


@contextmanager
def unfinished_work(output: Path, job: object = None, shared: bool = False) -> Iterator[Unfinished]:
    """Lock `output` against other runs, and yield the place for its unfinished work.

    `job` is all that decides the result (settings, seed, the data's arrays or fingerprints), as `digest`
    takes it. Without one, each piece of work is named by `Unfinished.place_for`. With `shared`, runs of the
    same job may work side by side, as shards do. The work stays until `Unfinished.discard` is called.
    """
    resolved = output.resolve()
    root = resolved.with_name(f"{resolved.name}.unfinished")
    if root.is_file():
        raise GyrotrackError(
            f"{root}: is a file, where unfinished work would wait; move it, or choose another name"
        )
    name = "" if job is None else _versioned_digest(job, world_size())
    with lock_output(output, shared_by=name if shared else ""):
        yield Unfinished(root, name)


def _versioned_digest(*key: object) -> str:
    """Another version of gyrotrack may compute something else, so it resumes nothing of this one's."""
    return digest(package_version(), key)
