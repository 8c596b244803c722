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
    prefetch,
    splat,
    stack_floats,
    stack_offsets,
    store,
    transpose,
)
from gyrotrack.kernels.threads import parallel

NO_FLOOR = np.float32(-3e38)  # makes the last layer's ReLU do nothing
_TILE_FLOATS = LANES * LANES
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
    """Fill column i of `out` with `last(features, outputs)` of row i."""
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
def _layers(x: Array, net: PackedLayers, scratch: Array) -> int:
    """y = max(W x + b, 0) for each layer, on a (width, BLOCK) block. Returns the offset of the result in `scratch`.

    The lanes hold rows, so that a narrow layer leaves none of them idle.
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
                # Two outputs for four registers of rows: so many sums keep both multiply-add units of a core busy.
                a = b = c = d = broadcast(weights, at)  # the bias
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
        at = _layers(x, net, scratch)
        for row in range(rows):
            put_in_block(y, row, then(column_of(x, row), column_of(scratch, at + row)))
        for k in range(len(out)):
            copy_floats(y, k * BLOCK, out, k * out.shape[1] + first, rows)


def _from_features(
    start: int, stop: int, net: PackedLayers, scratch: Array, out: Array, arguments: tuple
) -> None:
    x = stack_floats(BLOCK_FLOATS)
    _clear(x)
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for row in range(rows):
            put_in_block(x, row, item(numba.uint64(first + row), *arguments))
        _write_rows(scratch, _layers(x, net, scratch), out, first, rows, out, False)


@kernel
def _from_rows(
    start: int, stop: int, net: PackedLayers, scratch: Array, out: Array, parts: tuple, residual: bool
) -> None:
    starts = stack_offsets(LANES)
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        column = 0
        for table, index in parts:
            width = table.shape[1]
            for row in range(0, BLOCK, LANES):
                for j in range(LANES):
                    i = first + min(row + j, rows - 1)  # a short block repeats its last row
                    starts[j] = width * (index[i] if len(index) else i)
                    if i + BLOCK < len(index):  # the next block's rows may be anywhere
                        ahead = width * index[i + BLOCK]
                        prefetch(table, ahead)
                        prefetch(table, ahead + width - 1)
                for k in range(0, width, LANES):  # the next part overwrites what is too much
                    transpose(table, starts, k, width - k, scratch, (column + k) * BLOCK + row, BLOCK)
            column += width
        _write_rows(scratch, _layers(scratch, net, scratch), out, first, rows, parts[0][0], residual)


@numba.njit(**OPTIONS)
def _write_rows(scratch: Array, at: int, out: Array, first: int, rows: int, added: Array, adds: bool) -> None:
    """The block at `at` becomes so many `rows` of `out` from `first` on. If it `adds`, those of `added` are added."""
    width = out.shape[1]
    starts = stack_offsets(LANES)
    for j in range(LANES):
        starts[j] = at + j * BLOCK
    tile = stack_floats(_TILE_FLOATS)
    for row in range(0, rows, LANES):
        for k in range(0, width, LANES):
            transpose(scratch, starts, k * BLOCK + row, LANES, tile, 0, LANES)
            for j in range(min(LANES, rows - row)):
                to = (first + row + j) * width + k
                value = load(tile, j * LANES, LANES)
                if adds:
                    value = value + load(added, to, width - k)
                store(out, to, width - k, value)
