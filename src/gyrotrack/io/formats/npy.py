"""NumPy's .npy and .npz, read as streams. Objects are refused, since they are pickles."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import prod
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import File, open_file, packed_size, seekable
from gyrotrack.io.formats.arrays import PICKLED, StoredArray, array_table, in_runs
from gyrotrack.io.table.source import Table


def open_numpy(file: File) -> Table:
    if file.name.lower().endswith(".npy"):
        arrays = {"": _stored_array("the array", partial(open_file, file))}
    else:
        with seekable(file) as stream, zipfile.ZipFile(stream) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name: _stored_array(name, partial(_open_member, file, name)) for name in names}
    if arrays and all(stored.dtype == object for stored in arrays.values()):
        raise GyrotrackError(PICKLED)
    return array_table(arrays, packed_size(file))


@contextmanager
def _open_member(file: File, name: str) -> Iterator[IO[bytes]]:
    with seekable(file) as stream, zipfile.ZipFile(stream) as archive, archive.open(f"{name}.npy") as member:
        yield member


def _stored_array(name: str, opened: Callable[[], AbstractContextManager[IO[bytes]]]) -> StoredArray:
    with opened() as stream, error_context(f"{name} is not in NumPy's format", Exception):
        if npy_format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = npy_format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = npy_format.read_array_header_2_0(stream)
        header_bytes = stream.tell()

    def blocks(rows: int) -> Iterator[np.ndarray]:
        if dtype.hasobject:
            raise GyrotrackError(f"{name} {PICKLED}")
        span = max(shape[0], 1) if fortran_order else rows  # in Fortran's order no row is whole until the end
        with opened() as stream:
            stream.read(header_bytes)
            for start in range(0, shape[0], span):
                part = (min(span, shape[0] - start), *shape[1:])
                size = prod(part) * dtype.itemsize
                data = stream.read(size)
                if len(data) < size:
                    raise GyrotrackError(f"{name} is cut short")
                block = np.frombuffer(data, dtype).reshape(part, order="F" if fortran_order else "C")
                yield from in_runs(block, rows)

    return StoredArray(shape, dtype, blocks)
