"""Tables whose column i is the tuple of floats that a kernel returns for item i.

On the CPU a block of items is made at a time, in scratch space, which lets the compiler vectorise the kernel
across them.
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
    on_gpu,
    on_host,
)
from gyrotrack.kernels.simd import LANES, avoid_gathers, intrinsic, load, stack_floats, store
from gyrotrack.kernels.threads import parallel

BLOCK = 64  # items
MAX_WIDTH = 48  # floats for each item
BLOCK_FLOATS = BLOCK * MAX_WIDTH

item: Kernel = None  # see `bind`


def tabulate(function: Kernel, items: int, width: int, *arguments: Any) -> Tensor:
    """(width, items) floats: the first of `function(i, *arguments)` for each i, on the device of the arguments."""
    out = empty((width, items), torch.float32, device_of(arguments))
    if on_gpu(out.device):
        launch(around(_one_item, function), items, out, arguments)
        return out
    loop = compiled(_by_blocks, function)
    arrays = on_host((out, arguments))
    parallel(lambda start, stop: loop(start, stop, *arrays), items, GRAIN)
    return out


@cache
def around(template: Any, function: Kernel, then: Kernel = None) -> Kernel:
    """`template` as a kernel, in which the global names stand for these: see `bind`."""
    return kernel(bind(template, function, then))


def _one_item(i: int, out: Array, arguments: tuple) -> None:
    values = item(i, *arguments)
    for k in range(len(values)):
        if k < len(out):
            out[k, i] = values[k]


def _by_blocks(start: int, stop: int, out: Array, arguments: tuple) -> None:
    block = stack_floats(BLOCK_FLOATS)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for i in range(count):
            put_in_block(block, i, item(numba.uint64(first + i), *arguments))
        for k in range(len(out)):
            copy_floats(block, k * BLOCK, out, k * out.shape[1] + first, count)


@intrinsic
def put_in_block(typing: Any, block: Any, i: Any, values: Any) -> Any:
    """Write a tuple down column i of a (width, BLOCK) block. A float64 among the values fails to compile."""
    if getattr(values, "dtype", None) != numba.float32 or len(values) > MAX_WIDTH:
        return None

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        avoid_gathers(builder)
        array, column, floats = given
        data = context.make_array(block)(context, builder, array).data
        top = builder.gep(data, [column], inbounds=True)
        for k in range(len(values)):
            place = builder.gep(top, [column.type(k * BLOCK)], inbounds=True)
            builder.store(builder.extract_value(floats, k), place)

    return numba.void(block, numba.intp, values), emit


@intrinsic
def column_of(typing: Any, block: Any, i: Any) -> Any:
    """The reverse of `put_in_block`. Of this tuple, only the values that are used are ever read."""
    values = numba.types.UniTuple(numba.float32, MAX_WIDTH)

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array, column = given
        top = builder.gep(context.make_array(block)(context, builder, array).data, [column])
        places = (builder.gep(top, [column.type(k * BLOCK)]) for k in range(MAX_WIDTH))
        return context.make_tuple(builder, values, [builder.load(place) for place in places])

    return values(block, numba.intp), emit


@kernel
def copy_floats(source: Array, start: int, target: Array, to: int, count: int) -> None:
    store(target, to, count, load(source, start, count))
    for k in range(LANES, count, LANES):
        store(target, to + k, count - k, load(source, start + k, count - k))
