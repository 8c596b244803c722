"""The PM-MLP's vector for each particle, for embedding: the encoder, with its results written out jet by jet."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.encoder import (
    EncoderLayout,
    Tape,
    encode,
    pool,
    weight_in_mean,
    write_vector,
)
from gyrotrack.kernels.lanes import rows, scalars
from gyrotrack.kernels.launch import Array, kernel, on_host, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import BLOCK_LANES

BLOCKS_PER_CHUNK = 2  # the least work that pays for waking a thread


def encode_particles(
    layout: EncoderLayout, weights: Tensor, blocks: JetBlocks, starts: Tensor, out: Tensor
) -> Tensor:
    """Write the particles of lane i's jet to `out` (d, particles) from `starts[i]` on.

    The result is that of `cpu.pooled`.
    """
    means = torch.zeros(1, len(blocks.counts), layout.pooled_width, BLOCK_LANES)
    arguments = on_host((layout, weights[0], blocks.features, blocks.counts, starts, means[0], out))

    def work(start: int, stop: int) -> None:
        tape = torch.empty(layout.tape_rows, BLOCK_LANES)
        vectors = torch.empty(blocks.features.shape[1], len(out), BLOCK_LANES)
        run(_encode_blocks, start, stop, tape, vectors, *arguments)

    parallel(work, len(blocks.counts), BLOCKS_PER_CHUNK)
    return means


@kernel
def _encode_blocks(
    start: int,
    stop: int,
    scratch: Array,
    vectors: Array,
    layout: EncoderLayout,
    weights: Array,
    features: Array,
    counts: Array,
    starts: Array,
    means: Array,
    out: Array,
) -> None:
    tape = Tape(rows(scratch), layout.stage_rows)
    own_weights = scalars(weights)
    for block in range(start, stop):
        for slot in range(int(counts[block, 0])):
            encode(layout, own_weights, rows(features[block, slot]), tape)
            pool(layout, own_weights, tape, weight_in_mean(rows(counts)[block], slot), rows(means[block]))
            write_vector(layout, tape, rows(vectors[slot]))
        for axis in range(len(out)):
            for lane in range(min(BLOCK_LANES, len(starts) - block * BLOCK_LANES)):
                first = np.uint64(starts[block * BLOCK_LANES + lane])
                for slot in range(np.uint64(counts[block, lane])):
                    out[axis, first + np.uint64(slot)] = vectors[slot, axis, lane]
