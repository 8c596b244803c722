"""The PM-MLP (Woodward et al. 2024, section 4)."""

from itertools import pairwise

from torch import Tensor, nn

from gyrotrack.geometry import InterManifoldAttention, ManifoldLinear, Space, TangentLayerNorm
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork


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


class PMMLP(TaggerNetwork):
    """Each particle goes alone through an M-MLP on each factor, and then through attention between factors."""

    def __init__(self, settings: Architecture, inputs: TaggerInputs, classes: int, copies: int = 1) -> None:
        super().__init__(settings, inputs, copies)
        pairs = zip(self.product, self.product.signature.dimensions, strict=True)
        self.branches = nn.ModuleList(Branch(space, self.features, d, settings) for space, d in pairs)
        self.attention = InterManifoldAttention(self.product) if len(self.branches) > 1 else None
        self.add_head(classes)

    def factors(self, clouds: PaddedJets) -> list[Tensor]:
        features = clouds.features.permute(1, 2, 0).contiguous().mT  # jets lie next to each other in memory
        vectors = [branch(features) for branch in self.branches]
        return self.attention.tangent(vectors) if self.attention is not None else vectors
