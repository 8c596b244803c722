"""Building a tracker's library for the CPU that this process compiles for."""

import sys
from importlib.metadata import version
from pathlib import Path
from string import Template

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.native.machine_code import link, target_cpu
from gyrotrack.kernels.native.program import NotExportable
from gyrotrack.tracking.detector.hit_table import MAX_HITS
from gyrotrack.tracking.export.cpus import cpu_check
from gyrotrack.tracking.export.entries import write_program
from gyrotrack.tracking.export.jobs import HEADER, LIBRARY, c_compiler
from gyrotrack.tracking.tracker import Tracker

_HERE = Path(__file__).parent


def build(tracker: Tracker, name: str, folder: Path, is_for_users: bool = True) -> None:
    """Write the header and the library of a tracker on the CPU. The header calls it `name`.

    Our own compiled pass has no fit, and can share an event among threads.
    """
    try:
        program, columns = write_program(tracker, with_fit=is_for_users)
    except NotExportable as error:
        raise GyrotrackError(
            f"this model cannot be exported: {error} ({', '.join(getattr(error, '__notes__', ['in its results']))})"
        ) from error
    cpu, features = target_cpu()
    header = Template((_HERE / HEADER).read_text()).substitute(
        model=_in_comment(name),
        version=version("gyrotrack"),
        cpu=cpu,
        max_hits=MAX_HITS,
        extra_inputs=len(tracker.extra_inputs),
        extra_names=_in_comment(", ".join(tracker.extra_inputs) or "none"),
        columns="\n".join(f"    {c_type} {column};" for column, c_type in columns.items()),
    )
    (folder / HEADER).write_text(header, "utf-8")
    link(
        program,
        folder / LIBRARY,
        folder / HEADER,
        [_HERE / "interface.c"],
        {"CPU_SUFFICES": cpu_check(features)} | ({} if is_for_users else {"WITH_TEAMS": "1"}),
        c_compiler(),
    )


def _in_comment(text: str) -> str:
    """A user's name, which must not end the C comment that it stands in."""
    return "".join(letter if letter.isprintable() and letter != "*" else "_" for letter in text)


if __name__ == "__main__":  # how `export_tracker` builds for another CPU
    try:
        build(Tracker.load(Path(sys.argv[1]), "cpu"), sys.argv[2], Path(sys.argv[3]))
    except GyrotrackError as error:
        sys.exit(str(error))
