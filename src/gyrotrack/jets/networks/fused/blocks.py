"""Jets in blocks of 64, with one jet in each lane.

The jets of a block pass through a loop together, so the block costs as much as its largest jet. They are
therefore sorted by their number of particles, and little work goes on padding.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.features import PaddedJets
from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.kernels.tracing import BLOCK_LANES

BLOCKS_PER_PIECE = 8  # for torch on a CPU, whose activations then stay in the processor's cache
BLOCKS_PER_CHUNK = 32  # the least copying that pays for waking a thread


@dataclass(frozen=True)
class JetBlocks:
    """`features` (blocks, slots, f, 64), and the `counts` (blocks, 64) of particles as floats.

    Counting through all blocks, lane i holds the jet `order[i]`; lanes after the last jet are spare. On the
    CPU each block's first jet is its largest, and slots beyond that jet's count are never written or read.
    """

    features: Tensor
    counts: Tensor
    order: Tensor

    def unsort(self, values: Tensor) -> Tensor:
        """`values`, with a row for each lane, back in the order in which the jets came."""
        lanes = torch.empty_like(self.order)
        lanes[self.order] = torch.arange(len(lanes), device=lanes.device)
        return values.index_select(0, lanes)

    def to(self, device: torch.device) -> "JetBlocks":
        """On a GPU, which reads every slot, the unused ones become 0."""
        if device.type == "cpu":
            return self
        counts = self.counts.to(device)
        filled = torch.arange(self.features.shape[1], device=device)[:, None, None] < counts[:, None, None]
        return JetBlocks(self.features.to(device).where(filled, 0), counts, self.order.to(device))

    def pieces(self) -> Iterator[PaddedJets]:
        """All lanes in turn, for torch. A CPU gets a few blocks at a time, cut to the slots that they use."""
        if self.features.is_cuda:
            yield PaddedJets(self.features.permute(0, 3, 1, 2).flatten(0, 1), self.counts.flatten())
            return
        for start in range(0, len(self.counts), BLOCKS_PER_PIECE):
            counts = self.counts[start : start + BLOCKS_PER_PIECE]
            used_slots = counts[:, 0].int().tolist()
            # Jets lie next to each other in memory, which is how the networks want them.
            features = torch.zeros(self.features.shape[2], max(1, *used_slots), len(counts), BLOCK_LANES)
            for block, slots in enumerate(used_slots):
                features[:, :slots, block] = self.features[start + block, :slots].transpose(0, 1)
            yield PaddedJets(features.flatten(2).permute(2, 1, 0), counts.flatten())

    def clouds(self) -> PaddedJets:
        """The jets in the order in which they came."""
        counts = self.unsort(self.counts.flatten()).int()
        features = self.unsort(self.features.permute(0, 3, 1, 2).flatten(0, 1))
        filled = torch.arange(features.shape[1]) < counts[:, None]
        return PaddedJets(features.where(filled[..., None], 0), counts)


def blank_blocks(counts: np.ndarray, features: int) -> JetBlocks:
    """Room for jets with these numbers of particles."""
    slots = int(counts.max(initial=1))
    blocks = -(-len(counts) // BLOCK_LANES)
    padding = (slots - counts).astype(np.min_scalar_type(slots))  # NumPy sorts small integers by radix
    order = np.argsort(padding, kind="stable")
    lane_counts = np.zeros((blocks, BLOCK_LANES), np.float32)
    lane_counts.ravel()[: len(counts)] = counts[order]
    values = np.empty((blocks, slots, features, BLOCK_LANES), np.float32)
    return JetBlocks(*map(torch.from_numpy, (values, lane_counts, order)))


def unsorted_blocks(jets: PaddedJets, chosen: Tensor) -> JetBlocks:
    """The jets `chosen` in the order given: for a GPU, or where each block's first jet is its largest."""
    padded = jets[torch.nn.functional.pad(chosen, (0, -len(chosen) % BLOCK_LANES))]
    features = padded.features.unflatten(0, (-1, BLOCK_LANES)).permute(0, 2, 3, 1).contiguous()
    counts = padded.counts.float().view(-1, BLOCK_LANES)
    return JetBlocks(features, counts, torch.arange(len(chosen), device=chosen.device))


def pack(jets: PaddedJets, chosen: Tensor) -> JetBlocks:
    """The jets whose indices are `chosen`. The result's `order` counts places in `chosen`."""
    if chosen.is_cuda:  # a GPU takes every slot anyway
        return unsorted_blocks(jets, chosen)
    blocks = blank_blocks(jets.counts[chosen].numpy(), jets.features.shape[2])
    arguments = jets.features, chosen[blocks.order], blocks.counts, blocks.features
    launch(_fill_block, len(blocks.counts), *arguments, grain=BLOCKS_PER_CHUNK)
    return blocks


@kernel
def _fill_block(block: int, features: Array, chosen: Array, counts: Array, out: Array) -> None:
    for lane in range(BLOCK_LANES):
        jet = features[chosen[min(block * BLOCK_LANES + lane, len(chosen) - 1)]]
        for slot in range(int(counts[block, 0])):
            for feature in range(features.shape[2]):
                out[block, slot, feature, lane] = jet[slot, feature]
