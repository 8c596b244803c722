"""The encoder on a GPU: a group of 64 threads takes one slot of one block for one copy at a time.

Each group and warp has its own results, which torch adds up, so a run repeats exactly. Needs numba-cuda.
"""

from importlib import import_module
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor

from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.encoder import Layout, encode, encode_back, pool, share_of_mean
from gyrotrack.kernels.lanes import register_types, rows, shared
from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.kernels.tracing import LANES

WARP = 32
GROUPS_PER_PROCESSOR = 12  # about twice as many as its registers hold at once; each needs a tape

_extending: Any = import_module("numba.cuda.extending")
register_types(_extending.register_model, _extending.core_models.PrimitiveModel, ir.FloatType())


def pooled(layout: Layout, weights: Tensor, blocks: JetBlocks) -> Tensor:
    """Weights (copies, n) → each jet's mean vector (copies, blocks, d, 64)."""
    out = weights.new_zeros(len(weights), *blocks.features.shape[:2], layout.width, LANES)
    _each_slot(_forward, layout, weights, blocks, out)
    return out.sum(2)


def weight_gradient(layout: Layout, weights: Tensor, blocks: JetBlocks, gradient: Tensor) -> Tensor:
    """The gradient of `pooled` → that of the weights."""
    out = weights.new_zeros(len(weights), *blocks.features.shape[:2], LANES // WARP, weights.shape[1])
    _each_slot(_backward, layout, weights, blocks, gradient, out)
    return out.sum((1, 2, 3))


def _each_slot(loop: Any, layout: Layout, weights: Tensor, blocks: JetBlocks, *arrays: Tensor) -> None:
    processors = torch.cuda.get_device_properties(weights.device).multi_processor_count
    groups = min(len(weights) * blocks.features.shape[:2].numel(), GROUPS_PER_PROCESSOR * processors)
    tapes = weights.new_empty(groups, 2, layout.tape_rows, LANES)
    launch(loop, groups * LANES, tapes, *layout[:3], weights, blocks.features, blocks.counts, *arrays)


@kernel
def _place(item: int, features: Array) -> tuple[int, int, int]:
    """The copy, block and slot."""
    blocks, slots = features.shape[:2]
    return item // (blocks * slots), item // slots % blocks, item % slots


@kernel
def _forward(
    thread: int,
    tapes: Array,
    plan: Array,
    room: int,
    norm: tuple[float, float],
    weights: Array,
    features: Array,
    counts: Array,
    out: Array,
) -> None:
    group, lane = thread // LANES, thread % LANES
    tape = rows(tapes[group, 0, 0, lane:])
    for item in range(group, len(weights) * features.shape[0] * features.shape[1], len(tapes)):
        copy, block, slot = _place(item, features)
        encode(plan, room, norm, shared(weights[copy]), rows(features[block, slot, 0, lane:]), tape)
        share = share_of_mean(rows(counts[block, lane:])[0], slot)
        pool(plan, room, shared(weights[copy]), tape, share, rows(out[copy, block, slot, 0, lane:]))


@kernel
def _backward(
    thread: int,
    tapes: Array,
    plan: Array,
    room: int,
    norm: tuple[float, float],
    weights: Array,
    features: Array,
    counts: Array,
    gradient: Array,
    out: Array,
) -> None:
    group, lane = thread // LANES, thread % LANES
    tape, back = rows(tapes[group, 0, 0, lane:]), rows(tapes[group, 1, 0, lane:])
    for item in range(group, len(weights) * features.shape[0] * features.shape[1], len(tapes)):
        copy, block, slot = _place(item, features)
        w, dw = shared(weights[copy]), shared(out[copy, block, slot, lane // WARP])
        x, g = rows(features[block, slot, 0, lane:]), rows(gradient[copy, block, 0, lane:])
        encode(plan, room, norm, w, x, tape)
        encode_back(
            plan, room, norm[0], w, dw, x, tape, back, share_of_mean(rows(counts[block, lane:])[0], slot), g
        )
