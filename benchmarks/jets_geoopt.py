"""The PM-MLP written on geoopt, point by point as the paper states it: the peer for speed and for values."""

import geoopt
import torch
from torch import nn


def _manifold(space, copy):
    if space.flat:
        return None
    k = space.curvature[copy].detach().squeeze().clone()
    if space.spherical:
        return geoopt.SphereProjectionExact(k, learnable=True)
    return geoopt.PoincareBallExact(-k, learnable=True)


def _own(parameter, copy):
    """A matrix or a vector of one copy of a stacked parameter."""
    return nn.Parameter(parameter[copy, 0].detach().clone())


def _exp(manifold, v):
    return manifold.expmap0(v) if manifold else v


def _log(manifold, x):
    return manifold.logmap0(x) if manifold else x


class Linear(nn.Module):
    def __init__(self, manifold, layer, copy):
        super().__init__()
        self.manifold, self.weight = manifold, _own(layer.weight, copy)
        bias = _own(layer.bias.coordinates, copy)[0].detach()
        self.bias = geoopt.ManifoldParameter(bias, manifold=manifold) if manifold else nn.Parameter(bias)

    def forward(self, x):
        if not self.manifold:
            return nn.functional.linear(x, self.weight, self.bias)
        return self.manifold.mobius_add(self.manifold.mobius_matvec(self.weight, x), self.bias)


class Factor(nn.Module):
    def __init__(self, branch, copy):
        super().__init__()
        self.manifold, self.spherical = _manifold(branch.space, copy), branch.space.spherical
        self.layers = nn.ModuleList(Linear(self.manifold, layer, copy) for layer in branch.layers)
        self.gain, self.shift = _own(branch.norm.gain, copy), _own(branch.norm.shift, copy)
        self.centre, self.epsilon = branch.norm.centre, branch.norm.epsilon

    def forward(self, features):
        manifold, x = self.manifold, _exp(self.manifold, features)
        for layer in self.layers[:-1]:
            x = _exp(manifold, _log(manifold, layer(x)).relu()) if self.spherical else layer(x).relu()
        v = _log(manifold, self.layers[-1](x))
        if self.centre:
            v = nn.functional.layer_norm(v, v.shape[-1:], self.gain[0], self.shift[0], self.epsilon)
        else:
            v = nn.functional.rms_norm(v, v.shape[-1:], self.gain[0], self.epsilon) + self.shift
        return _exp(manifold, v)


class GeooptPMMLP(nn.Module):
    """One copy of a gyrotrack `PMMLP`, with its weights. Features (jets, particles, f) → logits; no mask."""

    def __init__(self, model, copy=0):
        super().__init__()
        self.factors = nn.ModuleList(Factor(branch, copy) for branch in model.branches)
        self.maps, self.scores = nn.ModuleList(), nn.ModuleList()
        for i, factor in enumerate(self.factors if model.attention else ()):
            self.maps.append(Linear(factor.manifold, model.attention.maps[i], copy))
            self.scores.append(Linear(None, model.attention.scores[i], copy))
        layers = (
            Linear(None, model.hidden, copy),
            nn.LeakyReLU(model.settings.head_leak),
            Linear(None, model.output, copy),
        )
        self.head = nn.Sequential(*layers)

    def forward(self, features):
        manifolds, points = [f.manifold for f in self.factors], [f(features) for f in self.factors]
        if self.maps:
            mapped = torch.stack([_log(f.manifold, f(x)) for f, x in zip(self.maps, points, strict=True)])
            scores = [score(v) for score, v in zip(self.scores, mapped - mapped.mean(0), strict=True)]
            shares = torch.stack(scores).softmax(0)
            points = [
                m.mobius_scalar_mul(share, x) if m else share * x
                for m, share, x in zip(manifolds, shares, points, strict=True)
            ]
        return self.head(torch.cat([_log(m, x).mean(1) for m, x in zip(manifolds, points, strict=True)], -1))
