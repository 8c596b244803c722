"""The Set Transformer (Lee et al., arXiv:1810.00825), which scores all micro-graphs at once."""

from typing import Annotated

import msgspec
from torch import Tensor, nn

from gyrotrack.core.settings import Settings
from gyrotrack.kernels.segments import segment_mean
from gyrotrack.nn.attention import HEAD_WIDTH, attend
from gyrotrack.nn.mlp import MLP, Features


class SetTransformerSettings(Settings, frozen=True):
    width: Annotated[int, msgspec.Meta(ge=HEAD_WIDTH, multiple_of=HEAD_WIDTH)] = 32
    heads: Annotated[int, msgspec.Meta(ge=1)] = 2
    hidden: Annotated[int, msgspec.Meta(ge=1)] = 48
    blocks: Annotated[int, msgspec.Meta(ge=1)] = 2


class SetTransformer(nn.Module):
    """Gives a logit for each member of each set, and `set_outputs` logits for each set as a whole."""

    def __init__(self, features: int, set_outputs: int, settings: SetTransformerSettings) -> None:
        super().__init__()
        width = settings.width
        attended = settings.heads * HEAD_WIDTH
        self.embed = MLP(features, settings.hidden, width)
        self.queries = nn.ModuleList(MLP(width, 3 * attended) for _ in range(settings.blocks))
        self.updates = nn.ModuleList(
            MLP(width + attended, settings.hidden, width, residual=True) for _ in range(settings.blocks)
        )
        self.head = MLP(width, width, 1 + set_outputs)

    def forward(self, members: Tensor | Features, starts: Tensor) -> tuple[Tensor, Tensor]:
        """(n,) and (sets, set_outputs) from the (n, features) members of sets that begin at `starts`."""
        return self.read(self.mix(self.embed(members), starts), starts)

    def mix(self, x: Tensor, starts: Tensor, blocks: slice = slice(None)) -> Tensor:
        """(n, width) states through these self-attention `blocks`."""
        for query, update in list(zip(self.queries, self.updates, strict=True))[blocks]:
            x = update(x, attend(query(x), starts))
        return x

    def read(self, x: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The logits that (n, width) states stand for. A set's own are the mean of its members' votes."""
        out = self.head(x)
        return out[:, 0], segment_mean(out[:, 1:], starts)
