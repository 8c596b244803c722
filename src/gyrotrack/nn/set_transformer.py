"""The Set Transformer (Lee et al., arXiv:1810.00825) that judges all micro-graphs at once."""

from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.core.settings import Settings
from gyrotrack.nn.attention import HEAD_WIDTH, attend
from gyrotrack.nn.mlp import MLP, Features


class SetTransformerSettings(Settings, frozen=True):
    width: Annotated[int, msgspec.Meta(ge=HEAD_WIDTH, multiple_of=HEAD_WIDTH)] = 32
    heads: Annotated[int, msgspec.Meta(ge=1)] = 2
    hidden: Annotated[int, msgspec.Meta(ge=1)] = 48
    blocks: Annotated[int, msgspec.Meta(ge=1)] = 2


class SetTransformer(nn.Module):
    """Gives a logit for each member of each set, and `verdicts` logits for each set as a whole."""

    def __init__(self, features: int, verdicts: int, settings: SetTransformerSettings) -> None:
        super().__init__()
        width, hidden, attended = settings.width, settings.hidden, settings.heads * HEAD_WIDTH
        self.embed = MLP(features, hidden, width)
        self.queries = nn.ModuleList(MLP(width, 3 * attended) for _ in range(settings.blocks))
        self.updates = nn.ModuleList(
            MLP(width + attended, hidden, width, residual=True) for _ in self.queries
        )
        self.head = MLP(width, width, 1 + verdicts)

    def forward(self, members: Tensor | Features, starts: Tensor) -> tuple[Tensor, Tensor]:
        """(n,) and (sets, verdicts) from the (n, features) members of sets that begin at `starts`."""
        return self.read(self.mix(self.embed(members), starts), starts)

    def mix(self, x: Tensor, starts: Tensor, blocks: slice = slice(None)) -> Tensor:
        """(n, width) states through these self-attention `blocks`."""
        for query, update in list(zip(self.queries, self.updates, strict=True))[blocks]:
            x = update(x, attend(query(x), starts))
        return x

    def read(self, x: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The logits that (n, width) states stand for."""
        out = self.head(x)
        # Means over each set, as differences of running sums: unlike scattered adds, they repeat exactly on a GPU.
        running = nn.functional.pad(out[:, 1:].T.cumsum(1, dtype=torch.float64), (1, 0))
        return out[:, 0], (running.index_select(1, starts).diff() / starts.diff()).T.float()
