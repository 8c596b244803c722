"""Which files the user meant: files as given, and the events inside folders and zips."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gyrotrack.core.atomic import refuse_existing
from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.io.tables import DAMAGE, TABLE_SUFFIXES, File, check_table_name

_TRACKML = re.compile(r"(event\d+)-(hits|truth|particles|cells)(\.csv|\.csv\.gz|\.parquet)", re.IGNORECASE)
_NUMBERED = re.compile(r"event[-_]?(\d{1,18})(?!\d)|(?:^|[-_])(\d{1,18})\.", re.IGNORECASE)


def find_files(inputs: Iterable[Path], part: str) -> list[File]:
    """The TrackML files of one `part` (hits, truth) below each input, or its tables if it has no TrackML files."""
    found: list[File] = []
    for path in inputs:
        if not path.exists():
            raise GyrotrackError(f"{path}: no such file or folder")
        if not path.is_dir() and path.suffix.lower() != ".zip":
            found.append(path)
            continue
        files = list(_walk(path))
        trackml = [file for file in files if _TRACKML.fullmatch(file.name)]
        tables = [file for file in files if file.name.lower().endswith(TABLE_SUFFIXES)]
        chosen = [file for file in trackml if f"-{part}." in file.name.lower()] if trackml else tables
        if not chosen:
            raise GyrotrackError(
                f"{path}: holds no event*-{part}.csv files" + ("" if trackml else " or tables")
            )
        found += chosen
    return found


def checked_inputs(inputs: Iterable[Path], output: Path, overwrite: bool) -> list[File]:
    """The files below `inputs`, once it is known that a result may go to `output`."""
    check_table_name(output)
    files = find_files(inputs, "hits")
    if output.exists() and any(isinstance(file, Path) and file.samefile(output) for file in files):
        raise GyrotrackError(f"{output}: is also an input; write the result elsewhere")
    if not overwrite:
        refuse_existing(output)
    return files


def _walk(file: Any) -> Iterator[File]:
    if file.is_dir():
        for child in sorted(file.iterdir(), key=lambda child: child.name):
            if not child.name.startswith((".", "__MACOSX")):
                yield from _walk(child)
    elif file.name.lower().endswith(".zip"):
        with blame(f"{file}: is a truncated or damaged zip", *DAMAGE):
            archive = zipfile.ZipFile(file if isinstance(file, Path) else file.open("rb"))
        archive.filename = str(file)
        yield from _walk(zipfile.Path(archive))
    else:
        yield file


def truth_beside(file: File) -> File:
    """The truth file of a TrackML hits file. Any other table holds its own labels."""
    match = _TRACKML.fullmatch(file.name)
    if not match:
        return file
    folder: Any = file.parent
    for suffix in (match[3], ".csv", ".csv.gz"):
        if (truth := folder / f"{match[1]}-truth{suffix}").exists():
            return truth
    raise GyrotrackError(f"{file}: has no {match[1]}-truth.csv beside it, and training needs labels")


def beside(file: File, part: str) -> File | None:
    """Another `part` (particles, cells) of a TrackML file's event, if it is there."""
    match = _TRACKML.fullmatch(file.name)
    folder: Any = file.parent
    names = [f"{match[1]}-{part}{suffix}" for suffix in (match[3], ".csv", ".csv.gz")] if match else []
    return next((folder / name for name in names if (folder / name).exists()), None)


def event_number(file: File) -> int | None:
    """The event that a name such as `event000021000-hits.csv` or `labels-21000.csv` speaks of."""
    match = _NUMBERED.search(file.name)
    return int(match[1] or match[2]) if match else None
