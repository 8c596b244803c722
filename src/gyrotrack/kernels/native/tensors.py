"""Tensors that exist only when the library runs: their views, and the one loop that every operation is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import HOST
from gyrotrack.kernels.native import scalars
from gyrotrack.kernels.native.program import NotExportable, program
from gyrotrack.kernels.native.scalars import (
    Scalar,
    Symbolic,
    code_of,
    greatest,
    least,
    product,
    require,
    same,
)

C_TYPES = {
    torch.bool: "bool",
    torch.int8: "int8_t",
    torch.uint8: "uint8_t",
    torch.int16: "int16_t",
    torch.uint16: "uint16_t",
    torch.int32: "int32_t",
    torch.uint32: "uint32_t",
    torch.int64: "int64_t",
    torch.uint64: "uint64_t",
    torch.float32: "float",
    torch.float64: "double",
    torch.complex128: "double _Complex",
}

# By torch's names. Each takes a tensor first, and serves as a function and as a method.
OPERATIONS: dict[str, Any] = {}
ARRAY_FUNCTIONS: dict[str, Any] = {}  # the same by NumPy's


@dataclass(frozen=True, eq=False)
class SymbolicTensor(Symbolic):
    """Element (i, j, ...) lies `offset + i × strides[0] + ...` elements into the C `Buffer` named `buffer`.

    Sizes, strides and the offset are each an int or a `Scalar`.
    """

    buffer: str
    dtype: torch.dtype
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0

    device = HOST
    is_cpu = True

    @classmethod
    def dense(cls, buffer: str, dtype: torch.dtype, shape: Sequence[Any]) -> "SymbolicTensor":
        return cls(
            buffer, dtype, tuple(shape), tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def pointer(self) -> str:
        return f"({C_TYPES[self.dtype]} *){self.buffer}.data + {code_of(self.offset)}"

    @property
    def T(self) -> "SymbolicTensor":
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> "SymbolicTensor":
        return self.permute(*range(self.ndim - 2), -1, -2)

    def writable(self) -> "SymbolicTensor":
        if self.buffer.startswith("borrow(constants"):
            raise NotExportable("a table that depends on the model alone is changed; copy it first")
        return self

    def is_contiguous(self) -> bool:
        wanted = self.dense(self.buffer, self.dtype, self.shape).strides
        return all(
            same(a, b) or same(size, 1) for size, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    def permute(self, *axes: int) -> "SymbolicTensor":
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in axes))

    def with_axis(
        self, axis: int, sizes: Sequence[Any], strides: Sequence[Any], first: Any = 0
    ) -> "SymbolicTensor":
        """A view with any number of axes in place of this one, that starts at its element `first`."""
        return replace(
            self,
            shape=(*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], *strides, *self.strides[axis + 1 :]),
            offset=self.offset + first * self.strides[axis],
        )

    def unsqueeze(self, dim: int) -> "SymbolicTensor":
        axis = dim % (self.ndim + 1)
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return replace(self, shape=shape, strides=(*self.strides[:axis], 0, *self.strides[axis:]))

    def select(self, axis: int, index: Any) -> "SymbolicTensor":
        index = _from_start(index, self.shape[axis])
        require((index >= 0) & (index < self.shape[axis]))
        return self.with_axis(axis, (), (), index)

    def sliced(self, axis: int, part: slice) -> "SymbolicTensor":
        size = self.shape[axis]
        step = 1 if part.step is None else part.step
        if same(step, -1) and part.start is None and part.stop is None:
            return self.with_axis(axis, [size], [-self.strides[axis]], size - 1)
        if (step > 0) is False:
            raise NotExportable("a slice runs backwards over a part of an axis")
        require(step > 0)
        start, stop = (
            end if given is None else least(greatest(_from_start(given, size), 0), size)
            for given, end in ((part.start, 0), (part.stop, size))
        )
        length = stop if part.start is None else greatest(stop - start, 0)
        if not same(step, 1):
            length = (length + step - 1) // step
        return self.with_axis(axis, [_short(length)], [self.strides[axis] * step], start)

    def broadcast_to(self, shape: Sequence[Any]) -> "SymbolicTensor":
        view = self
        while view.ndim < len(shape):
            view = view.unsqueeze(0)
        for axis, (size, wanted) in enumerate(zip(view.shape, shape, strict=True)):
            if not same(size, 1) and not same(size, wanted):
                require(size == wanted)
            view = view.with_axis(axis, [wanted], [0 if same(size, 1) else view.strides[axis]])
        return view

    def item(self) -> Scalar:
        require(product(self.shape) == 1)
        kind = float if self.dtype.is_floating_point else bool if self.dtype == torch.bool else int
        return Scalar.holding(f"*({self.pointer})", kind)

    def viewed(self, index: Any) -> tuple["SymbolicTensor", list[tuple[int, "SymbolicTensor"]]]:
        """The view that the numbers and slices of an index give, and its tensors with their axes in that view."""
        parts = list(index) if isinstance(index, tuple) else [index]
        view = self
        tensors = []
        axis = 0
        for part in parts:
            if part is Ellipsis:
                axis += self.ndim - sum(other is not None and other is not Ellipsis for other in parts)
                continue
            if part is None:
                view = view.unsqueeze(axis)
            elif isinstance(part, slice):
                view = view.sliced(axis, part)
            elif getattr(part, "ndim", 0) or isinstance(part, list):
                tensors.append((axis, as_tensor(np.array(part) if isinstance(part, list) else part)))
            else:
                view = view.select(axis, part)
                continue
            axis += 1
        return view, tensors

    def __iter__(self) -> Iterator["SymbolicTensor"]:
        if isinstance(self.shape[0], Scalar):
            raise NotExportable("a tensor whose length depends on the event is taken apart")
        return (self.select(0, row) for row in range(self.shape[0]))

    def __getattr__(self, name: str) -> Any:
        if name in OPERATIONS:
            return partial(OPERATIONS[name], self)
        if name.removesuffix("_") in OPERATIONS:  # torch's name for doing it in place
            return lambda *given, **named: self.copy_(OPERATIONS[name[:-1]](self, *given, **named))
        raise AttributeError(f"a tensor's {name} has no meaning in C")


class SymbolicArray(SymbolicTensor):
    """One that Python has as a NumPy array. `arrays` gives it NumPy's methods in place of torch's."""

    @property
    def size(self) -> Any:
        return product(self.shape)

    def __iter__(self) -> Iterator[Any]:
        return (row if row.ndim else row.item() for row in super().__iter__())

    def __getattr__(self, name: str) -> Any:
        if name in ARRAY_FUNCTIONS:
            return partial(ARRAY_FUNCTIONS[name], self)
        raise AttributeError(f"an array's {name} has no meaning in C")


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return torch.empty(0, dtype=dtype).numpy().dtype


def as_tensor(value: Any) -> Any:
    """`lift`, with torch's methods even for an array."""
    value = lift(value)
    return SymbolicTensor(**vars(value)) if isinstance(value, SymbolicArray) else value


def number(value: Any) -> Any:
    """A tensor of one element as that number, and anything else as it is."""
    return value.item() if isinstance(value, SymbolicTensor | Tensor) else value


def _from_start(index: Any, size: Any) -> Any:
    index = number(index)
    return index + (index < 0) * size if isinstance(index, Scalar) or index < 0 else int(index)


def _short(size: Any) -> Any:
    """Sizes stand in many expressions, so a computed one gets a variable."""
    size = number(size)
    if isinstance(size, Scalar):
        return size if size.code.isidentifier() else Scalar.holding(size.code, int)
    return int(size)


def lift(value: Any) -> Any:
    """A real tensor or array as a constant of the library, and anything else as it is."""
    if not isinstance(value, Tensor | np.ndarray):
        return value
    tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))
    kind = SymbolicTensor if isinstance(value, Tensor) else SymbolicArray
    return kind.dense(program().constant(tensor.numpy(force=True).tobytes()), tensor.dtype, tensor.shape)


def allocate(shape: Sequence[Any], dtype: torch.dtype) -> SymbolicTensor:
    sizes = [_short(size) for size in shape]
    tensor = SymbolicTensor.dense(program().buffer(), dtype, sizes)
    program().emit(f"ALLOCATE({tensor.buffer}, {code_of(product(sizes))}, {dtype.itemsize});")
    return tensor


def for_each(shape: Sequence[Any], statement: str, **operands: Any) -> None:
    """Do a C `statement` for each index (i0, i1, ...) of `shape`, in order.

    In it, `{name}` is that operand: a number, or a tensor's element there, after broadcasting. No tensor that is
    written may overlap another. `return 1` reports a wrong index.
    """
    parameters: list[str] = []
    arguments: list[str] = []

    def passed(value: Any) -> str:
        if not isinstance(value, Scalar):
            return code_of(value)
        parameters.append(f"{scalars.C_TYPES[value.kind]} p{len(arguments)}")
        arguments.append(value.code)
        return f"p{len(arguments) - 1}"

    codes = {}
    for name, operand in operands.items():
        if not isinstance(operand := lift(operand), SymbolicTensor):
            codes[name] = passed(operand)
            continue
        view = operand.broadcast_to(shape)
        parameters.append(f"{C_TYPES[view.dtype]} *restrict {name}")
        arguments.append(view.pointer)
        steps = [
            f"i{axis} * {passed(stride)}" for axis, stride in enumerate(view.strides) if not same(stride, 0)
        ]
        codes[name] = f"{name}[{' + '.join(steps) or 0}]"
    loops = "".join(f"for (int64_t i{a} = 0; i{a} < {passed(size)}; i{a}++) " for a, size in enumerate(shape))
    text = f"({', '.join(parameters)}) {{\n    {loops}{{ {statement.format(**codes)} }}\n    return 0;\n}}"
    function = program().loops.setdefault(text, f"loop_{len(program().loops)}")
    program().emit(f"REQUIRE(!{function}({', '.join(arguments)}));")
