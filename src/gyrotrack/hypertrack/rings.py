"""Finding the points of a ring that lie within a window in azimuth, in constant time.

Each ring is cut into equal sectors, and the points are sorted by ring and sector. A window is then one run of
the sorted points, or two where it crosses φ = ±π, and a table gives the start of every sector.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import COPIES_PER_THREAD, group

SECTOR_BITS = 8  # windows are rounded outwards to whole sectors; finer ones cost more to index than they save
SECTORS = 1 << SECTOR_BITS
SECTORS_PER_RAD = np.float32(SECTORS / (2 * math.pi))
MAX_RINGS = (1 << 31 - SECTOR_BITS) - 1  # so that a ring and a sector make a 32-bit key
ENTRIES_PER_POINT = 48  # a longer table takes more time to fill than a search without it would


class RingIndex(NamedTuple):
    """A point's key is ring × SECTORS + sector. `starts` has the first sorted point of every 2^`shift`-th key.

    Few points get a coarse table, with `shift` above 0, and their sorted `keys` to finish each search in.
    """

    starts: Array
    keys: Array
    shift: int


class Window(NamedTuple):
    """`size` sorted points from `first` on. Those from `ring_end` on stand for the points `ring_size` before."""

    first: int
    size: int
    ring_end: int
    ring_size: int


def index_rings(ring: Tensor, phi: Tensor, rings: int) -> tuple[Tensor, RingIndex]:
    """The stable order (n,) that sorts points by their `ring`, below `rings`, and sector; and the index of it."""
    keys = empty(len(ring), torch.int32, ring.device)
    launch(_key, len(ring), keys, ring, phi, grain=4 * COPIES_PER_THREAD)
    shift = 0
    while shift < SECTOR_BITS and rings * SECTORS >> shift > ENTRIES_PER_POINT * len(ring):
        shift += 1
    if not shift:
        order, starts = group(keys, rings * SECTORS)
        return order, RingIndex(starts, keys[:0], shift)
    # A radix sort: by the low bits, and then stably by the high ones.
    by_low_bits = group(keys & (1 << shift) - 1, 1 << shift)[0]
    by_high_bits, starts = group(keys.index_select(0, by_low_bits) >> shift, rings * SECTORS >> shift)
    order = by_low_bits.index_select(0, by_high_bits)
    return order, RingIndex(starts, keys.index_select(0, order), shift)


@kernel
def _sector(phi: float) -> int:
    """Counted from -3π, so that a window which starts below -π is still positive."""
    return int(phi * SECTORS_PER_RAD + np.float32(1.5 * SECTORS))


@kernel
def _key(i: int, keys: Array, ring: Array, phi: Array) -> None:
    keys[i] = ring[i] * SECTORS + (_sector(phi[i]) & (SECTORS - 1))


@kernel
def _first_from(index: RingIndex, key: int) -> int:
    """The first sorted point whose key is `key` or more."""
    if index.shift == 0:
        return index.starts[np.uint64(key)]
    low = index.starts[np.uint64(key >> index.shift)]
    high = index.starts[np.uint64((key >> index.shift) + 1)]
    while low < high:
        middle = (low + high) >> 1
        if index.keys[np.uint64(middle)] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def window(index: RingIndex, ring: int, phi: float, half_width: float) -> Window:
    """The sorted points of `ring` in the sectors that `phi` ± `half_width` touches."""
    base = ring * SECTORS
    ring_start = index.starts[np.uint64(base >> index.shift)]
    ring_end = index.starts[np.uint64((base + SECTORS) >> index.shift)]
    ring_size = ring_end - ring_start
    low = _sector(phi - half_width)
    high = _sector(phi + half_width) + 1
    first = _first_from(index, base + (low & (SECTORS - 1)))
    stop = _first_from(index, base + (high & (SECTORS - 1)))
    seams = (high >> SECTOR_BITS) - (low >> SECTOR_BITS)
    return Window(first, stop + seams * ring_size - first, ring_end, ring_size)


@kernel
def point_in(near: Window, k: int) -> int:
    """The sorted point that is the window's k-th."""
    point = near.first + k
    return point if point < near.ring_end else point - near.ring_size
