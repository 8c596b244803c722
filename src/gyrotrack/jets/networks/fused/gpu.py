"""The encoder on a GPU. A task is one slot of one block for one copy, and a group of 64 threads takes it.

Each task and warp has its own results, which torch adds up, so a run repeats exactly. Needs numba-cuda.
A thread holds one lane, and so its views start at that lane: `rows(array[..., 0, lane:])`.
"""

from importlib import import_module
from typing import Any

import torch
from llvmlite import ir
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
from gyrotrack.kernels.lanes import register_types, rows, scalars
from gyrotrack.kernels.launch import Array, Kernel, kernel, launch
from gyrotrack.kernels.tracing import BLOCK_LANES

WARP = 32  # threads
GROUPS_PER_PROCESSOR = 12  # about twice as many as its registers hold at once; each needs its tapes

_extending: Any = import_module("numba.cuda.extending")
register_types(_extending.register_model, _extending.core_models.PrimitiveModel, ir.FloatType())


def pooled(layout: EncoderLayout, weights: Tensor, blocks: JetBlocks) -> Tensor:
    """Weights (copies, n) → each jet's mean vector (copies, blocks, d, 64)."""
    by_slot = weights.new_zeros(len(weights), *blocks.features.shape[:2], layout.pooled_width, BLOCK_LANES)
    _run_tasks(_forward, layout, weights, blocks, by_slot)
    return by_slot.sum(2)


def weight_gradient(layout: EncoderLayout, weights: Tensor, blocks: JetBlocks, d_pooled: Tensor) -> Tensor:
    """The gradient of `pooled` → that of the weights (copies, n)."""
    warps = BLOCK_LANES // WARP
    by_warp = weights.new_zeros(len(weights), *blocks.features.shape[:2], warps, weights.shape[1])
    _run_tasks(_backward, layout, weights, blocks, d_pooled, by_warp)
    return by_warp.sum((1, 2, 3))


def _run_tasks(
    loop: Kernel, layout: EncoderLayout, weights: Tensor, blocks: JetBlocks, *more: Tensor
) -> None:
    processors = torch.cuda.get_device_properties(weights.device).multi_processor_count
    tasks = len(weights) * blocks.features.shape[:2].numel()
    groups = min(tasks, GROUPS_PER_PROCESSOR * processors)
    tapes = weights.new_empty(groups, 2, layout.tape_rows, BLOCK_LANES)
    launch(loop, groups * BLOCK_LANES, tapes, tasks, layout, weights, blocks.features, blocks.counts, *more)


@kernel
def _copy_block_and_slot(task: int, features: Array) -> tuple[int, int, int]:
    blocks, slots = features.shape[:2]
    return task // (blocks * slots), task // slots % blocks, task % slots


@kernel
def _forward(
    thread: int,
    tapes: Array,
    tasks: int,
    layout: EncoderLayout,
    weights: Array,
    features: Array,
    counts: Array,
    out: Array,
) -> None:
    group = thread // BLOCK_LANES
    lane = thread % BLOCK_LANES
    tape = Tape(rows(tapes[group, 0, 0, lane:]), layout.stage_rows)
    for task in range(group, tasks, len(tapes)):
        copy, block, slot = _copy_block_and_slot(task, features)
        own_weights = scalars(weights[copy])
        weight = weight_in_mean(rows(counts[block, lane:])[0], slot)
        encode(layout, own_weights, rows(features[block, slot, 0, lane:]), tape)
        pool(layout, own_weights, tape, weight, rows(out[copy, block, slot, 0, lane:]))


@kernel
def _backward(
    thread: int,
    tapes: Array,
    tasks: int,
    layout: EncoderLayout,
    weights: Array,
    features: Array,
    counts: Array,
    d_pooled: Array,
    out: Array,
) -> None:
    group = thread // BLOCK_LANES
    lane = thread % BLOCK_LANES
    tape = Tape(rows(tapes[group, 0, 0, lane:]), layout.stage_rows)
    grads = Tape(rows(tapes[group, 1, 0, lane:]), layout.stage_rows)
    for task in range(group, tasks, len(tapes)):
        copy, block, slot = _copy_block_and_slot(task, features)
        own_weights = scalars(weights[copy])
        d_weights = scalars(out[copy, block, slot, lane // WARP])
        particle = rows(features[block, slot, 0, lane:])
        weight = weight_in_mean(rows(counts[block, lane:])[0], slot)
        encode(layout, own_weights, particle, tape)
        pool_back(layout, own_weights, d_weights, tape, grads, weight, rows(d_pooled[copy, block, 0, lane:]))
        encode_back(layout, own_weights, d_weights, particle, tape, grads)
