"""What every tagger's network has: particles in a product space, pooling, and a head."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings
from gyrotrack.geometry import ManifoldLinear, Product, Prototypes, Space
from gyrotrack.jets.features import PaddedJets, TaggerInputs

Positive = Annotated[float, msgspec.Meta(gt=0)]
Size = Annotated[int, msgspec.Meta(ge=1, le=4096)]
JET_GAIN = 0.5  # of the layer into the jet-level space, so that jets start well inside a ball's rim


class Architecture(Settings, frozen=True):
    """`presets/jets/default.toml` explains each setting."""

    network: Literal["mlp", "transformer"] = "mlp"
    geometry: str = "H16"
    jet_geometry: str = ""
    learn_curvature: bool = True
    centre_norm: bool = False
    norm_epsilon: Positive = 1.0
    head_width: Size = 16
    head_leak: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1
    layers: Annotated[int, msgspec.Meta(ge=1, le=64)] = 2
    keys: Size = 24
    pair_width: Size = 4

    @property
    def name(self) -> str:
        """The particles' geometry, then the jet's if there is one, as in `H4xH4-H8`."""
        return "-".join(filter(None, (self.geometry, self.jet_geometry)))


class TaggerNetwork(nn.Module):
    """Independent copies of a model. Every parameter has the leading dimensions (copies, 1).

    A subclass gives `factors`, and calls `add_head` last.
    """

    def __init__(self, settings: Architecture, inputs: TaggerInputs, copies: int) -> None:
        super().__init__()
        self.settings, self.features, self.copies = settings, len(inputs.features), copies
        self.product = Product(settings.geometry, settings.learn_curvature, (copies, 1))

    def dense(self, inputs: int, outputs: int, gain: float = 1) -> ManifoldLinear:
        """A flat layer for each copy."""
        return ManifoldLinear(Space(0, False, (self.copies, 1)), inputs, outputs, gain)

    def add_head(self, classes: int) -> None:
        settings, width = self.settings, max(self.settings.head_width, classes)
        self.hidden = self.dense(sum(self.product.signature.dimensions), width)
        if settings.jet_geometry:
            self.jet_product = Product(settings.jet_geometry, settings.learn_curvature, (self.copies, 1))
            factors = zip(self.jet_product, self.jet_product.signature.dimensions, strict=True)
            self.jet_maps = nn.ModuleList(self.dense(width, d, JET_GAIN) for _, d in factors)
        self.output = (
            Prototypes(self.jet_product, classes) if settings.jet_geometry else self.dense(width, classes)
        )

    @property
    def spaces(self) -> list[Space]:
        """The particles' factors, then the jet's."""
        return [*self.product, *(self.jet_product if self.settings.jet_geometry else ())]

    @property
    def size(self) -> int:
        """The number of one copy's parameters."""
        return sum(weight.numel() for weight in self.weights(0).values())

    def weights(self, copy: int) -> dict[str, Tensor]:
        """One copy's parameters, without the leading dimensions."""
        return {name: value.detach()[copy, 0] for name, value in self.named_parameters()}

    def assign(self, weights: dict[str, Tensor], copy: int = 0) -> None:
        own = self.weights(copy)
        if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in own.items()}:
            raise GyrotrackError(
                f"the weights do not fit this {self.settings.network} on {self.settings.name}"
            )
        for name, value in own.items():
            value.copy_(weights[name])

    def factors(self, clouds: PaddedJets) -> list[Tensor]:
        """Each particle's vector at the origin of each factor: (copies, slots, jets, dᵢ)."""
        raise NotImplementedError

    def by_midpoint(self, space: Space) -> bool:
        """Whether this factor's particles are pooled by gyro-midpoint. In flat space that is the mean."""
        return bool(self.settings.jet_geometry) and not space.flat

    def pool(self, factors: Sequence[Tensor], counts: Tensor) -> Tensor:
        """The vector at the origin for each jet's particles, (copies, jets, d). Empty slots take no part."""
        filled = torch.arange(factors[0].shape[1], device=counts.device)[:, None] < counts
        weight = (filled / counts.clamp_min(1).to(factors[0].dtype))[..., None]

        def mean(v: Tensor) -> Tensor:
            return (v * weight).mT.sum(1, keepdim=True).mT

        pooled = [
            space.midpoint(*map(mean, space.moments(v))) if self.by_midpoint(space) else mean(v)
            for space, v in zip(self.product, factors, strict=True)
        ]
        return torch.cat(pooled, -1)[:, 0]

    def place(self, pooled: Tensor) -> Tensor:
        """Each jet's vector at the origin of the jet-level space, or `pooled` where there is none."""
        return torch.cat(self._jet_factors(pooled), -1)[:, 0] if self.settings.jet_geometry else pooled

    def _hidden(self, pooled: Tensor) -> Tensor:
        return nn.functional.leaky_relu(self.hidden(pooled[:, None]), self.settings.head_leak)

    def _jet_factors(self, pooled: Tensor) -> list[Tensor]:
        hidden = self._hidden(pooled)
        return [layer(hidden) for layer in self.jet_maps]

    def classify(self, pooled: Tensor) -> Tensor:
        """Jets' vectors (copies, jets, d) → logits (copies, jets, classes)."""
        if not self.settings.jet_geometry:
            return self.output(self._hidden(pooled))[:, 0]
        factors = zip(self.jet_product, self._jet_factors(pooled), strict=True)
        return self.output(torch.cat([space.exp0(v) for space, v in factors], -1))[:, 0]

    def forward(self, clouds: PaddedJets) -> Tensor:
        """Logits (copies, jets, classes)."""
        return self.classify(self.pool(self.factors(clouds), clouds.counts))
