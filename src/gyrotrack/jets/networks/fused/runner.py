"""What training and tagging ask of a network, whichever code answers."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.blocks import JetBlocks, pack
from gyrotrack.jets.networks.network import TaggerNetwork


class NetworkRunner:
    """Runs any network, through torch. Gradients reach the network's own parameters."""

    torch_threads: int | None = None  # for `use_threads`: as many as the caller allows

    def __init__(self, network: TaggerNetwork) -> None:
        self.network = network

    def __call__(self, blocks: JetBlocks) -> Tensor:
        """Logits (copies, jets, classes), with the jets in `blocks.order`."""
        logits = [self.network(jets) for jets in blocks.pieces()]
        return torch.cat(logits, 1)[:, : len(blocks.order)]

    def on_chosen(self, jets: PaddedJets, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (copies, chosen, classes) for the jets with those indices, and each row's place in `chosen`."""
        return self.network(jets[chosen]), torch.arange(len(chosen), device=chosen.device)

    def few_jets(self, blocks: JetBlocks) -> np.ndarray | None:
        """The first copy's logits (jets, outputs) for one block, if they can be had without torch's overheads."""
        return None

    def factors(self, jets: PaddedJets) -> list[Tensor]:
        """`TaggerNetwork.factors`, for one of `JetBlocks.pieces`."""
        return self.network.factors(jets)

    def embed(self, blocks: JetBlocks, starts: Tensor, particles: Tensor) -> Tensor:
        """The first copy's pooled vectors (1, jets, d), with the jets in `blocks.order`.

        The vectors of lane i's particles are written to `particles` (d, n), from `starts[i]` on.
        """
        pooled = []
        done = 0
        for piece in blocks.pieces():
            factors = self.factors(piece)
            pooled.append(self.network.pool_jets(piece, factors))
            slots, lanes = factors[0].shape[1:3]
            lane, slot = (torch.arange(slots) < piece.counts[:, None]).nonzero().T
            for rows, own in zip(particles.split([each.shape[-1] for each in factors]), factors, strict=True):
                filled = own[0].flatten(0, 1).T.index_select(1, slot * lanes + lane)
                rows.index_copy_(1, starts[done + lane] + slot, filled)
            done += len(piece)
        return torch.cat(pooled, 1)[:, : len(blocks.order)]


class FusedRunner(NetworkRunner):
    """Base of the twins, which work in float32 and on blocks."""

    torch_threads = 1  # what is left to torch is tiny, and its threads would only spin beside ours

    def on_chosen(self, jets: PaddedJets, chosen: Tensor) -> tuple[Tensor, Tensor]:
        blocks = pack(jets, chosen)
        return self(blocks), blocks.order
