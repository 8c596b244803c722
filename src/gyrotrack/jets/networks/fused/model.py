"""Networks run through the fused loops, with gradients."""

from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused import cpu, encoder
from gyrotrack.jets.networks.fused.attention import fused_attention
from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.layers import BALL, FLAT, KEPT_SCALARS, SPHERE
from gyrotrack.jets.networks.mlp import PMMLP
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.networks.transformer import PMTransformer


def fuse(model: TaggerNetwork) -> "FusedPMMLP | FusedTransformer":
    """`model` as a function from blocks to logits (copies, jets, classes), with the jets in `blocks.order`."""
    if isinstance(model, PMTransformer):
        return FusedTransformer(model)
    assert isinstance(model, PMMLP)
    return FusedPMMLP(model)


class FusedTransformer:
    """Computes what `model` does, with its attention in fused loops. For the CPU."""

    def __init__(self, model: PMTransformer) -> None:
        self.model = model

    def factors(self, clouds: PaddedJets) -> list[Tensor]:
        return self.model.factors(clouds, fused_attention)

    def __call__(self, blocks: JetBlocks) -> Tensor:
        pooled = [torch.empty(self.model.copies, 0, sum(self.model.product.signature.dimensions))]
        pooled += [self.model.pool(self.factors(clouds), clouds.counts) for clouds in blocks.pieces()]
        return self.model.classify(torch.cat(pooled, 1)[:, : len(blocks.order)])


class FusedPMMLP:
    """Computes what `model` does, in float32 and on its device. Each call reads its parameters afresh."""

    def __init__(self, model: PMMLP) -> None:
        self.model, self.factors = model, model.factors
        self.parts: list[Tensor] = []
        dimensions, attention = model.product.signature.dimensions, model.attention
        plan = np.zeros((len(dimensions), encoder.COLUMNS), np.int64)
        branches: list[Any] = list(model.branches)
        for f, (row, branch) in enumerate(zip(plan, branches, strict=True)):
            row[encoder.KIND] = FLAT if branch.space.flat else SPHERE if branch.space.spherical else BALL
            row[encoder.POOLED_AT] = sum(dimensions[:f])
            row[encoder.WIDTHS : encoder.LAYERS_AT] = branch.widths
            row[encoder.LAYERS_AT : encoder.NORM_AT] = list(map(self._add_layer, branch.layers))
            row[encoder.NORM_AT] = self._add(branch.norm.gain, branch.norm.shift)
            row[encoder.CURVATURE_AT] = self._add(branch.space.curvature)
            if attention is not None:
                row[encoder.MAP_AT] = self._add_layer(attention.maps[f])
                row[encoder.SCORE_AT] = self._add_layer(attention.scores[f])
        heights = [f for f, space in enumerate(model.product) if model.by_midpoint(space)]
        plan[heights, encoder.HEIGHT_AT] = sum(dimensions) + np.arange(len(heights))
        self.heights, width = plan[:, encoder.HEIGHT_AT].tolist(), sum(dimensions) + len(heights)
        room = 2 * max(model.features, *dimensions) + KEPT_SCALARS
        norm = float(model.settings.centre_norm), float(model.settings.norm_epsilon)
        rows, device = len(plan) * encoder.STAGES * room, self.parts[0].device
        self.layout = encoder.Layout(torch.from_numpy(plan).to(device), room, norm, rows, width)

    def _add(self, *parameters: Tensor) -> int:
        """Append to one copy's flat weights, and return the offset."""
        offset = sum(part[0].numel() for part in self.parts)
        self.parts += parameters
        return offset

    def _add_layer(self, layer: Any) -> int:
        return self._add(layer.weight, layer.bias.coordinates)

    def __call__(self, blocks: JetBlocks) -> Tensor:
        weights = torch.cat([part.flatten(1) for part in self.parts], 1)
        pooled = _Pooled.apply(weights, self.layout, blocks)  # (copies, blocks, d, 64)
        pooled = pooled.transpose(1, 2).flatten(2)[..., : len(blocks.order)].mT
        if any(self.heights):
            pooled = self._midpoints(pooled[:, None])[:, 0]
        return self.model.classify(pooled)

    def _midpoints(self, sums: Tensor) -> Tensor:
        product = self.model.product
        factors = zip(
            product, product.split(sums[..., : sum(product.signature.dimensions)]), self.heights, strict=True
        )
        return torch.cat(
            [space.midpoint(v, sums[..., at, None]) if at else v for space, v, at in factors], -1
        )


class _Pooled(torch.autograd.Function):
    """Keeps no activations: making each particle's again is cheaper than storing them."""

    @staticmethod
    def forward(context: Any, weights: Tensor, layout: encoder.Layout, blocks: JetBlocks) -> Tensor:
        context.loops = import_module("gyrotrack.jets.networks.fused.gpu") if weights.is_cuda else cpu
        context.saved = layout, weights.detach(), blocks
        return context.loops.pooled(*context.saved)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.loops.weight_gradient(*context.saved, gradient.contiguous()), None, None
