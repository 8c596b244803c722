"""The PM-Transformer's twin, for the CPU: its attention runs in fused loops, and all else in torch.

Torch would store a tensor for every step on every pair of particles in the batch. Here one particle at a time
meets its keys, so only that particle's pairs exist, and they stay in the processor's cache. The backward pass
works them out again. `attention_head` has the equations for one particle; this file loops over the particles.

A task is one block of 64 jets for one copy of the network. Tensors are (copies, channels, slots, jets), as in
`transformer`. Within a copy, the row of 64 jets for a channel, slot and block is therefore the row number

    channel × channel_stride + slot × slot_stride + block
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gyrotrack.geometry import scales
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.attention_head import (
    COORDINATES,
    HIDDEN,
    HeadShape,
    attend,
    attend_back,
    head_weights,
    messages_at,
    place,
    place_back,
    score_pairs,
)
from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.layers import dot
from gyrotrack.jets.networks.fused.runner import FusedRunner
from gyrotrack.jets.networks.transformer import AttentionHead, PMTransformer
from gyrotrack.kernels.lanes import (
    PARTIAL_SUMS,
    accumulate,
    broadcast,
    lift,
    lift_gradient,
    maximum,
    partial_sums,
    rows,
    scalars,
)
from gyrotrack.kernels.launch import Array, Kernel, kernel, on_host, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import BLOCK_LANES

# The first index of the scratch arrays that hold both.
VALUE = 0
GRADIENT = 1

_midpoint_scale = lift(scales.midpoint_log_scale)
_midpoint_scale_back = lift_gradient(scales.midpoint_log_scale)


class FusedTransformer(FusedRunner):
    network: PMTransformer

    def factors(self, jets: PaddedJets) -> list[Tensor]:
        return self.network.factors(jets, fused_attention)

    def __call__(self, blocks: JetBlocks) -> Tensor:
        pooled = [self.network.pool(self.factors(jets), jets.counts) for jets in blocks.pieces()]
        return self.network.classify(torch.cat(pooled, 1)[:, : len(blocks.order)])


class HeadInputs(NamedTuple):
    """The arguments of `plain_attention`, with the head's `weights` flat, in the order of `HeadWeights`."""

    shape: HeadShape
    weights: Array
    queries: Array
    vectors: Array
    pair_inputs: Array
    counts: Array


class HeadScratch(NamedTuple):
    """A thread's working memory."""

    query: Array
    keys: Array
    pairs: Array
    messages: Array


def fused_attention(
    head: AttentionHead, queries: Tensor, vectors: Tensor, pair_inputs: Tensor, counts: Tensor
) -> Tensor:
    """`transformer.plain_attention`, for float32 and whole blocks of jets whose first has the most particles."""
    _, dimension, slots, jets = vectors.shape
    blocks = jets // BLOCK_LANES
    shape = HeadShape(
        dimension=dimension,
        pair_width=head.pair_width,
        keys=min(head.keys, slots),
        flat=head.space.flat,
        slot_stride=blocks,
        channel_stride=slots * blocks,
    )
    parts = head.pairs.weight, head.pairs.bias.coordinates, head.votes, head.sharpness, head.space.curvature
    weights = torch.cat([part.flatten(1) for part in parts], 1)
    return _FusedAttention.apply(
        shape, weights, queries.contiguous(), vectors.contiguous(), pair_inputs, counts
    )


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shape: HeadShape, *tensors: Tensor) -> Tensor:
        inputs = HeadInputs(shape, *(tensor.detach() for tensor in tensors))
        context.inputs = inputs
        copies, _, slots, jets = inputs.vectors.shape
        out = torch.zeros(copies, shape.dimension + shape.pair_width + 1, slots, jets)
        _run_tasks(_forward, inputs, out)
        return out

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs = context.inputs
        copies, weights = inputs.weights.shape
        d_weights = torch.zeros(copies, len(inputs.counts) // BLOCK_LANES, weights, PARTIAL_SUMS)
        d_queries = torch.zeros_like(inputs.queries)
        d_vectors = torch.zeros_like(inputs.vectors)
        _run_tasks(_backward, inputs, d_out.contiguous(), d_weights, d_queries, d_vectors)
        return None, d_weights.sum((1, 3)), d_queries, d_vectors, None, None


def _run_tasks(loop: Kernel, inputs: HeadInputs, *more: Tensor) -> None:
    shape = inputs.shape
    arguments = on_host((inputs, *more))

    def work(start: int, stop: int) -> None:
        scratch = HeadScratch(
            query=torch.empty(2, COORDINATES + shape.dimension, BLOCK_LANES),
            keys=torch.empty(2, shape.keys, COORDINATES + shape.dimension, BLOCK_LANES),
            pairs=torch.empty(shape.keys, HIDDEN + shape.pair_width, BLOCK_LANES),
            messages=torch.empty(2, shape.dimension + shape.pair_width + 2, BLOCK_LANES),
        )
        run(loop, start, stop, scratch, *arguments)

    parallel(work, len(inputs.weights) * len(inputs.counts) // BLOCK_LANES, grain=1)


@kernel
def _place_keys(inputs: HeadInputs, scratch: HeadScratch, copy: int, block: int) -> int:
    """Put the hardest particles' points in `scratch.keys`, and return how many the block has."""
    shape = inputs.shape
    curvature = head_weights(shape, scalars(inputs.weights[copy])).curvature[0]
    keys = min(int(inputs.counts[block * BLOCK_LANES]), shape.keys)
    for slot in range(keys):
        vector = rows(inputs.vectors[copy]) + (slot * shape.slot_stride + block)
        place(shape, curvature, vector, rows(scratch.keys[VALUE, slot]))
    return keys


@kernel
def _gather_messages(
    inputs: HeadInputs, scratch: HeadScratch, copy: int, block: int, slot: int, keys: int
) -> None:
    """Fill the query, pairs and messages of `scratch` for the particle in `slot`."""
    shape = inputs.shape
    weights = head_weights(shape, scalars(inputs.weights[copy]))
    query = rows(scratch.query)
    pairs = rows(scratch.pairs)
    count = maximum(rows(inputs.counts)[block], 1)  # an empty jet attends to its padding, and stays finite
    place(shape, weights.curvature[0], rows(inputs.queries[copy]) + (slot * shape.slot_stride + block), query)
    score_pairs(
        shape, weights, rows(inputs.pair_inputs) + block, slot, query, rows(scratch.keys), keys, pairs
    )
    attend(shape, count, rows(scratch.keys), keys, pairs, messages_at(shape, rows(scratch.messages)))


@kernel
def _forward(start: int, stop: int, scratch: HeadScratch, inputs: HeadInputs, out: Array) -> None:
    """The channels of `out` are the vector to the gyro-midpoint, the mean hidden layer, and the density."""
    shape = inputs.shape
    messages = messages_at(shape, rows(scratch.messages))
    for task in range(start, stop):
        block, copy = divmod(task, len(inputs.weights))
        curvature = head_weights(shape, scalars(inputs.weights[copy])).curvature[0]
        keys = _place_keys(inputs, scratch, copy, block)
        for slot in range(int(inputs.counts[block * BLOCK_LANES])):
            _gather_messages(inputs, scratch, copy, block, slot, keys)
            square = dot(messages.moment, messages.moment, shape.dimension)
            to_midpoint = _midpoint_scale(square, messages.conformal[0] - 1, curvature)
            target = rows(out[copy]) + (slot * shape.slot_stride + block)
            for channel in range(out.shape[1]):
                value = rows(scratch.messages)[channel]
                if channel < shape.dimension:
                    value = to_midpoint * value
                target[channel * shape.channel_stride] = value


@kernel
def _backward(
    start: int,
    stop: int,
    scratch: HeadScratch,
    inputs: HeadInputs,
    d_out: Array,
    d_flat_weights: Array,
    d_queries: Array,
    d_vectors: Array,
) -> None:
    shape = inputs.shape
    query = rows(scratch.query[VALUE])
    d_query = rows(scratch.query[GRADIENT])
    messages = messages_at(shape, rows(scratch.messages[VALUE]))
    d_messages = messages_at(shape, rows(scratch.messages[GRADIENT]))
    for task in range(start, stop):
        block, copy = divmod(task, len(inputs.weights))
        weights = head_weights(shape, scalars(inputs.weights[copy]))
        d_weights = head_weights(shape, partial_sums(d_flat_weights[copy, block]))
        curvature = weights.curvature[0]
        d_curvature = broadcast(0)
        scratch.keys[GRADIENT] = 0
        keys = _place_keys(inputs, scratch, copy, block)

        for slot in range(int(inputs.counts[block * BLOCK_LANES])):
            row = slot * shape.slot_stride + block
            _gather_messages(inputs, scratch, copy, block, slot, keys)

            # Back through the gyro-midpoint, which is the moment times a scale.
            for channel in range(d_out.shape[1]):
                gradient = rows(d_out[copy])[row + channel * shape.channel_stride]
                rows(scratch.messages[GRADIENT])[channel] = gradient
            square = dot(messages.moment, messages.moment, shape.dimension)
            height = messages.conformal[0] - 1
            scale = _midpoint_scale(square, height, curvature)
            d_scale = dot(d_messages.moment, messages.moment, shape.dimension)
            d_square, d_height, through_midpoint = _midpoint_scale_back(square, height, curvature, d_scale)
            d_messages.conformal[0] = d_height
            for i in range(shape.dimension):
                d_messages.moment[i] = scale * d_messages.moment[i] + 2 * d_square * messages.moment[i]

            for i in range(COORDINATES + shape.dimension):
                d_query[i] = broadcast(0)
            attend_back(
                shape,
                weights,
                d_weights,
                query,
                d_query,
                rows(scratch.keys[VALUE]),
                rows(scratch.keys[GRADIENT]),
                keys,
                rows(scratch.pairs),
                messages,
                d_messages,
            )
            vector = rows(inputs.queries[copy]) + row
            through_query = place_back(shape, curvature, vector, query, d_query, rows(d_queries[copy]) + row)
            d_curvature += through_midpoint + through_query

        for slot in range(keys):
            row = slot * shape.slot_stride + block
            vector = rows(inputs.vectors[copy]) + row
            key = rows(scratch.keys[VALUE, slot])
            d_key = rows(scratch.keys[GRADIENT, slot])
            d_curvature += place_back(shape, curvature, vector, key, d_key, rows(d_vectors[copy]) + row)
        accumulate(d_weights.curvature, d_curvature)
