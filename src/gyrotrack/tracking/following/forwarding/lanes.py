"""Three of the CPU's instructions, which only a search on the CPU needs. See `kernels.simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gyrotrack.kernels.simd import LANES, address, intrinsic, register


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. One must be."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Have the element on its way to the cache. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source = address(context, builder, array, values[0], values[1], ir.IntType(8))
        arguments = [source, *map(ir.IntType(32), (0, 3, 1))]  # to read, into every level, as data
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, types.intp), emit


@intrinsic
def sum_of_lanes(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), values[0].type])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [ir.FloatType()(0), values[0]], fastmath=("reassoc", "nsz"))

    return types.float32(register), emit
