"""A `PMMLP` run through the fused loops, with gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.kernels import Array, formula, on_host, run
from gyrotrack.core.threads import parallel
from gyrotrack.jets.fused import encoder
from gyrotrack.jets.fused.blocks import Blocks
from gyrotrack.jets.fused.encoder import encode, encode_back, pool
from gyrotrack.jets.fused.lanes import PARTIAL_SUMS, Lanes, if_positive, larger, rows, shared, spread, sums
from gyrotrack.jets.fused.layers import BALL, FLAT, KEPT_SCALARS, SPHERE
from gyrotrack.jets.fused.tracing import LANES
from gyrotrack.jets.network import PMMLP


class FusedPMMLP:
    """Computes what `model` does, on the CPU in float32. Each call reads its parameters afresh."""

    def __init__(self, model: PMMLP) -> None:
        self.model = model
        self.parts: list[Tensor] = []
        dimensions, attention = model.product.signature.dimensions, model.attention
        self.plan = np.zeros((len(dimensions), encoder.COLUMNS), np.int64)
        branches: list[Any] = list(model.branches)
        for f, (row, branch) in enumerate(zip(self.plan, branches, strict=True)):
            row[encoder.KIND] = FLAT if branch.space.flat else SPHERE if branch.space.spherical else BALL
            row[encoder.POOLED_AT] = sum(dimensions[:f])
            row[encoder.WIDTHS : encoder.LAYERS_AT] = branch.widths
            row[encoder.LAYERS_AT : encoder.NORM_AT] = list(map(self._add_layer, branch.layers))
            row[encoder.NORM_AT] = self._add(branch.norm.gain, branch.norm.shift)
            row[encoder.CURVATURE_AT] = self._add(branch.space.curvature)
            if attention is not None:
                row[encoder.MAP_AT] = self._add_layer(attention.maps[f])
                row[encoder.SCORE_AT] = self._add_layer(attention.scores[f])
        self.room = 2 * max(model.sizes[0], *dimensions) + KEPT_SCALARS
        self.norm = float(model.settings.centre_norm), float(model.settings.norm_epsilon)

    def _add(self, *parameters: Tensor) -> int:
        """Append to one copy's flat weights, and return the offset."""
        offset = sum(part[0].numel() for part in self.parts)
        self.parts += parameters
        return offset

    def _add_layer(self, layer: Any) -> int:
        return self._add(layer.weight, layer.bias.coordinates)

    def __call__(self, blocks: Blocks) -> Tensor:
        """Logits (copies, jets, classes), with the jets in `blocks.order`."""
        weights = torch.cat([part.flatten(1) for part in self.parts], 1)
        pooled = _Pooled.apply(weights, self, blocks)  # (copies, blocks, d, 64)
        return self.model.classify(pooled.transpose(1, 2).flatten(2)[..., : len(blocks.order)].mT)

    def each_block(self, loop: Any, weights: Tensor, blocks: Blocks, *arrays: Tensor) -> None:
        """Run `loop` for every copy on every block. No result depends on the number of threads."""
        arguments = on_host(
            (self.plan, self.room, self.norm, weights, blocks.features, blocks.counts, *arrays)
        )
        tape_rows = len(self.plan) * encoder.STAGES * self.room

        def work(start: int, stop: int) -> None:
            scratch = torch.empty(2, tape_rows, LANES), torch.empty(weights.shape[1], PARTIAL_SUMS)
            run(loop, start, stop, *scratch, *arguments)

        parallel(work, len(weights) * len(blocks.counts), grain=2)


class _Pooled(torch.autograd.Function):
    """Keeps no activations: making each particle's again is cheaper than storing them."""

    @staticmethod
    def forward(context: Any, weights: Tensor, fused: FusedPMMLP, blocks: Blocks) -> Tensor:
        context.saved = weights.detach(), fused, blocks
        width = sum(fused.model.product.signature.dimensions)
        pooled = torch.empty(len(weights), len(blocks.counts), width, LANES)
        fused.each_block(_forward, weights, blocks, pooled)
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        weights, fused, blocks = context.saved
        found = torch.empty(len(weights), len(blocks.counts), weights.shape[1])
        fused.each_block(_backward, weights, blocks, gradient.contiguous(), found)
        return found.sum(1), None, None


@formula
def _share_of_mean(count: Lanes, slot: int) -> Lanes:
    return if_positive(count - slot, 1 / larger(count, 1))


@formula
def _forward(
    start: int,
    stop: int,
    tapes: Array,
    partial: Array,
    plan: Array,
    room: int,
    norm: tuple[float, float],
    weights: Array,
    features: Array,
    counts: Array,
    pooled: Array,
) -> None:
    tape = rows(tapes)
    for item in range(start, stop):
        block, copy = divmod(item, len(weights))
        total = rows(pooled[copy, block])
        for i in range(pooled.shape[2]):
            total[i] = spread(0)
        for slot in range(int(counts[block, 0])):
            encode(plan, room, norm, shared(weights[copy]), rows(features[block, slot]), tape)
            pool(plan, room, tape, _share_of_mean(rows(counts)[block], slot), total)


@formula
def _backward(
    start: int,
    stop: int,
    tapes: Array,
    partial: Array,
    plan: Array,
    room: int,
    norm: tuple[float, float],
    weights: Array,
    features: Array,
    counts: Array,
    gradient: Array,
    found: Array,
) -> None:
    tape, back = rows(tapes[0]), rows(tapes[1])
    for item in range(start, stop):
        block, copy = divmod(item, len(weights))
        w, g = shared(weights[copy]), rows(gradient[copy, block])
        partial[:] = 0
        for slot in range(int(counts[block, 0])):
            x, share = rows(features[block, slot]), _share_of_mean(rows(counts)[block], slot)
            encode(plan, room, norm, w, x, tape)
            encode_back(plan, room, norm[0], w, sums(partial), x, tape, back, share, g)
        for i in range(len(partial)):
            total = 0.0
            for lane in range(PARTIAL_SUMS):
                total += partial[i, lane]
            found[copy, block, i] = total
