"""Voxel-Dynamics for points that are symmetric about an axis: which cells connect, and how far in azimuth.

The cells are rings, and the caller says which ring each point is in. Each pair of rings has its own window in
|Δφ|, so the C-matrix needs no entry for each azimuth, and little data fills it.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.kernels import Array, empty, formula, launch
from gyrotrack.core.segments import checked_starts, group

SECTOR_BITS = 8
SECTORS = (
    1 << SECTOR_BITS
)  # windows are rounded outwards to these; finer ones cost more to index than they save
SECTORS_PER_RAD = np.float32(SECTORS / (2 * math.pi))
WINDOWS_RAD = np.geomspace(0.005, 1.25, 40)
MAX_PAIRS = 200_000_000  # 2.4 GB


class Links(NamedTuple):
    """The sparse C-matrix: cell c links to `target[starts[c]:starts[c + 1]]`, each with a window and log-odds."""

    starts: Array
    target: Array
    window_rad: Array
    log_odds: Array


class Example(NamedTuple):
    """One event: each point's `cell` and `phi` (n,), its true `pairs` (2, m), and the `worth` (m,) of each."""

    cell: np.ndarray
    phi: np.ndarray
    pairs: np.ndarray
    worth: np.ndarray


def fit_links(examples: Iterable[Example], cells: int, price: float) -> Links:
    """For each pair of cells, the window that maximises (worth of true pairs) - `price` × (random pairs)."""
    keys, worths, occupancies = [], [], []
    for cell, phi, (a, b), worth in examples:
        turn = np.abs((phi[b] - phi[a] + np.pi) % (2 * np.pi) - np.pi)
        key = (cell[a].astype(np.int64) * cells + cell[b]) * 64 + np.searchsorted(WINDOWS_RAD, turn)
        key, same = np.unique(key, return_inverse=True)
        keys.append(key)
        worths.append(np.bincount(same, worth, len(key)))
        occupancies.append(np.bincount(cell, minlength=cells))
    key, window = np.divmod(np.concatenate(keys), 64)
    links, link = np.unique(key, return_inverse=True)
    source, target = np.divmod(links, cells)
    true = np.bincount(link * 64 + window, np.concatenate(worths), len(links) * 64).reshape(-1, 64)
    true = true[:, : len(WINDOWS_RAD)].cumsum(axis=1)
    meetings = sum((count[source] + 0.05) * (count[target] + 0.05) for count in occupancies)
    random = np.outer(meetings, WINDOWS_RAD / np.pi + 1 / SECTORS)
    gain = true - price * random
    kept = np.flatnonzero(gain.max(axis=1) > 0)
    # One step wider than the best, because the best ends exactly at a pair that happened to be seen.
    best = np.minimum(gain[kept].argmax(axis=1) + 1, len(WINDOWS_RAD) - 1)
    return Links(
        torch.tensor(np.searchsorted(source[kept], np.arange(cells + 1)), dtype=torch.int32),
        torch.tensor(target[kept], dtype=torch.int32),
        torch.tensor(WINDOWS_RAD[best], dtype=torch.float32),
        torch.tensor(np.log(true[kept, best] / random[kept, best]), dtype=torch.float32),
    )


@formula
def _sector(phi: float) -> int:
    """Counted from -3π, so that a window which starts below -π is still positive."""
    return int(phi * SECTORS_PER_RAD + np.float32(1.5 * SECTORS))


@formula
def _key(i: int, keys: Array, cell: Array, phi: Array) -> None:
    keys[i] = cell[i] * SECTORS + (_sector(phi[i]) & (SECTORS - 1))


def index_rings(cell: Tensor, phi: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """The order that sorts points by cell and sector, and the starts of each sector, which `window` reads."""
    keys = empty(len(cell), torch.int32, cell.device)
    launch(_key, len(cell), keys, cell, phi, grain=1 << 18)
    return group(keys, cells * SECTORS)


@formula
def window(index: Array, cell: int, phi: float, half_width: float) -> tuple[int, int, int, int]:
    """The sorted points of `cell` near `phi`: (first, count, end, size). From `end` on, subtract `size`."""
    low, high, base = _sector(phi - half_width), _sector(phi + half_width) + 1, cell * SECTORS
    end = index[np.uint64(base + SECTORS)]
    size = end - index[np.uint64(base)]
    first = index[np.uint64(base + (low & (SECTORS - 1)))]
    turns = (high >> SECTOR_BITS) - (low >> SECTOR_BITS)
    return first, index[np.uint64(base + (high & (SECTORS - 1)))] + turns * size - first, end, size


@formula
def _count(a: int, counts: Array, cell: Array, phi: Array, index: Array, links: Links) -> None:
    total = 0
    for link in range(np.uint64(links.starts[cell[a]]), np.uint64(links.starts[cell[a] + 1])):
        total += window(index, links.target[link], phi[a], links.window_rad[link])[1]
    counts[a] = total


@formula
def _fill(a: int, pairs: Array, starts: Array, cell: Array, phi: Array, index: Array, links: Links) -> None:
    at = np.uint64(starts[a])
    for link in range(np.uint64(links.starts[cell[a]]), np.uint64(links.starts[cell[a] + 1])):
        first, count, end, size = window(index, links.target[link], phi[a], links.window_rad[link])
        b, stop = first, first + count
        while b < stop:
            pairs[0, at], pairs[1, at], pairs[2, at] = a, b if b < end else b - size, link
            at, b = at + np.uint64(1), b + 1


def find_pairs(cell: Tensor, phi: Tensor, index: Tensor, links: Links) -> Tensor:
    """(3, m): source point, target point and link, by source. The points are in `index_rings`' order."""
    counts = empty(len(cell), torch.int32, cell.device)
    launch(_count, len(cell), counts, cell, phi, index, links)
    starts, total = checked_starts(counts, MAX_PAIRS, "pairs of hits")
    pairs = empty((3, total), torch.int32, cell.device)
    launch(_fill, len(cell), pairs, starts, cell, phi, index, links)
    return pairs
