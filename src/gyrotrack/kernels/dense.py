"""Small perceptrons on the CPU, a cache-sized block of rows at a time, fused with what makes their input.

For layers 16 to 64 wide a BLAS call spends longer on memory than on arithmetic. Here a block's activations stay
in the first-level cache from its features to its output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from torch import Tensor

from gyrotrack.kernels.blocks import BLOCK, BLOCK_FLOATS, copy_floats, spill
from gyrotrack.kernels.launch import GRAIN, OPTIONS, Array, Kernel, compiled, kernel, on_host, run
from gyrotrack.kernels.simd import LANES, broadcast, load, maximum, splat, stack_floats, store
from gyrotrack.kernels.threads import parallel


class Packed(NamedTuple):
    """`weights` holds, for each layer and each register of its outputs, the bias and then a row per input."""

    weights: np.ndarray
    widths: np.ndarray


def pack(layers: list[tuple[Tensor, Tensor]]) -> Packed:
    pieces = []
    for matrix, bias in map(on_host, layers):
        rows = np.pad(np.vstack([bias, matrix.T]), ((0, 0), (0, -len(bias) % LANES)))
        pieces.append(rows.reshape(len(rows), -1, LANES).transpose(1, 0, 2).ravel())
    weights = _aligned(sum(map(len, pieces)))
    weights[:] = np.concatenate(pieces)
    return Packed(weights, np.array([layers[0][0].shape[1], *(len(bias) for _, bias in layers)]))


def _aligned(floats: int) -> np.ndarray:
    """A buffer that starts on a cache line, so that no register's load straddles two."""
    buffer = np.empty(floats + 16, np.float32)
    skip = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[skip : skip + floats]


@numba.njit(**OPTIONS)  # not a kernel: inlining it into each caller would only slow compilation
def _layers(x: Array, row_step: int, column_step: int, net: Packed, scratch: Array) -> tuple[int, int]:
    """Run a block through `net`. Returns the offset and row length of the result in `scratch`."""
    weights, widths = net
    source, target, at = 0, len(scratch) // 2, 0
    for layer in range(len(widths) - 1):
        inputs, padded = widths[layer], (widths[layer + 1] + LANES - 1) // LANES * LANES
        floor = splat(0.0 if layer < len(widths) - 2 else -3e38)
        for column in range(0, padded, LANES):
            for row in range(0, BLOCK, 8):  # eight independent sums keep both multiply-add units busy
                a = b = c = d = e = f = g = h = load(weights, at, LANES)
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
                for j in range(8):
                    store(scratch, target + (row + j) * padded + column, LANES, maximum(sums[j], floor))
            at += (inputs + 1) * LANES
        x, row_step, column_step = scratch, padded, 1
        source, target = target, len(scratch) // 2 - target
    return source, row_step


item: Kernel = None  # the feature kernel; see `bind`


def _from_features(start: int, stop: int, net: Packed, scratch: Array, out: Array, arguments: tuple) -> None:
    x = stack_floats(BLOCK_FLOATS)
    for k in range(0, BLOCK * net.widths[0], LANES):  # a short block's other rows must not be slow denormals
        store(x, k, LANES, splat(0.0))
    for first in range(start, stop, BLOCK):
        for row in range(min(BLOCK, stop - first)):
            spill(x, row, item(numba.uint64(first + row), *arguments))
        at, step = _layers(x, 1, BLOCK, net, scratch)
        for row in range(min(BLOCK, stop - first)):
            copy_floats(scratch, at + row * step, out, (first + row) * out.shape[1], out.shape[1])


@kernel
def _from_rows(
    start: int, stop: int, net: Packed, scratch: Array, out: Array, parts: tuple, residual: bool
) -> None:
    inputs, width, own = net.widths[0], out.shape[1], parts[0][0]
    for first in range(start, stop, BLOCK):
        rows, column = min(BLOCK, stop - first), 0
        for table, index in parts:
            for row in range(BLOCK):
                i = first + min(row, rows - 1)
                i = index[i] if len(index) else i
                copy_floats(table, i * table.shape[1], scratch, row * inputs + column, table.shape[1])
            column += table.shape[1]
        at, step = _layers(scratch, inputs, 1, net, scratch)
        for row in range(rows):
            for k in range(0, width, LANES):
                to, value = (first + row) * width + k, load(scratch, at + row * step + k, LANES)
                store(out, to, width - k, value + load(own, to, width - k) if residual else value)


def _scratch(net: Packed) -> np.ndarray:
    return _aligned(2 * BLOCK * (max(net.widths.tolist()) + LANES))


def apply_to_features(net: Packed, features: Kernel, arguments: tuple, out: Tensor) -> None:
    """Fill row i of `out` with the network's answer to `features(i, *arguments)`."""
    loop, arrays, result = compiled(_from_features, features), on_host(arguments), out.numpy()
    parallel(lambda start, stop: loop(start, stop, net, _scratch(net), result, arrays), len(out), GRAIN)


_EVERY_ROW = np.empty(0, np.int32)


def apply_to_rows(
    net: Packed, parts: Sequence[tuple[Tensor, Tensor | None]], residual: bool, out: Tensor
) -> None:
    """Fill row i of `out` with the answer to the rows `table[index[i]]` of all parts, side by side."""
    given = tuple((table.contiguous(), _EVERY_ROW if index is None else index) for table, index in parts)
    parallel(
        lambda start, stop: run(_from_rows, start, stop, net, _scratch(net), out, given, residual),
        len(out),
        GRAIN,
    )
