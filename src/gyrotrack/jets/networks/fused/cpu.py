"""The encoder on the CPU's threads. A task is one block of jets for one copy, so no result depends on the threads."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.encoder import (
    EncoderLayout,
    Tape,
    encode,
    encode_back,
    pool,
    pool_back,
    weight_in_mean,
)
from gyrotrack.kernels.lanes import PARTIAL_SUMS, broadcast, partial_sums, rows, scalars
from gyrotrack.kernels.launch import Array, kernel, on_host, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import BLOCK_LANES

TASKS_PER_CHUNK = 2  # the least work that pays for waking a thread
_ONE_IN_EACH_LANE = np.ones((1, BLOCK_LANES), np.float32)


def pooled(layout: EncoderLayout, weights: Tensor, blocks: JetBlocks) -> Tensor:
    """Weights (copies, n) → each jet's mean vector (copies, blocks, d, 64)."""
    out = torch.empty(len(weights), len(blocks.counts), layout.pooled_width, BLOCK_LANES)
    arguments = on_host((layout, weights, blocks.features, blocks.counts, out))

    def work(start: int, stop: int) -> None:
        run(_forward, start, stop, torch.empty(layout.tape_rows, BLOCK_LANES), *arguments)

    parallel(work, len(weights) * len(blocks.counts), TASKS_PER_CHUNK)
    return out


def pooled_block(layout: EncoderLayout, weights: np.ndarray, blocks: JetBlocks) -> np.ndarray:
    """`pooled` for one copy's weights (n,) and a single block, in NumPy: (jets, d).

    A lone jet would leave 63 lanes idle, so its particles go into the lanes, as jets of one particle each.
    """
    jets = blocks.order.numel()
    features = blocks.features.numpy()
    counts = blocks.counts.numpy()
    _, slots, width, _ = features.shape
    is_alone = jets == 1 and slots <= BLOCK_LANES
    if is_alone:
        particles = features[0, :, :, 0].T
        features = np.zeros((1, 1, width, BLOCK_LANES), np.float32)
        features[..., :slots] = particles
        counts = np.minimum(counts[0, 0], _ONE_IN_EACH_LANE)
    out = np.empty((1, 1, layout.pooled_width, BLOCK_LANES), np.float32)
    tape = np.empty((layout.tape_rows, BLOCK_LANES), np.float32)
    run(_forward, 0, 1, tape, layout, weights[None], features, counts, out)
    return out[0, :, :, :slots].sum(2) / slots if is_alone else out[0, 0, :, :jets].T


def weight_gradient(layout: EncoderLayout, weights: Tensor, blocks: JetBlocks, d_pooled: Tensor) -> Tensor:
    """The gradient of `pooled` → that of the weights (copies, n)."""
    out = torch.empty(len(weights), len(blocks.counts), weights.shape[1])
    arguments = on_host((layout, weights, blocks.features, blocks.counts, d_pooled, out))

    def work(start: int, stop: int) -> None:
        tapes = torch.empty(2, layout.tape_rows, BLOCK_LANES)
        sums = torch.empty(weights.shape[1], PARTIAL_SUMS)
        run(_backward, start, stop, tapes, sums, *arguments)

    parallel(work, len(weights) * len(blocks.counts), TASKS_PER_CHUNK)
    return out.sum(1)


@kernel
def _forward(
    start: int,
    stop: int,
    scratch: Array,
    layout: EncoderLayout,
    weights: Array,
    features: Array,
    counts: Array,
    out: Array,
) -> None:
    tape = Tape(rows(scratch), layout.stage_rows)
    for task in range(start, stop):
        block, copy = divmod(task, len(weights))
        own_weights = scalars(weights[copy])
        mean = rows(out[copy, block])
        for i in range(layout.pooled_width):
            mean[i] = broadcast(0)
        for slot in range(int(counts[block, 0])):
            encode(layout, own_weights, rows(features[block, slot]), tape)
            pool(layout, own_weights, tape, weight_in_mean(rows(counts)[block], slot), mean)


@kernel
def _backward(
    start: int,
    stop: int,
    tapes: Array,
    sums: Array,
    layout: EncoderLayout,
    weights: Array,
    features: Array,
    counts: Array,
    d_pooled: Array,
    out: Array,
) -> None:
    tape = Tape(rows(tapes[0]), layout.stage_rows)
    grads = Tape(rows(tapes[1]), layout.stage_rows)
    d_weights = partial_sums(sums)
    for task in range(start, stop):
        block, copy = divmod(task, len(weights))
        own_weights = scalars(weights[copy])
        sums[:] = 0
        for slot in range(int(counts[block, 0])):
            particle = rows(features[block, slot])
            weight = weight_in_mean(rows(counts)[block], slot)
            encode(layout, own_weights, particle, tape)
            pool_back(layout, own_weights, d_weights, tape, grads, weight, rows(d_pooled[copy, block]))
            encode_back(layout, own_weights, d_weights, particle, tape, grads)
        for i in range(len(sums)):
            total = 0.0
            for lane in range(PARTIAL_SUMS):
                total += sums[i, lane]
            out[copy, block, i] = total
