"""The PM-MLP (Woodward et al. 2024, section 4), as any number of independent copies in one module."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings
from gyrotrack.geometry import InterManifoldAttention, ManifoldLinear, Product, Space, TangentLayerNorm
from gyrotrack.jets.features import Clouds

Positive = Annotated[float, msgspec.Meta(gt=0)]


class Architecture(Settings, frozen=True):
    """`presets/jets/default.toml` explains each setting."""

    geometry: str = "H16"
    learn_curvature: bool = True
    centre_norm: bool = False
    norm_epsilon: Positive = 1.0
    head_width: Annotated[int, msgspec.Meta(ge=1)] = 16
    head_leak: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1


class Branch(nn.Module):
    """One factor's M-MLP and tangent LayerNorm: features (..., f) → vectors at its origin (..., d)."""

    def __init__(self, space: Space, features: int, dimension: int, settings: Architecture) -> None:
        super().__init__()
        self.space = space
        self.widths = [features, (features + dimension) // 2, (features + 3 * dimension) // 4, dimension]
        self.layers = [ManifoldLinear(space, m, n) for m, n in pairwise(self.widths)]
        self.first, self.second, self.third = self.layers
        self.norm = TangentLayerNorm(space, dimension, settings.centre_norm, settings.norm_epsilon)

    def forward(self, features: Tensor) -> Tensor:
        v = self.first.tangent(self.space.fold(features), relu=True)
        return self.norm.tangent(self.third.tangent(self.second.tangent(v, relu=True)))


class PMMLP(nn.Module):
    """Every parameter has the leading dimensions (copies, 1); the second broadcasts over slots."""

    def __init__(self, settings: Architecture, features: int, classes: int, copies: int = 1) -> None:
        super().__init__()
        self.settings, self.sizes, stack = settings, (features, classes), (copies, 1)
        self.product = Product(settings.geometry, settings.learn_curvature, stack)
        dimensions = self.product.signature.dimensions
        pairs = zip(self.product, dimensions, strict=True)
        self.branches = nn.ModuleList(Branch(space, features, d, settings) for space, d in pairs)
        self.attention = InterManifoldAttention(self.product) if len(dimensions) > 1 else None
        flat, width = Space(0, False, stack), max(settings.head_width, classes)
        self.hidden = ManifoldLinear(flat, sum(dimensions), width, gain=1)
        self.output = ManifoldLinear(flat, width, classes, gain=1)

    @classmethod
    def seeded(cls, settings: Architecture, features: int, classes: int, seeds: Sequence[int]) -> "PMMLP":
        """A copy for each seed, whose weights depend on it alone. Torch's generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            stacked = cls(settings, features, classes, len(seeds))
            for copy, seed in enumerate(seeds):
                torch.default_generator.manual_seed(seed)
                stacked.assign(cls(settings, features, classes).weights(0), copy)
        return stacked

    def weights(self, copy: int) -> dict[str, Tensor]:
        """One copy's parameters, without the leading dimensions."""
        return {name: value.detach()[copy, 0] for name, value in self.named_parameters()}

    def assign(self, weights: dict[str, Tensor], copy: int = 0) -> None:
        own = self.weights(copy)
        if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in own.items()}:
            raise GyrotrackError(f"the weights do not fit a PM-MLP on {self.settings.geometry}")
        for name, value in own.items():
            value.copy_(weights[name])

    def embed(self, features: Tensor) -> Tensor:
        """Features (slots, jets, f) → each particle's vector at the origin, (copies, slots, jets, d)."""
        return torch.cat(self._factors(features), -1)

    def _factors(self, features: Tensor) -> list[Tensor]:
        vectors = [branch(features) for branch in self.branches]
        return self.attention.tangent(vectors) if self.attention is not None else vectors

    def classify(self, pooled: Tensor) -> Tensor:
        """Jets' vectors (copies, jets, d) → logits (copies, jets, classes)."""
        hidden = nn.functional.leaky_relu(self.hidden(pooled[:, None]), self.settings.head_leak)
        return self.output(hidden)[:, 0]

    def forward(self, clouds: Clouds) -> Tensor:
        """Logits (copies, jets, classes). Empty slots take no part in the mean."""
        features = (
            clouds.features.permute(1, 2, 0).contiguous().mT
        )  # (slots, jets, f), with jets adjacent in memory
        filled = torch.arange(features.shape[0], device=features.device)[:, None] < clouds.counts
        weight = (filled / clouds.counts.clamp_min(1).to(features.dtype))[..., None]
        return self.classify(torch.cat([(v * weight).sum(1) for v in self._factors(features)], -1))
