"""Torch's ways to reshape, select and join tensors, as views and C loops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from gyrotrack.kernels.native.elementwise import (
    clone,
    common_dtype,
    common_shape,
    copy_,
    full,
    operation,
    sizes_of,
    where,
    zeros,
)
from gyrotrack.kernels.native.program import NotExportable
from gyrotrack.kernels.native.scalars import product, require, same
from gyrotrack.kernels.native.tensors import OPERATIONS, SymbolicTensor, allocate, for_each, lift

# Element `index` along an axis whose own stride has been set to 0. Like torch, it refuses one that is out of range.
_CHECK = "if ((uint64_t){index} >= (uint64_t){size}) return 1; "
_INDEXED = "(&{x})[{index} * {stride}]"
_COMBINED = {
    "set": f"{_INDEXED} = {{value}};",
    "sum": f"{_INDEXED} += {{value}};",
    "amax": f"if ({{value}} > {_INDEXED}) {_INDEXED} = {{value}};",
    "amin": f"if ({{value}} < {_INDEXED}) {_INDEXED} = {{value}};",
}


@operation
def contiguous(x: SymbolicTensor) -> SymbolicTensor:
    return x if x.is_contiguous() else clone(x)


@operation
def reshape(x: SymbolicTensor, *given: Any) -> SymbolicTensor:
    shape = list(sizes_of(given))
    for axis, size in enumerate(shape):
        if same(size, -1):
            others = product(shape[:axis] + shape[axis + 1 :])
            is_kept = x.ndim == len(shape) and axis == 0 and same(others, product(x.shape[1:]))
            shape[axis] = x.shape[0] if is_kept else product(x.shape) // others
    require(product(shape) == product(x.shape))
    x = contiguous(x)
    return replace(SymbolicTensor.dense(x.buffer, x.dtype, shape), offset=x.offset)


@operation
def view(x: SymbolicTensor, *given: Any) -> SymbolicTensor:
    if isinstance(given[0], torch.dtype) and given[0].itemsize == x.dtype.itemsize:
        return replace(x, dtype=given[0])
    return reshape(x, *given)


@operation
def flatten(x: SymbolicTensor, first: int = 0, last: int = -1) -> SymbolicTensor:
    stop = last % x.ndim + 1
    return reshape(x, *x.shape[:first], product(x.shape[first:stop]), *x.shape[stop:])


@operation
def transpose(x: SymbolicTensor, a: int, b: int) -> SymbolicTensor:
    axes = list(range(x.ndim))
    axes[a], axes[b] = axes[b], axes[a]
    return x.permute(*axes)


@operation
def diagonal(x: SymbolicTensor, *, dim1: int, dim2: int) -> SymbolicTensor:
    """Of square matrices in the last two axes."""
    require(({dim1 % x.ndim, dim2 % x.ndim} == {x.ndim - 2, x.ndim - 1}) & (x.shape[-1] == x.shape[-2]))
    return replace(x, shape=x.shape[:-1], strides=(*x.strides[:-2], x.strides[-2] + x.strides[-1]))


@operation
def unbind(x: SymbolicTensor, dim: int = 0) -> tuple[SymbolicTensor, ...]:
    return tuple(x.select(dim % x.ndim, row) for row in range(x.shape[dim]))


@operation
def tolist(x: SymbolicTensor) -> Any:
    return [tolist(row) for row in x] if x.ndim else x.item()


@operation
def flip(x: SymbolicTensor, dim: int) -> SymbolicTensor:
    return clone(x.sliced(dim % x.ndim, slice(None, None, -1)))


@operation
def diff(x: SymbolicTensor, *, dim: int = -1) -> SymbolicTensor:
    return x.sliced(dim % x.ndim, slice(1, None)).sub(x.sliced(dim % x.ndim, slice(None, -1)))


@operation
def cat(parts: Sequence[Any], dim: int = 0) -> SymbolicTensor:
    parts = [lift(part) for part in parts]
    axis = dim % parts[0].ndim
    total = sum(part.shape[axis] for part in parts)
    out = allocate(parts[0].with_axis(axis, [total], [0]).shape, common_dtype(*parts))
    first = 0
    for part in parts:
        copy_(out.with_axis(axis, [part.shape[axis]], [out.strides[axis]], first), part)
        first += part.shape[axis]
    return out


@operation
def stack(parts: Sequence[Any], dim: int = 0) -> SymbolicTensor:
    return cat([lift(part).unsqueeze(dim) for part in parts], dim)


@operation
def pad(x: SymbolicTensor, widths: Sequence[int], value: Any = 0) -> SymbolicTensor:
    for axis, pair in zip(reversed(range(x.ndim)), zip(widths[::2], widths[1::2], strict=True), strict=False):
        before, after = (full(x.with_axis(axis, [width], [0]).shape, value, x.dtype) for width in pair)
        x = cat([before, x, after], axis)
    return x


@operation
def flatnonzero(mask: SymbolicTensor) -> SymbolicTensor:
    """Every index is written, and only the wanted ones are stepped past: a branch would be mispredicted."""
    (size,) = mask.shape
    out = allocate([size + 1], torch.int64)
    count = zeros((), dtype=torch.int64)
    for_each([size], "(&{out})[{count}] = i0; {count} += !!{mask};", out=out[0], count=count, mask=mask)
    return out.with_axis(0, [count.item()], [1])


def _through_index(
    statement: str, x: SymbolicTensor, dim: int, index: SymbolicTensor, **operands: Any
) -> None:
    """`statement` for each element of an `index` that has as many axes as `x`."""
    axis = dim % x.ndim
    level = x.with_axis(axis, [1], [0])
    size, stride = x.shape[axis], x.strides[axis]
    for_each(index.shape, _CHECK + statement, x=level, index=index, size=size, stride=stride, **operands)


@operation
def gather(x: SymbolicTensor, dim: int, index: Any) -> SymbolicTensor:
    out = allocate(index.shape, x.dtype)
    _through_index(f"{{out}} = {_INDEXED};", x, dim, lift(index), out=out)
    return out


@operation
def scatter_reduce_(x: SymbolicTensor, dim: int, index: Any, value: Any, reduce: str) -> SymbolicTensor:
    _through_index(_COMBINED[reduce], x.writable(), dim, lift(index), value=value)
    return x


def _spread(x: SymbolicTensor, axis: int, index: Any) -> SymbolicTensor:
    """The (m,) indices along one axis, repeated along all the others of `x`."""
    index = lift(index)
    for _ in x.shape[axis % x.ndim + 1 :]:
        index = index.unsqueeze(-1)
    return index.broadcast_to(x.with_axis(axis % x.ndim, index.shape[:1], [0]).shape)


@operation
def index_select(x: SymbolicTensor, dim: int, index: Any) -> SymbolicTensor:
    return gather(x, dim, _spread(x, dim, index))


@operation
def index_add_(x: SymbolicTensor, dim: int, index: Any, value: Any, alpha: Any = 1) -> SymbolicTensor:
    return scatter_reduce_(x, dim, _spread(x, dim, index), value * alpha, "sum")


@operation
def repeat_interleave(counts: SymbolicTensor, *, output_size: Any = None) -> SymbolicTensor:
    require((counts >= 0).all().item())
    out = allocate([counts.sum()], counts.dtype)
    statement = "for (int64_t k = 0; k < {count}; k++) (&{out})[{filled}++] = i0;"
    filled = zeros((), dtype=torch.int64)
    for_each(counts.shape, statement, out=out.with_axis(0, (), ()), count=counts, filled=filled)
    return out


def _expand(x: SymbolicTensor, *given: Any) -> SymbolicTensor:
    shape = sizes_of(given)
    return x.broadcast_to(
        [x.shape[axis - len(shape)] if same(size, -1) else size for axis, size in enumerate(shape)]
    )


def _located(x: SymbolicTensor, index: Any) -> tuple[SymbolicTensor, int, Any]:
    """A view, and the one axis of it that an index's tensor runs along, with that tensor or else None."""
    x, tensors = x.viewed(index)
    if not tensors:
        return x, 0, None
    axis = tensors[0][0]
    if len(tensors) > 1 and (tensors[-1][0] - axis >= len(tensors) or not x.is_contiguous()):
        raise NotExportable("several tensors index a view, or axes that are not side by side")
    first, *others = (_rows(rows, x.shape[place]) for place, rows in tensors)
    for rows in others:  # two axes become one
        size, next_size = x.shape[axis : axis + 2]
        x = reshape(x, *x.shape[:axis], size * next_size, *x.shape[axis + 2 :])
        first = first * next_size + rows
    return x, axis, first


def _rows(index: Any, size: Any) -> Any:
    if index.dtype == torch.bool:
        require(index.shape[0] == size)
        return flatnonzero(index)
    return where(index < 0, index + size, index)


def _get(x: SymbolicTensor, index: Any) -> SymbolicTensor:
    x, axis, rows = _located(x, index)
    if rows is None:
        return x
    return reshape(index_select(x, axis, flatten(rows)), x.with_axis(axis, rows.shape, rows.strides).shape)


def _set(x: SymbolicTensor, index: Any, value: Any) -> None:
    x, axis, rows = _located(x, index)
    if isinstance(value, SymbolicTensor) and value.buffer == x.buffer:
        value = clone(value)  # as after `x[a:b] += 1`
    if rows is None:
        copy_(x, value)
    else:
        scatter_reduce_(x, axis, _spread(x, axis, rows), value, "set")


def _define() -> None:
    in_place: dict[str, Any] = {
        "scatter_reduce": scatter_reduce_,
        "scatter": lambda *given: scatter_reduce_(*given, "set"),
        "scatter_add": lambda *given: scatter_reduce_(*given, "sum"),
        "index_add": index_add_,
        "index_copy": lambda x, dim, index, value: scatter_reduce_(
            x, dim, _spread(x, dim, index), value, "set"
        ),
    }
    in_place["index_fill"] = in_place["index_copy"]
    for name, change in in_place.items():
        OPERATIONS[f"{name}_"] = change
        OPERATIONS[name] = lambda x, *given, change=change, **named: change(clone(x), *given, **named)
    OPERATIONS.update(
        expand=_expand,
        numel=lambda x: product(x.shape),
        expand_as=lambda x, other: x.broadcast_to(other.shape),
        broadcast_tensors=lambda *parts: [part.broadcast_to(common_shape(*parts)) for part in parts],
    )
    for name, method in (("__getitem__", _get), ("__setitem__", _set)):
        setattr(SymbolicTensor, name, method)


_define()
