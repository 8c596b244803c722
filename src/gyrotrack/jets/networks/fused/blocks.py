"""Jets in blocks of 64, with one jet in each lane."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.features import PaddedJets
from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.kernels.tracing import LANES

BLOCKS_AT_ONCE = 8  # for torch, whose activations then stay in the processor's cache


@dataclass(frozen=True)
class JetBlocks:
    """`features` (blocks, slots, f, 64) and `counts` (blocks, 64) of the jets `order`, largest first.

    A block's slots are defined up to its first jet's count, so little work goes on padding.
    """

    features: Tensor
    counts: Tensor
    order: Tensor

    def unsort(self, values: Tensor) -> Tensor:
        """`values`, with a row for each lane, back in the order in which the jets came."""
        lanes = torch.empty_like(self.order)
        lanes[self.order] = torch.arange(len(lanes))
        return values.index_select(0, lanes)

    def pieces(self) -> Iterator[PaddedJets]:
        """A few blocks at a time, with all their lanes and the slots that they need. Jets are adjacent in memory."""
        for start in range(0, len(self.counts), BLOCKS_AT_ONCE):
            counts = self.counts[start : start + BLOCKS_AT_ONCE]
            used = counts[:, 0].int().tolist()
            features = torch.zeros(self.features.shape[2], max(1, used[0]), len(used), LANES)
            for block, slots in enumerate(used):
                features[:, :slots, block] = self.features[start + block, :slots].transpose(0, 1)
            yield PaddedJets(features.flatten(2).permute(2, 1, 0), counts.flatten())

    def clouds(self) -> PaddedJets:
        counts = self.unsort(self.counts.flatten()).int()
        features = self.unsort(self.features.permute(0, 3, 1, 2).flatten(0, 1))
        return PaddedJets(
            features.where((torch.arange(features.shape[1]) < counts[:, None])[..., None], 0), counts
        )


def blank_blocks(counts: np.ndarray, features: int) -> JetBlocks:
    """Room for jets of these sizes."""
    slots, blocks = int(counts.max(initial=1)), -(-len(counts) // LANES)
    order = np.argsort((slots - counts).astype(np.min_scalar_type(slots)), kind="stable")  # a radix sort
    padded = np.zeros(blocks * LANES, np.float32)
    padded[: len(counts)] = counts[order]
    values = torch.empty(blocks, slots, features, LANES)
    return JetBlocks(values, torch.from_numpy(padded).view(blocks, LANES), torch.from_numpy(order))


def pack(clouds: PaddedJets, chosen: Tensor) -> JetBlocks:
    """The jets `chosen` (jets,) of `clouds`. A GPU takes every slot, and so the jets in the order given."""
    if chosen.is_cuda:
        padded = clouds[torch.nn.functional.pad(chosen, (0, -len(chosen) % LANES))]
        features = padded.features.unflatten(0, (-1, LANES)).permute(0, 2, 3, 1).contiguous()
        return JetBlocks(
            features, padded.counts.float().view(-1, LANES), torch.arange(len(chosen), device=chosen.device)
        )
    blocks = blank_blocks(clouds.counts[chosen].numpy(), clouds.features.shape[2])
    launch(
        _pack,
        len(blocks.counts),
        clouds.features,
        chosen[blocks.order],
        blocks.counts,
        blocks.features,
        grain=32,
    )
    return blocks


@kernel
def _pack(block: int, features: Array, chosen: Array, counts: Array, out: Array) -> None:
    for lane in range(LANES):
        jet = features[chosen[min(block * LANES + lane, len(chosen) - 1)]]
        for slot in range(int(counts[block, 0])):
            for f in range(features.shape[2]):
                out[block, slot, f, lane] = jet[slot, f]
