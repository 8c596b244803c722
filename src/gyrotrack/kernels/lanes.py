"""Kernels that read like code for one jet, and work on a block of 64.

Two Numba types make that so:

- `Lanes` is a float32 for each of the 64 jets. It has + − × /, with other lanes or with numbers.
- `Rows` points into a float32 array. `view[i]` reads or writes `Lanes`, and `view + i` points i rows further on.
  No index is checked.

For example, this scales the first n rows of each jet by weights that all jets share:

    vector = rows(block)        # block is (n, 64)
    gain = scalars(weights)     # weights is (n,)
    for i in range(n):
        vector[i] = gain[i] * vector[i]

On a CPU each operation is a few vector instructions. On a GPU the same loop runs in 64 threads, each of which
holds one lane. Anything beyond arithmetic is a formula for tensors that `lift` has made callable here.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from gyrotrack.kernels.tracing import BLOCK_LANES, Traced, pull_back

# For annotations: both exist in compiled code only.
Lanes: TypeAlias = Any
Rows: TypeAlias = Any

intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument
PARTIAL_SUMS = 16  # a weight's gradient is kept as one register of sums, which are added up at the end
FLOAT_BYTES = 4  # all that loads and stores may assume of an address's alignment
# PTX that adds up $1 over a warp of 32 threads, the first of which then adds the sum to the float at $0.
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
    """`width` is the number of floats from one row to the next."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Rows{width}")


_LANES = _LanesType()


def register_types(register: Callable[..., Any], primitive: type, lanes: ir.Type) -> None:
    """Tell one of Numba's targets how both types are held."""
    register(_LanesType)(lambda manager, kind: primitive(manager, kind, lanes))
    register(_RowsType)(lambda manager, kind: primitive(manager, kind, ir.FloatType().as_pointer()))


register_types(register_model, models.PrimitiveModel, ir.VectorType(ir.FloatType(), BLOCK_LANES))


def _select_lanes(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _in_every_lane(context: Any, builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    kind = context.get_value_type(_LANES)
    if kind == scalar.type:  # on a GPU
        return scalar
    in_first_lane = builder.insert_element(kind(None), scalar, ir.IntType(32)(0))
    return _select_lanes(builder, in_first_lane, [0] * BLOCK_LANES)


def lift(formula: Callable[..., Any], results: int | Any = 1) -> Any:
    """`formula`, written for tensors, as a function that kernels call with lanes, numbers or named tuples of them.

    `results` is how many values it returns, or the class of the named tuple that it returns.
    """
    if isinstance(results, int):
        returned: Any = _LANES if results == 1 else types.UniTuple(_LANES, results)
    else:
        returned = types.NamedUniTuple(_LANES, len(results._fields), results)

    @intrinsic
    def lifted(typing: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            tape: list[Traced] = []

            def members(value: ir.Value, member_kinds: Any) -> list[Any]:
                return [traced(builder.extract_value(value, i), kind) for i, kind in enumerate(member_kinds)]

            def traced(value: ir.Value, kind: Any) -> Any:
                if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
                    return kind.instance_class(*members(value, kind.types))
                if kind != _LANES:
                    number = context.cast(builder, value, kind, types.float32)
                    value = _in_every_lane(context, builder, number)
                return Traced(builder, tape, value)

            result = formula(*members(arguments[0], kinds))
            if returned == _LANES:
                return result.value
            return context.make_tuple(builder, returned, [member.value for member in result])

        return returned(types.StarArgTuple.from_types(kinds)), emit

    return lifted


def lift_gradient(formula: Callable[..., Any]) -> Any:
    """Like `lift`, from the inputs followed by the results' gradients, to the inputs' gradients."""
    count = len(inspect.signature(formula).parameters)

    def backward(*values: Traced) -> Any:
        inputs = values[:count]
        outputs = formula(*inputs)
        gradients = pull_back(inputs, outputs if isinstance(outputs, tuple) else [outputs], values[count:])
        return gradients[0] if count == 1 else gradients

    return lift(backward, count)


def _overload_for_lanes(operation: Callable[..., Any], *in_place: Callable[..., Any]) -> None:
    lifted = lift(operation)

    def implementation(left: Any, right: Any) -> Any:
        if _LANES in (left, right):
            return lambda left, right: lifted(left, right)
        return None

    for python_operator in (operation, *in_place):
        overload(python_operator, strict=False)(implementation)


_overload_for_lanes(operator.add, operator.iadd)
_overload_for_lanes(operator.sub, operator.isub)
_overload_for_lanes(operator.mul, operator.imul)
_overload_for_lanes(operator.truediv)
broadcast = lift(lambda number: number)  # the same in every lane
exp = lift(lambda value: value.exp())  # of values up to 0
log = lift(lambda value: value.log())
maximum = lift(lambda first, second: first.clamp_min(second))
if_positive = lift(lambda test, value: value.where(test > 0, 0))  # and 0 in the other lanes


def _view_with_rows_of(width: int) -> Any:
    @intrinsic
    def view(typing: Any, array: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            return context.make_array(array)(context, builder, arguments[0]).data

        if array.dtype != types.float32 or array.layout != "C":
            return None
        return _RowsType(width)(array), emit

    return view


# Views of a C-ordered float32 array, which the caller must keep alive.
rows = _view_with_rows_of(BLOCK_LANES)  # rows(array)[i] is the i-th run of 64 values
scalars = _view_with_rows_of(1)  # scalars(array)[i] is the i-th value, in every lane
partial_sums = _view_with_rows_of(PARTIAL_SUMS)  # for `accumulate`


@intrinsic
def _advance(typing: Any, view: Any, count: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointer, steps = arguments
        return builder.gep(pointer, [builder.mul(steps, steps.type(view.width))])

    return view(view, types.intp), emit


@intrinsic
def _load(typing: Any, view: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        (pointer,) = arguments
        if view.width == 1:
            return _in_every_lane(context, builder, builder.load(pointer))
        row = builder.bitcast(pointer, context.get_value_type(_LANES).as_pointer())
        return builder.load(row, align=FLOAT_BYTES)

    return _LANES(view), emit


@intrinsic
def _store(typing: Any, view: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer, lanes = arguments
        builder.store(lanes, builder.bitcast(pointer, lanes.type.as_pointer()), align=FLOAT_BYTES)

    return types.void(_RowsType(BLOCK_LANES), _LANES), emit


@intrinsic
def accumulate(typing: Any, view: Any, value: Any) -> Any:
    """Add all lanes of `value` to the partial sums that `view` points at. On a GPU, each warp has one sum."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer, lanes = arguments
        if lanes.type == ir.FloatType():  # on a GPU
            kind = ir.FunctionType(ir.VoidType(), [pointer.type, lanes.type])
            builder.asm(kind, _WARP_SUM, "l,f", arguments, side_effect=True)
            return
        row = builder.bitcast(pointer, ir.VectorType(ir.FloatType(), PARTIAL_SUMS).as_pointer())
        total = builder.load(row, align=FLOAT_BYTES)
        for start in range(0, BLOCK_LANES, PARTIAL_SUMS):
            part = _select_lanes(builder, lanes, list(range(start, start + PARTIAL_SUMS)))
            total = builder.fadd(total, part, flags=("contract",))
        builder.store(total, row, align=FLOAT_BYTES)

    return types.void(view, _LANES), emit


def _overload_for_rows(operation: Callable[..., Any], function: Callable[..., Any]) -> None:
    overload(operation, strict=False)(lambda *kinds: function if isinstance(kinds[0], _RowsType) else None)


_overload_for_rows(operator.add, lambda view, count: _advance(view, count))
_overload_for_rows(operator.getitem, lambda view, row: _load(_advance(view, row)))
_overload_for_rows(operator.setitem, lambda view, row, value: _store(_advance(view, row), value))
