"""The PM-Transformer: particles attend to each other on each factor, by geodesic distance and pair physics.

Tensors here are (copies, channels, slots, jets), so that a few channels do not waste vector lanes. Those of pairs
are (copies, channels, slots, keys, jets). `fused/attention.py` is the faster twin of `plain_attention`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.geometry import ManifoldLinear, Space, scales
from gyrotrack.geometry.layers import HE_GAIN
from gyrotrack.jets.features import PaddedJets, TaggerInputs, log_angle
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork, off_rim

MASKED_LOGIT = -1e4  # of an empty slot
DENSITY_SCALE = 0.25  # brings the log of the softmax's sum to about ±1
INITIAL_SHARPNESS = 0.25  # flat squared distances are 4‖x − y‖²
RESIDUAL_GAIN = 0.5  # so that a new block changes the particles' vectors little


class PairInputs(NamedTuple):
    """The features of a particle, unscaled, that those of its pairs are made from."""

    log_pt: Tensor
    delta_eta: Tensor
    delta_phi: Tensor


class PairFeatures(NamedTuple):
    """Particle Transformer's ln Δ, ln kT, z and ln m² (Qu, Li and Qian 2022), each scaled to about ±1."""

    log_angle: Tensor
    log_kt: Tensor
    sharing: Tensor  # ln z / (1 − z), which also tells which of the two particles is the harder
    log_mass: Tensor  # of massless particles at a small angle


PAIR_INPUTS = PairInputs._fields
PAIR_FEATURES = len(PairFeatures._fields)


def pair_features(own: PairInputs, other: PairInputs) -> PairFeatures:
    """z is the first particle's share of the pair's pT."""
    angle = log_angle(own.delta_eta, own.delta_phi, other.delta_eta, other.delta_phi)
    softer_log_pt = own.log_pt.clamp_max(other.log_pt)
    return PairFeatures(
        log_angle=angle + 2,
        log_kt=0.7 * (angle + softer_log_pt),
        sharing=0.5 * (own.log_pt - other.log_pt),
        log_mass=0.4 * (own.log_pt + other.log_pt + 2 * angle),
    )


class AttentionHead(nn.Module):
    """One factor's attention. A particle's key and value are its own point, and its query is another point.

    A pair's logit is `votes` · e − `sharpness` × distance², where e is the hidden layer `pairs` on its features.
    """

    def __init__(self, space: Space, pairs: ManifoldLinear, keys: int) -> None:
        super().__init__()
        self.space = space
        self.pairs = pairs
        self.keys = keys
        self.pair_width = pairs.weight.shape[-2]
        self.votes = nn.Parameter(torch.empty(*space.stack, 1, self.pair_width).uniform_(-1, 1))
        self.sharpness = nn.Parameter(torch.full((*space.stack, 1, 1), INITIAL_SHARPNESS))


AttentionFunction = Callable[[AttentionHead, Tensor, Tensor, Tensor, Tensor], Tensor]


def plain_attention(
    head: AttentionHead, queries: Tensor, vectors: Tensor, pair_inputs: Tensor, counts: Tensor
) -> Tensor:
    """Each particle's message from the `keys` hardest: their gyro-midpoint, their mean e, and their density.

    `queries` and `vectors` are at the origin, and `pair_inputs` are (3, slots, jets). The result has
    d + pair_width + 1 channels. The density is the log of the softmax's sum: how crowded the particle's place is.
    """
    keys = torch.sym_min(head.keys, vectors.shape[2])
    curvature = head.space.curvature[..., None]

    def square(vector: Tensor) -> Tensor:
        return (vector * vector).sum(1, keepdim=True)

    def point_and_t(vector: Tensor) -> tuple[Tensor, Tensor]:
        stretch, t = scales.point_scales(square(vector), curvature)
        return stretch * vector, t

    query, query_t = point_and_t(queries[:, :, :, None])
    key, key_t = point_and_t(vectors[:, :, None, :keys])
    gap = square(query - key)
    distance = 4 * gap if head.space.flat else scales.squared_distance(gap, query_t, key_t, curvature)

    own = PairInputs(*pair_inputs[:, :, None].unbind())
    other = PairInputs(*pair_inputs[:, None, :keys].unbind())
    hidden = on_channels(head.pairs, torch.stack(pair_features(own, other))[None]).relu()
    votes = head.votes.mT[:, 0, :, :, None, None]
    logits = (votes * hidden).sum(1, keepdim=True) - head.sharpness[..., None] * distance
    filled = torch.arange(keys, device=counts.device)[:, None] < counts.clamp_min(1)
    logits = logits.where(filled, MASKED_LOGIT)

    peak = logits.amax(3, keepdim=True).detach()
    weights = (logits - peak).exp()
    total = weights.sum(3, keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (weights * values).sum(3, keepdim=True) / total

    conformal = 2 / (1 + key_t)
    moment = mean(conformal * key)
    midpoint = moment * scales.midpoint_log_scale(square(moment), mean(conformal - 1), curvature)
    density = DENSITY_SCALE * (peak + total.log())
    return torch.cat([midpoint, mean(hidden), density], 1)[:, :, :, 0]


def on_channels(layer: ManifoldLinear, values: Tensor) -> Tensor:
    """A flat layer on the channels of (copies or 1, channels, ...)."""
    columns = values.flatten(2).expand(len(layer.weight), -1, -1)
    result = torch.baddbmm(layer.bias.coordinates[:, 0].mT, layer.weight[:, 0], columns)
    return result.unflatten(2, values.shape[2:])


class TransformerBlock(nn.Module):
    """Attention on each factor, then a residual step.

    `ask` makes the queries. `mix` is a hidden layer on a particle's vector and all heads' messages, and `move`
    turns that into the change of the vector.
    """

    def __init__(self, network: TaggerNetwork) -> None:
        super().__init__()
        settings = network.settings
        self.avoid_rim = settings.avoid_rim
        self.dimensions = network.product.signature.dimensions
        width = sum(self.dimensions)
        message_width = width + len(self.dimensions) * (settings.pair_width + 1)
        self.ask = network.dense(width, width)
        self.heads = nn.ModuleList(
            AttentionHead(space, network.dense(PAIR_FEATURES, settings.pair_width, HE_GAIN), settings.keys)
            for space in network.product
        )
        self.mix = network.dense(width + message_width, width, HE_GAIN)
        self.move = network.dense(width, width, RESIDUAL_GAIN)

    def forward(
        self, vectors: Tensor, pair_inputs: Tensor, counts: Tensor, attention: AttentionFunction
    ) -> Tensor:
        heads: list[AttentionHead] = list(self.heads)  # type: ignore[arg-type]
        queries = on_channels(self.ask, vectors).split(self.dimensions, 1)
        messages = []
        for head, query, own in zip(heads, queries, vectors.split(self.dimensions, 1), strict=True):
            if self.avoid_rim:
                query = off_rim(head.space, query, axis=1)
                own = off_rim(head.space, own, axis=1)
            messages.append(attention(head, query, own, pair_inputs, counts))
        hidden = on_channels(self.mix, torch.cat([vectors, *messages], 1)).relu()
        return vectors + on_channels(self.move, hidden)


class PMTransformer(TaggerNetwork):
    """It has a head for each factor, and needs each jet's particles hardest first."""

    def __init__(self, settings: Architecture, inputs: TaggerInputs, classes: int, copies: int = 1) -> None:
        super().__init__(settings, inputs, copies)
        if not set(PAIR_INPUTS) <= set(inputs.features):
            raise GyrotrackError(f"a transformer needs the features {', '.join(PAIR_INPUTS)}")
        self.pair_columns = [list(inputs.features).index(name) for name in PAIR_INPUTS]
        centre, factor = torch.tensor(inputs.scaling[self.pair_columns]).T[..., None, None]
        self.centre = nn.Buffer(centre.clone(), persistent=False)
        self.factor = nn.Buffer(factor.clone(), persistent=False)
        self.embed = self.dense(self.features, sum(self.product.signature.dimensions))
        self.blocks = nn.ModuleList(TransformerBlock(self) for _ in range(settings.layers))
        self.add_head(classes)

    def factors(self, jets: PaddedJets, attention: AttentionFunction | None = None) -> list[Tensor]:
        features = jets.features.permute(2, 1, 0).contiguous()
        scaled = torch.stack([features[column] for column in self.pair_columns])
        pair_inputs = scaled / self.factor + self.centre
        vectors = on_channels(self.embed, features[None])
        for block in self.blocks:
            vectors = block(vectors, pair_inputs, jets.counts, attention or plain_attention)
        factors = self.product.split(vectors.permute(0, 2, 3, 1))
        return list(map(off_rim, self.product, factors)) if self.settings.avoid_rim else factors
