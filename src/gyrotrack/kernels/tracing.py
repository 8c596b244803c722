"""Runs a kernel written for tensors on LLVM vectors instead, and differentiates it on the way."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils

from gyrotrack.geometry.scales import log_scale, polynomial

LANES = 64  # four AVX-512 registers: enough independent work to hide each instruction's latency
_FUSABLE = ("contract", "nsz")  # allows fused multiply-adds, and no reordering
_MANTISSA_BITS, _ROOT_HALF_BITS = 23, 0x3F3504F3  # of float32, and √½ in it

Rule = Callable[["Traced"], "Traced"]


class Traced:
    """A vector of float32 (on a GPU, a single one) whose tensor methods emit instructions.

    `rules` pairs every operand with the map from this value's gradient to its share of the operand's.
    `exp`, `log`, `asinh` and `atan2` serve forward passes only.
    """

    dtype = torch.float32

    def __init__(self, builder: ir.IRBuilder, tape: list["Traced"], value: ir.Value) -> None:
        self.builder, self.tape, self.value = builder, tape, value
        self.rules: Sequence[tuple[Traced, Rule]] = ()
        self.count = getattr(value.type, "count", None)
        self.integers = ir.VectorType(ir.IntType(32), self.count) if self.count else ir.IntType(32)
        tape.append(self)

    def _constant(self, kind: ir.Type, number: float) -> ir.Value:
        return kind([number] * self.count if self.count else number)

    def _new(self, value: ir.Value, *rules: tuple["Traced", Rule]) -> "Traced":
        result = Traced(self.builder, self.tape, value)
        result.rules = rules
        return result

    def like(self, other: "Traced | float") -> "Traced":
        return (
            other if isinstance(other, Traced) else self._new(self._constant(self.value.type, float(other)))
        )

    def _call(self, name: str) -> ir.Value:
        name = (
            f"llvm.{name}.v{self.count}f32" if self.count else f"__nv_{name}f"
        )  # the latter is CUDA's libdevice
        kind = ir.FunctionType(self.value.type, [self.value.type])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [self.value])

    def __add__(self, other: "Traced | float") -> "Traced":
        b = self.like(other)
        value = self.builder.fadd(self.value, b.value, flags=_FUSABLE)
        return self._new(value, (self, lambda g: g), (b, lambda g: g))

    def __mul__(self, other: "Traced | float") -> "Traced":
        b = self.like(other)
        value = self.builder.fmul(self.value, b.value, flags=_FUSABLE)
        return self._new(value, (self, lambda g: g * b), (b, lambda g: g * self))

    def __truediv__(self, other: "Traced | float") -> "Traced":
        b = self.like(other)
        value = self.builder.fdiv(self.value, b.value)
        result: Traced = self._new(value, (self, lambda g: g / b), (b, lambda g: -(g / b) * result))
        return result

    def __neg__(self) -> "Traced":
        return self * -1

    def __sub__(self, other: "Traced | float") -> "Traced":
        return self + -other

    def __rsub__(self, other: float) -> "Traced":
        return -self + other

    def __rtruediv__(self, other: float) -> "Traced":
        return self.like(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __gt__(self, other: "Traced | float") -> ir.Value:
        return self.builder.fcmp_ordered(">", self.value, self.like(other).value)

    def where(self, condition: ir.Value, other: "Traced | float") -> "Traced":
        b, zero = self.like(other), self.like(0)
        value = self.builder.select(condition, self.value, b.value)
        return self._new(
            value, (self, lambda g: g.where(condition, 0)), (b, lambda g: zero.where(condition, g))
        )

    def clamp_min(self, low: "Traced | float") -> "Traced":
        return self.where(self > low, low)

    def clamp_max(self, high: float) -> "Traced":
        return self.like(high).where(self > high, self)

    def abs(self) -> "Traced":
        return self._new(self._call("fabs"), (self, lambda g: g.where(self > 0, -g)))

    def sqrt(self) -> "Traced":
        result: Traced = self._new(self._call("sqrt"), (self, lambda g: 0.5 * g / result))
        return result

    def round(self) -> "Traced":
        return self._new(self._call("rint"))

    def exp(self) -> "Traced":
        """For values up to 0: a power of two, times a Taylor series for the rest."""
        power = (self.clamp_min(-80) * (1 / math.log(2))).round()
        rest = self.clamp_min(-80) - power * math.log(2)
        series: Any = polynomial(tuple(1 / math.factorial(n) for n in range(6, -1, -1)), rest)  # type: ignore[arg-type]
        return series._shift_exponent(self.builder.fptosi(power.value, self.integers))

    def log(self) -> "Traced":
        """For positive values: the exponent, plus the series of 2 artanh for a mantissa within √½ and √2."""
        offset = self.builder.sub(
            self.builder.bitcast(self.value, self.integers), self._constant(self.integers, _ROOT_HALF_BITS)
        )
        power = self.builder.ashr(offset, self._constant(self.integers, _MANTISSA_BITS))
        mantissa = self._shift_exponent(self.builder.neg(power))
        s: Any = (mantissa - 1) / (mantissa + 1)
        series = s * polynomial((2 / 9, 2 / 7, 2 / 5, 2 / 3, 2), s * s)
        return self._new(self.builder.sitofp(power, self.value.type)) * math.log(2) + series

    def _shift_exponent(self, power: ir.Value) -> "Traced":
        shift = self.builder.shl(power, self._constant(self.integers, _MANTISSA_BITS))
        bits = self.builder.add(self.builder.bitcast(self.value, self.integers), shift)
        return self._new(self.builder.bitcast(bits, self.value.type))

    def asinh(self) -> "Traced":
        size = (self.abs() + (self * self + 1).sqrt()).log()
        return size.where(self > 0, -size)

    def atan2(self, x: "Traced") -> "Traced":
        half: Any = self / ((self * self + x * x).sqrt() + x.abs())  # the tangent of half the acute angle
        acute = 2 * half * log_scale(half * half)
        return acute.where(x > 0, self.like(-math.pi).where(-self > 0, math.pi) - acute)


def pull_back(
    inputs: Sequence[Traced], outputs: Sequence[Traced], gradients: Sequence[Traced]
) -> list[Traced]:
    """Reverse-mode differentiation: the gradients of `inputs`, given those of `outputs`."""
    found = dict(zip(outputs, gradients, strict=True))
    for node in reversed(inputs[0].tape.copy()):
        for operand, rule in node.rules if node in found else ():
            share = rule(found[node])
            found[operand] = found[operand] + share if operand in found else share
    return [found[node] for node in inputs]
