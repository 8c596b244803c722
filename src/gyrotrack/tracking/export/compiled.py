"""A model's whole pass as machine code in the cache, which `Tracker.find` and `tracks find` use by themselves.

It is the library of `tracks export` without its fit. It gives the same tracks as the pass in Python, but spends no
time between the kernels, which is most of a small event's, and its threads never wait for the interpreter.
It loads without torch or Numba.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import FoundTracks
from gyrotrack.core.model_folders import model_digest
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.kernels.store import PACKAGE, fetch, store
from gyrotrack.tracking.export.exported import Library, LibraryFailure
from gyrotrack.tracking.export.jobs import HEADER, LIBRARY, c_compiler

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker

SWITCH = "GYROTRACK_COMPILED_PASS"  # a variable of the environment; 0 keeps every pass in Python
HITS_PER_HELPER = 2000  # fewer are not worth starting a thread for
LARGEST_TEAM = 8  # a sixth of the work on an event cannot be shared


class _Entry(msgspec.Struct):
    """What the cache holds. With no `code`, the compiler has failed, and is not asked again."""

    header: str = ""
    code: bytes = b""
    extra_inputs: tuple[str, ...] = ()
    field_tesla: float | None = None


class CompiledPass:
    """`extra_inputs` and `field_tesla` are the tracker's."""

    def __init__(self, entry: _Entry) -> None:
        self.extra_inputs = entry.extra_inputs
        self.field_tesla = entry.field_tesla
        self._library = _loaded(entry.header, entry.code)

    def find_each(
        self,
        events: Sequence[tuple[np.ndarray, np.ndarray | None]],
        field_tesla: float | None,
        force: bool,
        threads: int,
    ) -> list[FoundTracks | None]:
        """For each event's positions and extra inputs, its tracks; or None, and then Python's pass says best why."""

        def find(event: tuple[np.ndarray, np.ndarray | None]) -> FoundTracks | None:
            hits = len(event[0])
            team = min(threads // len(events), 1 + hits // HITS_PER_HELPER, LARGEST_TEAM)
            with suppress(LibraryFailure), self._library.team(team) if team > 1 else nullcontext():
                return self._library.find(*event, field_tesla, force, most_shared=hits)
            return None

        if min(threads, len(events)) <= 1:
            return list(map(find, events))
        with ThreadPoolExecutor(threads, "gyrotrack") as pool:
            return list(pool.map(find, events))


def compiled_pass(
    folder: Path, digest: str, threads: int, progress: Progress = SILENT
) -> CompiledPass | None:
    """That of the model in `folder` whose files had this `digest`: from the cache, or compiled now, or else None."""
    is_simulated = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0"
    if sys.platform != "linux" or os.environ.get(SWITCH) == "0" or is_simulated:
        return None
    key = _key(digest)
    if stored := fetch(key):
        entry = msgspec.msgpack.decode(stored, type=_Entry)
    elif shutil.which(c_compiler()[0]) and (tracker := _stored_tracker(folder, digest)):
        progress.say("compiling this model for this machine, which takes up to half a minute")
        with _second_process(folder) if threads > 1 else nullcontext():
            entry = _compile(tracker)
        store(key, msgspec.msgpack.encode(entry))
    else:
        return None
    with suppress(OSError):  # the system may forbid running code from memory
        return CompiledPass(entry) if entry.code else None
    return None


def _stored_tracker(folder: Path, digest: str) -> "Tracker | None":
    """Loaded anew, so that nothing which was done to a tracker in memory can reach the cache."""
    from gyrotrack.tracking.tracker import Tracker

    with suppress(GyrotrackError):
        tracker = Tracker.load(folder, "cpu", threads=1)
        return tracker if model_digest(folder) == digest else None
    return None


def _compile(tracker: "Tracker") -> _Entry:
    from gyrotrack.tracking.export.build import build

    entry = _Entry(extra_inputs=tracker.extra_inputs)
    with suppress(GyrotrackError):  # a model that cannot fit has learned no field
        entry.field_tesla = tracker.field_tesla
    with suppress(GyrotrackError, OSError), tempfile.TemporaryDirectory() as folder:
        build(tracker, "", Path(folder), is_for_users=False)
        entry.header = Path(folder, HEADER).read_text("utf-8")
        entry.code = Path(folder, LIBRARY).read_bytes()
    return entry


@contextmanager
def _second_process(model: Path) -> Iterator[None]:
    """While the block compiles the pass of the model in this folder, another process does half of its kernels."""
    command = [sys.executable, "-P", "-m", __name__, str(model)]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL) as other:
        try:
            yield
        finally:
            other.kill()


def _compile_backwards(model: Path) -> None:
    from gyrotrack.kernels.native.machine_code import compile_backwards
    from gyrotrack.tracking.export.entries import write_program
    from gyrotrack.tracking.tracker import Tracker

    compile_backwards(write_program(Tracker.load(model, "cpu", threads=1), with_fit=False)[0])


@cache
def _loaded(header: str, code: bytes) -> Library:
    """A library is never unloaded, so each is loaded once."""
    descriptor = os.memfd_create(LIBRARY)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(code)
    return Library(header, descriptor)


def _key(model_digest: str) -> object:
    options = sorted(
        pair for pair in os.environ.items() if re.match("NUMBA_(?!CACHE_DIR|NUM_THREADS)", pair[0])
    )
    return model_digest, c_compiler(), options, _source_and_machine()


@cache
def _source_and_machine() -> str:
    """Python anywhere in the package may be part of a pass."""
    files = sorted(file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".c", ".h"))
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    cpu = re.findall(
        r"^(?:vendor_id|cpu family|model|flags|Features|CPU \w+)\s*:.*", first_core, re.MULTILINE
    )
    machine = repr((cpu, os.confstr("CS_GNU_LIBC_VERSION"))).encode()
    return hashlib.sha256(b"\0".join([machine, *map(Path.read_bytes, files)])).hexdigest()


if __name__ == "__main__":  # for `_second_process`
    _compile_backwards(Path(sys.argv[1]))
