"""A CPU register of floats as a Numba type, for the inner loops that its compiler cannot vectorise well.

Each function here is an *intrinsic*: it returns its Numba signature, and a function that emits LLVM instructions
in place of the call. Arrays are C-contiguous float32, and offsets count floats from their start, whatever their
shape. Registers can be added, subtracted, multiplied and divided, lane by lane.

A GPU's thread is one lane. There `LANES` is 1, and `splat`, `load`, `lanes_below` and `count_bits` take plain numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

intrinsic: Any = extending.intrinsic  # its stubs keep the typing context among the arguments

_, _CPU, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
# One AVX-512 register where there is one, else one AVX register or two NEON ones.
LANES = 16 if "+avx512f" in _FEATURES else 8
CACHE_LINE_BYTES = 64

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT32, LANES)


class _Register(types.Type):
    pass


register = _Register(f"float32x{LANES}")


@extending.register_model(_Register)
def _held_as_vector(manager: Any, kind: Any) -> Any:
    return extending.models.PrimitiveModel(manager, kind, _FLOATS)


def _in_every_lane(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, kind: Any = _FLOATS) -> Any:
    """A pointer to a value of LLVM type `kind`, `offset` elements into the array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def avoid_gathers(builder: Any) -> None:
    """Have this function's vectorised loops load scattered values one by one on AMD's CPUs, whose gathers are slow."""
    if _CPU.startswith("znver"):
        # llvmlite's own `add` takes only the attributes that it knows.
        set.add(builder.function.attributes, f'"target-features"="{_FEATURES},+prefer-no-gather"')


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = _in_every_lane(builder, builder.trunc(count, _INT32), _INTS)
    return builder.icmp_signed("<", _INTS(list(range(LANES))), limit)


def _masked(builder: Any, name: str, result: Any, before: list, count: Any, after: list) -> Any:
    """LLVM's masked load or store, which touches the first `count` lanes only."""
    alignment = _INT32(4)
    values = [*before, alignment, _first_lanes(builder, count), *after]
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{LANES}f32.p0")
    return builder.call(function, values)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _in_every_lane(builder, values[0], _FLOATS)

    return register(types.float32), emit


@intrinsic
def broadcast(typing: Any, array: Any, offset: Any) -> Any:
    """The float at `offset`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(address(context, builder, array, values[0], values[1], ir.FloatType()))
        return _in_every_lane(builder, value, _FLOATS)

    return register(array, types.intp), emit


@intrinsic
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to `count` floats from `offset` on; the other lanes are 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = address(context, builder, array, values[0], values[1])
        return _masked(builder, "load", _FLOATS, [source], values[2], [_FLOATS(None)])

    return register(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write up to `count` lanes of `value` from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = address(context, builder, array, values[0], values[1])
        _masked(builder, "store", ir.VoidType(), [values[3], target], values[2], [])

    return types.void(array, types.intp, types.intp, register), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Have the second-level cache fetch the line at `offset`, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = address(context, builder, array, values[0], values[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [place, _INT32(0), _INT32(2), _INT32(1)])  # to read, at that level, as data

    return types.void(array, types.intp), emit


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Of a square of LLVM's vectors.

    Interleaving its first half with its second rotates the bits of each value's (row, column) by one. After as many
    rounds as a row's number has bits, row and column have changed places.
    """
    size = len(rows)
    half = size // 2
    interleavings = [
        ir.VectorType(_INT32, size)([lane for i in range(start, start + half) for lane in (i, i + size)])
        for start in (0, half)
    ]
    for _ in range(size.bit_length() - 1):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + half], lanes)
            for i in range(half)
            for lanes in interleavings
        ]
    return rows


@intrinsic
def transpose(
    typing: Any, source: Any, starts: Any, offset: Any, count: Any, target: Any, to: Any, step: Any
) -> Any:
    """target[to + k × step + j] = source[starts[j] + offset + k] for j and k below `LANES`, or 0 from k = `count` on.

    `starts` are int64.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        offset, count, _, to, step = values[2:]
        runs = []
        for j in range(LANES):
            start = builder.load(address(context, builder, starts, values[1], to.type(j), to.type))
            run = address(context, builder, source, values[0], builder.add(start, offset))
            runs.append(_masked(builder, "load", _FLOATS, [run], count, [_FLOATS(None)]))
        for k, row in enumerate(transposed(builder, runs)):
            place = builder.add(to, builder.mul(step, to.type(k)))
            builder.store(row, address(context, builder, target, values[4], place), align=4)

    return types.void(source, starts, types.intp, types.intp, target, types.intp, types.intp), emit


@intrinsic
def lanes_below(typing: Any, value: Any, limit: Any, count: Any) -> Any:
    """An integer whose bit k says whether lane k of `value` is below `limit`, for the first `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_below = builder.fcmp_ordered("<", values[0], _in_every_lane(builder, values[1], _FLOATS))
        bits = builder.bitcast(builder.and_(is_below, _first_lanes(builder, values[2])), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(register, types.float32, types.intp), emit


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


def _on_the_stack(element: Any) -> Any:
    @intrinsic
    def scratch(typing: Any, count: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            with builder.goto_entry_block():
                data = builder.alloca(context.get_value_type(element), count.literal_value)
                data.align = CACHE_LINE_BYTES
            size = context.get_constant(types.intp, count.literal_value)
            step = context.get_constant(types.intp, element.bitwidth // 8)
            array = context.make_array(signature.return_type)(context, builder)
            context.populate_array(
                array, data=data, shape=[size], strides=[step], itemsize=step, meminfo=None
            )
            return array._getvalue()

        return element[::1](count), emit

    return scratch


# Scratch arrays of a constant size, on either device. The compiler knows that they overlap no argument.
stack_floats = _on_the_stack(types.float32)
stack_ints = _on_the_stack(types.int32)
stack_offsets = _on_the_stack(types.int64)


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typing: Any, left: Any, right: Any) -> Any:
        return register(register, register), lambda context, builder, signature, values: emit(
            builder, *values
        )

    return operation


def _overload(python_operator: Any, instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @extending.overload(python_operator, jit_options={"forceinline": True})
    def for_registers(left, right):  # type: ignore[no-untyped-def]  # Numba wants both signatures alike
        if left == right == register:
            return lambda left, right: operation(left, right)
        return None


maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")
