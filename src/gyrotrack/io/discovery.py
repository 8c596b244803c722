"""Which files the user meant: files as given, and the events inside folders and archives, each once."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.events import XYZ
from gyrotrack.io.experiments import siblings
from gyrotrack.io.experiments.acts import MEASURED_POSITION
from gyrotrack.io.formats.archives import DAMAGE, File, Member, is_archive, members
from gyrotrack.io.formats.remote import RemoteFile, as_remote
from gyrotrack.io.identity import refuse_copies
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.own_results import is_result, recorded_outputs
from gyrotrack.io.table.reading import TABLE_SUFFIXES, has_suffix, open_table
from gyrotrack.io.table.shards import unmarked, whole_or_shards

Paths = str | os.PathLike | Iterable[str | os.PathLike]

_HIDDEN = re.compile(r"\.(?!\.?$).*|__MACOSX|lost\+found|.*\.unfinished")


def as_paths(given: Paths) -> list[Path]:
    """One path or several, as a list. A text is one path."""
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise GyrotrackError(f"expected the path of a file or folder, not {type(path).__name__}")
        if path == "":
            raise GyrotrackError("expected the path of a file or folder, not an empty text")
    return list(map(Path, paths))


def listed_paths(paths: Sequence[Path], most: int = 3) -> str:
    """The first few, for a message."""
    text = ", ".join(map(str, paths[:most]))
    return f"{text} and {len(paths) - most:,} more" if len(paths) > most else text


def find_files(
    inputs: Paths, part: str, outputs: Sequence[Path] = (), result: Path | None = None
) -> list[File]:
    """The files of one `part` (hits, truth) of the events below each input, or its tables if it has no such events."""

    def choose(files: list[File]) -> list[File]:
        if not any(map(siblings.part_of, files)):
            return _tables(files)
        _refuse_other_hits(files)
        return _event_files(files, part)

    return _without_namesakes(
        files_below(inputs, choose, f"event*-{part}.csv files or tables", outputs, result), part
    )


def _without_namesakes(files: list[File], part: str) -> list[File]:
    """Truth and particles that are named after a table of hits are read with it, and are no inputs of their own."""
    given = set(files)
    followers = {siblings.namesake(file, other) for file in files for other in ("truth", "particles")}
    leaders = [file for file in files if file not in followers]
    if part != "truth":
        return leaders
    return [truth if (truth := siblings.namesake(file, "truth")) in given else file for file in leaders]


def files_below(
    inputs: Paths,
    choose: Callable[[list[File]], Iterable[File]],
    what: str,
    outputs: Sequence[Path] = (),
    result: Path | None = None,
    counted: bool = True,
) -> list[File]:
    """Each input that is a file, and what `choose` takes of those in each folder or archive, in name order.

    A file that is reached in several ways is listed at the first. In folders our own results are passed over,
    and so are the `result` that the job reads, whoever wrote it, and shards and incomplete forms of the `outputs`.
    An archive that cannot be opened is listed as a file, and so is named when its turn comes to be read.
    A copy of a file is refused where files are `counted`, which a job with `outputs` never does: it answers for each.
    """
    paths = as_paths(inputs)
    if not paths:
        raise GyrotrackError("no input is given")
    found: list[File] = []
    ours = {(output.parent.resolve(), output.name) for output in outputs}
    given_result = _identity(result) if result else None
    for path in paths:
        if remote := as_remote(path):
            found += _remote_files(remote, choose, what)
            continue
        if not path.is_dir() and not (is_archive(path) and path.exists()):
            found += whole_or_shards(path)
            continue
        files = [file for file in _walk(path, set()) if not _is_share_of(file, ours)]
        if result:
            files = [file for file in files if _identity(file) != given_result]
        chosen = set(_without_results(files, choose)) | set(filter(is_archive, files))
        if not chosen:
            raise GyrotrackError(f"{path}: holds no {what}")
        found += [file for file in files if file in chosen]
    distinct: dict[Hashable, File] = {}
    for file in found:
        distinct.setdefault(_identity(file), file)
    if counted and not outputs:
        refuse_copies(list(distinct.values()))
    return list(distinct.values())


def _remote_files(
    remote: RemoteFile, choose: Callable[[list[File]], Iterable[File]], what: str
) -> list[File]:
    """The file itself, or what `choose` takes from it if it is an archive. A server's folders are not listed."""
    files = list(_walk(remote, set()))
    if files == [remote]:
        return files
    chosen = set(choose(files))
    if not chosen:
        raise GyrotrackError(f"{remote}: holds no {what}")
    return [file for file in files if file in chosen]


def _identity(file: File) -> Hashable:
    """The same for a file under all its names and links."""
    if isinstance(file, Member):
        return _identity(file.archive), file.at
    if isinstance(file, RemoteFile):
        return file.url
    with suppress(OSError):  # reading it will say what is wrong
        status = file.stat()
        if status.st_ino:  # some network file systems have none
            return status.st_dev, status.st_ino
    return os.path.realpath(file)


def _walk(file: File, visited: set[Hashable]) -> Iterator[File]:
    """`visited` are the folders seen so far, to which links may lead back."""
    if isinstance(file, Path) and file.is_dir():
        if _identity(file) in visited:
            return
        visited.add(_identity(file))
        with error_context(file, OSError):
            children = sorted(file.iterdir())
        ours = recorded_outputs(children)
        for child in children:
            if not _HIDDEN.fullmatch(child.name):
                yield from (found for found in _walk(child, visited) if found not in ours)
    elif is_archive(file):
        try:
            inside = members(file)
        except (GyrotrackError, OSError):
            yield file
            return
        for member in inside:
            if not any(map(_HIDDEN.fullmatch, member.at.split("/"))):
                yield from _walk(member, visited)
    else:
        yield file


def _is_share_of(file: File, outputs: set[tuple[Path, str]]) -> bool:
    whole = unmarked(file.name)
    return isinstance(file, Path) and whole != file.name and (file.parent.resolve(), whole) in outputs


def _without_results(files: list[File], choose: Callable[[list[File]], Iterable[File]]) -> Iterable[File]:
    """What `choose` takes once results are set aside. Where there is nothing else they are meant, as fits may be."""
    inputs = [file for file in files if siblings.part_of(file) or not is_result(file)]
    return list(choose(inputs)) or choose(files)


def _tables(files: list[File]) -> list[File]:
    """All of them, or only the tracker's hits where ColliderML's or ACTS's other collections lie with those."""
    tables = [file for file in files if has_suffix(file, TABLE_SUFFIXES)]
    if not tables:
        return []
    acts_hits = {file for file in tables if file.name in siblings.ACTS_ROOT_HITS}
    if acts_folders := {_folder(file) for file in acts_hits if siblings.particles_beside(file)}:
        return [file for file in tables if file in acts_hits or _folder(file) not in acts_folders]
    shared = len(os.path.commonpath(list(map(str, tables))))  # what all paths share names no one collection
    hits = {file for file in tables if siblings.HIT_COLLECTION.search(str(file), shared)}
    others = {file for file in tables if siblings.OTHER_COLLECTION.search(str(file), shared)} - hits
    return [file for file in tables if file not in others] if hits else tables


def _folder(file: File) -> str:
    return str(file).removesuffix(file.name)


def _event_files(files: list[File], part: str) -> list[File]:
    """For each event that is named as TrackML's and ACTS's are, its files of hits or of truth."""
    events: dict[File, dict[str, list[File]]] = {}
    for file in files:
        if own_part := siblings.part_of(file):
            events.setdefault(siblings.event_stem(file), {}).setdefault(own_part, []).append(file)
    # TrackML's hits have their truth beside them, where ACTS's carry their own.
    if part == "truth" and any("truth" in parts for parts in events.values()):
        return [file for parts in events.values() for file in parts.get("truth", ())]
    return [file for parts in events.values() for file in _hit_files(parts)]


def _refuse_other_hits(files: list[File]) -> None:
    """Beside events that are named as TrackML's, another table of hits may be more events, or the same ones joined."""
    events = [file for file in files if siblings.part_of(file)]
    for file in files:
        is_other = not siblings.part_of(file) and not siblings.ACTS_BY_PRODUCT.fullmatch(file.name)
        if is_other and has_suffix(file, TABLE_SUFFIXES) and _has(file, XYZ) and not is_result(file):
            raise GyrotrackError(
                f"{file}: has hits, but lies beside events such as {events[0].name}; "
                "name the files that you mean, or move it away"
            )


def _hit_files(parts: dict[str, list[File]]) -> list[File]:
    choices = [name for name in siblings.HIT_PARTS if name in parts]
    # Before version 43.3, ACTS wrote only local positions for its measurements.
    if (
        len(choices) > 1
        and choices[0] == "measurements"
        and _has(parts["measurements"][0], MEASURED_POSITION) is False
    ):
        del choices[0]
    if choices:
        return parts[choices[0]]
    # acorn joins the hits to their truth, and keeps only that file.
    return [file for file in parts.get("truth", ()) if _has(file, XYZ) is not False]


def _has(file: File, columns: Sequence[str]) -> bool | None:
    """None if the file cannot be opened. If it is an input, reading it will say what is wrong."""
    try:
        return set(columns) <= set(map(plain_name, open_table(file, columns).columns))
    except (GyrotrackError, *DAMAGE):
        return None
