"""Files on a server, through fsspec. Only the byte ranges that a reader asks for are fetched."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

from gyrotrack.core.errors import GyrotrackError, error_context, require_extra

# Fetched at a time. Each request costs a round trip, which a reader that jumps about would spend on little.
IN_ORDER_BYTES = 1 << 20
JUMPING_BYTES = 1 << 16
_MODULES = {
    "http": ("aiohttp", "requests"),
    "https": ("aiohttp", "requests"),
    "s3": ("s3fs",),
    "root": ("fsspec_xrootd", "XRootD"),
}
_URL = re.compile(rf"({'|'.join(_MODULES)}):/+([^/]+)/+(.*)", re.DOTALL)
_HTTP_ABSENT = (403, 404, 410)  # an object store that may not be listed says 403 for what it lacks
_XROOTD_ABSENT = "[3011]"  # kXR_NotFound, which reaches us only within a message
_VERSION_FIELDS = ("ETag", "Last-Modified", "LastModified", "mtime")
# Bytes must arrive as they are stored, or a server could unpack them past our limits.
_HTTP_OPTIONS = {"client_kwargs": {"auto_decompress": False}, "headers": {"Accept-Encoding": "identity"}}


@dataclass(frozen=True)
class RemoteFile:
    """It has as much of `Path` as readers need, and it pickles."""

    url: str

    def __str__(self) -> str:
        """Without a password or a query, which may hold a token."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def __repr__(self) -> str:
        return f"RemoteFile({str(self)!r})"

    @property
    def at(self) -> str:
        """Its path on the server."""
        return urlsplit(self.url).path

    @property
    def name(self) -> str:
        return PurePosixPath(self.at).name

    def with_path(self, path: str) -> "RemoteFile":
        parts = urlsplit(self.url)
        query = f"?{parts.query}" if parts.query else ""
        return RemoteFile(f"{parts.scheme}://{parts.netloc}{path}{query}")

    def with_name(self, name: str) -> "RemoteFile":
        return self.with_path(self.at.removesuffix(self.name) + name)

    def absolute(self) -> "RemoteFile":
        return self

    def exists(self) -> bool:
        """A server that cannot be reached is an error, and not a missing file."""
        with error_context(self, OSError), suppress(FileNotFoundError):
            return self.size >= 0
        return False

    @property
    def size(self) -> int:
        if self._info.get("type") == "directory":
            raise IsADirectoryError("is a folder on a server; name its files")
        if self._info.get("size") is None:
            raise OSError("the server does not say how large it is; copy it here first")
        return self._info["size"]

    @property
    def version(self) -> str:
        """Changes with the file, as far as the server tells."""
        return str([self._info.get(field) for field in _VERSION_FIELDS])

    def open(self, in_order: bool) -> IO[bytes]:
        size = self.size
        system, path = self._located()
        with self.failures():
            stream = system.open(path, "rb", cache_type="none", **({"size": size} if self._is_http else {}))
        return io.BufferedReader(_RemoteBytes(self, stream), IN_ORDER_BYTES if in_order else JUMPING_BYTES)

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Each protocol's library has errors of its own, which become those of a local file."""
        try:
            yield
        except GyrotrackError:
            raise
        except Exception as error:
            cause = error.__cause__ or error  # fsspec reports every failure of HTTP as a missing file
            status = getattr(cause, "status", None)
            if self._is_http:
                is_absent = status in _HTTP_ABSENT
            else:
                is_absent = isinstance(error, FileNotFoundError | PermissionError) or _XROOTD_ABSENT in str(
                    error
                )
            if is_absent:
                raise FileNotFoundError("is not on the server, or may not be read") from None
            text = f"status {status}" if status else str(cause).replace(self.url, str(self))
            raise OSError(f"cannot be fetched: {text or type(cause).__name__}") from None

    @property
    def _is_http(self) -> bool:
        return self.url.startswith("http")

    @cached_property
    def _info(self) -> dict[str, Any]:
        system, path = self._located()
        with self.failures():
            return system.info(path)

    def _located(self) -> tuple[Any, str]:
        """fsspec's file system, and the path in it."""
        require_extra("remote", *_MODULES[urlsplit(self.url).scheme])
        import fsspec

        with self.failures():
            return fsspec.core.url_to_fs(self.url, **(_HTTP_OPTIONS if self._is_http else {}))


def as_remote(path: str | os.PathLike) -> RemoteFile | None:
    """The file that `path` names if it is a URL, also once `Path` has run its slashes together."""
    match = _URL.fullmatch(os.fspath(path))
    if not match:
        return None
    scheme, host, rest = match.groups()
    return RemoteFile(f"{scheme}://{host}{'//' if scheme == 'root' else '/'}{rest}")


class _RemoteBytes(io.RawIOBase):
    def __init__(self, file: RemoteFile, stream: Any) -> None:
        self._file = file
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self._file.failures():
            return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._file.size - self._stream.tell()))
        with self._file.failures():
            data = self._stream.read(wanted) if wanted else b""
        if len(data) != wanted:
            raise OSError("changed on the server while it was read")
        buffer[:wanted] = data
        return wanted

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()
