"""The layers of Woodward et al. 2024, section 3.

Calling a layer maps points to points. Its `tangent` method is the same map between vectors at the origin,
log₀ ∘ layer ∘ exp₀, which lets a chain of layers skip the round trips between them.
"""

import torch
from torch import Tensor, nn

from gyrotrack.geometry import scales
from gyrotrack.geometry.spaces import Points, Product, Space, vector_shape
from gyrotrack.geometry.stereographic import dot

HE_GAIN = 6**0.5  # keeps the variance through a ReLU (He et al. 2015)
PROTOTYPE_RANGE = 0.3  # the classes' points start within this of the origin, well inside a ball's rim


class ManifoldLinear(nn.Module):
    """W ⊗ x ⊕ b (the paper's equation 6): points (..., inputs) → points (..., outputs).

    Parameters
    ----------
    space
        Where the points and the bias lie.
    inputs, outputs
        The dimensions.
    gain
        The weights start uniform within ±gain / √inputs.

    Example
    -------
    >>> space = Space(-1.0)
    >>> points = ManifoldLinear(space, 10, 4)(space.exp0(0.1 * torch.randn(32, 10)))
    """

    def __init__(self, space: Space, inputs: int, outputs: int, gain: float = HE_GAIN) -> None:
        super().__init__()
        self.space = space
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(*space.stack, outputs, inputs).uniform_(-1, 1) * gain * bound)
        self.bias = Points(space, torch.empty(vector_shape(space.stack, outputs)).uniform_(-bound, bound))

    def _place(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """The output points, and their κ‖·‖²."""
        # Stacks keep the points along the fastest axis, so that a few features do not waste vector lanes.
        z = (self.weight @ v.mT).mT if self.space.stack else v @ self.weight.mT
        b = self.bias.coordinates
        k = self.space.curvature
        if self.space.flat:
            return z + b, k  # which is 0
        alpha, beta, t = scales.affine_scales(dot(z, z), dot(z, b), dot(b, b), k)
        return alpha * z + beta * b, t

    def forward(self, x: Tensor) -> Tensor:
        return self._place(self.space.log0(x))[0]

    def tangent(self, v: Tensor, relu: bool = False) -> Tensor:
        """With `relu`, a `ManifoldReLU` follows."""
        y, t = self._place(v)
        if relu:
            return _relu_log(y, t, self.space)
        return y if self.space.flat else y * scales.log_scale(t)


class ManifoldReLU(nn.Module):
    """ReLU on a ball's coordinates, or in a sphere's tangent space, as in the paper's code.

    Parameters
    ----------
    space
        Where the points lie.

    Example
    -------
    >>> ManifoldReLU(Space(-1.0))(torch.tensor([0.5, -0.5]))
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space

    def forward(self, x: Tensor) -> Tensor:
        return self.space.exp0(_relu_log(x, self.space.curvature * dot(x, x), self.space))


def _relu_log(x: Tensor, t: Tensor, space: Space) -> Tensor:
    """log₀ of the ReLU of the points `x`, whose κ‖x‖² is `t`."""
    cut = x.relu()
    if space.flat:
        return cut
    if not space.spherical:
        t = space.curvature * dot(cut, cut)
    return cut * scales.log_scale(t)


class TangentLayerNorm(nn.Module):
    """LayerNorm in the tangent space at the origin: (..., d) → (..., d).

    Over one or two dimensions the usual form leaves little more than a sign. Without `centre`, and with an
    `epsilon` near 1, it only limits the length of long vectors.

    Parameters
    ----------
    space, dimension
        Where the points lie.
    centre
        Whether to subtract the mean of a vector's components.
    epsilon
        What is added to their variance.

    Example
    -------
    >>> points = TangentLayerNorm(Space(-1.0), 4)(0.1 * torch.randn(32, 4))
    """

    def __init__(self, space: Space, dimension: int, centre: bool = True, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.space = space
        self.centre = centre
        self.epsilon = epsilon
        self.gain = nn.Parameter(torch.ones(vector_shape(space.stack, dimension)))
        self.shift = nn.Parameter(torch.zeros(vector_shape(space.stack, dimension)))

    def forward(self, x: Tensor) -> Tensor:
        return self.space.exp0(self.tangent(self.space.log0(x)))

    def tangent(self, v: Tensor) -> Tensor:
        if self.centre:
            v = v - v.mean(-1, keepdim=True)
        v = v * ((v * v).mean(-1, keepdim=True) + self.epsilon).rsqrt()
        return self.space.fold(v * self.gain + self.shift)


class InterManifoldAttention(nn.Module):
    """Scales each factor of a point by its share of a softmax over the factors: (..., d) → (..., d).

    After Sun et al. 2022. The factors are compared in tangent spaces as wide as the widest of them.

    Parameters
    ----------
    product
        Where the points lie.

    Example
    -------
    >>> product = Product("H4xS2")
    >>> points = InterManifoldAttention(product)(product.exp0(0.3 * torch.randn(32, 6)))
    """

    def __init__(self, product: Product) -> None:
        super().__init__()
        self.product = product
        dimensions = product.signature.dimensions
        width = max(dimensions)
        self.maps = nn.ModuleList(
            ManifoldLinear(space, d, width) for space, d in zip(product, dimensions, strict=True)
        )
        self.scores = nn.ModuleList(
            ManifoldLinear(Space(0, learnable=False, stack=space.stack), width, 1, gain=1)
            for space in product
        )

    def forward(self, x: Tensor) -> Tensor:
        vectors = self.product.split(self.product.log0(x))
        return self.product.exp0(torch.cat(self.tangent(vectors), -1))

    def tangent(self, vectors: list[Tensor]) -> list[Tensor]:
        """One (..., dᵢ) for each factor, in and out."""
        maps: list[ManifoldLinear] = list(self.maps)  # type: ignore[arg-type]
        mapped = [layer.tangent(v) for layer, v in zip(maps, vectors, strict=True)]
        mean = sum(mapped[1:], mapped[0]) / len(mapped)
        scores = [score(u - mean) for score, u in zip(self.scores, mapped, strict=True)]
        return [share * v for share, v in zip(torch.stack(scores).softmax(0), vectors, strict=True)]


class Prototypes(nn.Module):
    """A classifier on a product: points (..., n, d) → logits (..., n, classes).

    Each class owns a point, and its logit is a bias less the squared distance to it. In flat space that is a
    linear classifier.

    Parameters
    ----------
    product
        Where the points lie.
    classes
        How many.

    Example
    -------
    >>> product = Product("H4xR2")
    >>> logits = Prototypes(product, 3)(product.exp0(0.3 * torch.randn(32, 6)))
    """

    def __init__(self, product: Product, classes: int) -> None:
        super().__init__()
        self.product = product
        spaces = list(product)
        self.points = nn.ModuleList(
            Points(
                space,
                torch.empty(*space.stack, classes, d).uniform_(-PROTOTYPE_RANGE, PROTOTYPE_RANGE) / d**0.5,
            )
            for space, d in zip(spaces, product.signature.dimensions, strict=True)
        )
        self.bias = nn.Parameter(torch.zeros(vector_shape(spaces[0].stack, classes)))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.bias
        owned: list[Points] = list(self.points)  # type: ignore[arg-type]
        for part, points in zip(self.product.split(x), owned, strict=True):
            centres = points.coordinates
            k = points.space.curvature
            xx = dot(part, part)
            cc = dot(centres, centres).mT
            gap = (xx + cc - 2 * part @ centres.mT).clamp_min(0)
            distance = 4 * gap if points.space.flat else scales.squared_distance(gap, k * xx, k * cc, k)
            logits = logits - distance
        return logits
