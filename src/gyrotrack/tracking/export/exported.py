"""An exported library, called from Python. This imports neither torch nor Numba."""

import ctypes
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NONE_SHARED, FoundTracks, SharedHits
from gyrotrack.tracking.export.jobs import HEADER, LIBRARY


class _COptions(ctypes.Structure):
    _fields_ = (
        ("extra", ctypes.c_void_p),
        ("field_tesla", ctypes.c_double),
        ("mass_gev", ctypes.c_double),
        ("force", ctypes.c_int),
    )


class _CShared(ctypes.Structure):
    _fields_ = (
        ("capacity", ctypes.c_int64),
        ("count", ctypes.c_int64),
        ("hits", ctypes.c_void_p),
        ("labels", ctypes.c_void_p),
        ("probability", ctypes.c_void_p),
    )


class LibraryFailure(GyrotrackError):
    """`code` is the header's name for it, such as `UNSUITED`."""

    code: str


class Library:
    """The calls of a `header`, in the library that is open as the file `descriptor`."""

    def __init__(self, header: str, descriptor: int) -> None:
        columns = re.findall(r"struct gyrotrack_track {([^}]*)", header)[0]
        self._track = np.dtype([(name, kind) for kind, name in re.findall(r"(\w+?)(?:_t)? (\w+);", columns)])
        self._codes = {int(code): name for name, code in re.findall(r"GYROTRACK_(\w+) = (-\d+)", header)}
        self._extra_inputs = int(re.findall(r"define GYROTRACK_EXTRA_INPUTS (\d+)", header)[0])
        # Under its own name, a library that has been exported anew would be taken for the one loaded before.
        self._calls = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        self._calls.gyrotrack_last_error.restype = ctypes.c_char_p

    def find(
        self, xyz: Any, extra: Any, field_tesla: float | None, force: bool, most_shared: int | None = None
    ) -> FoundTracks:
        """Shared hits are listed only if there is room for some."""
        xyz = _array(xyz, np.float32, (None, 3), "hits")
        options = _COptions(None, _option(field_tesla), 0, bool(force))
        if extra is not None:
            extra = _array(extra, np.float64, (len(xyz), self._extra_inputs or None), "extra inputs")
            options.extra = extra.ctypes.data
        labels = np.empty(len(xyz), np.int32)
        probability = np.empty(len(xyz), np.float32)
        room = [np.empty(most_shared or 0, kind) for kind in (np.int64, np.int32, np.float32)]
        shared = _CShared(len(room[0]), 0, *(column.ctypes.data for column in room))
        self._call("find_with", xyz, len(xyz), options, labels, probability, shared if most_shared else None)
        further = (
            column[: shared.count].astype(like.dtype) for column, like in zip(room, NONE_SHARED, strict=True)
        )
        return FoundTracks(labels.astype(np.int64), probability, SharedHits(*further))

    def fit(
        self, xyz: Any, labels: Any, field_tesla: float | None, mass_gev: float | None, force: bool
    ) -> dict[str, np.ndarray]:
        xyz = _array(xyz, np.float32, (None, 3), "hits")
        narrow = _array(labels, np.int32, (len(xyz),), "labels")
        if not np.array_equal(narrow, labels):
            raise GyrotrackError("labels must be integers that fit 32 bits")
        tracks = np.empty(min(len(xyz), int(narrow.max(initial=0)) + 1), self._track)
        options = _COptions(None, _option(field_tesla), _option(mass_gev), bool(force))
        count = self._call("fit", xyz, len(xyz), options, narrow, tracks, len(tracks))
        return {name: tracks[name][:count].copy() for name in self._track.names or ()}

    @contextmanager
    def team(self, threads: int) -> Iterator[None]:
        """Within the block, so many threads share the work of this one's calls. An exported library has no teams."""
        team = (ctypes.c_int64 * (self._calls.gyrotrack_team_bytes() // 8))()
        helpers = [Thread(target=self._calls.gyrotrack_help, args=(team,)) for _ in range(threads - 1)]
        try:
            self._calls.gyrotrack_lead(team, ctypes.c_int64(threads))
            for helper in helpers:
                helper.start()
            yield
        finally:
            self._calls.gyrotrack_dismiss(team)

    def _call(self, name: str, *arguments: Any) -> int:
        status = getattr(self._calls, f"gyrotrack_{name}")(*map(_for_c, arguments))
        if status < 0:
            failure = LibraryFailure(self._calls.gyrotrack_last_error().decode(errors="replace"))
            failure.code = self._codes[status]
            raise failure
        return status


class ExportedTracker:
    """The library that `export_tracker` wrote, with a `Tracker`'s main calls for NumPy arrays.

    It loads at once, and is quicker on small events. Each call uses one thread, and many may call at a time.

    Parameters
    ----------
    folder
        It holds machine code, which loading runs. So load only what you trust.

    Example
    -------
    >>> gyrotrack.export_tracker("fast", "exported")
    >>> exported = gyrotrack.ExportedTracker("exported")
    >>> tracks = exported.fit(xyz, exported.find(xyz))
    """

    def __init__(self, folder: str | Path) -> None:
        with error_context(f"{folder}: is no exported tracker", OSError, ValueError, IndexError):
            header = Path(folder, HEADER).read_text("utf-8")
            self._library = Library(header, os.open(Path(folder, LIBRARY), os.O_RDONLY))

    def find(
        self, xyz: Any, extra: Any = None, *, field_tesla: float | None = None, force: bool = False
    ) -> np.ndarray:
        """Find the tracks of one event.

        Parameters
        ----------
        xyz, extra, field_tesla, force
            As for `Tracker.find`, with arrays only.

        Returns
        -------
        (n,) track labels from 0, with -1 for a hit on no track.

        Example
        -------
        >>> labels = exported.find(xyz)
        """
        return self.find_with_probability(xyz, extra, field_tesla=field_tesla, force=force)[0]

    def find_with_probability(
        self, xyz: Any, extra: Any = None, *, field_tesla: float | None = None, force: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the tracks of one event, and say how sure each hit's label is.

        Parameters
        ----------
        xyz, extra, field_tesla, force
            As for `find`.

        Returns
        -------
        `find`'s labels, and (n,) the probability that each is right.

        Example
        -------
        >>> labels, probability = exported.find_with_probability(xyz)
        """
        return self._library.find(xyz, extra, field_tesla, force)[:2]

    def fit(
        self,
        xyz: Any,
        labels: Any,
        *,
        field_tesla: float | None = None,
        mass_gev: float | None = None,
        force: bool = False,
    ) -> dict[str, np.ndarray]:
        """Fit the tracks of one event.

        Parameters
        ----------
        xyz, labels, field_tesla, mass_gev, force
            As for `Tracker.fit`, with arrays only, and labels that fit 32 bits.

        Returns
        -------
        The columns of `Tracker.fit`.

        Example
        -------
        >>> pt_gev = exported.fit(xyz, tracker.find(xyz))["pt"]
        """
        return self._library.fit(xyz, labels, field_tesla, mass_gev, force)


def _option(value: float | None) -> float:
    """In C, 0 stands for the default, so a true 0 becomes the least number above it."""
    return 0.0 if value is None else value or math.ulp(0)


def _for_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, ctypes.Structure):
        return ctypes.byref(value)
    return None if value is None else ctypes.c_int64(value)


def _array(data: Any, dtype: Any, shape: tuple[int | None, ...], what: str) -> np.ndarray:
    """C cannot see an array's size, so it is checked here. None stands for any."""
    if hasattr(data, "columns"):
        raise GyrotrackError(f"{what} must be an array, not a table; choose its columns, in order")
    with (
        error_context(f"{what} must be numbers", TypeError, ValueError, OverflowError),
        np.errstate(over="ignore"),
    ):
        array = np.ascontiguousarray(data, dtype)
    if array.ndim != len(shape) or any(
        size not in (None, own) for size, own in zip(shape, array.shape, strict=True)
    ):
        raise GyrotrackError(
            f"{what} must have the shape {str(shape).replace('None', 'n')}, not {array.shape}"
        )
    return array
