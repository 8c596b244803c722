"""The slides' equations 4 to 7: the Set Transformer with attention to pivots, pooling, and a decoder.

All micro-graphs lie end to end in one (members, width) table, and `owner` (members,) is each member's set.
MAB and PMA are the blocks of Lee et al. (arXiv:1810.00825).
"""

from torch import Tensor, nn

from gyrotrack.core.settings import Count
from gyrotrack.kernels.segments import owners
from gyrotrack.nn.attention import HEAD_WIDTH
from gyrotrack.nn.mlp import MLP
from gyrotrack.nn.set_transformer import SetTransformer, SetTransformerSettings

MAX_SCORE = 15.0  # with scores bounded so, exp cannot overflow and pooling needs no pass for their maximum


class PivotedSettings(SetTransformerSettings, frozen=True):
    """The last `decoder_blocks` of the `blocks` come after pooling into `pooled` vectors."""

    decoder_blocks: Count = 1
    pooled: Count = 2

    def __post_init__(self) -> None:
        if self.decoder_blocks > self.blocks:
            raise ValueError("decoder_blocks are among the blocks, so there cannot be more of them")


class CrossAttention(nn.Module):
    """MAB(Q, K): each member attends to its set's keys, of which every set has the same few."""

    def __init__(self, settings: SetTransformerSettings) -> None:
        super().__init__()
        all_heads = settings.heads * HEAD_WIDTH
        self.query = nn.Linear(settings.width, all_heads)
        self.key_value = nn.Linear(settings.width, 2 * all_heads)
        self.update = MLP(settings.width + all_heads, settings.hidden, settings.width, residual=True)

    def forward(self, x: Tensor, keys: Tensor, owner: Tensor) -> Tensor:
        """(members, width) from `x` (members, width) and `keys` (sets, k, width)."""
        query = self.query(x).unflatten(1, (1, -1, HEAD_WIDTH)) * HEAD_WIDTH**-0.5
        key_value = self.key_value(keys).index_select(0, owner)
        key, value = key_value.unflatten(2, (2, -1, HEAD_WIDTH)).unbind(2)  # (members, k, heads, head width)
        weights = (query * key).sum(3, keepdim=True).softmax(1)
        return self.update(x, (weights * value).sum(1).flatten(1))


class AttentionPooling(nn.Module):
    """PMA. Its seed vectors are constants, so their products with the keys are one linear layer, `scores`."""

    def __init__(self, settings: PivotedSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        all_heads = settings.heads * HEAD_WIDTH
        self.scores = nn.Linear(settings.width, settings.pooled * settings.heads, bias=False)
        self.values = nn.Linear(settings.width, all_heads)
        self.out = MLP(all_heads, settings.hidden, settings.width)

    def forward(self, x: Tensor, owner: Tensor, sets: int) -> Tensor:
        """(sets, pooled, width) from `x` (members, width)."""
        bounded_scores = (self.scores(x).float() / MAX_SCORE).tanh() * MAX_SCORE
        weights = bounded_scores.exp().view(len(x), -1, self.heads, 1)
        values = self.values(x).view(len(x), 1, self.heads, HEAD_WIDTH)

        # With a 1 after each value, one sum over the set also gives the softmax's denominator.
        terms = weights * nn.functional.pad(values, (0, 1), value=1.0)
        sums = terms.new_zeros(sets, *terms.shape[1:]).index_add(0, owner, terms)
        means = sums[..., :-1] / sums[..., -1:]  # (sets, pooled, heads, head width)
        return self.out(means.flatten(2).flatten(0, 1)).unflatten(0, (sets, -1))


class PivotedTransformer(nn.Module):
    """Gives a logit for each member, and one for each set: whether its chosen members make a true cluster."""

    def __init__(self, features: int, settings: PivotedSettings) -> None:
        super().__init__()
        self.blocks = SetTransformer(features, 1, settings)
        self.encoder_blocks = settings.blocks - settings.decoder_blocks
        self.to_pivots = CrossAttention(settings)
        self.to_pooled = CrossAttention(settings)
        self.pool = AttentionPooling(settings)

    def forward(self, members: Tensor, starts: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
        """(members,) and (sets,) logits, from `members`' features and the (sets, k) rows of their `pivots`."""
        owner = owners(starts).long()
        x = self.blocks.embed(members)
        pivot_states = x.index_select(0, pivots.flatten()).unflatten(0, pivots.shape)
        x = self.to_pivots(x, pivot_states, owner)
        x = self.blocks.mix(x, starts, slice(self.encoder_blocks))
        x = self.to_pooled(x, self.pool(x, owner, len(pivots)), owner)
        x = self.blocks.mix(x, starts, slice(self.encoder_blocks, None))
        member_logits, set_logits = self.blocks.read(x, starts)
        return member_logits.float(), set_logits[:, 0]
