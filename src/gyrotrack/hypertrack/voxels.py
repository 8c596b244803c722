"""Voxel-Dynamics for points that are symmetric about an axis: which cells connect, and how far in azimuth.

The cells are rings, and the caller says which ring each point is in. Each pair of rings has its own window in
|Δφ|, so the C-matrix needs no entry for each azimuth, and little data fills it. Points with no such symmetry
all have φ = 0, which leaves the plain C-matrix of the slides.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import checked_starts, group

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


class Census(NamedTuple):
    """What the examples showed, sparsely: an entry for each `link` and `window` in which a true pair fell.

    `true` (entries,) is the link's worth up to that window. `pair` (links,) is source × cells + target, and
    `meetings` (links,) counts all pairs of points, true or not.
    """

    cells: int
    windows_rad: np.ndarray
    pair: np.ndarray
    meetings: np.ndarray
    link: np.ndarray
    window: np.ndarray
    true: np.ndarray


def count_links(examples: Iterable[Example], cells: int, windows_rad: np.ndarray = WINDOWS_RAD) -> Census:
    """Histogram the true pairs by their cells and by |Δφ|, in up to 63 `windows_rad`."""
    keys, worths, occupancies = [], [], []
    for cell, phi, (a, b), worth in examples:
        turn = np.abs((phi[b] - phi[a] + np.pi) % (2 * np.pi) - np.pi)
        key = (cell[a].astype(np.int64) * cells + cell[b]) * 64 + np.searchsorted(windows_rad, turn)
        key, same = np.unique(key, return_inverse=True)
        inside = key % 64 < len(windows_rad)
        keys.append(key[inside])
        worths.append(np.bincount(same, worth, len(key))[inside])
        occupancies.append(np.bincount(cell, minlength=cells))
    key, same = np.unique(np.concatenate(keys), return_inverse=True)
    running = np.r_[0, np.bincount(same, np.concatenate(worths), len(key)).cumsum()]
    pair, first, link = np.unique(key // 64, return_index=True, return_inverse=True)
    source, target = np.divmod(pair, cells)
    meetings = sum(((n[source] + 0.05) * (n[target] + 0.05) for n in occupancies), np.zeros(len(pair)))
    return Census(cells, windows_rad, pair, meetings, link, key % 64, running[1:] - running[first][link])


def choose_links(census: Census, price: float, margin: int = 1) -> Links:
    """For each pair of cells, the window that maximises (worth of true pairs) - `price` × (random pairs).

    It is widened by `margin` steps, because the best ends exactly at a pair that happened to be seen.
    """
    cells, windows_rad, pair, meetings, link, window, true = census
    share = windows_rad / np.pi + 1 / SECTORS
    gain, top = true - price * (meetings[link] * share[window]), np.zeros(len(pair))
    np.maximum.at(top, link, gain)
    winners = np.flatnonzero((gain == top[link]) & (gain > 0))
    winners = winners[np.diff(link[winners], prepend=-1) > 0]
    kept, best = link[winners], np.minimum(window[winners] + margin, len(windows_rad) - 1)
    within = true[np.searchsorted(link * 64 + window, kept * 64 + best, "right") - 1]
    source, target = np.divmod(pair[kept], cells)
    return Links(
        torch.tensor(np.searchsorted(source, np.arange(cells + 1)), dtype=torch.int32),
        torch.tensor(target, dtype=torch.int32),
        torch.tensor(windows_rad[best], dtype=torch.float32),
        torch.tensor(np.log(within / (meetings[kept] * share[best])), dtype=torch.float32),
    )


def fit_links(examples: Iterable[Example], cells: int, price: float) -> Links:
    """The C-matrix of `examples` at one `price`: see `choose_links`."""
    return choose_links(count_links(examples, cells), price)


@kernel
def _sector(phi: float) -> int:
    """Counted from -3π, so that a window which starts below -π is still positive."""
    return int(phi * SECTORS_PER_RAD + np.float32(1.5 * SECTORS))


@kernel
def _key(i: int, keys: Array, cell: Array, phi: Array) -> None:
    keys[i] = cell[i] * SECTORS + (_sector(phi[i]) & (SECTORS - 1))


def index_rings(cell: Tensor, phi: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """The order that sorts points by cell and sector, and the starts of each sector, which `window` reads."""
    keys = empty(len(cell), torch.int32, cell.device)
    launch(_key, len(cell), keys, cell, phi, grain=1 << 18)
    return group(keys, cells * SECTORS)


@kernel
def window(index: Array, cell: int, phi: float, half_width: float) -> tuple[int, int, int, int]:
    """The sorted points of `cell` near `phi`: (first, count, end, size). From `end` on, subtract `size`."""
    low, high, base = _sector(phi - half_width), _sector(phi + half_width) + 1, cell * SECTORS
    end = index[np.uint64(base + SECTORS)]
    size = end - index[np.uint64(base)]
    first = index[np.uint64(base + (low & (SECTORS - 1)))]
    turns = (high >> SECTOR_BITS) - (low >> SECTOR_BITS)
    return first, index[np.uint64(base + (high & (SECTORS - 1)))] + turns * size - first, end, size


@kernel
def _count(a: int, counts: Array, cell: Array, phi: Array, index: Array, links: Links) -> None:
    total = 0
    for link in range(np.uint64(links.starts[cell[a]]), np.uint64(links.starts[cell[a] + 1])):
        total += window(index, links.target[link], phi[a], links.window_rad[link])[1]
    counts[a] = total


@kernel
def _fill(a: int, pairs: Array, starts: Array, cell: Array, phi: Array, index: Array, links: Links) -> None:
    at = np.uint64(starts[a])
    for link in range(np.uint64(links.starts[cell[a]]), np.uint64(links.starts[cell[a] + 1])):
        first, count, end, size = window(index, links.target[link], phi[a], links.window_rad[link])
        b, stop = first, first + count
        while b < stop:
            pairs[0, at], pairs[1, at], pairs[2, at] = a, b if b < end else b - size, link
            at, b = at + np.uint64(1), b + 1


def find_pairs(cell: Tensor, phi: Tensor, index: Tensor, links: Links, limit: int | None = None) -> Tensor:
    """(3, m): source point, target point and link, by source. The points are in `index_rings`' order."""
    counts = empty(len(cell), torch.int32, cell.device)
    launch(_count, len(cell), counts, cell, phi, index, links)
    starts, total = checked_starts(counts, limit or MAX_PAIRS, "pairs of hits")
    pairs = empty((3, total), torch.int32, cell.device)
    launch(_fill, len(cell), pairs, starts, cell, phi, index, links)
    return pairs
