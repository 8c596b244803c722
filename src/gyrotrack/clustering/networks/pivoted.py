"""The slides' equations 4 to 7: the Set Transformer with attention to pivots, pooling, and a decoder."""

from typing import Annotated

import msgspec
from torch import Tensor, nn

from gyrotrack.kernels.segments import owners
from gyrotrack.nn.attention import HEAD_WIDTH
from gyrotrack.nn.mlp import MLP
from gyrotrack.nn.set_transformer import SetTransformer, SetTransformerSettings

MAX_SCORE = 15.0  # pooling bounds its scores, and so needs no pass for their maximum


class PivotedSettings(SetTransformerSettings, frozen=True):
    """The last `decoder_blocks` of the `blocks` come after pooling into `pooled` vectors."""

    decoder_blocks: Annotated[int, msgspec.Meta(ge=1)] = 1
    pooled: Annotated[int, msgspec.Meta(ge=1)] = 2

    def __post_init__(self) -> None:
        if self.decoder_blocks > self.blocks:
            raise ValueError("decoder_blocks are among the blocks, so there cannot be more of them")


class CrossAttention(nn.Module):
    """MAB(Q, K), where each set has the same few keys."""

    def __init__(self, settings: SetTransformerSettings) -> None:
        super().__init__()
        width, attended = settings.width, settings.heads * HEAD_WIDTH
        self.query, self.key_value = nn.Linear(width, attended), nn.Linear(width, 2 * attended)
        self.update = MLP(width + attended, settings.hidden, width, residual=True)

    def forward(self, x: Tensor, keys: Tensor, owner: Tensor) -> Tensor:
        """(n, width) from members (n, width), `keys` (sets, k, width) and each member's set."""
        q = self.query(x).unflatten(1, (1, -1, HEAD_WIDTH)) * HEAD_WIDTH**-0.5
        k, v = self.key_value(keys).index_select(0, owner).unflatten(2, (2, -1, HEAD_WIDTH)).unbind(2)
        return self.update(x, ((q * k).sum(3, keepdim=True).softmax(1) * v).sum(1).flatten(1))


class AttentionPooling(nn.Module):
    """PMA. Its seed vectors are constants, so their products with the keys are one linear layer."""

    def __init__(self, settings: PivotedSettings) -> None:
        super().__init__()
        self.heads, attended = settings.heads, settings.heads * HEAD_WIDTH
        self.scores = nn.Linear(settings.width, settings.pooled * settings.heads, bias=False)
        self.values, self.out = (
            nn.Linear(settings.width, attended),
            MLP(attended, settings.hidden, settings.width),
        )

    def forward(self, x: Tensor, owner: Tensor, sets: int) -> Tensor:
        """(sets, pooled, width)."""
        weights = (
            ((self.scores(x).float() / MAX_SCORE).tanh() * MAX_SCORE).exp().view(len(x), -1, self.heads, 1)
        )
        values = nn.functional.pad(self.values(x).view(len(x), 1, self.heads, HEAD_WIDTH), (0, 1), value=1.0)
        terms = weights * values
        sums = terms.new_zeros(sets, *terms.shape[1:]).index_add(0, owner, terms)
        return self.out((sums[..., :-1] / sums[..., -1:]).flatten(2).flatten(0, 1)).unflatten(0, (sets, -1))


class PivotedTransformer(nn.Module):
    """Gives a logit for each member, and one for each set: whether its chosen members make a true cluster."""

    def __init__(self, features: int, settings: PivotedSettings) -> None:
        super().__init__()
        self.blocks, self.encoder_blocks = (
            SetTransformer(features, 1, settings),
            settings.blocks - settings.decoder_blocks,
        )
        self.to_pivots, self.to_pooled = CrossAttention(settings), CrossAttention(settings)
        self.pool = AttentionPooling(settings)

    def forward(self, members: Tensor, starts: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
        """(n,) and (sets,) from (n, features) `members` and the (sets, k) rows of their `pivots`."""
        x, owner = self.blocks.embed(members), owners(starts).long()
        x = self.to_pivots(x, x.index_select(0, pivots.flatten()).unflatten(0, pivots.shape), owner)
        x = self.blocks.mix(x, starts, slice(self.encoder_blocks))
        x = self.to_pooled(x, self.pool(x, owner, len(pivots)), owner)
        member, real = self.blocks.read(self.blocks.mix(x, starts, slice(self.encoder_blocks, None)), starts)
        return member.float(), real[:, 0]
