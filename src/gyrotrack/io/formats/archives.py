"""Files on disk, on a server, and inside zips and tars, alike. No name from an archive is ever used to write."""

import csv
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, NamedTuple, cast

import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.remote import RemoteFile
from gyrotrack.io.table.limits import check_unpacked

MAX_DEPTH = 4  # of zips within zips; TrackML's have 2, and one can be made that holds itself
# What the libraries raise on a file that is damaged or cannot be read.
DAMAGE = (
    OSError,
    EOFError,
    MemoryError,
    UnicodeError,
    zlib.error,
    zipfile.BadZipFile,
    tarfile.TarError,
    pa.ArrowException,
    csv.Error,
)


@dataclass(frozen=True)
class Member:
    """The file at the path `at` in an archive. It has as much of `Path` as readers need, and it pickles."""

    archive: "File"
    at: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.at}"

    @property
    def name(self) -> str:
        return PurePosixPath(self.at).name

    def with_name(self, name: str) -> "Member":
        return Member(self.archive, self.at.removesuffix(self.name) + name)

    def absolute(self) -> "Member":
        return Member(self.archive.absolute(), self.at)

    def exists(self) -> bool:
        return self.at in _contents(self.archive).entries


File = Path | RemoteFile | Member


def is_archive(file: File) -> bool:
    """Zips may lie within zips. A tar is never looked into within another archive."""
    if isinstance(file, Member):
        return file.name.lower().endswith(".zip") and not _is_tar(file.archive)
    return file.name.lower().endswith((".zip", ".tar"))


def members(archive: File) -> list[Member]:
    """An archive's files in name order, without links."""
    paths = sorted(_contents(archive).entries, key=lambda at: at.split("/"))
    return [Member(archive, at) for at in paths]


def fingerprint(file: File) -> tuple[str | int, ...]:
    """Changes whenever the file does. The time of the inode's last change is in it, since that cannot be set back."""
    if isinstance(file, Member):
        return (*fingerprint(file.archive), file.at)
    if isinstance(file, RemoteFile):
        return str(file), file.size, file.version
    status = file.stat()
    return str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def packed_size(file: File) -> int:
    """At most how many bytes of the disk hold it."""
    if not isinstance(file, Member):
        return file_size(file)
    entry = _entry(file)
    stated = entry.size if isinstance(entry, tarfile.TarInfo) else entry.compress_size
    return min(stated, packed_size(file.archive))


def file_size(file: File) -> int:
    """How many bytes `open_file` gives."""
    if isinstance(file, Path):
        return file.stat().st_size
    if isinstance(file, RemoteFile):
        return file.size
    entry = _entry(file)
    return entry.size if isinstance(entry, tarfile.TarInfo) else entry.file_size


def zip_checksum(file: File) -> int | None:
    """The CRC that a zip lists for its member, or None for any other file."""
    entry = _entry(file) if isinstance(file, Member) else None
    return entry.CRC if isinstance(entry, zipfile.ZipInfo) else None


@contextmanager
def open_file(file: File, in_order: bool = True) -> Iterator[IO[bytes]]:
    """A server is asked for more at a time where the file will be read `in_order`."""
    if isinstance(file, Path):
        with file.open("rb") as stream:
            yield stream
    elif isinstance(file, RemoteFile):
        with file.open(in_order) as stream:
            yield stream
    elif isinstance(entry := _entry(file), tarfile.TarInfo):
        check_unpacked(entry.size, packed_size(file))
        with open_file(file.archive, in_order) as whole, tarfile.open(fileobj=whole, mode="r:") as tar:
            yield cast(IO[bytes], tar.extractfile(entry))
    else:
        with _unzip(file) as unzipped:
            yield unzipped


@contextmanager
def seekable(file: File) -> Iterator[Path | IO[bytes]]:
    """For formats that jump about. A zip's member is copied out, since each step back would unpack it again."""
    if isinstance(file, Path):
        yield file
    elif isinstance(file, RemoteFile) or _is_tar(file.archive):
        with open_file(file, in_order=False) as stream:
            yield stream
    else:
        with open_file(file) as stream, TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def _is_tar(archive: File) -> bool:
    return archive.name.lower().endswith(".tar")


class _Contents(NamedTuple):
    """An archive's files by path. A zip is kept open, so that a thousand members do not each read its list."""

    entries: Mapping[str, tarfile.TarInfo | zipfile.ZipInfo]
    opened_zip: zipfile.ZipFile | None = None


def _entry(file: Member) -> tarfile.TarInfo | zipfile.ZipInfo:
    return _contents(file.archive).entries[file.at]


def _unzip(file: Member) -> IO[bytes]:
    check_unpacked(file_size(file), packed_size(file))
    with error_context("cannot be unzipped", RuntimeError):  # a password, or a method that Python lacks
        return cast(zipfile.ZipFile, _contents(file.archive).opened_zip).open(file.at)


def _lasting_stream(file: File) -> Path | IO[bytes]:
    if isinstance(file, Member):
        return _unzip(file)
    return file.open(in_order=True) if isinstance(file, RemoteFile) else file


def _depth(file: File) -> int:
    return 1 + _depth(file.archive) if isinstance(file, Member) else 0


def _contents(archive: File) -> _Contents:
    return _cached_contents(archive, fingerprint(archive))


@lru_cache(2 * MAX_DEPTH)
def _cached_contents(archive: File, version: tuple[str | int, ...]) -> _Contents:
    """`version` is only there to tell a changed archive from the one in the cache."""
    if _depth(archive) > MAX_DEPTH:
        raise GyrotrackError(f"lies within more than {MAX_DEPTH} zips")
    if _is_tar(archive):
        with (
            error_context("is a truncated or damaged tar", *DAMAGE),
            open_file(archive, in_order=False) as whole,
            tarfile.open(fileobj=whole, mode="r:") as tar,
        ):
            return _Contents({entry.name: entry for entry in tar if entry.isfile()})
    with error_context("is a truncated or damaged zip", *DAMAGE, NotImplementedError):
        opened = zipfile.ZipFile(_lasting_stream(archive))
        return _Contents({entry.filename: entry for entry in opened.infolist() if not entry.is_dir()}, opened)
