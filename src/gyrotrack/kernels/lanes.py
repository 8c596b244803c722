"""Two Numba types: a value for each of 64 jets, and a pointer to rows of such values.

With them a loop reads like scalar code and compiles to vector instructions, in float32 throughout. On a GPU
the same loop runs in 64 threads, each of which holds one lane.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from gyrotrack.kernels.tracing import LANES, Traced, pull_back

# For annotations: both exist in compiled code only.
Lanes: TypeAlias = Any
Rows: TypeAlias = Any

intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument
PARTIAL_SUMS = 16  # a weight's gradient is kept as one register of sums, which are added up at the end
# PTX that adds up $1 over a warp, whose first thread then adds the sum to the float at $0.
_WARP_SUM = " ".join(
    [
        "{ .reg .f32 sum, other; .reg .u32 lane; .reg .pred first; mov.f32 sum, $1;",
        *(
            f"shfl.sync.bfly.b32 other, sum, {gap}, 31, -1; add.f32 sum, sum, other;"
            for gap in (16, 8, 4, 2, 1)
        ),
        "mov.u32 lane, %laneid; setp.eq.u32 first, lane, 0; @first red.add.f32 [$0], sum; }",
    ]
)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


class _RowsType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Rows{width}")


_LANES = _LanesType()


def register_types(register: Callable[..., Any], primitive: type, lanes: ir.Type) -> None:
    """Tell one of Numba's targets how both types are held."""
    register(_LanesType)(lambda manager, kind: primitive(manager, kind, lanes))
    register(_RowsType)(lambda manager, kind: primitive(manager, kind, ir.FloatType().as_pointer()))


register_types(register_model, models.PrimitiveModel, ir.VectorType(ir.FloatType(), LANES))


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _spread(context: Any, builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    kind = context.get_value_type(_LANES)
    if kind == scalar.type:
        return scalar
    return _pick(builder, builder.insert_element(kind(None), scalar, ir.IntType(32)(0)), [0] * LANES)


def lift(kernel: Callable[..., Any], results: int = 1) -> Any:
    """`kernel`, written for tensors, as a function that compiled code calls with lanes or numbers."""

    @intrinsic
    def lifted(typing: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            tape: list[Traced] = []
            values = [builder.extract_value(arguments[0], i) for i in range(len(kinds))]
            for i, kind in enumerate(kinds):
                if kind != _LANES:
                    values[i] = _spread(
                        context, builder, context.cast(builder, values[i], kind, types.float32)
                    )
            found = kernel(*(Traced(builder, tape, value) for value in values))
            if results == 1:
                return found.value
            return context.make_tuple(builder, signature.return_type, [each.value for each in found])

        returned = _LANES if results == 1 else types.UniTuple(_LANES, results)
        return returned(types.StarArgTuple.from_types(kinds)), emit

    return lifted


def lift_gradient(kernel: Callable[..., Any]) -> Any:
    """Like `lift`, from the inputs followed by the results' gradients, to the inputs' gradients."""
    count = len(inspect.signature(kernel).parameters)

    def backward(*values: Traced) -> Any:
        outputs = kernel(*values[:count])
        found = pull_back(
            values[:count], outputs if isinstance(outputs, tuple) else [outputs], values[count:]
        )
        return found[0] if count == 1 else found

    return lift(backward, count)


def _teach(operation: Callable[..., Any], *aliases: Callable[..., Any]) -> None:
    lifted = lift(operation)
    for name in (operation, *aliases):
        overload(name)(lambda a, b: (lambda a, b: lifted(a, b)) if _LANES in (a, b) else None)


_teach(operator.add, operator.iadd)
_teach(operator.sub, operator.isub)
_teach(operator.mul, operator.imul)
_teach(operator.truediv)
spread = lift(lambda number: number)
exp = lift(lambda value: value.exp())  # of values up to 0
log = lift(lambda value: value.log())
larger = lift(lambda a, b: a.clamp_min(b))
if_positive = lift(lambda test, value: value.where(test > 0, 0))


def _viewer(width: int) -> Any:
    @intrinsic
    def view(typing: Any, array: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            return context.make_array(array)(context, builder, arguments[0]).data

        return (
            (_RowsType(width)(array), emit) if (array.dtype, array.layout) == (types.float32, "C") else None
        )

    return view


# Views of a C-ordered float32 array, which the caller must keep alive. Indices are not checked.
rows = _viewer(LANES)  # rows[i] is the i-th run of 64 values
shared = _viewer(1)  # shared[i] is the i-th value, in every lane
sums = _viewer(PARTIAL_SUMS)  # for `accumulate`


@intrinsic
def _skip(typing: Any, view: Any, count: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.gep(arguments[0], [builder.mul(arguments[1], arguments[1].type(view.width))])

    return view(view, types.intp), emit


@intrinsic
def _load(typing: Any, view: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        if view.width == 1:
            return _spread(context, builder, builder.load(arguments[0]))
        return builder.load(
            builder.bitcast(arguments[0], context.get_value_type(_LANES).as_pointer()), align=4
        )

    return _LANES(view), emit


@intrinsic
def _store(typing: Any, view: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.bitcast(arguments[0], arguments[1].type.as_pointer()), align=4)

    return types.void(_RowsType(LANES), _LANES), emit


@intrinsic
def accumulate(typing: Any, view: Any, value: Any) -> Any:
    """Add all lanes of `value` to the partial sums that `view` points at. On a GPU, each warp has one sum."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        if arguments[1].type == ir.FloatType():
            kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
            builder.asm(kind, _WARP_SUM, "l,f", arguments, side_effect=True)
            return
        place = builder.bitcast(arguments[0], ir.VectorType(ir.FloatType(), PARTIAL_SUMS).as_pointer())
        total = builder.load(place, align=4)
        for start in range(0, LANES, PARTIAL_SUMS):
            part = _pick(builder, arguments[1], list(range(start, start + PARTIAL_SUMS)))
            total = builder.fadd(total, part, flags=("contract",))
        builder.store(total, place, align=4)

    return types.void(view, _LANES), emit


def _on_rows(operation: Callable[..., Any], function: Callable[..., Any]) -> None:
    overload(operation, strict=False)(lambda *kinds: function if isinstance(kinds[0], _RowsType) else None)


_on_rows(operator.add, lambda view, count: _skip(view, count))
_on_rows(operator.getitem, lambda view, row: _load(_skip(view, row)))
_on_rows(operator.setitem, lambda view, row, value: _store(_skip(view, row), value))
