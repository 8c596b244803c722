"""The network for triggers: a few layers on each particle, a weighted pooling on each factor, and a head.

Each factor weighs the particles by exp(a · features + b), so it can learn to weigh them by any power of their pT.
The jet's mass and prongs are sums of that kind, which plain layers would need many bits to imitate.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.geometry import Space, scales
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork
from gyrotrack.jets.trigger.fixed_point import (
    INTEGER_BITS,
    MAX_FRACTION_BITS,
    FixedArithmetic,
    FixedLinear,
    FloatArithmetic,
    NumberFormat,
    Wires,
)

MAX_LOG_WEIGHT = 1.386  # ln 4, where a particle's weight saturates
GATE_GAIN = 0.1  # so that all particles weigh about the same at first
MOMENT_FACTOR = 1 / 8  # keeps λ within the activations' range, and cancels in the midpoint
INVERSE_INTEGER_BITS = 4  # of 1 / height
KLEIN_MARGIN = 0.01  # rounding can put the midpoint beyond the rim; it is held this far inside, in κ‖u‖²


def at_ports(features: Tensor) -> Tensor:
    """Scaled features as the firmware is given them: cut down to its finest step, and saturated."""
    steps = 2.0**MAX_FRACTION_BITS
    limit = 2.0**INTEGER_BITS
    return ((features * steps).floor() / steps).clamp(-limit, limit - 1 / steps)


class FixedMLP(nn.Module):
    """Linear layers between these `widths`, each with a ReLU."""

    def __init__(self, copies: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(FixedLinear(copies, *sizes) for sizes in pairwise(widths))
        self.formats = nn.ModuleList(NumberFormat(copies, width) for width in widths[1:])

    def forward(self, arithmetic: Any, wires: Wires) -> Wires:
        for layer, number_format in zip(self.layers, self.formats, strict=True):
            wires = arithmetic.narrow(number_format, arithmetic.linear(layer, wires))
        return wires


class FixedPointNetwork(TaggerNetwork):
    """A subclass writes `circuit` once, in an arithmetic that trains, tags or builds firmware."""

    jets_in_cache = 128
    last_bit_operations: (
        Tensor  # of the last training step, with their gradient; counting anew would take as long again
    )

    def __init__(self, settings: Architecture, inputs: TaggerInputs, copies: int) -> None:
        super().__init__(settings, inputs, copies)
        self.particles = inputs.particles
        self.input_format = NumberFormat(copies, self.features, signed=True)

    def circuit(self, arithmetic: Any, features: Wires, filled: Any) -> Wires:
        """The logits, from the narrowed `features` and from `filled`, which is 1 in the slots with a particle."""
        raise NotImplementedError

    def _wires(self, jets: PaddedJets) -> tuple[Any, Wires, Tensor]:
        """The arguments of `circuit`. Outside training they are in float64, where no sum or product is rounded."""
        features = jets.features.permute(2, 1, 0).contiguous()[None]
        arithmetic = FloatArithmetic(self.particles)
        if self.settings.bit_operations:
            arithmetic = FixedArithmetic(self.particles)
            features = at_ports(features if self.training else features.double())
        filled = torch.arange(features.shape[2], device=features.device)[:, None] < jets.counts
        return arithmetic, arithmetic.narrow(self.input_format, Wires(features)), filled.to(features.dtype)

    def exact_logits(self, jets: PaddedJets) -> Tensor:
        """(copies, jets, classes): once in `eval` mode, every bit as the firmware gives it."""
        arithmetic, features, filled = self._wires(jets)
        logits = self.circuit(arithmetic, features, filled).values[:, :, 0].mT
        if self.training and self.settings.bit_operations:
            self.last_bit_operations = arithmetic.bit_operations
        return logits

    def forward(self, jets: PaddedJets) -> Tensor:
        return self.exact_logits(jets).float()

    def bit_operations(self) -> Tensor | None:
        if not self.settings.bit_operations:
            return None
        empty = torch.zeros(1, 1, self.features, device=self.device)
        arithmetic, features, filled = self._wires(PaddedJets(empty, empty[:, 0, 0]))
        self.circuit(arithmetic, features, filled)
        return arithmetic.bit_operations

    @property
    def device(self) -> torch.device:
        return self.input_format.fraction.device

    @property
    def size(self) -> int:
        """The numbers of bits are not counted."""
        return sum(
            weight.numel() for name, weight in self.weights(0).items() if not name.endswith("fraction")
        )


class GyroMidpoint(nn.Module):
    """The vector at the origin that leads to the weighted gyro-midpoint of a curved factor's particles.

    That point is ½ ⊗ u with u = Σ w λx / Σ w (λ − 1), as in `geometry.scales.midpoint_scale`. Here it is split into
    steps that each depend on a single number, and so fit a table. On a sphere, the tables saturate at the equator.
    """

    def __init__(self, space: Space, copies: int, dimension: int) -> None:
        super().__init__()
        self.space = space
        self.squared_length = NumberFormat(copies, 1)
        self.stretch = NumberFormat(copies, 1)
        self.height = NumberFormat(copies, 1)
        self.weighted_stretch = NumberFormat(copies, 1)
        self.total = NumberFormat(copies, dimension)
        self.total_height = NumberFormat(copies, 1)
        self.inverse = NumberFormat(copies, 1, integer_bits=INVERSE_INTEGER_BITS)
        self.ratio = NumberFormat(copies, dimension)
        self.squared_ratio = NumberFormat(copies, 1)
        self.scale = NumberFormat(copies, 1)

    def _stretch(self, squared_length: Tensor) -> Tensor:
        return MOMENT_FACTOR * scales.moment_scales(squared_length, self.space.curvature)[0]

    def _height(self, squared_length: Tensor) -> Tensor:
        return MOMENT_FACTOR * scales.moment_scales(squared_length, self.space.curvature)[1]

    def _scale(self, squared_ratio: Tensor) -> Tensor:
        return 0.5 * scales.log_scale((self.space.curvature * squared_ratio).clamp_min(KLEIN_MARGIN - 1))

    def forward(self, arithmetic: Any, vectors: Wires, weights: Wires) -> Wires:
        narrow, multiply, look_up = arithmetic.narrow, arithmetic.multiply, arithmetic.look_up
        squared_length = narrow(self.squared_length, arithmetic.squared_norm(vectors))
        stretch = look_up(self._stretch, self.stretch, squared_length)
        height = look_up(self._height, self.height, squared_length)
        weighted_stretch = narrow(self.weighted_stretch, multiply(stretch, weights))
        total = narrow(self.total, arithmetic.mean(multiply(vectors, weighted_stretch)))
        total_height = narrow(self.total_height, arithmetic.mean(multiply(height, weights)))
        ratio = narrow(self.ratio, multiply(total, look_up(_inverse, self.inverse, total_height)))
        squared_ratio = narrow(self.squared_ratio, arithmetic.squared_norm(ratio))
        return multiply(ratio, look_up(self._scale, self.scale, squared_ratio))


def _inverse(height: Tensor) -> Tensor:
    return 1 / height.clamp_min(2.0**-INVERSE_INTEGER_BITS)


def _weight(log_weight: Tensor) -> Tensor:
    return log_weight.clamp_max(MAX_LOG_WEIGHT).exp()


class TriggerFactor(nn.Module):
    """One factor's layers, and its pooling: a weighted sum if it is flat, and else the gyro-midpoint."""

    def __init__(self, space: Space, copies: int, features: int, dimension: int, layers: int) -> None:
        super().__init__()
        self.encoder = FixedMLP(copies, [features, *[dimension] * layers])
        self.gate = FixedLinear(copies, features, 1, GATE_GAIN)
        self.log_weight = NumberFormat(copies, 1, signed=True)
        self.weight_format = NumberFormat(copies, 1)
        self.midpoint = None if space.flat else GyroMidpoint(space, copies, dimension)

    def forward(self, arithmetic: Any, features: Wires, filled: Any) -> Wires:
        vectors = self.encoder(arithmetic, features)
        log_weights = arithmetic.narrow(self.log_weight, arithmetic.linear(self.gate, features))
        weights = arithmetic.mask(arithmetic.look_up(_weight, self.weight_format, log_weights), filled)
        if self.midpoint is not None:
            return self.midpoint(arithmetic, vectors, weights)
        return arithmetic.mean(arithmetic.multiply(vectors, weights))


class TriggerNetwork(FixedPointNetwork):
    """Its head has two hidden layers: they run once for each jet, and so cost little."""

    def __init__(self, settings: Architecture, inputs: TaggerInputs, classes: int, copies: int = 1) -> None:
        super().__init__(settings, inputs, copies)
        if settings.jet_geometry:
            raise GyrotrackError(
                "the trigger network has no space for the whole jet; set the jet geometry to none"
            )
        dimensions = self.product.signature.dimensions
        self.branches = nn.ModuleList(
            TriggerFactor(space, copies, self.features, dimension, settings.layers)
            for space, dimension in zip(self.product, dimensions, strict=True)
        )
        self.pooled_format = NumberFormat(copies, sum(dimensions))
        self.head = FixedMLP(copies, [sum(dimensions), settings.head_width, settings.head_width])
        self.output = FixedLinear(copies, settings.head_width, classes, gain=1)

    def _pooled(self, arithmetic: Any, features: Wires, filled: Any) -> Wires:
        pooled = arithmetic.join([branch(arithmetic, features, filled) for branch in self.branches])
        return arithmetic.narrow(self.pooled_format, pooled)

    def circuit(self, arithmetic: Any, features: Wires, filled: Any) -> Wires:
        pooled = self._pooled(arithmetic, features, filled)
        return arithmetic.linear(self.output, self.head(arithmetic, pooled))

    def factors(self, jets: PaddedJets) -> list[Tensor]:
        arithmetic, features, _ = self._wires(jets)
        branches: Any = self.branches
        return [
            branch.encoder(arithmetic, features).values.permute(0, 2, 3, 1).float() for branch in branches
        ]

    def pool_jets(self, jets: PaddedJets, factors: Sequence[Tensor]) -> Tensor:
        return self._pooled(*self._wires(jets)).values[:, :, 0].mT.float()
