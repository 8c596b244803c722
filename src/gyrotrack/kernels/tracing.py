"""Turns a formula written for tensors into machine instructions, and differentiates it on the way.

The formula is called once, at compile time, with `Traced` values in place of tensors. Each operator or method
that it uses then emits an LLVM instruction, and notes on a tape how a gradient passes back through it. So torch
and the fused loops share one source for each formula, and nobody derives its gradient by hand.

A formula may use only the methods of `Traced`, and may not branch on a value: use `where`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils

from gyrotrack.geometry.scales import log_scale, polynomial

BLOCK_LANES = 64  # four AVX-512 registers: enough independent work to hide each instruction's latency
_FUSABLE = ("contract", "nsz")  # allows fused multiply-adds, and no reordering
_MANTISSA_BITS = 23  # of float32
_ROOT_HALF_BITS = 0x3F3504F3  # √½ as a float32
_LEAST_EXPONENT = -80  # exp of anything lower would leave float32's normal range
# Both series have the least length that reaches float32's rounding error. Highest power first.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(6, -1, -1))
_ARTANH_SERIES = (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2)  # 2 artanh(s) / s, in powers of s²

ChainRule = Callable[["Traced"], "Traced"]


class Traced:
    """A vector of float32 (on a GPU, a single one) whose tensor methods emit instructions.

    `rules` pairs every operand with the map from this value's gradient to its share of the operand's.
    `exp`, `log`, `asinh` and `atan2` have no rules, and so serve forward passes only.
    """

    dtype = torch.float32

    def __init__(self, builder: ir.IRBuilder, tape: list["Traced"], value: ir.Value) -> None:
        self.builder = builder
        self.tape = tape
        self.value = value
        self.rules: Sequence[tuple[Traced, ChainRule]] = ()
        self.lanes = getattr(value.type, "count", None)  # None for a single float
        self.integer_type = ir.VectorType(ir.IntType(32), self.lanes) if self.lanes else ir.IntType(32)
        tape.append(self)

    def _constant(self, kind: ir.Type, number: float) -> ir.Value:
        return kind([number] * self.lanes if self.lanes else number)

    def _result(self, value: ir.Value, *rules: tuple["Traced", ChainRule]) -> "Traced":
        result = Traced(self.builder, self.tape, value)
        result.rules = rules
        return result

    def _operand(self, other: "Traced | float") -> "Traced":
        if isinstance(other, Traced):
            return other
        return self._result(self._constant(self.value.type, float(other)))

    def _call(self, name: str) -> ir.Value:
        """One of LLVM's functions on a vector, or on a GPU that of CUDA's libdevice."""
        symbol = f"llvm.{name}.v{self.lanes}f32" if self.lanes else f"__nv_{name}f"
        kind = ir.FunctionType(self.value.type, [self.value.type])
        function = cgutils.get_or_insert_function(self.builder.module, kind, symbol)
        return self.builder.call(function, [self.value])

    def __add__(self, other: "Traced | float") -> "Traced":
        right = self._operand(other)
        value = self.builder.fadd(self.value, right.value, flags=_FUSABLE)
        return self._result(value, (self, lambda grad: grad), (right, lambda grad: grad))

    def __mul__(self, other: "Traced | float") -> "Traced":
        right = self._operand(other)
        value = self.builder.fmul(self.value, right.value, flags=_FUSABLE)
        return self._result(value, (self, lambda grad: grad * right), (right, lambda grad: grad * self))

    def __truediv__(self, other: "Traced | float") -> "Traced":
        right = self._operand(other)
        result: Traced = self._result(
            self.builder.fdiv(self.value, right.value, flags=("fast",)),  # all lanes approximate alike
            (self, lambda grad: grad / right),
            (right, lambda grad: -(grad / right) * result),
        )
        return result

    def __neg__(self) -> "Traced":
        return self * -1

    def __sub__(self, other: "Traced | float") -> "Traced":
        return self + -other

    def __rsub__(self, other: float) -> "Traced":
        return -self + other

    def __rtruediv__(self, other: float) -> "Traced":
        return self._operand(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __gt__(self, other: "Traced | float") -> ir.Value:
        return self.builder.fcmp_ordered(">", self.value, self._operand(other).value)

    def __lt__(self, other: "Traced | float") -> ir.Value:
        return self._operand(other) > self

    def where(self, condition: ir.Value, other: "Traced | float") -> "Traced":
        otherwise = self._operand(other)
        zero = self._operand(0)
        return self._result(
            self.builder.select(condition, self.value, otherwise.value),
            (self, lambda grad: grad.where(condition, 0)),
            (otherwise, lambda grad: zero.where(condition, grad)),
        )

    def clamp_min(self, low: "Traced | float") -> "Traced":
        return self.where(self > low, low)

    def clamp_max(self, high: "Traced | float") -> "Traced":
        return self._operand(high).where(self > high, self)

    def abs(self) -> "Traced":
        return self._result(self._call("fabs"), (self, lambda grad: grad.where(self > 0, -grad)))

    def sqrt(self) -> "Traced":
        result: Traced = self._result(self._call("sqrt"), (self, lambda grad: 0.5 * grad / result))
        return result

    def round(self) -> "Traced":
        return self._result(self._call("rint"))

    def exp(self) -> "Traced":
        """For values up to 0: eˣ = 2ⁿ eʳ, where n is whole and the rest r is small enough for a series."""
        clamped = self.clamp_min(_LEAST_EXPONENT)
        power = (clamped * (1 / math.log(2))).round()
        rest: Any = clamped - power * math.log(2)
        series: Any = polynomial(_EXP_SERIES, rest)
        return series._times_power_of_two(self.builder.fptosi(power.value, self.integer_type))

    def log(self) -> "Traced":
        """For positive values: x = 2ⁿ m with m between √½ and √2, and ln m = 2 artanh((m − 1) / (m + 1))."""
        bits = self.builder.bitcast(self.value, self.integer_type)
        above_root_half = self.builder.sub(bits, self._constant(self.integer_type, _ROOT_HALF_BITS))
        power = self.builder.ashr(above_root_half, self._constant(self.integer_type, _MANTISSA_BITS))
        mantissa = self._times_power_of_two(self.builder.neg(power))
        ratio: Any = (mantissa - 1) / (mantissa + 1)
        log_mantissa = ratio * polynomial(_ARTANH_SERIES, ratio * ratio)
        return self._result(self.builder.sitofp(power, self.value.type)) * math.log(2) + log_mantissa

    def _times_power_of_two(self, power: ir.Value) -> "Traced":
        """Adds the integer `power` to the float's exponent bits."""
        shift = self.builder.shl(power, self._constant(self.integer_type, _MANTISSA_BITS))
        bits = self.builder.add(self.builder.bitcast(self.value, self.integer_type), shift)
        return self._result(self.builder.bitcast(bits, self.value.type))

    def asinh(self) -> "Traced":
        size = (self.abs() + (self * self + 1).sqrt()).log()
        return size.where(self > 0, -size)

    def atan2(self, x: "Traced") -> "Traced":
        """From the tangent of half the angle to the nearer side of the x axis, which lies within ±1."""
        half_tangent: Any = self / ((self * self + x * x).sqrt() + x.abs())
        acute = 2 * half_tangent * log_scale(half_tangent * half_tangent)  # log_scale(t²) is arctan(t) / t
        half_turn = self._operand(-math.pi).where(self < 0, math.pi)
        return acute.where(x > 0, half_turn - acute)


def pull_back(
    inputs: Sequence[Traced], outputs: Sequence[Traced], gradients: Sequence[Traced]
) -> list[Traced]:
    """Reverse-mode differentiation: the gradients of `inputs`, given those of `outputs`."""
    gradient_of = dict(zip(outputs, gradients, strict=True))
    forward_pass = inputs[0].tape.copy()  # the rules add to the tape
    for node in reversed(forward_pass):
        if node not in gradient_of:
            continue
        for operand, rule in node.rules:
            share = rule(gradient_of[node])
            gradient_of[operand] = gradient_of[operand] + share if operand in gradient_of else share
    return [gradient_of[node] for node in inputs]
