"""Tables whose row i is the tuple of floats that a kernel returns for item i.

On the CPU a block of rows is made at a time, in scratch space, which lets the compiler vectorise the kernel.
"""

from functools import cache
from typing import Any

import numba
import torch
from torch import Tensor

from gyrotrack.kernels.launch import (
    GRAIN,
    Array,
    Kernel,
    bind,
    compiled,
    device_of,
    empty,
    kernel,
    launch,
    on_host,
)
from gyrotrack.kernels.simd import LANES, intrinsic, load, stack_floats, store
from gyrotrack.kernels.threads import parallel

BLOCK = 64  # rows
MAX_WIDTH = 48
BLOCK_FLOATS = BLOCK * MAX_WIDTH

item: Kernel = None  # see `bind`


@intrinsic
def spill(typing: Any, block: Any, row: Any, values: Any) -> Any:
    """Write a tuple down one column of a (width, BLOCK) block. A float64 among the values fails to compile."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        data, index = context.make_array(block)(context, builder, given[0]).data, given[1]
        start = builder.gep(data, [index], inbounds=True)
        for k in range(len(values)):
            builder.store(
                builder.extract_value(given[2], k), builder.gep(start, [index.type(k * BLOCK)], True)
            )

    fits = getattr(values, "dtype", None) == numba.float32 and len(values) <= MAX_WIDTH
    return (numba.void(block, numba.intp, values), emit) if fits else None


@kernel
def copy_floats(source: Array, start: int, target: Array, to: int, count: int) -> None:
    store(target, to, count, load(source, start, count))
    for k in range(LANES, count, LANES):
        store(target, to + k, count - k, load(source, start + k, count - k))


def _by_blocks(start: int, stop: int, out: Array, arguments: tuple) -> None:
    block = stack_floats(BLOCK_FLOATS)
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for row in range(rows):
            spill(block, row, item(numba.uint64(first + row), *arguments))
        for column in range(len(out)):
            copy_floats(block, column * BLOCK, out, column * out.shape[1] + first, rows)


def _by_rows(i: int, out: Array, arguments: tuple) -> None:
    values = item(i, *arguments)
    for column in range(len(values)):
        out[column, i] = values[column]


@cache
def _row_writer(function: Kernel) -> Kernel:
    return kernel(bind(_by_rows, function))


def tabulate(function: Kernel, items: int, width: int, *arguments: Any) -> Tensor:
    """(width, items) floats: `function(i, *arguments)` for each i, on the device of the arguments."""
    out = empty((width, items), torch.float32, device_of(arguments))
    if out.is_cpu:
        loop, arrays = compiled(_by_blocks, function), on_host((out, arguments))
        parallel(lambda start, stop: loop(start, stop, *arrays), items, GRAIN)
    else:
        launch(_row_writer(function), items, out, arguments)
    return out
