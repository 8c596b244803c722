"""Multi-head self-attention inside each of many small sets, which lie end to end with no padding."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, is_fused, kernel, run
from gyrotrack.kernels.segments import owners
from gyrotrack.kernels.simd import LANES, broadcast, load, maximum, splat, store

HEAD_WIDTH = 8
_SCALE = np.float32(HEAD_WIDTH**-0.5)


def attend(qkv: Tensor, starts: Tensor) -> Tensor:
    """(n, d) from queries, keys and values side by side, (n, 3 d), in heads of `HEAD_WIDTH`."""
    width, sizes = qkv.shape[1] // 3, starts.diff()
    longest = int(sizes.max()) if len(sizes) else 0
    if is_fused(qkv.device):
        out = empty((len(qkv), width), torch.float32)
        run(_attend_sets, out, qkv, starts, torch.zeros(HEAD_WIDTH, LANES), torch.empty(longest, LANES))
        return out
    owner = owners(starts)
    slot = torch.arange(len(qkv), device=qkv.device) + owner * longest - starts.index_select(0, owner)
    padded = qkv.new_zeros(len(sizes) * longest, 3 * width).index_copy(0, slot, qkv)
    q, k, v = padded.view(len(sizes), longest, 3, width // HEAD_WIDTH, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
    absent = torch.arange(longest, device=qkv.device) >= sizes[:, None]
    scores = (q * float(_SCALE)) @ k.transpose(2, 3) - 1e9 * absent[:, None, None]
    return (scores.softmax(3) @ v).transpose(1, 2).reshape(-1, width).index_select(0, slot)


@kernel
def _exp(x: Array) -> Array:
    """For x ≤ 0, to about 1e-6: a Taylor series of exp(x / 16), squared four times."""
    y = maximum(x, splat(-20.0)) * splat(0.0625)
    e = splat(1 / 24) + y * (splat(1 / 120) + y * splat(1 / 720))
    e = splat(1.0) + y * (splat(1.0) + y * (splat(0.5) + y * (splat(1 / 6) + y * e)))
    for _ in range(4):
        e = e * e
    return e


@kernel
def _attend_sets(out: Array, qkv: Array, starts: Array, turned: Array, scores: Array) -> None:
    """The lanes hold queries, so that no sum runs across a register. `turned` transposes to and from rows."""
    width = out.shape[1]
    for s in range(len(starts) - 1):
        first, size = starts[s], starts[s + 1] - starts[s]
        for block in range(first, first + size, LANES):
            queries = min(LANES, first + size - block)
            for head in range(0, width, HEAD_WIDTH):
                for lane in range(queries):
                    for c in range(HEAD_WIDTH):
                        turned[c, lane] = qkv[np.uint64(block + lane), np.uint64(head + c)] * _SCALE
                top, keys = splat(-3e38), first * 3 * width + width + head
                for j in range(size):
                    score = splat(0.0)
                    for c in range(HEAD_WIDTH):
                        score = score + load(turned, c * LANES, LANES) * broadcast(
                            qkv, keys + j * 3 * width + c
                        )
                    store(scores, j * LANES, LANES, score)
                    top = maximum(top, score)
                total = v0 = v1 = v2 = v3 = v4 = v5 = v6 = v7 = splat(0.0)
                for j in range(size):
                    weight, at = _exp(load(scores, j * LANES, LANES) - top), keys + j * 3 * width + width
                    total = total + weight
                    v0, v1 = v0 + weight * broadcast(qkv, at), v1 + weight * broadcast(qkv, at + 1)
                    v2, v3 = v2 + weight * broadcast(qkv, at + 2), v3 + weight * broadcast(qkv, at + 3)
                    v4, v5 = v4 + weight * broadcast(qkv, at + 4), v5 + weight * broadcast(qkv, at + 5)
                    v6, v7 = v6 + weight * broadcast(qkv, at + 6), v7 + weight * broadcast(qkv, at + 7)
                sums, share = (v0, v1, v2, v3, v4, v5, v6, v7), splat(1.0) / total
                for c in range(HEAD_WIDTH):
                    store(turned, c * LANES, LANES, sums[c] * share)
                for lane in range(queries):
                    for c in range(HEAD_WIDTH):
                        out[np.uint64(block + lane), np.uint64(head + c)] = turned[c, lane]
