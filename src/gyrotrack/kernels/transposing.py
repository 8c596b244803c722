"""Runs of jets' values into lanes, by shuffles in registers, which is several times quicker than gathering."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gyrotrack.kernels.lanes import intrinsic
from gyrotrack.kernels.tracing import LANES

TILE = 16  # jets, and values of each
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), TILE), ir.VectorType(ir.IntType(32), TILE)


@intrinsic
def transpose_tile(typing: Any, source: Any, starts: Any, counts: Any, slot: Any, out: Any) -> Any:
    """out[slot + s, j] = source[starts[j] + slot + s] for s and j below TILE, or 0 from `counts[j]` on.

    All are C-ordered: `source` and `out` of float32, `starts` of int64 and `counts` of int32. `out` is flat, with
    rows of LANES values.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        source, starts, counts, out = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1, 2, 4)
        )
        slot, index, mask = arguments[3], ir.IntType(64), ir.VectorType(ir.IntType(1), TILE)
        kind = ir.FunctionType(_FLOATS, [_FLOATS.as_pointer(), ir.IntType(32), mask, _FLOATS])
        load = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{TILE}f32.p0")

        def run(jet: int) -> ir.Value:
            start, count = (builder.load(builder.gep(each, [index(jet)])) for each in (starts, counts))
            left = builder.sub(count, builder.trunc(slot, count.type))
            left = builder.insert_element(_INTEGERS(None), left, count.type(0))
            left = builder.shuffle_vector(left, left, _INTEGERS([0] * TILE))
            wanted = builder.icmp_signed("<", _INTEGERS(list(range(TILE))), left)
            place = builder.bitcast(builder.gep(source, [builder.add(start, slot)]), _FLOATS.as_pointer())
            return builder.call(load, [place, count.type(4), wanted, _FLOATS(None)])

        runs, half = list(map(run, range(TILE))), TILE // 2
        zips = [_INTEGERS([low + i // 2 + i % 2 * TILE for i in range(TILE)]) for low in (0, half)]
        for _ in range(
            TILE.bit_length() - 1
        ):  # each perfect shuffle rotates the bits of (row, column) by one
            runs = [
                builder.shuffle_vector(runs[i], runs[i + half], each) for i in range(half) for each in zips
            ]
        for row, values in enumerate(runs):
            place = builder.gep(out, [builder.mul(builder.add(slot, index(row)), index(LANES))])
            builder.store(values, builder.bitcast(place, _FLOATS.as_pointer()), align=4)

    return types.void(source, starts, counts, types.int64, out), emit
