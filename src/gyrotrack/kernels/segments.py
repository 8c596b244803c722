"""Ragged data: segment s of a flat array is `starts[s]:starts[s + 1]`. Indices are int32."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import Array, empty, is_fused, kernel, launch, run
from gyrotrack.kernels.simd import LANES, load, maximum, store


def starts_of(counts: Tensor) -> Tensor:
    """(n + 1,) starts of segments with these (n,) lengths."""
    starts = counts.new_zeros(len(counts) + 1, dtype=torch.int32)
    torch.cumsum(counts, 0, dtype=torch.int32, out=starts[1:])
    return starts


def checked_starts(counts: Tensor, limit: int, what: str) -> tuple[Tensor, int]:
    """`starts_of` and the total, refusing before anything so large is allocated."""
    total = int(counts.sum())
    if total > limit:
        raise GyrotrackError(f"is too dense: it makes {total:,} {what}, and the limit is {limit:,}")
    return starts_of(counts), total


def owners(starts: Tensor) -> Tensor:
    """The segment of each element."""
    return torch.repeat_interleave(starts.diff())


def spans(first: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges `first[s] : first[s] + counts[s]` end to end, and the starts of each among them."""
    starts = starts_of(counts)
    shift = (first - starts[:-1]).index_select(0, owners(starts))
    return shift + torch.arange(len(shift), dtype=shift.dtype, device=shift.device), starts


def where(mask: Tensor) -> Tensor:
    """The indices at which an (n,) mask is true."""
    found = torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]
    return found.int()


@kernel
def _take(i: int, out: Array, fields: tuple, rows: Array) -> None:
    for field in range(len(fields)):  # a tuple, so that the compiler knows its length
        out[field, i] = fields[field][np.uint32(rows[i])]


def take_columns(table: Tensor, rows: Tensor) -> Tensor:
    """`table[:, rows]` for a (fields, n) table of 32-bit numbers, over all threads."""
    out = empty((len(table), len(rows)), torch.int32, table.device)
    launch(_take, len(rows), out, table.view(torch.int32).unbind(), rows, grain=1 << 16)
    return out.view(table.dtype)


@kernel
def _counting_sort(keys: Array, order: Array, starts: Array) -> None:
    for key in keys:
        starts[key] += 1
    total = 0
    for key in range(len(starts)):
        total += starts[key]
        starts[key] = total
    for i in range(len(keys) - 1, -1, -1):
        starts[keys[i]] -= 1
        order[starts[keys[i]]] = i


def group(keys: Tensor, segments: int) -> tuple[Tensor, Tensor]:
    """The stable order (n,) that sorts `keys`, each below `segments`, and the starts of each key in it."""
    if not keys.is_cpu:
        keys, order = keys.sort(stable=True)
        every = torch.arange(segments + 1, dtype=keys.dtype, device=keys.device)
        return order.int(), torch.searchsorted(keys, every, out_int32=True)
    order, starts = empty(len(keys), torch.int32), empty(segments + 1, torch.int32).zero_()
    run(_counting_sort, keys, order, starts)
    return order, starts


@kernel
def _scatter_max(out: Array, values: Array, column: int, keys: Array) -> None:
    width = out.shape[1]
    for k in range(0, width, LANES):
        for i in range(len(values)):
            value = load(values, i * values.shape[1] + column + k, width - k)
            for row in range(len(keys)):
                at = keys[row, i] * width + k
                store(out, at, width - k, maximum(value, load(out, at, width - k)))


def segment_max(values: Tensor, columns: range, keys: Tensor, segments: int, floor: float) -> Tensor:
    """(segments, len(columns)) maxima of `floor` and the rows of `values` (n, d) that have each key.

    `keys` is (m, n): each row belongs to m segments.
    """
    out = empty((segments, len(columns)), torch.float32, values.device).fill_(floor)
    if is_fused(values.device):
        run(_scatter_max, out, values.contiguous(), columns.start, keys)
        return out
    part = values[:, columns.start : columns.stop].repeat(len(keys), 1)
    return out.scatter_reduce(0, keys.long().reshape(-1, 1).expand_as(part), part, "amax")
