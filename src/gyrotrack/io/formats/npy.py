"""NumPy's .npy and .npz, read as streams. Objects are refused, since they are pickles."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import prod
from typing import IO

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import File, open_file, packed_size, seekable
from gyrotrack.io.formats.arrays import PICKLED, Stored, array_table
from gyrotrack.io.table.source import Table


def open_numpy(file: File) -> Table:
    if file.name.lower().endswith(".npy"):
        arrays = {"": _stored("the array", partial(open_file, file))}
    else:
        with seekable(file) as stream, zipfile.ZipFile(stream) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name: _stored(name, partial(_member, file, name)) for name in names}
    if arrays and all(stored.dtype == object for stored in arrays.values()):
        raise GyrotrackError(PICKLED)
    return array_table(arrays, packed_size(file))


@contextmanager
def _member(file: File, name: str) -> Iterator[IO[bytes]]:
    with seekable(file) as stream, zipfile.ZipFile(stream) as archive, archive.open(f"{name}.npy") as member:
        yield member


def _stored(name: str, opened: Callable[[], AbstractContextManager[IO[bytes]]]) -> Stored:
    with opened() as stream, error_context(f"{name} is not in NumPy's format", Exception):
        first = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        (shape, by_column, dtype), start = header(stream), stream.tell()

    def blocks(rows: int) -> Iterator[np.ndarray]:
        if dtype.hasobject:
            raise GyrotrackError(f"{name} {PICKLED}")
        span = (
            max(shape[0], 1) if by_column else rows
        )  # an array in Fortran's order has no whole row until its end
        with opened() as stream:
            stream.read(start)
            for row in range(0, shape[0], span):
                part = (min(span, shape[0] - row), *shape[1:])
                data = stream.read(size := prod(part) * dtype.itemsize)
                if len(data) < size:
                    raise GyrotrackError(f"{name} is cut short")
                block = np.frombuffer(data, dtype).reshape(part, order="F" if by_column else "C")
                yield from (block[i : i + rows] for i in range(0, len(block), rows))

    return Stored(shape, dtype, blocks)
