"""Multi-head self-attention inside each of many small sets, which lie end to end with no padding.

For each head, member i of a set gets Σⱼ softmaxⱼ(qᵢ · kⱼ / √8) vⱼ over the members j of its set. That stands here
three times, since each use wants another shape of loop: with gradients, on the CPU's registers, and on a GPU.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, is_fused, kernel, launch, on_gpu, run
from gyrotrack.kernels.segments import owners, segment_of
from gyrotrack.kernels.simd import LANES, broadcast, load, maximum, splat, stack_floats, store

HEAD_WIDTH = 8
_SCALE = float32(HEAD_WIDTH**-0.5)
_LOWEST = float32(-3e38)
_MASKED = 1e9  # taken from the score of a padded key


def attend(qkv: Tensor, starts: Tensor) -> Tensor:
    """(n, d) from queries, keys and values side by side, (n, 3 d), in heads of `HEAD_WIDTH`."""
    if not is_fused(qkv.device):
        return _attend_padded(qkv, starts)
    out = empty((len(qkv), qkv.shape[1] // 3), torch.float32, qkv.device)
    if on_gpu(qkv.device):
        launch(_attend_one_query, out.numel() // HEAD_WIDTH, out, qkv, starts)
    else:
        scores = empty((_longest(starts), LANES), torch.float32)
        run(_attend_by_registers, out, qkv, starts, torch.zeros(HEAD_WIDTH, LANES), scores)
    return out


def _longest(starts: Tensor) -> int:
    return int(starts.diff().max()) if len(starts) > 1 else 0


def _attend_padded(qkv: Tensor, starts: Tensor) -> Tensor:
    """In torch, with every set padded to the longest."""
    width = qkv.shape[1] // 3
    sizes = starts.diff()
    longest = _longest(starts)
    owner = owners(starts, len(qkv))
    slot = torch.arange(len(qkv), device=qkv.device) + owner * longest - starts.index_select(0, owner)
    padded = qkv.new_zeros(len(sizes) * longest, 3 * width).index_copy(0, slot, qkv)
    q, k, v = padded.view(len(sizes), longest, 3, width // HEAD_WIDTH, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
    absent = torch.arange(longest, device=qkv.device) >= sizes[:, None]
    scores = (q * float(_SCALE)) @ k.transpose(2, 3) - _MASKED * absent[:, None, None]
    return (scores.softmax(3) @ v).transpose(1, 2).reshape(-1, width).index_select(0, slot)


@kernel
def _attend_one_query(n: int, out: Array, qkv: Array, starts: Array) -> None:
    """One head of one member. The softmax takes one pass: its sums are rescaled whenever the top score rises."""
    width = out.shape[1]
    heads = np.uint32(width // HEAD_WIDTH)
    i = np.uint32(n) // heads
    head = np.uint32(n) % heads * HEAD_WIDTH
    query = stack_floats(HEAD_WIDTH)
    sums = stack_floats(HEAD_WIDTH)
    for c in range(HEAD_WIDTH):
        query[c] = qkv[i, head + c] * _SCALE
        sums[c] = 0.0
    top = _LOWEST
    total = 0.0
    own_set = segment_of(starts, i)
    for j in range(starts[own_set], starts[own_set + 1]):
        score = 0.0
        for c in range(HEAD_WIDTH):
            score += query[c] * qkv[np.uint32(j), np.uint32(width + head + c)]
        rescale = math.exp(min(top - score, 0.0))
        top = max(top, score)
        weight = math.exp(score - top)
        total = total * rescale + weight
        for c in range(HEAD_WIDTH):
            sums[c] = sums[c] * rescale + weight * qkv[np.uint32(j), np.uint32(2 * width + head + c)]
    for c in range(HEAD_WIDTH):
        out[i, head + c] = sums[c] / total


@kernel
def _exp(x: Array) -> Array:
    """For a register of x ≤ 0, to about 1e-6: a Taylor series of exp(x / 16), squared four times."""
    y = maximum(x, splat(-20.0)) * splat(0.0625)
    e = splat(1 / 24) + y * (splat(1 / 120) + y * splat(1 / 720))
    e = splat(1.0) + y * (splat(1.0) + y * (splat(0.5) + y * (splat(1 / 6) + y * e)))
    for _ in range(4):
        e = e * e
    return e


@kernel
def _attend_by_registers(out: Array, qkv: Array, starts: Array, transposed: Array, scores: Array) -> None:
    """The lanes hold queries, so that no sum runs across a register. `transposed` takes them from and to rows."""
    width = out.shape[1]
    for s in range(len(starts) - 1):
        first = starts[s]
        size = starts[s + 1] - first
        for block in range(first, first + size, LANES):
            queries = min(LANES, first + size - block)
            for head in range(0, width, HEAD_WIDTH):
                for lane in range(queries):
                    for c in range(HEAD_WIDTH):
                        transposed[c, lane] = qkv[np.uint64(block + lane), np.uint64(head + c)] * _SCALE
                first_key = first * 3 * width + width + head
                top = _score_keys(scores, transposed, qkv, first_key, size)
                _average_values(transposed, scores, top, qkv, first_key + width, size)
                for lane in range(queries):
                    for c in range(HEAD_WIDTH):
                        out[np.uint64(block + lane), np.uint64(head + c)] = transposed[c, lane]


@kernel
def _score_keys(scores: Array, queries: Array, qkv: Array, first_key: int, size: int) -> Array:
    """Fill row j of `scores` with q · kⱼ, and return each query's greatest."""
    top = splat(_LOWEST)
    for j in range(size):
        key = first_key + j * qkv.shape[1]
        score = splat(0.0)
        for c in range(HEAD_WIDTH):
            score = score + load(queries, c * LANES, LANES) * broadcast(qkv, key + c)
        store(scores, j * LANES, LANES, score)
        top = maximum(top, score)
    return top


@kernel
def _average_values(out: Array, scores: Array, top: Array, qkv: Array, first_value: int, size: int) -> None:
    """Fill `out` (HEAD_WIDTH, LANES) with the values' mean under the softmax of `scores`."""
    total = v0 = v1 = v2 = v3 = v4 = v5 = v6 = v7 = splat(0.0)
    for j in range(size):
        weight = _exp(load(scores, j * LANES, LANES) - top)
        at = first_value + j * qkv.shape[1]
        total = total + weight
        v0 = v0 + weight * broadcast(qkv, at)
        v1 = v1 + weight * broadcast(qkv, at + 1)
        v2 = v2 + weight * broadcast(qkv, at + 2)
        v3 = v3 + weight * broadcast(qkv, at + 3)
        v4 = v4 + weight * broadcast(qkv, at + 4)
        v5 = v5 + weight * broadcast(qkv, at + 5)
        v6 = v6 + weight * broadcast(qkv, at + 6)
        v7 = v7 + weight * broadcast(qkv, at + 7)
    sums = (v0, v1, v2, v3, v4, v5, v6, v7)
    share = splat(1.0) / total
    for c in range(HEAD_WIDTH):
        store(out, c * LANES, LANES, sums[c] * share)
