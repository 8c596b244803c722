"""A job replaces only what it wrote, never one of its inputs, and only once the new result is whole.

An output folder holds a hidden record of the files that the job put there, each with a digest of its
bytes. A file that is not in the record, or has changed since, is the user's, and stays.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gyrotrack.core.atomic import atomic, drafting, flush, move, refuse_existing, remove_drafts
from gyrotrack.core.digests import file_digest
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.locks import lock_output

_Record = dict[str, list[str]]  # a file's path within the folder, and the digests that it may have


@dataclass(frozen=True)
class FolderKind:
    """A kind of output folder, such as a report.

    `name` is a word for messages and for the record's file. `always` are the files that every such folder
    has, so that a clash with a user's file is found before any work is done. `unrecorded` lists our files
    in a folder that has no record, as gyrotrack 0.1 wrote them; it must list none in any other folder.
    """

    name: str
    always: Collection[str]
    unrecorded: Callable[[Path], Iterable[Path]]

    def record(self, folder: Path) -> Path:
        return folder / f".gyrotrack-{self.name.replace(' ', '-')}.json"


def refuse_inputs(output: Path, inputs: Iterable[object]) -> None:
    """Refuse an `output` that is one of `inputs` under any name. Inputs that are no paths are passed over."""
    if output.exists() and any(path.samefile(output) for path in _existing(inputs)):
        raise GyrotrackError(f"{output}: is also an input; write the result elsewhere")


def check_file(file: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, to write a `file` that is taken or is one of `inputs`."""
    refuse_inputs(file, inputs)
    if file.is_dir():
        raise GyrotrackError(f"{file}: is a folder; name a file")
    if not overwrite:
        refuse_existing(file)


@contextmanager
def output_file(file: Path, overwrite: bool, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Check and lock `file`, and yield a draft that takes its place if the block succeeds."""
    with lock_output(file):
        check_file(file, overwrite, inputs)
        with error_context(f"cannot write {file}", OSError, ours=False), atomic(file) as draft:
            yield draft
        remove_drafts(file)


def check_folder(folder: Path, kind: FolderKind, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, what `output_folder` would refuse at its end."""
    given = _existing(inputs)
    refuse_inputs(folder, given)
    if not overwrite:
        refuse_existing(folder)
    if folder.is_file():
        raise GyrotrackError(f"{folder}: is a file; name a folder")
    ours = _our_files(folder, kind)
    _refuse_clashes(folder, kind, kind.always, ours)
    for name in ours:
        for part in (Path(name), *Path(name).parents[:-1]):  # the file, and the folders that lead to it
            refuse_inputs(folder / part, given)


@contextmanager
def output_folder(
    folder: Path, kind: FolderKind, overwrite: bool, inputs: Iterable[object] = ()
) -> Iterator[Path]:
    """Check and lock `folder`, and yield an empty draft folder to fill.

    If the block succeeds, the draft's files take the place of those that the last such job wrote there.
    """
    with lock_output(folder):
        check_folder(folder, kind, overwrite, inputs)
        with error_context(f"cannot write {folder}", OSError, ours=False), drafting(folder) as draft:
            draft.mkdir()
            yield draft
            new = {_within(draft, f): [file_digest(f)] for f in sorted(draft.rglob("*")) if f.is_file()}
            flush(draft)
            if folder.exists():
                _exchange(draft, folder, kind, new)
            else:
                _write_record(draft, kind, new)
                draft.rename(folder.resolve())
        remove_drafts(folder)


def _exchange(draft: Path, folder: Path, kind: FolderKind, new: _Record) -> None:
    """Move the old files out and then the new ones in, so that the two never stand side by side.

    Meanwhile the record lists both, so that whatever a killed run leaves is still known to be ours.
    """
    old = _our_files(folder, kind)
    _refuse_clashes(folder, kind, new, old)
    _write_record(folder, kind, {name: old.get(name, []) + new.get(name, []) for name in old | new})
    with drafting(folder) as aside, ExitStack() as undo:
        for source, target, names in ((folder, aside, old), (draft, folder, new)):
            for name in names:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                move(source / name, target / name)  # the folder may be a mount point
                undo.callback(move, target / name, source / name)
        undo.pop_all()
    _write_record(folder, kind, new)
    for name in old:
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # it is not empty
                (folder / parent).rmdir()


def _our_files(folder: Path, kind: FolderKind) -> _Record:
    """The files in `folder` that a job of this kind wrote, and that are still as it wrote them."""
    if not folder.is_dir():
        return {}
    try:
        record = msgspec.json.decode(kind.record(folder).read_bytes(), type=_Record)
    except (FileNotFoundError, msgspec.MsgspecError):
        names = [_within(folder, file) for file in kind.unrecorded(folder)]
        return {name: [file_digest(folder / name)] for name in names if _lies_in(folder, name)}
    found = {name: file_digest(folder / name) for name in record if _lies_in(folder, name)}
    return {name: [content] for name, content in found.items() if content in record[name]}


def _lies_in(folder: Path, name: str) -> bool:
    """Whether `name` is a plain file in `folder`, reached through no link and no `..`."""
    file = folder.resolve() / name
    return not Path(name).is_absolute() and file.is_file() and file.resolve() == file


def _refuse_clashes(folder: Path, kind: FolderKind, names: Iterable[str], ours: _Record) -> None:
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise GyrotrackError(
                f"{folder / name}: is not as gyrotrack wrote it for a {kind.name}, so it is not replaced; "
                "move it away, or choose another folder"
            )


def _write_record(folder: Path, kind: FolderKind, record: _Record) -> None:
    with atomic(kind.record(folder)) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(record)))


def _within(folder: Path, file: Path) -> str:
    return file.relative_to(folder).as_posix()


def _existing(inputs: Iterable[object]) -> list[Path]:
    return [Path(each) for each in inputs if isinstance(each, str | os.PathLike) and Path(each).exists()]
