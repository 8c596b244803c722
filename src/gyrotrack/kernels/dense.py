"""Small perceptrons on the CPU, a cache-sized block of rows at a time, fused with what makes their input.

For layers 16 to 64 wide a BLAS call spends longer on memory than on arithmetic. Here a block's activations stay
in the first-level cache from its features to its output. `gpu.dense` does the same on a GPU.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import BLOCK, BLOCK_FLOATS, column_of, copy_floats, put_in_block
from gyrotrack.kernels.launch import GRAIN, OPTIONS, Array, Kernel, compiled, kernel, on_host, run
from gyrotrack.kernels.simd import (
    CACHE_LINE_BYTES,
    LANES,
    broadcast,
    load,
    maximum,
    splat,
    stack_floats,
    store,
)
from gyrotrack.kernels.threads import parallel

NO_FLOOR = np.float32(-3e38)  # makes the last layer's ReLU do nothing
ROWS_AT_ONCE = 8  # so many independent sums keep both multiply-add units of a core busy
_EVERY_ROW = np.empty(0, np.int32)

item: Kernel = None  # the kernel that makes the features; see `bind`
then: Kernel = None  # the kernel that reads the outputs


class PackedLayers(NamedTuple):
    """`weights` holds, for each layer and each register of its outputs, the bias and then a row per input.

    `widths` lists the inputs and then each layer's outputs.
    """

    weights: Array
    widths: Array


def pack(layers: Sequence[tuple[Tensor, Tensor]], _: torch.device, lanes: int = LANES) -> PackedLayers:
    """From each layer's (outputs, inputs) matrix and (outputs,) bias."""
    pieces = []
    for matrix, bias in map(on_host, layers):
        rows = np.pad(np.vstack([bias, matrix.T]), ((0, 0), (0, -len(bias) % lanes)))
        pieces.append(rows.reshape(len(rows), -1, lanes).transpose(1, 0, 2).ravel())
    weights = _aligned(sum(map(len, pieces)))
    weights[:] = np.concatenate(pieces)
    inputs = layers[0][0].shape[1]
    return PackedLayers(weights, np.array([inputs, *(len(bias) for _, bias in layers)]))


def apply_to_features(net: PackedLayers, features: Kernel, arguments: tuple, out: Tensor) -> None:
    """Fill row i of `out` with the network's answer to `features(i, *arguments)`."""
    loop = compiled(_from_features, features)
    arrays = on_host(arguments)
    result = out.numpy()
    parallel(lambda start, stop: loop(start, stop, net, _scratch(net), result, arrays), len(out), GRAIN)


def apply_in_columns(
    net: PackedLayers, features: Kernel, arguments: tuple, last: Kernel, out: Tensor
) -> None:
    """Fill column i of `out` with `last(features, outputs)` of row i. This suits a network with few outputs."""
    loop = compiled(_into_columns, features, last)
    arrays = on_host(arguments)
    result = out.numpy()
    parallel(lambda start, stop: loop(start, stop, net, _scratch(net), result, arrays), out.shape[1], GRAIN)


def apply_to_rows(
    net: PackedLayers, parts: Sequence[tuple[Tensor, Tensor | None]], residual: bool, out: Tensor
) -> None:
    """Fill row i of `out` with the answer to the rows `table[index[i]]` of all parts, side by side.

    An index of None means row i. With `residual`, row i of the first table is added.
    """
    given = tuple((table.contiguous(), _EVERY_ROW if index is None else index) for table, index in parts)

    def apply(start: int, stop: int) -> None:
        run(_from_rows, start, stop, net, _scratch(net), out, given, residual)

    parallel(apply, len(out), GRAIN)


def _aligned(floats: int) -> np.ndarray:
    """A buffer that starts on a cache line, so that no register's load straddles two."""
    buffer = np.empty(floats + CACHE_LINE_BYTES // 4, np.float32)
    skip = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES // 4
    return buffer[skip : skip + floats]


def _scratch(net: PackedLayers) -> np.ndarray:
    """Two blocks of activations. Each layer reads one and writes the other."""
    return _scratch_of_thread(threading.get_ident(), max(net.widths.tolist()))


@lru_cache(maxsize=1024)
def _scratch_of_thread(thread: int, width: int) -> np.ndarray:
    return _aligned(2 * BLOCK * (width + LANES))


@numba.njit(**OPTIONS)  # not a kernel: inlining it into each caller would only slow compilation
def _layers(x: Array, row_step: int, column_step: int, net: PackedLayers, scratch: Array) -> tuple[int, int]:
    """y = max(W x + b, 0) for each layer, on a block whose input k of row i is at i × row_step + k × column_step.

    The lanes hold outputs. Returns the offset and row length of the result in `scratch`.
    """
    weights, widths = net
    half = len(scratch) // 2
    source = 0
    target = half
    at = 0  # in the weights
    for layer in range(len(widths) - 1):
        inputs = widths[layer]
        padded = (widths[layer + 1] + LANES - 1) // LANES * LANES
        floor = splat(0.0 if layer < len(widths) - 2 else NO_FLOOR)
        for column in range(0, padded, LANES):
            for row in range(0, BLOCK, ROWS_AT_ONCE):
                a = b = c = d = e = f = g = h = load(weights, at, LANES)  # the bias, for each of eight rows
                i = source + row * row_step
                for k in range(1, inputs + 1):
                    w = load(weights, at + k * LANES, LANES)
                    a = a + w * broadcast(x, i)
                    b = b + w * broadcast(x, i + row_step)
                    c = c + w * broadcast(x, i + 2 * row_step)
                    d = d + w * broadcast(x, i + 3 * row_step)
                    e = e + w * broadcast(x, i + 4 * row_step)
                    f = f + w * broadcast(x, i + 5 * row_step)
                    g = g + w * broadcast(x, i + 6 * row_step)
                    h = h + w * broadcast(x, i + 7 * row_step)
                    i += column_step
                sums = (a, b, c, d, e, f, g, h)
                for j in range(ROWS_AT_ONCE):
                    store(scratch, target + (row + j) * padded + column, LANES, maximum(sums[j], floor))
            at += (inputs + 1) * LANES
        x = scratch
        row_step = padded
        column_step = 1
        source = target
        target = half - target
    return source, row_step


@numba.njit(**OPTIONS)
def _layers_in_columns(x: Array, net: PackedLayers, scratch: Array) -> int:
    """`_layers` on a (width, BLOCK) block, with rows in the lanes, so that a narrow layer leaves none of them idle.

    Returns the offset of the (outputs, BLOCK) result in `scratch`.
    """
    weights, widths = net
    half = len(scratch) // 2
    source = 0
    target = half
    start = 0  # in the weights
    for layer in range(len(widths) - 1):
        register_floats = (widths[layer] + 1) * LANES
        floor = splat(0.0 if layer < len(widths) - 2 else NO_FLOOR)
        for output in range(0, widths[layer + 1], 2):
            at = start + output // LANES * register_floats + output % LANES
            for row in range(0, BLOCK, 4 * LANES):
                a = b = c = d = broadcast(
                    weights, at
                )  # the biases of two outputs, for four registers of rows
                e = f = g = h = broadcast(weights, at + 1)
                i = source + row
                for k in range(at + LANES, at + register_floats, LANES):
                    v = broadcast(weights, k)
                    w = broadcast(weights, k + 1)
                    a = a + v * load(x, i, LANES)
                    e = e + w * load(x, i, LANES)
                    b = b + v * load(x, i + LANES, LANES)
                    f = f + w * load(x, i + LANES, LANES)
                    c = c + v * load(x, i + 2 * LANES, LANES)
                    g = g + w * load(x, i + 2 * LANES, LANES)
                    d = d + v * load(x, i + 3 * LANES, LANES)
                    h = h + w * load(x, i + 3 * LANES, LANES)
                    i += BLOCK
                sums = (a, b, c, d, e, f, g, h)
                for j in range(len(sums)):
                    to = target + (output + j // 4) * BLOCK + row + j % 4 * LANES
                    store(scratch, to, LANES, maximum(sums[j], floor))
        start += (widths[layer + 1] + LANES - 1) // LANES * register_floats
        x = scratch
        source = target
        target = half - target
    return source


@kernel
def _clear(block: Array) -> None:
    """A short block's other rows must not be slow denormals."""
    for k in range(0, BLOCK_FLOATS, LANES):
        store(block, k, LANES, splat(0.0))


def _into_columns(
    start: int, stop: int, net: PackedLayers, scratch: Array, out: Array, arguments: tuple
) -> None:
    x = stack_floats(BLOCK_FLOATS)
    y = stack_floats(BLOCK_FLOATS)
    _clear(x)
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for row in range(rows):
            put_in_block(x, row, item(numba.uint64(first + row), *arguments))
        at = _layers_in_columns(x, net, scratch)
        for row in range(rows):
            put_in_block(y, row, then(column_of(x, row), column_of(scratch, at + row)))
        for k in range(len(out)):
            copy_floats(y, k * BLOCK, out, k * out.shape[1] + first, rows)


def _from_features(
    start: int, stop: int, net: PackedLayers, scratch: Array, out: Array, arguments: tuple
) -> None:
    x = stack_floats(BLOCK_FLOATS)
    _clear(x)
    width = out.shape[1]
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for row in range(rows):
            put_in_block(x, row, item(numba.uint64(first + row), *arguments))
        at, step = _layers(x, 1, BLOCK, net, scratch)
        for row in range(rows):
            copy_floats(scratch, at + row * step, out, (first + row) * width, width)


@kernel
def _from_rows(
    start: int, stop: int, net: PackedLayers, scratch: Array, out: Array, parts: tuple, residual: bool
) -> None:
    inputs = net.widths[0]
    width = out.shape[1]
    first_table = parts[0][0]
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        column = 0
        for table, index in parts:
            for row in range(BLOCK):
                i = first + min(row, rows - 1)  # a short block repeats its last row
                if len(index):
                    i = index[i]
                copy_floats(table, i * table.shape[1], scratch, row * inputs + column, table.shape[1])
            column += table.shape[1]
        at, step = _layers(scratch, inputs, 1, net, scratch)
        for row in range(rows):
            for k in range(0, width, LANES):
                to = (first + row) * width + k
                value = load(scratch, at + row * step + k, LANES)
                if residual:
                    value = value + load(first_table, to, width - k)
                store(out, to, width - k, value)
