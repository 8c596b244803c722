"""Ragged data: segment s of a flat array is `starts[s]:starts[s + 1]`. Indices are int32."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import GRAIN, Array, empty, is_fused, kernel, launch, on_gpu, run
from gyrotrack.kernels.ordered import keep_max, launch_scatter
from gyrotrack.kernels.simd import LANES, load, maximum, store
from gyrotrack.kernels.threads import parallel

COPIES_PER_THREAD = 1 << 16  # a copy takes nanoseconds, so fewer are not worth waking a thread for
THREADS_PER_SCATTER = 2  # each reads all the keys, so more would gain little


class TooDense(GyrotrackError):
    """A stage would make more candidates than its limit."""


def starts_of(counts: Tensor) -> Tensor:
    """(n + 1,) starts of segments with these (n,) lengths."""
    starts = counts.new_zeros(len(counts) + 1, dtype=torch.int32)
    torch.cumsum(counts, 0, dtype=torch.int32, out=starts[1:])
    return starts


def checked_starts(counts: Tensor, limit: int, what: str) -> tuple[Tensor, int]:
    """`starts_of` and the total, refusing before anything so large is allocated."""
    starts = starts_of(counts)
    total = int(counts.sum())  # in 64 bits, unlike the starts
    if total > limit:
        raise TooDense(f"is too dense: it makes {total:,} {what}, and the limit is {limit:,}")
    return starts, total


def owners(starts: Tensor, total: int | None = None) -> Tensor:
    """The segment of each element. Giving their `total` spares a GPU a wait."""
    return torch.repeat_interleave(starts.diff(), output_size=total)


def spans(first: Tensor, counts: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """The ranges `first[s] : first[s] + counts[s]` end to end, and the starts of each among them."""
    starts = starts_of(counts)
    shift = (first - starts[:-1]).index_select(0, owners(starts, total))
    return shift + torch.arange(len(shift), dtype=shift.dtype, device=shift.device), starts


@kernel
def segment_of(starts: Array, element: int) -> int:
    """The segment that holds one element, by bisection."""
    low = 0
    high = len(starts) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if starts[middle] <= element:
            low = middle
        else:
            high = middle
    return low


def where(mask: Tensor) -> Tensor:
    """The indices at which an (n,) mask is true."""
    if on_gpu(mask.device):
        return mask.nonzero()[:, 0].int()
    indices = empty(len(mask), torch.int32)  # pages that are never written take no memory
    return indices[: run(_list_true, indices, mask.contiguous())]


@kernel
def _list_true(indices: Array, mask: Array) -> np.int64:
    count = np.uint64(0)
    for i in range(len(mask)):
        indices[count] = i  # a false one is overwritten, which spares a branch that cannot be predicted
        count += np.uint64(mask[i])
    return np.int64(count)


def take_columns(table: Tensor, rows: Tensor) -> Tensor:
    """`table[:, rows]` for a (fields, n) table of 32-bit numbers, over all threads."""
    if not table.is_cpu:
        return table.index_select(1, rows)
    out = empty((len(table), len(rows)), torch.int32)
    launch(_take, len(rows), out, table.view(torch.int32).unbind(), rows, grain=COPIES_PER_THREAD)
    return out.view(table.dtype)


@kernel
def _take(i: int, out: Array, fields: tuple, rows: Array) -> None:
    for field in range(len(fields)):  # a tuple, so that the compiler knows its length
        out[field, i] = fields[field][np.uint32(rows[i])]


def argsort(keys: Tensor) -> Tensor:
    """An order (n,) that sorts `keys`, with equal ones in any order. NumPy's is several times as fast as torch's."""
    return torch.from_numpy(np.argsort(keys.numpy())) if keys.is_cpu else keys.argsort()


def starts_of_keys(sorted_keys: Tensor, segments: int) -> Tensor:
    """(segments + 1,) starts of each key, for keys below `segments`."""
    every = torch.arange(segments + 1, dtype=sorted_keys.dtype, device=sorted_keys.device)
    return torch.searchsorted(sorted_keys, every, out_int32=True)


def sums_by_key(table: Tensor, sorted_keys: Tensor, segments: int) -> Tensor:
    """(segments, k) float64 sums of the columns of `table` (k, n) that have each key."""
    if segments == 1:
        return table.sum(1).double()[None]
    # As differences of one running sum, which unlike scattered adds repeat exactly on a GPU.
    running = torch.nn.functional.pad(table.flatten().cumsum(0, dtype=torch.float64), (1, 0))
    row_starts = table.shape[1] * torch.arange(len(table), device=table.device)
    return running[starts_of_keys(sorted_keys, segments)[:, None] + row_starts].diff(dim=0)


def group(keys: Tensor, segments: int) -> tuple[Tensor, Tensor]:
    """The stable order (n,) that sorts `keys`, each below `segments`, and the starts of each key in it."""
    if on_gpu(keys.device):
        keys, order = keys.sort(stable=True)
        return order.int(), starts_of_keys(keys, segments)
    order = empty(len(keys), torch.int32)
    starts = empty(segments + 1, torch.int32).zero_()
    run(_counting_sort, keys, order, starts)
    return order, starts


@kernel
def _counting_sort(keys: Array, order: Array, starts: Array) -> None:
    """Count each key, sum the counts up to its end, and fill its segment from there backwards."""
    for key in keys:
        starts[key] += 1
    total = 0
    for key in range(len(starts)):
        total += starts[key]
        starts[key] = total
    for i in range(len(keys) - 1, -1, -1):
        starts[keys[i]] -= 1
        order[starts[keys[i]]] = i


def segment_max(values: Tensor, columns: range, keys: Tensor, segments: int, floor: float) -> Tensor:
    """(segments, len(columns)) maxima of `floor` and the rows of `values` (n, d) that have each key.

    `keys` is (m, n): each row belongs to m segments.
    """
    out = empty((segments, len(columns)), torch.float32, values.device).fill_(floor)
    if not is_fused(values.device):
        part = values[:, columns.start : columns.stop].repeat(len(keys), 1)
        return out.scatter_reduce(0, keys.long().reshape(-1, 1).expand_as(part), part, "amax")
    if on_gpu(values.device):
        launch_scatter(_max_of_one_value, len(values) * len(columns), out, values, columns.start, keys)
    else:
        arguments = out, values.contiguous(), columns.start, keys
        share = max(segments // THREADS_PER_SCATTER + 1, GRAIN)
        parallel(lambda start, stop: run(_max_by_registers, start, stop, *arguments), segments, share)
    return out


@kernel
def _max_of_one_value(n: int, out: Array, values: Array, first_column: int, keys: Array) -> None:
    width = np.uint32(out.shape[1])
    i = np.uint32(n) // width
    k = np.uint32(n) % width
    for row in range(len(keys)):
        keep_max(out[keys[row, i]], k, values[i, first_column + k])


@kernel
def _max_by_registers(
    start: int, stop: int, out: Array, values: Array, first_column: int, keys: Array
) -> None:
    """For the segments from `start` to `stop`, so that threads need not wait for each other."""
    width = out.shape[1]
    for k in range(0, width, LANES):
        for i in range(len(values)):
            for row in range(len(keys)):
                if start <= keys[row, i] < stop:
                    value = load(values, i * values.shape[1] + first_column + k, width - k)
                    at = keys[row, i] * width + k
                    store(out, at, width - k, maximum(value, load(out, at, width - k)))


def segment_mean(values: Tensor, starts: Tensor) -> Tensor:
    """(segments, d) means of the rows of `values` (n, d). No segment is empty."""
    if is_fused(values.device):
        out = empty((len(starts) - 1, values.shape[1]), torch.float32, values.device)
        launch(_mean, len(out), out, values, starts)
        return out
    # As differences of running sums, which unlike scattered adds repeat exactly on a GPU.
    running = torch.nn.functional.pad(values.T.cumsum(1, dtype=torch.float64), (1, 0))
    return (running.index_select(1, starts).diff() / starts.diff()).T.float()


@kernel
def _mean(s: int, out: Array, values: Array, starts: Array) -> None:
    for k in range(values.shape[1]):
        total = np.float64(0)
        for i in range(starts[s], starts[s + 1]):
            total += values[i, k]
        out[s, k] = total / (starts[s + 1] - starts[s])
