"""What a call means in the library.

A call whose arguments are all known is simply made now, and its result is a constant. So settings are read, and
weights packed, at export. Any other has a meaning of its own here, or is a kernel, or is interpreted.
"""

import dataclasses
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from types import FunctionType, MethodType
from typing import Any

import msgspec
import numpy as np
from numba.core.dispatcher import Dispatcher
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels import dense, launch
from gyrotrack.kernels.native import arrays  # noqa: F401  # it and its imports define the operations
from gyrotrack.kernels.native.elementwise import empty
from gyrotrack.kernels.native.machine_code import call_kernel
from gyrotrack.kernels.native.program import NotExportable
from gyrotrack.kernels.native.scalars import Scalar, Symbolic, c_function, fail, greatest, least
from gyrotrack.kernels.native.tensors import (
    ARRAY_FUNCTIONS,
    OPERATIONS,
    SymbolicArray,
    SymbolicTensor,
    lift,
    number,
)

# What these make may be written to, so it cannot be a constant even if its size is known.
_ALLOCATING = {"arange", "clone", "copy"} | {
    pattern.format(name)
    for name in ("empty", "zeros", "ones", "full")
    for pattern in ("{}", "new_{}", "{}_like")
}


@dataclasses.dataclass(frozen=True)
class SymbolicRange(Symbolic):
    start: Any
    stop: Any
    step: Any = 1

    @property
    def length(self) -> Any:
        return greatest(-((self.start - self.stop) // self.step), 0)


def is_symbolic(value: Any) -> bool:
    """Whether any part of `value` may depend on the library's input."""
    if isinstance(value, Symbolic | Iterator):
        return True
    if isinstance(value, tuple | list):
        return any(map(is_symbolic, value))
    if isinstance(value, dict):
        return is_symbolic(list(value.values()))
    if isinstance(value, slice):
        return is_symbolic((value.start, value.stop, value.step))
    if isinstance(value, partial):
        return is_symbolic((value.func, value.args, value.keywords))
    if isinstance(value, msgspec.Struct):
        return is_symbolic(msgspec.structs.astuple(value))
    if isinstance(value, MethodType):
        return is_symbolic(value.__self__)
    return dataclasses.is_dataclass(type(value)) and is_symbolic(vars(value))


def truth(value: Any) -> Any:
    """`bool(value)`."""
    value = number(value)
    if not isinstance(value, Scalar):
        return bool(value)
    own = f"*{value.code}" if value.kind is str else value.code
    return Scalar(f"(!!{own})" if value.present is True else f"({value.present.code} && {own})", bool)  # type: ignore[union-attr]


def _length(value: Any) -> Any:
    if isinstance(value, SymbolicTensor):
        return value.shape[0]
    return value.length if isinstance(value, SymbolicRange) else len(value)


def _conversion(kind: type, c_type: str) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        value = number(value)
        return value if value.kind is kind else Scalar(f"(({c_type}){value.code})", kind)

    return convert


def _extreme(of_two: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *given: reduce(of_two, map(number, given if len(given) > 1 else given[0]))


def _is_instance(value: Any, kinds: Any) -> bool:
    if isinstance(value, SymbolicTensor):
        return issubclass(np.ndarray if isinstance(value, SymbolicArray) else Tensor, kinds)
    return issubclass(value.kind, kinds) if isinstance(value, Scalar) else isinstance(value, kinds)


def _range(*bounds: Any) -> SymbolicRange:
    return SymbolicRange(*map(number, bounds if len(bounds) > 1 else (0, *bounds)))


def _of_maths(name: str, kind: type, *given: Any) -> Scalar:
    return c_function(f"(int64_t){name}" if kind is int else name, kind, *(number(x) * 1.0 for x in given))


# For symbolic arguments.
_MEANINGS: dict[Any, Callable[..., Any]] = {
    len: _length,
    bool: truth,
    int: _conversion(int, "int64_t"),
    float: _conversion(float, "double"),
    min: _extreme(least),
    max: _extreme(greatest),
    any: lambda values: reduce(operator.or_, map(truth, values), False),
    all: lambda values: reduce(operator.and_, map(truth, values), True),
    isinstance: _is_instance,
    range: _range,
    launch.on_host: lambda value: value,
    launch.device_of: lambda _: launch.HOST,
}
for _kind, _names in (
    (float, "sqrt exp log log2 sin cos tan asin acos atan atan2 hypot copysign"),
    (int, "ceil floor"),
    (bool, "isnan isinf isfinite"),
):
    _MEANINGS |= {getattr(math, name): partial(_of_maths, name, _kind) for name in _names.split()}

# For any arguments.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    next: lambda values, *default: next(iter(values), *default),  # generators are lists here
    launch.empty: lambda shape, dtype, device=None: empty(shape, dtype=dtype),
    dense._scratch: lambda net: empty(len(dense._scratch(net))),
}


class Caller:
    """Makes calls. `interpreted` turns a Python function into one that writes its C."""

    def __init__(
        self, interpreted: Callable[[Any], Any], replacements: dict[Any, Callable[..., Any]]
    ) -> None:
        self.interpreted = interpreted
        self.replacements = REPLACEMENTS | replacements

    def __call__(self, function: Any, /, *given: Any, **named: Any) -> Any:
        """An error ends the library's call as soon as it is made, whether it is then raised or returned."""
        try:
            result = self._meaning(function, is_symbolic((function, given, named)))(*given, **named)
        except GyrotrackError as error:
            result = error
        if isinstance(result, Exception):
            fail(result)
        return result

    def _meaning(self, function: Any, symbolic: bool) -> Callable[..., Any]:
        if isinstance(function, Symbolic):
            return function  # type: ignore[return-value]  # it is interpreted already
        if isinstance(function, partial):
            return partial(self, function.func, *function.args, **function.keywords)
        if isinstance(function, MethodType) and (symbolic or function.__func__ in self.replacements):
            return partial(self, function.__func__, function.__self__)
        if isinstance(function, nn.Module):
            return partial(self, function.forward)
        if function is map:
            return lambda each, *lists: [self(each, *row) for row in zip(*lists, strict=False)]
        if function in self.replacements:
            return self.replacements[function]

        name = getattr(function, "__name__", "")
        package = _package(function)
        if not symbolic and not (package in ("torch", "numpy") and name in _ALLOCATING):
            return function
        if function in _MEANINGS:
            return _MEANINGS[function]
        if isinstance(function, Dispatcher):
            return partial(call_kernel, function)
        if isinstance(owner := getattr(function, "__self__", None), Tensor | np.ndarray):
            return getattr(lift(owner), name)
        if package == "torch" and name in OPERATIONS:
            return lambda first, *rest, **named: OPERATIONS[name](lift(first), *rest, **named)
        if package in ("numpy", "scipy") and name in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[name]
        if package in (*sys.stdlib_module_names, "msgspec", __package__) or _only_holds(function):
            return function
        plain = inspect.unwrap(function)  # a cache or one of torch's modes means nothing here
        if isinstance(plain, type) or _package(plain) in ("torch", "numpy", "scipy"):
            raise NotExportable(f"{package}'s {name} has no meaning in C")
        if isinstance(plain, FunctionType):
            return self.interpreted(plain)
        return partial(self, plain.__call__)


def _package(function: Any) -> str:
    """Where a function comes from, with this package as one of its own."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, Tensor | np.ndarray) or isinstance(function, np.ufunc):
        return "torch" if isinstance(owner, Tensor) else "numpy"
    module = getattr(function, "__module__", None) or "builtins"
    return __package__ if module.startswith(__package__) else module.partition(".")[0]


def _only_holds(kind: Any) -> bool:
    """Whether this is a class that does nothing with its arguments but keep them."""
    holders = tuple, msgspec.Struct, Exception, Symbolic
    return isinstance(kind, type) and (issubclass(kind, holders) or dataclasses.is_dataclass(kind))
