"""A register of floats as a Numba type, for the two inner loops that its compiler cannot vectorise well.

Arrays are C-contiguous float32, and offsets count floats from their start, whatever their shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

intrinsic: Any = extending.intrinsic  # its stubs keep the typing context among the arguments

# One AVX-512 register where there is one, else one AVX register or two NEON ones.
LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):
    pass


vector = _Vector(f"float32x{LANES}")
extending.register_model(_Vector)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _FLOATS)
)


def _spread(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = _FLOATS) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


def _masked(builder: Any, name: str, result: Any, before: list, count: Any, after: list) -> Any:
    limit = _spread(builder, builder.trunc(count, ir.IntType(32)), _INTS)
    values = [*before, ir.IntType(32)(4), builder.icmp_signed("<", _INTS(list(range(LANES))), limit), *after]
    kind = ir.FunctionType(result, [value.type for value in values])
    name = f"llvm.masked.{name}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return vector(types.float32), lambda context, builder, signature, values: _spread(
        builder, values[0], _FLOATS
    )


@intrinsic
def broadcast(typing: Any, array: Any, offset: Any) -> Any:
    """The float at `offset`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(
            builder, builder.load(_address(context, builder, signature, values, ir.FloatType())), _FLOATS
        )

    return vector(array, types.intp), emit


@intrinsic
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to `count` floats from `offset` on; the other lanes are 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return _masked(builder, "load", _FLOATS, [address], values[2], [_FLOATS(None)])

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write up to `count` lanes of `value` from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        _masked(builder, "store", ir.VoidType(), [values[3], address], values[2], [])

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def stack_floats(typing: Any, count: Any) -> Any:
    """A scratch array. The compiler knows that it overlaps no argument, and so vectorises writes."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            slot = builder.alloca(ir.FloatType(), count.literal_value)
            slot.align = 64
        size, step = (context.get_constant(types.intp, n) for n in (count.literal_value, 4))
        array = context.make_array(signature.return_type)(context, builder)
        context.populate_array(array, data=slot, shape=[size], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return types.float32[::1](count), emit


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typing: Any, left: Any, right: Any) -> Any:
        return vector(vector, vector), lambda context, builder, signature, values: emit(builder, *values)

    return operation


def _overload(python_operator: Any, instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    extending.overload(python_operator, jit_options={"forceinline": True})(
        lambda left, right: (lambda left, right: operation(left, right)) if left == right == vector else None
    )


maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
for _operator, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _overload(getattr(operator, _operator), _instruction)
