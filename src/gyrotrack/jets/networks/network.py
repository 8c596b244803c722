"""What every tagger's network has: particles in a product space, pooling, and a head.

    features → `factors` → a vector for each particle → `pool` → one for the jet → `classify` → logits

Points pass between these steps as the vectors at the origin that lead to them, which are ordinary tensors.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings
from gyrotrack.geometry import ManifoldLinear, Product, Prototypes, Space
from gyrotrack.jets.features import PaddedJets, TaggerInputs

Size = Annotated[int, msgspec.Meta(ge=1, le=4096)]
# √−κ ‖v‖ that `avoid_rim` lets a vector approach: a point at 0.987 of the ball's radius. The clamp is at 3.1.
RIM_LIMIT = 2.5
JET_GAIN = 0.5  # of the layer into the jet-level space, so that jets start well inside a ball's rim


class Architecture(Settings, frozen=True):
    """`presets/jets/default.toml` explains each setting."""

    network: str = "mlp"
    geometry: str = "H16"
    jet_geometry: str = ""
    learn_curvature: bool = True
    centre_norm: bool = False
    norm_epsilon: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    head_width: Size = 16
    head_leak: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1
    layers: Annotated[int, msgspec.Meta(ge=1, le=64)] = 2
    keys: Size = 24
    pair_width: Size = 4
    avoid_rim: bool = False
    bit_operations: Annotated[int, msgspec.Meta(ge=0)] = 0

    @property
    def name(self) -> str:
        """The particles' geometry, then the jet's if there is one, as in `H4xH4-H8`."""
        return f"{self.geometry}-{self.jet_geometry}" if self.jet_geometry else self.geometry


def off_rim(space: Space, vectors: Tensor, axis: int = -1) -> Tensor:
    """`vectors` (copies, ·, ·, ·), shortened smoothly so that none leads to the clamp at a ball's rim.

    On the clamp a point's distance from the origin says nothing, and has no gradient.
    """
    if space.flat:
        return vectors
    squared_depth = (-space.curvature).clamp_min(0) * (vectors * vectors).sum(axis, keepdim=True)
    return vectors * (1 + squared_depth / RIM_LIMIT**2).rsqrt()


class TaggerNetwork(nn.Module):
    """Independent copies of a model, one for each seed, which train side by side as one.

    A subclass makes its layers, calls `add_head` last, and defines `factors`. Every parameter has the leading
    dimensions (copies, 1), as those of `dense` and of layers on the spaces of `product` do. Attributes' names
    are the weights' names in model folders.
    """

    # How many jets' activations fit the processor's cache; an export takes so many at once.
    jets_in_cache = 32

    def __init__(self, settings: Architecture, inputs: TaggerInputs, copies: int) -> None:
        super().__init__()
        self.settings = settings
        self.features = len(inputs.features)
        self.copies = copies
        self.product = Product(settings.geometry, settings.learn_curvature, (copies, 1))

    def dense(self, inputs: int, outputs: int, gain: float = 1) -> ManifoldLinear:
        """An ordinary linear layer for each copy: (slots, jets, inputs) → (copies, slots, jets, outputs)."""
        return ManifoldLinear(Space(0, learnable=False, stack=(self.copies, 1)), inputs, outputs, gain)

    def add_head(self, classes: int) -> None:
        """A hidden layer, and then either a linear one or the classes' points in the jet-level space."""
        settings = self.settings
        width = max(settings.head_width, classes)
        self.hidden = self.dense(sum(self.product.signature.dimensions), width)
        self.output: nn.Module
        if settings.jet_geometry:
            self.jet_product = Product(settings.jet_geometry, settings.learn_curvature, (self.copies, 1))
            self.jet_maps = nn.ModuleList(
                self.dense(width, dimension, JET_GAIN) for dimension in self.jet_product.signature.dimensions
            )
            self.output = Prototypes(self.jet_product, classes)
        else:
            self.output = self.dense(width, classes)

    @property
    def device(self) -> torch.device:
        return self.hidden.weight.device

    @property
    def spaces(self) -> list[Space]:
        """The particles' factors, then the jet's."""
        return [*self.product, *self.jet_product] if self.settings.jet_geometry else list(self.product)

    @property
    def size(self) -> int:
        """The number of one copy's parameters."""
        return sum(weight.numel() for weight in self.weights(0).values())

    def bit_operations(self) -> Tensor | None:
        """(copies,): what a fixed-point network would cost in firmware. Others give None."""
        return None

    def weights(self, copy: int) -> dict[str, Tensor]:
        """Views of one copy's parameters, without the leading dimensions."""
        return {name: value.detach()[copy, 0] for name, value in self.named_parameters()}

    def assign(self, weights: dict[str, Tensor], copy: int = 0) -> None:
        """Set one copy's parameters, from what `weights` gave."""
        own = self.weights(copy)
        if own.keys() != weights.keys() or any(own[name].shape != weights[name].shape for name in own):
            raise GyrotrackError(
                f"the weights do not fit this {self.settings.network} on {self.settings.name}"
            )
        for name, value in own.items():
            value.copy_(weights[name])

    def factors(self, jets: PaddedJets) -> list[Tensor]:
        """For each factor of `product`, each particle's vector at its origin: (copies, slots, jets, dᵢ)."""
        raise NotImplementedError

    def pools_by_midpoint(self, space: Space) -> bool:
        """Whether this factor's particles are pooled by gyro-midpoint. In flat space that is the mean."""
        return bool(self.settings.jet_geometry) and not space.flat

    def pool(self, factors: Sequence[Tensor], counts: Tensor) -> Tensor:
        """The vector at the origin for each jet's particles, (copies, jets, d). Empty slots take no part."""
        filled = torch.arange(factors[0].shape[1], device=counts.device)[:, None] < counts
        weight = (filled / counts.clamp_min(1).to(factors[0].dtype))[..., None]

        def mean(values: Tensor) -> Tensor:
            return (values * weight).mT.sum(1, keepdim=True).mT  # transposed, so that jets stay adjacent

        pooled = []
        for space, vectors in zip(self.product, factors, strict=True):
            if self.pools_by_midpoint(space):
                moment, height = space.moments(vectors)
                pooled.append(space.midpoint(mean(moment), mean(height)))
            else:
                pooled.append(mean(vectors))
        return torch.cat(pooled, -1)[:, 0]

    def pool_jets(self, jets: PaddedJets, factors: Sequence[Tensor]) -> Tensor:
        """`pool`, for a network that may need the `jets` beside their `factors`."""
        return self.pool(factors, jets.counts)

    def place(self, pooled: Tensor) -> Tensor:
        """Each jet's vector at the origin of the jet-level space, or `pooled` where there is none."""
        return torch.cat(self._jet_factors(pooled), -1)[:, 0] if self.settings.jet_geometry else pooled

    def _hidden(self, pooled: Tensor) -> Tensor:
        return nn.functional.leaky_relu(self.hidden(pooled[:, None]), self.settings.head_leak)

    def _jet_factors(self, pooled: Tensor) -> list[Tensor]:
        hidden = self._hidden(pooled)
        factors = [layer(hidden) for layer in self.jet_maps]
        return list(map(off_rim, self.jet_product, factors)) if self.settings.avoid_rim else factors

    def classify(self, pooled: Tensor) -> Tensor:
        """Jets' vectors (copies, jets, d) → logits (copies, jets, classes)."""
        if not self.settings.jet_geometry:
            return self.output(self._hidden(pooled))[:, 0]
        factors = zip(self.jet_product, self._jet_factors(pooled), strict=True)
        points = torch.cat([space.exp0(vectors) for space, vectors in factors], -1)
        return self.output(points)[:, 0]

    def forward(self, jets: PaddedJets) -> Tensor:
        """Logits (copies, jets, classes)."""
        return self.classify(self.pool(self.factors(jets), jets.counts))
