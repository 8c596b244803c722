"""Where ways through the library part and meet again.

What differs between the ways that meet gets a C variable, which each of them sets before it jumps there. All else
stays known. So after `n = 3 if flag else 4` the C has a variable for n, and after `n = 3 if flag else 3` it has none.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from gyrotrack.kernels.native.program import PathEnds, program
from gyrotrack.kernels.native.scalars import C_TYPES, Scalar, code_of, kind_of, same, widest
from gyrotrack.kernels.native.tensors import SymbolicTensor, lift

# Stands for values that no C variable could hold all of, such as tuples of two lengths. It must not be used.
UNMERGEABLE = object()

Move = tuple[str, str, str]  # a C type, a variable of it, and its new value


class Locals(dict[str, Any]):
    """A function's variables. One that only some ways bind is taken to be read only after those."""


class _TooSpecial(Exception):
    """A value has no variable where another differs from it."""


class Merger:
    """`merged` can hold any of the `values`."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.variables: set[str] = set()
        self.merged = self._merge(values)

    def _merge(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if all(value is first for value in values):
            return first
        if all(isinstance(value, SymbolicTensor | Tensor | np.ndarray) for value in values):
            return self._merge_tensors([lift(value) for value in values])
        if all(value is None or kind_of(value) for value in values):
            return self._merge_scalars(values)
        if any(type(value) is not type(first) for value in values):
            return UNMERGEABLE
        if isinstance(first, Locals) or (
            isinstance(first, dict) and all(list(v) == list(first) for v in values)
        ):
            keys = dict.fromkeys(key for value in values for key in value)
            return type(first)({key: self._merge([v[key] for v in values if key in v]) for key in keys})
        if isinstance(first, tuple | list) and all(len(value) == len(first) for value in values):
            parts = [self._merge(column) for column in zip(*values, strict=True)]
            return parts if isinstance(first, list) else tuple.__new__(type(first), parts)
        return UNMERGEABLE

    def _merge_scalars(self, values: Sequence[Any]) -> Any:
        given = [value for value in values if value is not None]
        texts = {kind_of(value) is str for value in given}
        if len(texts) > 1:
            return UNMERGEABLE
        present = self._merge([presence(value) for value in values])
        if present is True and all(same(value, given[0]) for value in given):
            return given[0]
        variable = Scalar.variable(str if True in texts else widest(*given))
        variable.present = present
        self.variables.add(variable.code)
        return variable

    def _merge_tensors(self, tensors: Sequence[SymbolicTensor]) -> Any:
        first = tensors[0]
        if any((tensor.dtype, tensor.ndim) != (first.dtype, first.ndim) for tensor in tensors):
            return UNMERGEABLE
        buffer = first.buffer
        if any(tensor.buffer != buffer for tensor in tensors):
            buffer = program().buffer()
            self.variables.add(buffer)
        merged = first.dense(buffer, first.dtype, self._merge([tensor.shape for tensor in tensors]))
        if not all(tensor.is_contiguous() for tensor in tensors):
            merged = replace(merged, strides=self._merge([tensor.strides for tensor in tensors]))
        return replace(merged, offset=self._merge([tensor.offset for tensor in tensors]))

    def setting(self, value: Any) -> str:
        """The C that makes `merged` this value. All is read before anything is written."""
        moves = list(self._moves(self.merged, value))
        reads = [f"{c_type} t{i} = {new};" for i, (c_type, _, new) in enumerate(moves)]
        writes = [
            f"release(&{name}); {name} = t{i};" if c_type == "Buffer" else f"{name} = t{i};"
            for i, (c_type, name, _) in enumerate(moves)
        ]
        return f"{{ {' '.join(reads + writes)} }}" if moves else ""

    def _moves(self, target: Any, value: Any) -> Iterator[Move]:
        if target is value or target is UNMERGEABLE:
            return
        if isinstance(target, SymbolicTensor):
            yield from self._tensor_moves(target, lift(value))
        elif isinstance(target, Scalar) and target.code in self.variables:
            yield from self._moves(target.present, presence(value))
            if value is not None:
                if kind_of(value) is not target.kind and not _widens_to(value, target):
                    raise _TooSpecial
                yield C_TYPES[target.kind], target.code, code_of(value)
        elif isinstance(target, Locals) or (isinstance(target, dict) and list(target) == list(value)):
            for key in value:
                yield from self._moves(target[key], value[key])
        elif isinstance(target, tuple | list) and type(value) is type(target) and len(value) == len(target):
            for pair in zip(target, value, strict=True):
                yield from self._moves(*pair)
        elif not (kind_of(target) and kind_of(value) and same(target, value)):
            raise _TooSpecial

    def _tensor_moves(self, target: SymbolicTensor, value: Any) -> Iterator[Move]:
        if not isinstance(value, SymbolicTensor) or value.dtype != target.dtype:
            raise _TooSpecial
        if target.buffer in self.variables:
            yield "Buffer", target.buffer, f"share({value.buffer})"
        elif target.buffer != value.buffer:
            raise _TooSpecial
        yield from self._moves((target.shape, target.offset), (value.shape, value.offset))
        if not target.is_contiguous():
            yield from self._moves(target.strides, value.strides)
        elif not value.is_contiguous():
            raise _TooSpecial


def presence(value: Any) -> Any:
    """`value is not None`."""
    return value.present if isinstance(value, Scalar) else value is not None


def _widens_to(value: Any, target: Scalar) -> bool:
    return kind_of(value) in (bool, int) and target.kind is not str and widest(value, target) is target.kind


class Junction:
    """A point further on that several ways may jump to, each with a value."""

    def __init__(self) -> None:
        self.arrivals: list[tuple[list[str], Any]] = []

    def arrive(self, value: Any) -> None:
        self.arrivals.append((program().gap(), value))
        program().open_paths += 1

    def land(self) -> Any:
        """Carry on from here, with a value that is any of theirs."""
        if not self.arrivals:
            raise PathEnds
        program().open_paths -= len(self.arrivals)
        if len(self.arrivals) == 1 and self.arrivals[0][0] is program().lines[-1]:
            return self.arrivals[0][1]
        merger = Merger([value for _, value in self.arrivals])
        label = program().label()
        for gap, value in self.arrivals:
            gap += [merger.setting(value), f"goto {label};"]
        program().emit(f"{label}:;")
        return merger.merged


def fork(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`. If only the library can know the condition, both are written."""
    if not isinstance(condition, Scalar):
        return if_true() if condition else if_false()
    end = Junction()
    otherwise = program().label()
    program().emit(f"if (!{condition.code}) goto {otherwise};")
    program().open_paths += 1
    with suppress(PathEnds):
        end.arrive(if_true())
    program().emit(f"{otherwise}:;")
    with suppress(PathEnds):
        end.arrive(if_false())
    program().open_paths -= 1
    return end.land()


def repeat(state: Any, turn: Callable[[Any], Any], exits: Sequence[Junction]) -> None:
    """`state = turn(state)` for ever: a turn leaves by arriving at one of the `exits`.

    Only writing a turn shows what it changes. So it is written again, with variables for that, until they suffice.
    """
    written = len(program().lines)
    arrived = [len(junction.arrivals) for junction in exits]
    open_paths = program().open_paths
    seen = [state]
    while True:
        del program().lines[written:]
        for junction, count in zip(exits, arrived, strict=True):
            del junction.arrivals[count:]
        merger = Merger(seen)
        top = program().label()
        program().gap().extend([merger.setting(state), f"{top}:;"])
        program().open_paths = open_paths + 1
        try:
            seen.append(turn(merger.merged))
            program().gap().extend([merger.setting(seen[-1]), f"goto {top};"])
        except _TooSpecial:
            continue
        except PathEnds:
            pass
        program().open_paths -= 1
        return
