"""The PM-Transformer: particles attend to each other on each factor, by geodesic distance and pair physics.

Tensors here are (copies, channels, slots, jets), so that a few channels do not waste vector lanes.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.geometry import ManifoldLinear, Space, scales
from gyrotrack.geometry.layers import HE_GAIN
from gyrotrack.jets.features import PAIR_FEATURES, PAIR_INPUTS, PaddedJets, TaggerInputs, pair_features
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork

MASKED = -1e4  # the logit of an empty slot
DENSITY_SCALE = 0.25  # brings the log of the softmax's sum to about ±1
FIRST_SHARPNESS = 0.25  # flat squared distances are 4‖x − y‖²


class Head(nn.Module):
    """One factor's attention. A particle's key and value are its own point, and its query is another point.

    A pair's logit is `votes` · e − `sharpness` · distance², where e is a hidden layer on its physics features.
    """

    def __init__(self, space: Space, pairs: ManifoldLinear, keys: int) -> None:
        super().__init__()
        self.space, self.pairs, self.keys, self.width = space, pairs, keys, pairs.weight.shape[-2]
        self.votes = nn.Parameter(torch.empty(*space.stack, 1, self.width).uniform_(-1, 1))
        self.sharpness = nn.Parameter(torch.full((*space.stack, 1, 1), FIRST_SHARPNESS))


Attention = Callable[[Head, Tensor, Tensor, Tensor, Tensor], Tensor]


def plain_attention(head: Head, queries: Tensor, vectors: Tensor, angles: Tensor, counts: Tensor) -> Tensor:
    """What each particle hears from the `keys` hardest: their gyro-midpoint, their mean e, and their density.

    `queries` and `vectors` are at the origin, and `angles` (3, slots, jets) are the PAIR_INPUTS. The result has
    d + width + 1 channels. Pairs' tensors are (copies, channels, slots, keys, jets).
    """
    keys, k = torch.sym_min(head.keys, vectors.shape[2]), head.space.curvature[..., None]

    def square(v: Tensor) -> Tensor:
        return (v * v).sum(1, keepdim=True)

    def placed(v: Tensor) -> tuple[Tensor, Tensor]:
        stretch, t = scales.point_scales(square(v), k)
        return stretch * v, t

    (query, query_t), (key, key_t) = placed(queries[:, :, :, None]), placed(vectors[:, :, None, :keys])
    gap = square(query - key)
    distance = 4 * gap if head.space.flat else scales.squared_distance(gap, query_t, key_t, k)
    physics = torch.stack(pair_features(*angles[:, :, None].unbind(), *angles[:, None, :keys].unbind()))
    hidden = across(head.pairs, physics[None]).relu()
    logits = (head.votes.mT[:, 0, :, :, None, None] * hidden).sum(1, keepdim=True) - head.sharpness[
        ..., None
    ] * distance
    logits = logits.where(torch.arange(keys, device=k.device)[:, None] < counts.clamp_min(1), MASKED)
    peak = logits.amax(3, keepdim=True).detach()
    weights = (logits - peak).exp()
    total = weights.sum(3, keepdim=True)
    conformal = 2 / (1 + key_t)
    moment, height, message = (
        (weights * each).sum(3, keepdim=True) / total for each in (conformal * key, conformal - 1, hidden)
    )
    midpoint = moment * scales.midpoint_log_scale(square(moment), height, k)
    return torch.cat([midpoint, message, DENSITY_SCALE * (peak + total.log())], 1)[:, :, :, 0]


def across(layer: ManifoldLinear, v: Tensor) -> Tensor:
    """A flat layer on the channels of (copies or 1, channels, ...)."""
    flat = v.flatten(2).expand(len(layer.weight), -1, -1)
    return torch.baddbmm(layer.bias.coordinates[:, 0].mT, layer.weight[:, 0], flat).unflatten(2, v.shape[2:])


class Block(nn.Module):
    """Attention on each factor, then a hidden layer that mixes the factors and moves each particle's vector."""

    def __init__(self, network: TaggerNetwork) -> None:
        super().__init__()
        settings, self.dimensions = network.settings, network.product.signature.dimensions
        width, heard = sum(self.dimensions), len(self.dimensions) * (settings.pair_width + 1)
        self.ask = network.dense(width, width)
        self.heads = nn.ModuleList(
            Head(space, network.dense(PAIR_FEATURES, settings.pair_width, HE_GAIN), settings.keys)
            for space in network.product
        )
        self.mix, self.move = (
            network.dense(2 * width + heard, width, HE_GAIN),
            network.dense(width, width, 0.5),
        )

    def forward(self, v: Tensor, angles: Tensor, counts: Tensor, attention: Attention) -> Tensor:
        heads: list[Head] = list(self.heads)  # type: ignore[arg-type]
        queries = across(self.ask, v).split(self.dimensions, 1)
        factors = zip(heads, queries, v.split(self.dimensions, 1), strict=True)
        heard = [attention(*factor, angles, counts) for factor in factors]
        return v + across(self.move, across(self.mix, torch.cat([v, *heard], 1)).relu())


class PMTransformer(TaggerNetwork):
    """It has a head for each factor, and needs each jet's particles hardest first."""

    def __init__(self, settings: Architecture, inputs: TaggerInputs, classes: int, copies: int = 1) -> None:
        super().__init__(settings, inputs, copies)
        if not set(PAIR_INPUTS) <= set(inputs.features):
            raise GyrotrackError(f"a transformer needs the features {', '.join(PAIR_INPUTS)}")
        self.columns = [list(inputs.features).index(name) for name in PAIR_INPUTS]
        scaling = torch.tensor(inputs.scaling[self.columns]).T[..., None, None]
        self.centre, self.factor = (nn.Buffer(column.clone(), persistent=False) for column in scaling)
        self.embed = self.dense(self.features, sum(self.product.signature.dimensions))
        self.blocks = nn.ModuleList(Block(self) for _ in range(settings.layers))
        self.add_head(classes)

    def factors(self, clouds: PaddedJets, attention: Attention = plain_attention) -> list[Tensor]:
        features = clouds.features.permute(2, 1, 0).contiguous()
        angles = torch.stack([features[column] for column in self.columns]) / self.factor + self.centre
        v = across(self.embed, features[None])
        for block in self.blocks:
            v = block(v, angles, clouds.counts, attention)
        return self.product.split(v.permute(0, 2, 3, 1))
