"""Torch's sums, extremes and sorts, as C loops. Floats are summed in double precision."""

import math
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from gyrotrack.kernels.native.elementwise import copy_, full, operation, pointwise, to, zeros
from gyrotrack.kernels.native.indexing import flatten, index_select, stack
from gyrotrack.kernels.native.program import program
from gyrotrack.kernels.native.scalars import code_of, greatest, product
from gyrotrack.kernels.native.tensors import OPERATIONS, SymbolicTensor, allocate, for_each, lift


def _reduce(
    statement: str, start: Any, dtype: torch.dtype, x: SymbolicTensor, dim: Any, keepdim: bool
) -> SymbolicTensor:
    dims = range(x.ndim) if dim is None else dim if isinstance(dim, tuple | list) else [dim]
    axes = {each % x.ndim for each in dims}
    out = full([1 if axis in axes else size for axis, size in enumerate(x.shape)], start, dtype)
    for_each(x.shape, statement, out=out, x=x)
    return out if keepdim else out[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]


def _accumulator(x: SymbolicTensor) -> torch.dtype:
    return torch.float64 if x.dtype.is_floating_point else torch.int64


def _summed(x: SymbolicTensor) -> torch.dtype:
    return x.dtype if x.dtype.is_floating_point else torch.int64


@operation
def _sum(x: SymbolicTensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> SymbolicTensor:
    return to(_reduce("{out} += {x};", 0, _accumulator(x), x, dim, keepdim), dtype or _summed(x))


@operation
def mean(x: SymbolicTensor, dim: int | None = None, keepdim: bool = False) -> SymbolicTensor:
    return _sum(x, dim, keepdim) / (product(x.shape) if dim is None else x.shape[dim])


@operation
def std(x: SymbolicTensor, dim: int | None = None, correction: int = 1) -> SymbolicTensor:
    count = product(x.shape) if dim is None else x.shape[dim]
    return (_sum((x - mean(x, dim, True)).square(), dim) / (count - correction)).sqrt()


def _extreme(order: str, x: SymbolicTensor, dim: Any = None, keepdim: bool = False) -> SymbolicTensor:
    """NaN wins, as in torch."""
    if x.dtype.is_floating_point:
        start = -math.inf if order == ">" else math.inf
    else:
        start = torch.iinfo(x.dtype).min if order == ">" else torch.iinfo(x.dtype).max
    statement = f"{{out}} = {{x}} {order} {{out}} || {{x}} != {{x}} ? {{x}} : {{out}};"
    return _reduce(statement, start, x.dtype, x, dim, keepdim)


@operation
def _any(x: SymbolicTensor, dim: Any = None) -> SymbolicTensor:
    return _reduce("{out} |= !!{x};", False, torch.bool, x, dim, False)


@operation
def _all(x: SymbolicTensor, dim: Any = None) -> SymbolicTensor:
    return _reduce("{out} &= !!{x};", True, torch.bool, x, dim, False)


@operation
def cumsum(x: SymbolicTensor, dim: int, dtype: Any = None, out: Any = None) -> SymbolicTensor:
    if out is None:
        out = allocate(x.shape, dtype or _summed(x))
    total = zeros(x.with_axis(dim % x.ndim, [1], [0]).shape, dtype=_accumulator(x))
    for_each(x.shape, "{out} = {total} += {x};", out=out, total=total, x=x)
    return out


@operation
def argsort(x: SymbolicTensor, *, descending: bool = False, stable: bool = True) -> SymbolicTensor:
    """Of an (n,) tensor. It is always stable."""
    (size,) = x.shape
    key = {torch.float32: "key_of_float", torch.float64: "key_of_double"}.get(x.dtype, "key_of_integer")
    keys = allocate([2, size], torch.int64)  # the second rows are scratch space
    order = allocate([2, size], torch.int64)
    copy_(keys[0], pointwise(f"{'~' if descending else ''}{key}({{}})", x, result=torch.int64))
    program().emit(f"radix_sort({keys.pointer}, {order.pointer}, {code_of(size)});")
    return order[0]


@operation
def sort(x: SymbolicTensor, **named: Any) -> tuple[SymbolicTensor, SymbolicTensor]:
    order = argsort(x, **named)
    return index_select(x, 0, order), order


@operation
def median(x: SymbolicTensor, dim: int | None = None) -> Any:
    """The lower of two middle values, of all or of each column; NaN if there are none."""
    if dim is not None:
        return SimpleNamespace(values=stack([median(line) for line in x.unbind(1 - dim)]))
    values = sort(flatten(x))[0]
    return values.pad((0, 1), math.nan)[(values.shape[0] - 1) // 2]


@operation
def searchsorted(
    ordered: Any, values: Any, *, right: bool = False, out_int32: bool = False
) -> SymbolicTensor:
    ordered = lift(ordered).contiguous()
    out = allocate(values.shape, torch.int32 if out_int32 else torch.int64)
    statement = (
        "int64_t low = 0, high = {size}; while (low < high) {{ int64_t middle = (low + high) / 2; "
        f"if ((&{{ordered}})[middle] {'>' if right else '>='} {{x}}) high = middle; else low = middle + 1; }}}} "
        "{out} = low;"
    )
    (size,) = ordered.shape
    for_each(out.shape, statement, out=out, x=values, ordered=ordered.with_axis(0, (), ()), size=size)
    return out


@operation
def bincount(x: SymbolicTensor, weights: Any = None, minlength: Any = 0) -> SymbolicTensor:
    size = greatest(_extreme(">", x).item() + 1, minlength)
    counts = zeros(size, dtype=torch.int64 if weights is None else weights.dtype)
    return counts.scatter_add_(0, x, 1 if weights is None else weights)


@operation
def argmax(x: SymbolicTensor, dim: int | None = None) -> SymbolicTensor:
    """The first of the greatest, or the first NaN."""
    if dim is None:
        return argmax(flatten(x), 0)
    is_top = (x == _extreme(">", x, dim, True)) | x.isnan()
    return _reduce(
        f"if ({{x}} && {{out}} < 0) {{out}} = i{dim % x.ndim};", -1, torch.int64, is_top, dim, False
    )


OPERATIONS.update(
    amax=partial(_extreme, ">"),
    amin=partial(_extreme, "<"),
    max=lambda x: _extreme(">", x),
    min=lambda x: _extreme("<", x),
    argmin=lambda x, dim=None: argmax(-x.double(), dim),
    count_nonzero=lambda x, dim=None: _sum(x != 0, dim),
)
