"""Torch's ways to make, convert and combine tensors element by element, as C loops."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from gyrotrack.kernels.native.scalars import ARITHMETIC, COMPARISONS, greatest, kind_of, same
from gyrotrack.kernels.native.tensors import (
    C_TYPES,
    OPERATIONS,
    SymbolicArray,
    SymbolicTensor,
    allocate,
    as_tensor,
    for_each,
    lift,
    number,
)

_DTYPES: dict[Any, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float32}
_OF_FLOATS = "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh"


def operation(function: Callable[..., Any]) -> Any:
    """Make this the meaning of torch's function and method of the same name, less a leading underscore."""
    OPERATIONS[function.__name__.removeprefix("_")] = function
    return function


def common_dtype(*operands: Any) -> torch.dtype:
    """Torch's own rules, asked of stand-ins."""

    def stand_in(operand: Any) -> Any:
        if isinstance(operand, SymbolicTensor):
            return torch.ones((1,) if operand.ndim else (), dtype=operand.dtype)
        return kind_of(operand)(1)  # type: ignore[misc]

    return torch.as_tensor(reduce(lambda a, b: a * b, map(stand_in, operands))).dtype


def common_shape(*operands: Any) -> list[Any]:
    shapes = [operand.shape for operand in operands if isinstance(operand, SymbolicTensor)]
    sizes = []
    for axis in range(-max(map(len, shapes)), 0):
        wide = [shape[axis] for shape in shapes if len(shape) >= -axis and not same(shape[axis], 1)]
        sizes.append(wide[0] if wide else 1)
    return sizes


def pointwise(template: str, *operands: Any, floats: bool = False, result: Any = None) -> SymbolicTensor:
    """The C expression `template` of operands in their common type, which `floats` makes a floating one."""
    operands = tuple(map(lift, operands))
    dtype = common_dtype(*operands, 1.0 if floats else True)
    out = allocate(common_shape(*operands), result or dtype)
    names = [f"x{place}" for place in range(len(operands))]
    expression = template.format(*(f"(({C_TYPES[dtype]}){{{name}}})" for name in names))
    for_each(out.shape, f"{{out}} = {expression};", out=out, **dict(zip(names, operands, strict=True)))
    return out


@operation
def copy_(target: SymbolicTensor, source: Any) -> SymbolicTensor:
    for_each(target.shape, "{out} = {x};", out=target.writable(), x=source)
    return target


@operation
def full(shape: Any, value: Any, dtype: Any = None, device: Any = None) -> SymbolicTensor:
    return copy_(empty(shape, dtype=dtype or _DTYPES[kind_of(value)]), value)


@operation
def empty(*shape: Any, dtype: Any = None, device: Any = None) -> SymbolicTensor:
    return allocate(sizes_of(shape), dtype or torch.float32)


def sizes_of(given: Sequence[Any]) -> Sequence[Any]:
    """Torch takes a shape as one sequence, or size by size."""
    return given[0] if given and isinstance(given[0], Sequence) else given


@operation
def zeros(*shape: Any, dtype: Any = None, device: Any = None) -> SymbolicTensor:
    return full(sizes_of(shape), 0.0, dtype)


@operation
def ones(*shape: Any, dtype: Any = None, device: Any = None) -> SymbolicTensor:
    return full(sizes_of(shape), 1.0, dtype)


@operation
def arange(*bounds: Any, dtype: Any = None, device: Any = None) -> SymbolicTensor:
    start, stop, step = map(number, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    out = allocate([greatest(-((start - stop) // step), 0)], dtype or torch.int64)
    for_each(out.shape, "{out} = {start} + i0 * {step};", out=out, start=start, step=step)
    return out


def _new(
    maker: Any, model: SymbolicTensor, *given: Any, dtype: Any = None, device: Any = None
) -> SymbolicTensor:
    return maker(*given, dtype=dtype or model.dtype)


def _like(maker: Any, model: SymbolicTensor, *given: Any, **named: Any) -> SymbolicTensor:
    return _new(maker, model, model.shape, *given, **named)


@operation
def clone(x: SymbolicTensor) -> SymbolicTensor:
    return copy_(allocate(x.shape, x.dtype), x)


@operation
def to(x: SymbolicTensor, *targets: Any, dtype: Any = None, **_: Any) -> SymbolicTensor:
    for target in targets:
        dtype = target if isinstance(target, torch.dtype) else getattr(target, "dtype", dtype)
    return x if dtype in (None, x.dtype) else copy_(allocate(x.shape, dtype), x)


@operation
def where(*operands: Any) -> SymbolicTensor:
    """`torch.where(condition, a, b)`; the method has another order."""
    condition, a, b = map(lift, operands)
    out = allocate(common_shape(condition, a, b), common_dtype(a, b))
    c_type = C_TYPES[out.dtype]
    for_each(
        out.shape, f"{{out}} = {{c}} ? ({c_type}){{a}} : ({c_type}){{b}};", out=out, c=condition, a=a, b=b
    )
    return out


@operation
def masked_fill(x: SymbolicTensor, mask: Any, value: Any) -> SymbolicTensor:
    return to(where(mask, value, x), x.dtype)


@operation
def clamp(x: SymbolicTensor, min: Any = None, max: Any = None) -> SymbolicTensor:
    if min is not None:
        x = OPERATIONS["maximum"](x, min)
    return x if max is None else OPERATIONS["minimum"](x, max)


@operation
def add(x: SymbolicTensor, other: Any, alpha: Any = 1) -> SymbolicTensor:
    return pointwise("{} + {} * {}", x, other, alpha)


@operation
def logical_not(x: SymbolicTensor) -> SymbolicTensor:
    return pointwise("!{}", x, result=torch.bool)


def _define() -> None:
    for maker in (empty, zeros, ones, full):
        OPERATIONS[f"new_{maker.__name__}"] = partial(_new, maker)
        OPERATIONS[f"{maker.__name__}_like"] = partial(_like, maker)
    casts = {"int": torch.int32, "long": torch.int64, "float": torch.float32, "double": torch.float64}
    for name, dtype in (casts | {"bool": torch.bool}).items():
        OPERATIONS[name] = partial(to, dtype=dtype)
    for name in _OF_FLOATS.split():
        OPERATIONS[name] = partial(pointwise, f"{name}({{}})", floats=True)
    for name in ("isnan", "isinf", "isfinite"):
        OPERATIONS[name] = partial(pointwise, f"{name}({{}})", floats=True, result=torch.bool)
    OPERATIONS.update(
        cpu=to,
        detach=to,
        numpy=lambda x, force=False: SymbolicArray(**vars(x)),
        from_numpy=as_tensor,
        as_tensor=lambda x, **named: to(as_tensor(x), **named),
        tensor=lambda x, **named: to(clone(x), **named),
        fill_=copy_,
        zero_=lambda x: copy_(x, 0),
        clip=clamp,
        clamp_min=clamp,
        clamp_max=lambda x, high: clamp(x, max=high),
        abs=partial(pointwise, "{0} < 0 ? -{0} : {0}"),
        neg=partial(pointwise, "-{}"),
        sign=partial(pointwise, "({0} > 0) - ({0} < 0)"),
        square=partial(pointwise, "{0} * {0}"),
        floor=partial(pointwise, "floor({})"),
        ceil=partial(pointwise, "ceil({})"),
        round=partial(pointwise, "rint({})"),
        maximum=partial(pointwise, "{0} < {1} || {1} != {1} ? {1} : {0}"),
        minimum=partial(pointwise, "{0} > {1} || {1} != {1} ? {1} : {0}"),
        atan2=partial(pointwise, "atan2({}, {})", floats=True),
        hypot=partial(pointwise, "hypot({}, {})", floats=True),
        sigmoid=partial(pointwise, "1 / (1 + exp(-{}))", floats=True),
    )

    methods: dict[str, Any] = {
        "where": lambda x, condition, other: where(condition, x, other),
        "__abs__": lambda x: x.abs(),
        "__neg__": lambda x: x.neg(),
        "__invert__": lambda x: logical_not(x) if x.dtype == torch.bool else pointwise("~{}", x),
    }
    for name, template in COMPARISONS.items():
        methods[f"__{name}__"] = lambda x, y, template=template: pointwise(template, x, y, result=torch.bool)
    for name, template in ARITHMETIC.items():
        apply = partial(pointwise, template, floats=name == "truediv")
        OPERATIONS.setdefault({"truediv": "div", "mod": "remainder"}.get(name, name), apply)
        methods[f"__{name}__"] = lambda x, y, apply=apply: apply(x, y)
        methods[f"__r{name}__"] = lambda x, y, apply=apply: apply(y, x)
        methods[f"__i{name}__"] = lambda x, y, apply=apply: copy_(x, apply(x, y))
    methods["__rtruediv__"] = lambda x, y: pointwise("1 / {} * {}", x, y, floats=True)  # as torch rounds it
    for name, method in methods.items():
        setattr(SymbolicTensor, name, method)


_define()
