"""Fixed-point arithmetic that can be trained, and that counts what it would cost in firmware.

Each weight, and each channel of each activation, has its own number of bits after the binary point. Those numbers
are parameters, as in HGQ (Sun et al. 2024): one bit more halves the rounding error, which gives the loss a gradient,
and the cost pulls the other way. A weight that rounds to zero costs nothing, so this prunes too.

Values are (copies, channels, slots, jets), with one slot where they belong to the whole jet.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.geometry.layers import HE_GAIN

CHANNELS = 1
SLOTS = 2
INTEGER_BITS = 2  # activations saturate at ±4; a layer's weights learn to use that range
MAX_FRACTION_BITS = 8
FIRST_FRACTION_BITS = 5.0  # at the start of a training
LUT_INPUTS = 6  # an FPGA's lookup table gives one bit as any function of so many


def _rounded(values: Tensor, steps: Tensor | float) -> Tensor:
    """To the nearest of so many `steps` in 1, with halves upwards."""
    return (values * steps + 0.5).floor() / steps


class _RoundedActivation(torch.autograd.Function):
    """Values and bits after the point → the values rounded and saturated, and the bits that they take.

    Gradients pass straight through the rounding. Written by hand, they take a third of autograd's time.
    """

    @staticmethod
    def forward(
        context: Any, values: Tensor, fraction: Tensor, signed: bool, integer_bits: int
    ) -> tuple[Tensor, Tensor]:
        fraction_bits = fraction.round().clamp(-integer_bits, MAX_FRACTION_BITS).permute(0, 3, 1, 2)
        steps = fraction_bits.exp2()
        limit = 2.0**integer_bits
        saturated = values.clamp_min(-limit if signed else 0).minimum(limit - 1 / steps)
        nearest = _rounded(saturated, steps)
        context.save_for_backward(values, saturated, nearest)
        return nearest, fraction_bits + (integer_bits + signed)

    @staticmethod
    def backward(context: Any, d_nearest: Tensor, d_bits: Tensor) -> tuple[Tensor, Tensor, None, None]:
        values, saturated, nearest = context.saved_tensors
        d_fraction = d_bits + math.log(2) * (d_nearest * (saturated - nearest)).sum((2, 3), keepdim=True)
        return d_nearest * (values == saturated), d_fraction.permute(0, 2, 3, 1), None, None


class _RoundedWeight(torch.autograd.Function):
    """Likewise for weights, which do not saturate. The gradient of their bits is that of log₂(1 + size in steps)."""

    @staticmethod
    def forward(context: Any, weight: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
        steps = fraction.round().clamp(-INTEGER_BITS, MAX_FRACTION_BITS).exp2()
        nearest = _rounded(weight, steps)
        context.save_for_backward(weight, nearest, steps)
        return nearest, (nearest.abs() * steps + 0.75).log2().ceil().abs()

    @staticmethod
    def backward(context: Any, d_nearest: Tensor, d_bits: Tensor) -> tuple[Tensor, Tensor]:
        weight, nearest, steps = context.saved_tensors
        size = weight.abs() * steps
        d_size = d_bits / (1 + size)
        d_weight = d_nearest + d_size * steps * weight.sign() / math.log(2)
        return d_weight, d_size * size + math.log(2) * d_nearest * (weight - nearest)


class NumberFormat(nn.Module):
    """The format of each of an activation's `channels`. Saturating at 0, as an unsigned one does, is a ReLU."""

    def __init__(
        self, copies: int, channels: int, signed: bool = False, integer_bits: int = INTEGER_BITS
    ) -> None:
        super().__init__()
        self.signed = signed
        self.integer_bits = integer_bits
        self.fraction = nn.Parameter(torch.full((copies, 1, 1, channels), FIRST_FRACTION_BITS))

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The `values` in this format, and each channel's bits (copies, channels, 1, 1)."""
        return _RoundedActivation.apply(values, self.fraction, self.signed, self.integer_bits)


class FixedLinear(nn.Module):
    """A linear layer for each copy, with the bits after the point of each weight."""

    def __init__(self, copies: int, inputs: int, outputs: int, gain: float = HE_GAIN) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(copies, 1, outputs, inputs).uniform_(-1, 1) * gain * bound)
        self.bias = nn.Parameter(torch.empty(copies, 1, 1, outputs).uniform_(-bound, bound))
        self.fraction = nn.Parameter(torch.full_like(self.weight, FIRST_FRACTION_BITS))

    def rounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights (copies, outputs, inputs), the bits of each one's size, and the bias (copies, outputs, 1)."""
        weight, bits = _RoundedWeight.apply(self.weight, self.fraction)
        bias = _rounded(self.bias.detach(), 2.0**MAX_FRACTION_BITS) + (self.bias - self.bias.detach())
        return weight[:, 0], bits[:, 0], bias[:, 0].mT


class Wires(NamedTuple):
    """`values`, the `bits` (copies, channels, 1, 1) of each channel, and whether there is one for each particle."""

    values: Any
    bits: Any = 0
    per_particle: bool = True


class FloatArithmetic:
    """What a trigger network is written in. Here nothing is rounded; subclasses round, or build a circuit.

    Sums and products are exact. Only `narrow` and `look_up` lose anything, and a network must call one of them on
    whatever it multiplies.
    """

    def __init__(self, particles: int) -> None:
        self.particles = particles
        self.mean_factor = 2.0 ** -round(math.log2(particles))  # a shift, which is free

    def narrow(self, number_format: NumberFormat, wires: Wires) -> Wires:
        return wires if number_format.signed else wires._replace(values=wires.values.relu())

    def look_up(
        self, function: Callable[[Tensor], Tensor], number_format: NumberFormat, wires: Wires
    ) -> Wires:
        """A table of `function`, with its entries in that format."""
        return self.narrow(number_format, wires._replace(values=function(wires.values)))

    def linear(self, layer: FixedLinear, wires: Wires) -> Wires:
        return Wires(_affine(layer.weight[:, 0], layer.bias[:, 0].mT, wires.values), 0, wires.per_particle)

    def multiply(self, first: Wires, second: Wires) -> Wires:
        """Channel by channel. `second` may have a single one."""
        return Wires(first.values * second.values, first.bits + second.bits, first.per_particle)

    def mask(self, wires: Wires, filled: Any) -> Wires:
        """0 in the slots where `filled` is 0."""
        return wires._replace(values=wires.values * filled)

    def squared_norm(self, wires: Wires) -> Wires:
        return Wires(self.sum(self.multiply(wires, wires).values, CHANNELS), 0, wires.per_particle)

    def mean(self, wires: Wires) -> Wires:
        """The sum over the slots, divided by the power of two that is nearest to their number."""
        return Wires(self.sum(wires.values, SLOTS) * self.mean_factor, 0, False)

    def sum(self, values: Any, axis: int) -> Any:
        return values.sum(axis, keepdim=True)

    def join(self, parts: Sequence[Wires]) -> Wires:
        """Side by side, as channels. They must be narrowed afterwards."""
        return Wires(torch.cat([part.values for part in parts], CHANNELS), 0, parts[0].per_particle)


class FixedArithmetic(FloatArithmetic):
    """Rounds as the firmware does, and adds up each copy's `bit_operations`.

    A product of m and n bits counts m n, and a sum over particles the bits of each term. A table counts the FPGA's
    lookup tables that it fills. The additions within a linear layer are taken as part of its products.
    """

    def __init__(self, particles: int) -> None:
        super().__init__(particles)
        self.bit_operations: Any = 0

    def _count(self, operations: Tensor, wires: Wires) -> None:
        repeats = self.particles if wires.per_particle else 1
        self.bit_operations = self.bit_operations + repeats * operations.flatten(1).sum(1)

    def narrow(self, number_format: NumberFormat, wires: Wires) -> Wires:
        values, bits = number_format(wires.values)
        return Wires(values, bits, wires.per_particle)

    def look_up(
        self, function: Callable[[Tensor], Tensor], number_format: NumberFormat, wires: Wires
    ) -> Wires:
        result = super().look_up(function, number_format, wires)
        self._count(result.bits * torch.exp2((wires.bits - LUT_INPUTS).clamp_min(0)), wires)
        return result

    def linear(self, layer: FixedLinear, wires: Wires) -> Wires:
        weight, bits, bias = layer.rounded()
        self._count(bits * wires.bits[..., 0].mT, wires)
        return Wires(_affine(weight, bias, wires.values), 0, wires.per_particle)

    def multiply(self, first: Wires, second: Wires) -> Wires:
        self._count(first.bits * second.bits, first)
        return super().multiply(first, second)

    def mask(self, wires: Wires, filled: Any) -> Wires:
        self._count(wires.bits, wires)
        return super().mask(wires, filled)

    def mean(self, wires: Wires) -> Wires:
        self._count(wires.bits, wires)
        return super().mean(wires)


def _affine(weight: Tensor, bias: Tensor, values: Tensor) -> Tensor:
    columns = values.flatten(2).expand(len(weight), -1, -1)
    return torch.baddbmm(bias.to(values.dtype), weight.to(values.dtype), columns).unflatten(
        2, values.shape[2:]
    )
