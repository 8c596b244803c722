"""Exporting a tracker to a folder."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.outputs import FolderKind, output_folder
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.tracking.export.cpus import LEVELS, NATIVE

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker

HEADER = "gyrotrack.h"
LIBRARY = "libgyrotrack.so"
_KIND = FolderKind("library", (HEADER, LIBRARY), lambda _: ())


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def export_tracker(
    model: "str | Path | Tracker",
    folder: str | Path,
    *,
    cpu: str = NATIVE,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> None:
    """Write a tracker as `gyrotrack.h` and `libgyrotrack.so`, which find and fit without Python.

    It needs Linux and a C compiler: `cc`, or the one that the variable `CC` names.

    Parameters
    ----------
    model
        `fast`, `accurate`, `thorough`, `odd`, a model folder, or a `Tracker`.
    folder
        It is made if need be.
    cpu
        What the library is to run on: `native` for this machine's kind, `x86-64-v2`, `x86-64-v3` (AVX2) or
        `x86-64-v4` (AVX-512).
    overwrite, progress
        Whether an earlier library is replaced, and who is told how the job goes.

    Example
    -------
    >>> gyrotrack.export_tracker("fast", "library")
    """
    from gyrotrack.tracking.export.build import build
    from gyrotrack.tracking.tracker import Tracker

    cpus = [NATIVE, *LEVELS] if platform.machine() == "x86_64" else [NATIVE]
    if cpu not in cpus:
        raise GyrotrackError(f"cannot export for the CPU {cpu} here; name one of {', '.join(cpus)}")
    if sys.platform != "linux":
        raise GyrotrackError("a library can be exported only on Linux")
    if not shutil.which(compiler := c_compiler()[0]):
        raise GyrotrackError(
            f"exporting needs a C compiler, and there is no {compiler}; install gcc, or set CC"
        )

    with (
        output_folder(Path(folder), _KIND, overwrite, [model]) as draft,
        tempfile.TemporaryDirectory() as scratch,
    ):
        tracker = model if isinstance(model, Tracker) else Tracker.load(model, "cpu")
        name = Path(tracker.origin or "in memory").name
        progress.say("compiling the library, which takes up to a minute")
        if cpu == NATIVE and tracker.device.type == "cpu":
            build(tracker, name, draft)
        else:
            tracker.save(copy := Path(scratch, "model"))
            _build_in_new_process(cpu, copy, name, draft)


def _build_in_new_process(cpu: str, *arguments: object) -> None:
    """Numba chooses its CPU, and our kernels their registers' width, once and for all as they are imported."""
    environment = dict(os.environ)
    if cpu != NATIVE:
        environment["NUMBA_CPU_NAME"] = cpu
        environment["NUMBA_CPU_FEATURES"] = ",".join(f"+{feature}" for feature in LEVELS[cpu])
    command = [sys.executable, "-P", "-m", "gyrotrack.tracking.export.build", *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise GyrotrackError(done.stderr.strip().rpartition("\n")[2] or "the compiling process was killed")
