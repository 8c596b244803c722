"""A fixed-point network as combinational logic: its own `circuit`, run on da4ml's symbolic numbers.

da4ml (Sun et al. 2025) turns each constant matrix into a graph of shifts and additions, and writes the HLS code.
Values are (slots, channels) here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from da4ml.trace import FixedVariableArray, FixedVariableArrayInput, comb_trace
from da4ml.types import CombLogic
from torch import Tensor

from gyrotrack.jets.trigger.fixed_point import (
    INTEGER_BITS,
    MAX_FRACTION_BITS,
    SLOTS,
    FixedLinear,
    FloatArithmetic,
    NumberFormat,
    Wires,
)
from gyrotrack.jets.trigger.network import FixedPointNetwork


def _bits(number_format: NumberFormat) -> tuple[int, int, np.ndarray]:
    """For the sign, before the point, and after it (channels,)."""
    _, bits = number_format(torch.zeros(1, 1, 1, 1))
    sign = int(number_format.signed)
    return sign, number_format.integer_bits, bits.flatten().int().numpy() - sign - number_format.integer_bits


class CircuitArithmetic(FloatArithmetic):
    def narrow(self, number_format: NumberFormat, wires: Wires) -> Wires:
        """Cutting off comes first, so that the comparisons for saturation have few bits to look at."""
        sign, integer_bits, fraction_bits = _bits(number_format)
        step = 2.0**-fraction_bits
        limit = 2.0**integer_bits
        values = wires.values + step / 2
        own_sign, own_integer_bits, own_fraction_bits = values.kif
        values = values.quantize(
            own_sign,
            np.maximum(own_integer_bits, -fraction_bits),
            np.minimum(own_fraction_bits, fraction_bits),
        )
        values = np.maximum(values, -limit) if sign else values.relu()
        return Wires(np.minimum(values, limit - step))

    def look_up(
        self, function: Callable[[Tensor], Tensor], number_format: NumberFormat, wires: Wires
    ) -> Wires:
        def entries(arguments: np.ndarray) -> np.ndarray:
            return (
                number_format(function(torch.tensor(arguments).double().view(1, 1, 1, -1)))[0]
                .flatten()
                .numpy()
            )

        return Wires(wires.values.apply(entries).quantize(*_bits(number_format)))

    def linear(self, layer: FixedLinear, wires: Wires) -> Wires:
        weight, _, bias = (each[0].double().numpy() for each in layer.rounded())
        return Wires(wires.values @ weight.T + bias.T)

    def sum(self, values: Any, axis: int) -> Any:
        return np.sum(values, axis=0 if axis == SLOTS else 1, keepdims=True)

    def join(self, parts: Sequence[Wires]) -> Wires:
        return Wires(np.concatenate([part.values for part in parts], 1))


@torch.no_grad()
def trace_circuit(network: FixedPointNetwork) -> CombLogic:
    """From (particles, features + 1) numbers, of which each particle's last is `filled`, to the logits."""
    ports = FixedVariableArrayInput((network.particles, network.features + 1))
    features: FixedVariableArray = ports[:, :-1].quantize(1, INTEGER_BITS, MAX_FRACTION_BITS)
    filled = ports[:, -1:].quantize(0, 1, 0)
    arithmetic = CircuitArithmetic(network.particles)
    logits = network.circuit(arithmetic, arithmetic.narrow(network.input_format, Wires(features)), filled)
    return comb_trace(ports, logits.values, keep_dead_inputs=True)
