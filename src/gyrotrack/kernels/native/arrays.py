"""NumPy's functions, in terms of torch's operations. What differs is their spelling, and how types are promoted."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gyrotrack.kernels.native import elementwise, indexing, reductions
from gyrotrack.kernels.native.elementwise import arange, clone, full, pointwise
from gyrotrack.kernels.native.indexing import cat, flatten, index_select, reshape, stack
from gyrotrack.kernels.native.program import program
from gyrotrack.kernels.native.scalars import (
    ARITHMETIC,
    COMPARISONS,
    Scalar,
    code_of,
    kind_of,
    product,
    require,
)
from gyrotrack.kernels.native.tensors import (
    ARRAY_FUNCTIONS,
    OPERATIONS,
    SymbolicArray,
    SymbolicTensor,
    allocate,
    as_tensor,
    for_each,
    numpy_dtype,
)

_RENAMED = {"arctan2": "atan2", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "absolute": "abs"}
_OF_FLOATS = "sqrt exp log log1p sin cos tan hypot arctan2 arcsin arccos arctan isnan isinf isfinite"
_OF_ANY = "absolute square floor ceil round maximum minimum logical_not"


def _dtype(given: Any) -> torch.dtype:
    return given if isinstance(given, torch.dtype) else torch.from_numpy(np.empty(0, given)).dtype


def _tensor(value: Any) -> Any:
    """Whatever NumPy takes for an array."""
    if isinstance(value, Scalar):
        return full((), value, _dtype(value.kind))
    if isinstance(value, list | tuple) and value:
        return stack(_promoted(*map(_tensor, value)))
    return as_tensor(value if isinstance(value, SymbolicTensor) else np.asarray(value))


def _promoted(*values: Any, floats: bool = False) -> list[Any]:
    """In their common type, by NumPy's rules. Numbers stay numbers, unless there is nothing else."""
    values = tuple(x if kind_of(x) and not all(map(kind_of, values)) else _tensor(x) for x in values)
    kinds = [kind(1) if (kind := kind_of(x)) else numpy_dtype(x.dtype) for x in values]
    dtype = _dtype(np.result_type(*kinds, 1.0 if floats else True))
    return [x if kind_of(x) else x.to(dtype) for x in values]


def _returning_arrays(function: Callable[..., Any], keeps_no_axes: bool = False) -> Callable[..., Any]:
    """Most of NumPy's functions give a number in place of an array without axes."""

    def for_numpy(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(for_numpy, value))
        if isinstance(value, SymbolicTensor):
            return SymbolicArray(**vars(value)) if value.ndim or keeps_no_axes else value.item()
        return value

    return lambda *given, **named: for_numpy(function(*given, **named))


def _promoting(operation: Callable[..., Any], floats: bool = False) -> Callable[..., Any]:
    return lambda *operands: operation(*_promoted(*operands, floats=floats))


def _reducing(operation: Callable[..., Any]) -> Callable[..., Any]:
    def reduction(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        result = operation(_tensor(x), axis)
        return result.unsqueeze(axis) if keepdims else result

    return reduction


def _along(x: Any, axis: int | None) -> tuple[Any, int]:
    """Without an axis, NumPy flattens."""
    return (reshape(_tensor(x), -1), 0) if axis is None else (_tensor(x), axis % x.ndim)


def _filled(shape: Any, value: Any, dtype: Any = None) -> Any:
    return full([shape] if kind_of(shape) else shape, value, _dtype(dtype or kind_of(value)))


def _converted(x: Any, dtype: Any = None, order: Any = None, copy: bool = False) -> Any:
    x = _tensor(x)
    return (clone(x) if copy else x).to(_dtype(dtype or x.dtype))


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    return cat(_promoted(*map(_tensor, parts)), axis)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    for bound, name in ((min, "maximum"), (max, "minimum")):
        x = x if bound is None else OPERATIONS[name](*_promoted(x, bound))
    return x


def _take(x: Any, rows: Any, axis: int | None = None) -> Any:
    x, axis = _along(x, axis)
    return x[(*[slice(None)] * axis, _tensor(rows))]


def _repeat(x: Any, counts: Any, axis: int | None = None) -> Any:
    x, axis = _along(x, axis)
    return index_select(x, axis, _tensor(counts).broadcast_to([x.shape[axis]]).repeat_interleave())


def _tile(x: Any, counts: Sequence[Any]) -> Any:
    """Of a row, so many times one below the other."""
    rows, across = counts
    require(across == 1)
    return clone(_tensor(x).broadcast_to([rows, *_tensor(x).shape]))


def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    return reductions.bincount(_tensor(x), None if weights is None else _tensor(weights).double(), minlength)


def _lexsort(keys: Sequence[Any]) -> Any:
    order = reductions.argsort(_tensor(keys[0]))
    for key in keys[1:]:
        order = index_select(order, 0, reductions.argsort(index_select(_tensor(key), 0, order)))
    return order


def _median(x: Any) -> Any:
    flat = flatten(_tensor(x))
    return (reductions.median(flat) - reductions.median(-flat)) / 2


def _average(x: Any, axis: int, weights: Any) -> Any:
    x, weights = _promoted(x, weights, floats=True)
    return (x.transpose(axis, -1) * weights).transpose(axis, -1).sum(axis) / weights.sum()


def _matmul(a: Any, b: Any) -> Any:
    a, b = _promoted(a, b)
    if b.ndim == 1:
        return (a * b).sum(-1)
    if a.ndim == 1:
        return (a[:, None] * b).sum(-2)
    a, b = a[..., None], b[..., None, :, :]
    shape = elementwise.common_shape(a, b)
    out = elementwise.zeros([*shape[:-2], 1, shape[-1]], dtype=a.dtype)
    for_each(shape, "{out} += {a} * {b};", out=out, a=a, b=b)
    return out[..., 0, :]


def _cross(a: Any, b: Any) -> Any:
    a, b = _promoted(a, b)
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


def _eigh(matrices: Any) -> tuple[Any, Any]:
    """Each vector's sign is arbitrary, and need not be NumPy's."""
    matrices = clone(_tensor(matrices).double())
    values = allocate(matrices.shape[:-1], torch.float64)
    vectors = allocate(matrices.shape, torch.float64)
    sizes = map(code_of, (product(matrices.shape[:-2]), matrices.shape[-1]))
    program().emit(f"diagonalise({', '.join([*sizes, matrices.pointer, values.pointer, vectors.pointer])});")
    return values, vectors


def _softmax(x: Any, axis: int) -> Any:
    x = _tensor(x)
    weights = (x - x.amax(axis, True)).exp()
    return weights / weights.sum(axis, True)


def _nan_to_num(x: Any, nan: float = 0.0, *, posinf: float, neginf: float) -> Any:
    x = _tensor(x)
    return (
        x.masked_fill(x.isnan(), nan).masked_fill(x == math.inf, posinf).masked_fill(x == -math.inf, neginf)
    )


def _where(condition: Any, a: Any, b: Any) -> Any:
    return elementwise.where(_tensor(condition), *_promoted(a, b))


def _split(x: Any, ends: Any) -> list[Any]:
    return [_tensor(x)[start:stop] for start, stop in zip([None, *ends], [*ends, None], strict=True)]


def _set(x: Any, index: Any, value: Any) -> None:
    _tensor(x)[index] = value if kind_of(value) else _tensor(value)


def _of_complex(name: str, x: Any) -> Any:
    return pointwise(f"{name}({{}})", _tensor(x), result=torch.float64)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "empty": lambda shape, dtype=float: _filled(shape, 0, dtype),
    "zeros": lambda shape, dtype=float: _filled(shape, 0, dtype),
    "ones": lambda shape, dtype=float: _filled(shape, 1, dtype),
    "full": _filled,
    "zeros_like": lambda x, dtype=None: _filled(x.shape, 0, dtype or x.dtype),
    "ones_like": lambda x, dtype=None: _filled(x.shape, 1, dtype or x.dtype),
    "arange": arange,
    "array": partial(_converted, copy=True),
    "copy": partial(_converted, copy=True),
    "astype": partial(_converted, copy=True),
    "asarray": _converted,
    "ascontiguousarray": lambda x, dtype=None: _converted(x, dtype).contiguous(),
    "reshape": lambda x, *shape: reshape(_tensor(x), *shape),
    "ravel": lambda x: reshape(_tensor(x), -1),
    "tolist": lambda x: indexing.tolist(_tensor(x)),
    "concatenate": _concatenate,
    "append": lambda *parts: _concatenate([reshape(_tensor(part), -1) for part in parts]),
    "hstack": lambda parts: _concatenate(parts, min(parts[0].ndim - 1, 1)),
    "column_stack": lambda parts: _concatenate([x[:, None] if x.ndim == 1 else x for x in parts], 1),
    "stack": lambda parts, axis=0: stack(_promoted(*parts), axis),
    "split": _split,
    "take": _take,
    "repeat": _repeat,
    "tile": _tile,
    "where": _where,
    "clip": _clip,
    "nan_to_num": _nan_to_num,
    "copysign": _promoting(partial(pointwise, "copysign({}, {})"), floats=True),
    "sign": _promoting(partial(pointwise, "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)")),  # torch's of NaN is 0
    "angle": partial(_of_complex, "carg"),
    "conj": _promoting(partial(pointwise, "conj({})")),
    "diff": lambda x, axis=-1: _tensor(x).diff(dim=axis),
    "cumsum": lambda x, axis=None: reductions.cumsum(*_along(x, axis)),
    "flatnonzero": lambda x: indexing.flatnonzero(flatten(_tensor(x))),
    "bincount": _bincount,
    "argsort": lambda x, kind=None: reductions.argsort(_tensor(x)),
    "lexsort": _lexsort,
    "searchsorted": lambda *both, side="left": reductions.searchsorted(
        *map(_tensor, both), right=side == "right"
    ),
    "median": _median,
    "average": _average,
    "std": _reducing(partial(reductions.std, correction=0)),
    "max": _reducing(OPERATIONS["amax"]),
    "min": _reducing(OPERATIONS["amin"]),
    "norm": _reducing(lambda x, axis: x.square().sum(axis).sqrt()),
    "vecdot": _promoting(lambda a, b: (a * b).sum(-1)),
    "cross": _cross,
    "eigh": _eigh,
    "softmax": _softmax,
}
for _name in ("sum", "mean", "any", "all", "argmin", "argmax", "count_nonzero"):
    _FUNCTIONS[_name] = _reducing(OPERATIONS[_name])
for _name in (*_OF_FLOATS.split(), *_OF_ANY.split()):
    _FUNCTIONS[_name] = _promoting(OPERATIONS[_RENAMED.get(_name, _name)], _name in _OF_FLOATS.split())
for _name, _function in _FUNCTIONS.items():
    ARRAY_FUNCTIONS[_name] = _returning_arrays(_function, _name in ("array", "asarray"))

_METHODS: dict[str, Callable[..., Any]] = {
    "getitem": lambda x, index: _tensor(x)[index],
    "setitem": _set,
    "matmul": _matmul,
    "rmatmul": lambda b, a: _matmul(a, b),
}
for _name in ("abs", "neg", "invert", *COMPARISONS, *ARITHMETIC):
    _METHODS[_name] = _apply = _promoting(getattr(operator, f"__{_name}__"), floats=_name == "truediv")
    if _name in ARITHMETIC:
        _METHODS[f"r{_name}"] = lambda b, a, apply=_apply: apply(a, b)
        _METHODS[f"i{_name}"] = lambda a, b, apply=_apply: elementwise.copy_(a, apply(a, b))
for _name, _method in _METHODS.items():
    setattr(SymbolicArray, f"__{_name}__", _returning_arrays(_method))
for _name in ("real", "imag"):
    setattr(SymbolicArray, _name, property(_returning_arrays(partial(_of_complex, f"c{_name}"))))
