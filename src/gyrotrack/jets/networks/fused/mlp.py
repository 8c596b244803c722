"""The PM-MLP's twin: fused loops up to each jet's mean, and the network's own head after it."""

from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.geometry import ManifoldLinear, Space
from gyrotrack.jets.networks.fused import cpu, encoder
from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.layers import BALL, FLAT, SAVED_SCALARS, SPHERE
from gyrotrack.jets.networks.fused.points import encode_particles
from gyrotrack.jets.networks.fused.runner import FusedRunner
from gyrotrack.jets.networks.mlp import PMMLP
from gyrotrack.kernels.launch import on_host


class FusedPMMLP(FusedRunner):
    """The loops read all weights from one flat array, which each call builds afresh from the `parameters`."""

    network: PMMLP

    def __init__(self, network: PMMLP) -> None:
        super().__init__(network)
        self.parameters: list[Tensor] = []
        dimensions = network.product.signature.dimensions
        plan = np.zeros((len(dimensions), encoder.PLAN_COLUMNS), np.int64)
        pooled_width = sum(dimensions)
        branches: Any = network.branches
        attention: Any = network.attention
        for factor, (row, branch) in enumerate(zip(plan, branches, strict=True)):
            row[encoder.KIND] = _kind(branch.space)
            row[encoder.WIDTHS : encoder.LAYERS_AT] = branch.widths
            row[encoder.LAYERS_AT : encoder.NORM_AT] = [self._add_layer(layer) for layer in branch.layers]
            row[encoder.NORM_AT] = self._add(branch.norm.gain, branch.norm.shift)
            row[encoder.CURVATURE_AT] = self._add(branch.space.curvature)
            if attention is not None:
                row[encoder.MAP_AT] = self._add_layer(attention.maps[factor])
                row[encoder.SCORE_AT] = self._add_layer(attention.scores[factor])
            row[encoder.POOLED_AT] = sum(dimensions[:factor])
            if network.pools_by_midpoint(branch.space):
                row[encoder.HEIGHT_AT] = pooled_width
                pooled_width += 1
        self.heights_at = plan[:, encoder.HEIGHT_AT].tolist()
        stage_rows = 2 * max(network.features, *dimensions) + SAVED_SCALARS
        self.layout = encoder.EncoderLayout(
            plan=torch.from_numpy(plan).to(network.device),
            centre_norm=network.settings.centre_norm,
            norm_epsilon=float(network.settings.norm_epsilon),
            widest_factor=max(dimensions),
            stage_rows=stage_rows,
            tape_rows=len(plan) * encoder.STAGES * stage_rows,
            pooled_width=pooled_width,
        )

    def _add(self, *parameters: Tensor) -> int:
        """Append to the flat weights, and return where these start among one copy's."""
        start = sum(parameter[0].numel() for parameter in self.parameters)
        self.parameters += parameters
        return start

    def _add_layer(self, layer: ManifoldLinear) -> int:
        return self._add(layer.weight, layer.bias.coordinates)

    def __call__(self, blocks: JetBlocks) -> Tensor:
        by_block = _PooledParticles.apply(self._weights(), self.layout, blocks)
        return self.network.classify(self._pooled(by_block, blocks))

    def embed(self, blocks: JetBlocks, starts: Tensor, particles: Tensor) -> Tensor:
        return self._pooled(encode_particles(self.layout, self._weights(), blocks, starts, particles), blocks)

    def _weights(self) -> Tensor:
        return torch.cat([parameter.flatten(1) for parameter in self.parameters], 1)

    def _pooled(self, by_block: Tensor, blocks: JetBlocks) -> Tensor:
        """The loops' means (copies, blocks, d, 64) → the jets' vectors (copies, jets, d)."""
        pooled = by_block.transpose(1, 2).flatten(2)[..., : len(blocks.order)].mT
        if any(self.heights_at):
            pooled = self._midpoints(pooled[:, None])[:, 0]
        return pooled

    def few_jets(self, blocks: JetBlocks) -> np.ndarray | None:
        """The head is done in NumPy here, and so only the flat one, on the CPU."""
        if self._arrays is None:
            return None
        layout, parameters, (hidden, hidden_bias, output, output_bias) = self._arrays
        weights = np.concatenate(parameters)
        pooled = cpu.pooled_block(layout, weights, blocks)
        units = pooled @ hidden.T + hidden_bias
        units = np.maximum(units, self.network.settings.head_leak * units)
        return units @ output.T + output_bias

    @cached_property
    def _arrays(self) -> tuple[encoder.EncoderLayout, list[np.ndarray], list[np.ndarray]] | None:
        """The layout, and views of the first copy's `parameters` and of its head's."""
        network: Any = self.network
        if network.settings.jet_geometry or network.device.type != "cpu":
            return None
        hidden, output = network.hidden, network.output
        head = hidden.weight, hidden.bias.coordinates, output.weight, output.bias.coordinates
        flat = [parameter.detach().numpy()[0].ravel() for parameter in self.parameters]
        return on_host(self.layout), flat, [parameter.detach().numpy()[0, 0] for parameter in head]

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a view would no longer follow its parameter."""
        return {name: value for name, value in vars(self).items() if name != "_arrays"}

    def _midpoints(self, means: Tensor) -> Tensor:
        """From the means of `Space.moments`, where a factor has those, to its gyro-midpoint."""
        product = self.network.product
        vectors = product.split(means[..., : sum(product.signature.dimensions)])
        pooled = [
            space.midpoint(vector, means[..., height_at, None]) if height_at else vector
            for space, vector, height_at in zip(product, vectors, self.heights_at, strict=True)
        ]
        return torch.cat(pooled, -1)


def _kind(space: Space) -> int:
    if space.flat:
        return FLAT
    return SPHERE if space.spherical else BALL


class _PooledParticles(torch.autograd.Function):
    """Keeps no activations: making each particle's again is cheaper than storing them."""

    @staticmethod
    def forward(context: Any, weights: Tensor, layout: encoder.EncoderLayout, blocks: JetBlocks) -> Tensor:
        context.loops = import_module("gyrotrack.jets.networks.fused.gpu") if weights.is_cuda else cpu
        context.inputs = layout, weights.detach(), blocks
        return context.loops.pooled(*context.inputs)

    @staticmethod
    def backward(context: Any, d_pooled: Tensor) -> tuple[Tensor, None, None]:
        return context.loops.weight_gradient(*context.inputs, d_pooled.contiguous()), None, None
