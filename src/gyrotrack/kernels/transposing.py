"""From one jet after another to one jet in each lane.

A file holds each jet's particles side by side, and a block wants each slot's jets side by side. Loading 16 runs
of 16 values and transposing them in registers is several times quicker than gathering the values one by one.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gyrotrack.kernels.lanes import FLOAT_BYTES, intrinsic
from gyrotrack.kernels.simd import transposed
from gyrotrack.kernels.tracing import BLOCK_LANES

TILE = 16  # jets, and values of each
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), TILE)
_INTEGERS = ir.VectorType(_INT32, TILE)
_MASK = ir.VectorType(ir.IntType(1), TILE)


@intrinsic
def transpose_tile(typing: Any, source: Any, starts: Any, counts: Any, slot: Any, out: Any) -> Any:
    """out[slot + s, j] = source[starts[j] + slot + s] for s and j below TILE, or 0 from `counts[j]` on.

    All are C-ordered: `source` and `out` of float32, `starts` of int64 and `counts` of int32. `out` is flat, with
    rows of BLOCK_LANES values.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        source, starts, counts, slot, out = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        runs = []
        for jet in range(TILE):
            start = builder.load(builder.gep(starts, [_INT64(jet)]))
            count = builder.load(builder.gep(counts, [_INT64(jet)]))
            remaining = builder.sub(count, builder.trunc(slot, _INT32))
            runs.append(_load_first(builder, builder.gep(source, [builder.add(start, slot)]), remaining))
        for offset, row in enumerate(transposed(builder, runs)):
            place = builder.gep(out, [builder.mul(builder.add(slot, _INT64(offset)), _INT64(BLOCK_LANES))])
            builder.store(row, builder.bitcast(place, _FLOATS.as_pointer()), align=FLOAT_BYTES)

    return types.void(source, starts, counts, types.int64, out), emit


def _load_first(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value) -> ir.Value:
    """TILE floats, of which only the first `count` are read from memory. The rest are 0."""
    counts = builder.insert_element(_INTEGERS(None), count, _INT32(0))
    counts = builder.shuffle_vector(counts, counts, _INTEGERS([0] * TILE))
    wanted = builder.icmp_signed("<", _INTEGERS(list(range(TILE))), counts)
    kind = ir.FunctionType(_FLOATS, [_FLOATS.as_pointer(), _INT32, _MASK, _FLOATS])
    masked_load = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{TILE}f32.p0")
    address = builder.bitcast(pointer, _FLOATS.as_pointer())
    return builder.call(masked_load, [address, _INT32(FLOAT_BYTES), wanted, _FLOATS(None)])
