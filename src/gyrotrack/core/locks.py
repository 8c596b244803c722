"""Keeping a second run away from an output that a first is still making.

The lock is the operating system's (`flock`) on a hidden file beside the output, so it ends with its process,
however that ends, and no stale lock ever has to be removed by hand.
"""

import fcntl
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.processes import is_rank_zero

# Shards that start or end together each hold the lock alone for a moment, so a busy lock is tried again.
ATTEMPTS = 20
PAUSE_SECONDS = 0.05

_held: set[tuple[int, Path]] = set()  # a thread, and a lock file that it holds


@contextmanager
def lock_output(output: Path, shared_by: str = "") -> Iterator[None]:
    """Hold `output` for this run, or refuse if another run has it.

    Runs that give the same `shared_by`, as the shards of one job do, hold it together. A thread that holds
    it already may ask again. In a distributed training, rank 0 holds it for all.
    """
    _refuse_unexpanded(output)
    resolved = output.resolve()
    file = resolved.with_name(f".{resolved.name}.lock")
    holder = (threading.get_ident(), file)
    if holder in _held or not is_rank_zero():
        yield
        return
    with error_context(f"cannot write {output}", OSError):
        if blocking := next(filter(Path.is_file, output.parents), None):
            raise GyrotrackError(f"{blocking} is a file, where a folder is needed")
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _acquire(file, shared_by.encode())
    if descriptor is None:
        raise GyrotrackError(
            f"{output}: another run is writing it; wait for that run, or choose another name"
        )
    _held.add(holder)
    try:
        yield
    finally:
        _held.remove(holder)
        with suppress(OSError):
            if _try_lock(descriptor, fcntl.LOCK_EX) and _is_open_as(file, descriptor):  # the last to leave
                file.unlink()
        os.close(descriptor)


def _refuse_unexpanded(output: Path) -> None:
    """A URL or a `~` would otherwise become a local folder of that name."""
    if output.parts and re.fullmatch(r"~|\w{2,}:", first := output.parts[0]) and not Path(first).is_dir():
        raise GyrotrackError(f"{output}: outputs must be local paths, with no URL or ~; spell out the folder")


def _acquire(file: Path, job: bytes) -> int | None:
    """The descriptor of the locked `file`, or None if another run keeps it."""
    for _ in range(ATTEMPTS):
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        locked = _share(descriptor, job) if job else _try_lock(descriptor, fcntl.LOCK_EX)
        if locked and _is_open_as(file, descriptor):  # its last holder may have just removed it
            return descriptor
        os.close(descriptor)
        time.sleep(PAUSE_SECONDS)
    return None


def _share(descriptor: int, job: bytes) -> bool:
    """The first to come writes its job into the lock file, and the others compare theirs with it."""
    if _try_lock(descriptor, fcntl.LOCK_EX):
        os.ftruncate(descriptor, 0)
        os.write(descriptor, job)
    return _try_lock(descriptor, fcntl.LOCK_SH) and os.pread(descriptor, len(job) + 1, 0) == job


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # some cluster file systems are mounted without locks, and must stay usable
        return True
    return True


def _is_open_as(file: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(file.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
