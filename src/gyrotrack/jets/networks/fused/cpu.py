"""The encoder over every copy and block, on the CPU's threads. No result depends on their number."""

from typing import Any

import torch
from torch import Tensor

from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.encoder import Layout, encode, encode_back, pool, share_of_mean
from gyrotrack.kernels.lanes import PARTIAL_SUMS, rows, shared, spread, sums
from gyrotrack.kernels.launch import Array, kernel, on_host, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import LANES


def pooled(layout: Layout, weights: Tensor, blocks: JetBlocks) -> Tensor:
    """Weights (copies, n) → each jet's mean vector (copies, blocks, d, 64)."""
    out = torch.empty(len(weights), len(blocks.counts), layout.width, LANES)
    _each_block(_forward, layout, weights, blocks, out)
    return out


def weight_gradient(layout: Layout, weights: Tensor, blocks: JetBlocks, gradient: Tensor) -> Tensor:
    """The gradient of `pooled` → that of the weights."""
    out = torch.empty(len(weights), len(blocks.counts), weights.shape[1])
    _each_block(_backward, layout, weights, blocks, gradient, out)
    return out.sum(1)


def _each_block(loop: Any, layout: Layout, weights: Tensor, blocks: JetBlocks, *arrays: Tensor) -> None:
    arguments = on_host((layout, weights, blocks.features, blocks.counts, *arrays))

    def work(start: int, stop: int) -> None:
        scratch = torch.empty(2, layout.tape_rows, LANES), torch.empty(weights.shape[1], PARTIAL_SUMS)
        run(loop, start, stop, *scratch, *arguments)

    parallel(work, len(weights) * len(blocks.counts), grain=2)


@kernel
def _forward(
    start: int,
    stop: int,
    tapes: Array,
    partial: Array,
    layout: Layout,
    weights: Array,
    features: Array,
    counts: Array,
    out: Array,
) -> None:
    plan, room, tape = layout.plan, layout.room, rows(tapes)
    for item in range(start, stop):
        block, copy = divmod(item, len(weights))
        total = rows(out[copy, block])
        for i in range(layout.width):
            total[i] = spread(0)
        for slot in range(int(counts[block, 0])):
            encode(plan, room, layout.norm, shared(weights[copy]), rows(features[block, slot]), tape)
            pool(plan, room, shared(weights[copy]), tape, share_of_mean(rows(counts)[block], slot), total)


@kernel
def _backward(
    start: int,
    stop: int,
    tapes: Array,
    partial: Array,
    layout: Layout,
    weights: Array,
    features: Array,
    counts: Array,
    gradient: Array,
    out: Array,
) -> None:
    plan, room, tape, back = layout.plan, layout.room, rows(tapes[0]), rows(tapes[1])
    for item in range(start, stop):
        block, copy = divmod(item, len(weights))
        w, g = shared(weights[copy]), rows(gradient[copy, block])
        partial[:] = 0
        for slot in range(int(counts[block, 0])):
            x, share = rows(features[block, slot]), share_of_mean(rows(counts)[block], slot)
            encode(plan, room, layout.norm, w, x, tape)
            encode_back(plan, room, layout.norm[0], w, sums(partial), x, tape, back, share, g)
        for i in range(len(partial)):
            total = 0.0
            for lane in range(PARTIAL_SUMS):
                total += partial[i, lane]
            out[copy, block, i] = total
