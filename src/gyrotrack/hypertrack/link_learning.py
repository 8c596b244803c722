"""Learning the C-matrix: which cells to link, and with what window in azimuth.

A wider window catches more true pairs, and lets in random ones in proportion to its width. Each link takes the
window that maximises

    (weight of the true pairs inside) - price × (pairs expected inside),

and is dropped if that is never positive. So one number, the price, trades efficiency against density everywhere.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.core.angles import wrap_angle
from gyrotrack.hypertrack.rings import SECTORS
from gyrotrack.hypertrack.voxels import Links

WINDOWS_RAD = np.geomspace(0.005, 1.25, 40)  # from a fifth of a sector to the turn of the slowest tracks
WINDOW_SLOTS = 64  # in a key, after the pair of cells; the last takes pairs that are outside every window
PRIOR_OCCUPANCY = 0.05  # points added to each cell, so that one that was seen empty does not link for free


class TruePairs(NamedTuple):
    """One event: each point's `cell` and `phi` (n,), its true `pairs` (2, m), and the `weight` (m,) of each."""

    cell: np.ndarray
    phi: np.ndarray
    pairs: np.ndarray
    weight: np.ndarray


class LinkCounts(NamedTuple):
    """What the examples showed, sparsely: an entry for each `link` and `window` in which a true pair fell.

    `true_weight` (entries,) is the link's weight up to that window. `cell_pair` (links,) is source × cells + target,
    and `all_pairs` (links,) counts the pairs of points in those cells, true or not.
    """

    cells: int
    windows_rad: np.ndarray
    cell_pair: np.ndarray
    all_pairs: np.ndarray
    link: np.ndarray
    window: np.ndarray
    true_weight: np.ndarray


def count_links(
    examples: Iterable[TruePairs], cells: int, windows_rad: np.ndarray = WINDOWS_RAD
) -> LinkCounts:
    """Histogram the true pairs by their cells and by |Δφ|. There are fewer `windows_rad` than `WINDOW_SLOTS`."""
    keys = []
    weights = []
    occupancies = []
    for cell, phi, (source, target), weight in examples:
        window = np.searchsorted(windows_rad, np.abs(wrap_angle(phi[target] - phi[source])))
        cell_pair = cell[source].astype(np.int64) * cells + cell[target]
        key, entry = np.unique(cell_pair * WINDOW_SLOTS + window, return_inverse=True)
        inside = key % WINDOW_SLOTS < len(windows_rad)
        keys.append(key[inside])
        weights.append(np.bincount(entry, weight, len(key))[inside])
        occupancies.append(np.bincount(cell, minlength=cells) + PRIOR_OCCUPANCY)

    key, entry = np.unique(np.concatenate(keys), return_inverse=True)
    running = np.r_[0, np.bincount(entry, np.concatenate(weights), len(key)).cumsum()]
    cell_pair, first_entry, link = np.unique(key // WINDOW_SLOTS, return_index=True, return_inverse=True)
    true_weight = running[1:] - running[first_entry][link]
    source, target = np.divmod(cell_pair, cells)
    all_pairs = sum((points[source] * points[target] for points in occupancies), np.zeros(len(cell_pair)))
    return LinkCounts(cells, windows_rad, cell_pair, all_pairs, link, key % WINDOW_SLOTS, true_weight)


def choose_links(counts: LinkCounts, price: float, margin: int = 1) -> Links:
    """The links that pay at this `price`.

    Each window is widened by `margin` steps, because the best ends exactly at a pair that happened to be seen.
    """
    cells, windows_rad, cell_pair, all_pairs, link, window, true_weight = counts
    share_of_ring = windows_rad / np.pi + 1 / SECTORS  # the search rounds outwards to sectors
    gain = true_weight - price * (all_pairs[link] * share_of_ring[window])
    best_gain = np.zeros(len(cell_pair))
    np.maximum.at(best_gain, link, gain)
    winners = np.flatnonzero((gain == best_gain[link]) & (gain > 0))
    winners = winners[np.diff(link[winners], prepend=-1) > 0]  # the narrowest of equals

    kept = link[winners]
    chosen = np.minimum(window[winners] + margin, len(windows_rad) - 1)
    last_inside = np.searchsorted(link * WINDOW_SLOTS + window, kept * WINDOW_SLOTS + chosen, "right") - 1
    odds = true_weight[last_inside] / (all_pairs[kept] * share_of_ring[chosen])
    source, target = np.divmod(cell_pair[kept], cells)
    return Links(
        starts=torch.tensor(np.searchsorted(source, np.arange(cells + 1)), dtype=torch.int32),
        target=torch.tensor(target, dtype=torch.int32),
        window_rad=torch.tensor(windows_rad[chosen], dtype=torch.float32),
        log_odds=torch.tensor(np.log(odds), dtype=torch.float32),
    )


def fit_links(examples: Iterable[TruePairs], cells: int, price: float) -> Links:
    """The C-matrix of `examples` at one `price`."""
    return choose_links(count_links(examples, cells), price)
