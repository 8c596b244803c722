"""Small perceptrons on a GPU: one thread takes a row from its features to its output, in one launch.

A library's matrix product would write every layer's activations to memory, and cost a launch for each.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from gyrotrack.kernels import dense
from gyrotrack.kernels.blocks import around
from gyrotrack.kernels.dense import NO_FLOOR, PackedLayers
from gyrotrack.kernels.launch import HOST, Array, Kernel, kernel, launch
from gyrotrack.kernels.simd import address, intrinsic, stack_floats

OUTPUTS_AT_ONCE = 16  # sums that a thread holds in registers
MAX_WIDTH = 160  # of any layer; a wider network is better served by torch
_SCRATCH_FLOATS = 2 * MAX_WIDTH  # each layer reads one half and writes the other
_ZEROS = (np.float32(0),) * OUTPUTS_AT_ONCE
_FOUR_FLOATS = ir.VectorType(ir.FloatType(), 4)  # the widest load

item: Kernel = None  # the kernel that makes the features; see `bind`


def pack(layers: Sequence[tuple[Tensor, Tensor]], device: torch.device) -> PackedLayers:
    return PackedLayers(
        *(torch.from_numpy(part).to(device) for part in dense.pack(layers, HOST, OUTPUTS_AT_ONCE))
    )


def apply_to_features(net: PackedLayers, features: Kernel, arguments: tuple, out: Tensor) -> None:
    """As in `kernels.dense`."""
    launch(around(_from_features, features), len(out), out, net, arguments)


def apply_to_rows(
    net: PackedLayers, parts: Sequence[tuple[Tensor, Tensor | None]], residual: bool, out: Tensor
) -> None:
    """As in `kernels.dense`."""
    every_row = _no_index(out.device)
    given = tuple((table.contiguous(), every_row if index is None else index) for table, index in parts)
    launch(_from_rows, len(out), out, net, given, residual)


@cache
def _no_index(device: torch.device) -> Tensor:
    return torch.empty(0, dtype=torch.int32, device=device)


@intrinsic
def multiply_add(typing: Any, sums: Any, factor: Any, weights: Any, offset: Any) -> Any:
    """The tuple `sums` + `factor` × the weights from `offset` on, which is a multiple of 4."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, scale, array, start = values
        for first in range(0, len(sums), 4):
            at = builder.add(start, start.type(first))
            four = builder.load(address(context, builder, weights, array, at, _FOUR_FLOATS), align=16)
            for k in range(4):
                product = builder.fmul(scale, builder.extract_element(four, ir.IntType(32)(k)))
                total = builder.fadd(builder.extract_value(result, first + k), product)
                result = builder.insert_value(result, total, first + k)
        return result

    return sums(sums, numba.float32, weights, numba.intp), emit


@kernel
def _layers(x: Array, net: PackedLayers) -> int:
    """y = max(W x + b, 0) for each layer, from the inputs at the start of `x`. Returns where the result starts."""
    source = 0
    at = 0  # in the weights
    for layer in range(len(net.widths) - 1):
        target = MAX_WIDTH - source
        inputs = net.widths[layer]
        floor = 0.0 if layer < len(net.widths) - 2 else NO_FLOOR
        for column in range(0, net.widths[layer + 1], OUTPUTS_AT_ONCE):
            sums = multiply_add(_ZEROS, 1.0, net.weights, at)  # the bias
            at += OUTPUTS_AT_ONCE
            for k in range(inputs):
                sums = multiply_add(sums, x[np.uint32(source + k)], net.weights, at)
                at += OUTPUTS_AT_ONCE
            for k in range(OUTPUTS_AT_ONCE):
                x[np.uint32(target + column + k)] = max(sums[k], floor)
        source = target
    return source


def _from_features(i: int, out: Array, net: PackedLayers, arguments: tuple) -> None:
    x = stack_floats(_SCRATCH_FLOATS)
    features = item(i, *arguments)
    for k in range(len(features)):
        x[k] = features[k]
    result = _layers(x, net)
    for k in range(out.shape[1]):
        out[i, k] = x[result + k]


@kernel
def _from_rows(i: int, out: Array, net: PackedLayers, parts: tuple, residual: bool) -> None:
    x = stack_floats(_SCRATCH_FLOATS)
    column = 0
    for table, index in parts:
        row = index[i] if len(index) else i
        for k in range(table.shape[1]):
            x[np.uint32(column + k)] = table[np.uint32(row), k]
        column += table.shape[1]
    result = _layers(x, net)
    for k in range(out.shape[1]):
        out[i, k] = x[result + k] + (parts[0][0][i, k] if residual else 0.0)
