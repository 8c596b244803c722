"""The PM-MLP (Woodward et al. 2024, section 4). `fused/mlp.py` is its faster twin."""

from itertools import pairwise

from torch import Tensor, nn

from gyrotrack.geometry import InterManifoldAttention, ManifoldLinear, Space, TangentLayerNorm
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork


class FactorMLP(nn.Module):
    """One factor's M-MLP and tangent LayerNorm: features (..., f) → vectors at its origin (..., d)."""

    def __init__(self, space: Space, features: int, dimension: int, settings: Architecture) -> None:
        super().__init__()
        self.space = space
        # The paper's widths: each hidden layer goes half of the remaining way to the factor's dimension.
        self.widths = [features, (features + dimension) // 2, (features + 3 * dimension) // 4, dimension]
        self.layers = [ManifoldLinear(space, inputs, outputs) for inputs, outputs in pairwise(self.widths)]
        self.first, self.second, self.third = self.layers
        self.norm = TangentLayerNorm(space, dimension, settings.centre_norm, settings.norm_epsilon)

    def forward(self, features: Tensor) -> Tensor:
        vectors = self.space.fold(features)
        vectors = self.first.tangent(vectors, relu=True)
        vectors = self.second.tangent(vectors, relu=True)
        vectors = self.third.tangent(vectors)
        return self.norm.tangent(vectors)


class PMMLP(TaggerNetwork):
    """Each particle goes alone through an M-MLP on each factor, and then through attention between factors."""

    jets_in_cache = 128

    def __init__(self, settings: Architecture, inputs: TaggerInputs, classes: int, copies: int = 1) -> None:
        super().__init__(settings, inputs, copies)
        self.branches = nn.ModuleList(
            FactorMLP(space, self.features, dimension, settings)
            for space, dimension in zip(self.product, self.product.signature.dimensions, strict=True)
        )
        self.attention = InterManifoldAttention(self.product) if len(self.branches) > 1 else None
        self.add_head(classes)

    def factors(self, jets: PaddedJets) -> list[Tensor]:
        # (slots, jets, f), with the jets next to each other in memory so that they fill the vector lanes.
        features = jets.features.permute(1, 2, 0).contiguous().mT
        vectors = [branch(features) for branch in self.branches]
        return vectors if self.attention is None else self.attention.tangent(vectors)
