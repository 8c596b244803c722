"""Which files the user meant: files as given, the events inside folders and archives, and what lies beside them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gyrotrack.core.atomic import refuse_existing
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import File, Member, is_archive, members
from gyrotrack.io.table.reading import TABLE_SUFFIXES
from gyrotrack.io.table.shards import unmarked, whole_or_shards
from gyrotrack.io.table.writers import check_table_name

_PARTS = "hits|truth|particles[a-z_]*|cells|measurements|spacepoint|measurement-simhit-map"
_EVENT_FILE = re.compile(rf"(event\d+)-({_PARTS})(\.csv|\.csv\.gz|\.parquet)", re.IGNORECASE)
_NUMBERED = re.compile(r"event[-_]?(\d{1,18})(?!\d)|(?:^|[-_])(\d{1,18})\.", re.IGNORECASE)
_MEASURED = (
    "measurements",
    "spacepoint",
    "hits",
)  # of ACTS's files for one event, the first that is there is read
_COLLIDERML = "tracker_hits"
_SIBLINGS = re.compile(r"(particles|calo_hits|tracks)[^/]*(/[^/]*)?\.parquet$")
_HIDDEN = re.compile(r"\.(?!\.?$).*|__MACOSX|.*\.unfinished")


Paths = str | os.PathLike | Iterable[str | os.PathLike]


def as_paths(given: Paths) -> list[Path]:
    """One path or several, as a list. A text is one path."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


def find_files(inputs: Paths, part: str, outputs: Sequence[Path] = ()) -> list[File]:
    """The files of one `part` (hits, truth) of the events below each input, or its tables if it has no such events."""
    return files_below(
        inputs, lambda files: _events(files, part), f"event*-{part}.csv files or tables", outputs
    )


def files_below(
    inputs: Paths,
    choose: Callable[[list[File]], Iterable[File]],
    what: str,
    outputs: Sequence[Path] = (),
) -> list[File]:
    """Each input that is a file, and what `choose` takes of those in each folder or archive, in name order.

    Shards and incomplete forms of the `outputs` are passed over. An archive that cannot be opened is listed as a
    file, and so is named when its turn comes to be read.
    """
    found: list[File] = []
    ours = {(output.parent.resolve(), output.name) for output in outputs}
    for path in as_paths(inputs):
        if not path.is_dir() and not (is_archive(path) and path.exists()):
            found += whole_or_shards(path)
            continue
        files = [file for file in _walk(path) if not _is_made_for(file, ours)]
        chosen = {*choose(files), *filter(is_archive, files)}
        if not chosen:
            raise GyrotrackError(f"{path}: holds no {what}")
        found += [file for file in files if file in chosen]
    return found


def _is_made_for(file: File, outputs: set[tuple[Path, str]]) -> bool:
    whole = unmarked(file.name)
    return isinstance(file, Path) and whole != file.name and (file.parent.resolve(), whole) in outputs


def _events(files: list[File], part: str) -> Iterable[File]:
    events: dict[File, dict[str, list[File]]] = {}
    for file in files:
        if match := _EVENT_FILE.fullmatch(file.name):
            events.setdefault(file.with_name(match[1]), {}).setdefault(match[2].lower(), []).append(file)
    if not events:
        tables = [file for file in files if file.name.lower().endswith(TABLE_SUFFIXES)]
        if any(_COLLIDERML in str(file) for file in tables):
            return [file for file in tables if _COLLIDERML in str(file) or not _SIBLINGS.search(str(file))]
        return tables
    # ACTS's hits carry their own truth, where TrackML's have it beside them.
    order = (
        ("truth",) if part == "truth" and any("truth" in parts for parts in events.values()) else _MEASURED
    )
    return [
        f for parts in events.values() for f in next((parts[name] for name in order if name in parts), ())
    ]


def checked_inputs(inputs: Iterable[Path], output: Path, overwrite: bool) -> list[File]:
    """The files below `inputs`, once it is known that a result may go to `output`."""
    check_table_name(output)
    files = find_files(inputs, "hits", [output])
    check_output(output, files, overwrite)
    return files


def check_output(output: Path, files: Iterable[File], overwrite: bool) -> None:
    """Refuse an `output` that is no table's name, or is one of `files`, or is taken."""
    check_table_name(output)
    if output.exists() and any(isinstance(file, Path) and file.samefile(output) for file in files):
        raise GyrotrackError(f"{output}: is also an input; write the result elsewhere")
    if not overwrite:
        refuse_existing(output)


def _walk(file: File) -> Iterator[File]:
    if isinstance(file, Path) and file.is_dir():
        for child in sorted(file.iterdir()):
            if not _HIDDEN.fullmatch(child.name):
                yield from _walk(child)
    elif is_archive(file):
        try:
            inside = members(file)
        except (GyrotrackError, OSError):
            yield file
            return
        for member in inside:
            if not any(map(_HIDDEN.fullmatch, member.at.split("/"))):
                yield from _walk(member)
    else:
        yield file


def part_of(file: File) -> str | None:
    """What a file of TrackML's or ACTS's holds of its event: hits, truth, particles and so on."""
    match = _EVENT_FILE.fullmatch(file.name)
    return match[2].lower() if match else None


def beside(file: File, part: str) -> File | None:
    """Another `part` of the event of a file of TrackML's or ACTS's, if it is there."""
    match = _EVENT_FILE.fullmatch(file.name)
    names = [f"{match[1]}-{part}{suffix}" for suffix in (match[3], ".csv", ".csv.gz")] if match else []
    return next((file.with_name(name) for name in names if file.with_name(name).exists()), None)


def companions(file: File) -> list[File]:
    """The other files of the same events: truth, cells, particles and so on."""
    parts = ("hits", "truth", "cells", "measurements", "spacepoint", "measurement-simhit-map")
    found = [*(beside(file, part) for part in parts), particles_beside(file)]
    return [other for other in found if other and other != file]


def needed_beside(file: File, part: str) -> File:
    if not (found := beside(file, part)):
        raise GyrotrackError(
            f"has no {file.name.partition('-')[0]}-{part}.csv beside it, and this needs labels"
        )
    return found


def particles_beside(file: File) -> File | None:
    """The file of particles that goes with one of TrackML's, ACTS's or ColliderML's."""
    if part_of(file):
        parts = ("particles_simulated", "particles_initial", "particles")
        return next(filter(None, (beside(file, part) for part in parts)), None)
    at = file.at if isinstance(file, Member) else str(file.absolute())
    other = re.sub(rf"reco([./]){_COLLIDERML}", r"truth\1particles", at).replace(_COLLIDERML, "particles")
    sibling = Member(file.archive, other) if isinstance(file, Member) else Path(other)
    return sibling if other != at and sibling.exists() else None


def event_number(file: File) -> int | None:
    """The event that a name such as `event000021000-hits.csv` or `labels-21000.csv` speaks of."""
    match = _NUMBERED.search(unmarked(file.name))
    return int(match[1] or match[2]) if match else None
