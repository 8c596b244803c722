"""Voxel-Dynamics for points that are symmetric about an axis: the pairs of points that the C-matrix connects.

The cells are rings, and the caller says which each point is in. Each pair of rings has its own window in |Δφ|, so
the C-matrix needs no entry for each azimuth, and little data fills it. Points with no such symmetry all have
φ = 0, which leaves the plain C-matrix of the slides. `link_learning` makes the matrix from examples.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.hypertrack.rings import RingIndex, point_in, window
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import checked_starts

MAX_PAIRS = 200_000_000  # 2.4 GB
MAX_WINDOW_RAD = 3.11  # over a sector below π, so that no window meets itself
POINTS_PER_THREAD = 2048
USUAL_WINDOW = 4  # few windows hold more points


class Links(NamedTuple):
    """The sparse C-matrix: cell c links to `target[starts[c]:starts[c + 1]]`, each with a window and log-odds."""

    starts: Array
    target: Array
    window_rad: Array
    log_odds: Array

    @property
    def cells(self) -> int:
        return len(self.starts) - 1


def pack_links(links: Links, with_log_odds: bool = True) -> dict[str, Tensor]:
    """The links as a model's file holds them: three bytes for each as a rule, and four more for its log-odds."""
    windows_rad, which = links.window_rad.unique(return_inverse=True)
    packed = {
        "starts": links.starts,
        "target": links.target.to(torch.uint16 if links.cells < 1 << 16 else torch.int32),
        "window_rad": windows_rad,
        "window": which.to(torch.uint8 if len(windows_rad) <= 1 << 8 else torch.int32),
    }
    if with_log_odds:
        packed["log_odds"] = links.log_odds
    return packed


def unpack_links(packed: Mapping[str, Tensor], cells: int) -> Links:
    """The reverse of `pack_links`, for so many `cells`. Kernels check no bounds, so damaged links are refused here."""
    window_rad = packed["window_rad"].float()
    if "window" in packed:  # without it, as in a tracker of format 1, each link has its own entry
        window_rad = window_rad.gather(0, packed["window"].long())
    log_odds = packed.get("log_odds", torch.zeros_like(window_rad)).float()
    links = Links(packed["starts"].int(), packed["target"].int(), window_rad, log_odds)
    sound = (
        links.starts.shape == (cells + 1,)
        and links.starts[0] == 0
        and (links.starts.diff() >= 0).all()
        and all(field.shape == (int(links.starts[-1]),) for field in links[1:])
        and ((links.target >= 0) & (links.target < cells)).all()
        and ((window_rad >= 0) & (window_rad < MAX_WINDOW_RAD)).all()
    )
    if not sound:
        raise GyrotrackError("its voxels are damaged")
    return links


def find_pairs(ring: Tensor, phi: Tensor, index: RingIndex, links: Links, limit: int | None = None) -> Tensor:
    """(3, m): source point, target point and link, by source. The points are in `index_rings`' order.

    A point's `ring` is event × cells + cell, so that many events are searched at once and no pair joins two.
    """
    counts = empty(len(ring), torch.int32, ring.device)
    launch(_count, len(ring), counts, ring, phi, index, links, grain=POINTS_PER_THREAD)
    starts, total = checked_starts(counts, limit or MAX_PAIRS, "pairs of hits")
    pairs = empty((3, total), torch.int32, ring.device)
    launch(_fill, len(ring), pairs, starts, ring, phi, index, links, grain=POINTS_PER_THREAD)
    return pairs


@kernel
def _links_of(ring: int, links: Links) -> tuple:
    """The first and the end of the ring's links, and the first ring of its event."""
    cell = np.int64(np.uint32(ring) % np.uint32(len(links.starts) - 1))
    return np.uint64(links.starts[cell]), np.uint64(links.starts[cell + 1]), ring - cell


@kernel
def _count(source: int, counts: Array, ring: Array, phi: Array, index: RingIndex, links: Links) -> None:
    first, stop, first_ring = _links_of(ring[source], links)
    total = 0
    for link in range(first, stop):
        total += window(index, first_ring + links.target[link], phi[source], links.window_rad[link]).size
    counts[source] = total


@kernel
def _fill(
    source: int, pairs: Array, starts: Array, ring: Array, phi: Array, index: RingIndex, links: Links
) -> None:
    link, last_link, first_ring = _links_of(ring[source], links)
    pair = np.int64(starts[source])
    stop = np.int64(starts[source + 1])
    for own in range(np.uint64(pair), np.uint64(stop)):
        pairs[0, own] = source
    while pair < stop and link < last_link:
        near = window(index, first_ring + links.target[link], phi[source], links.window_rad[link])
        # A window's size cannot be predicted, so a few slots are filled whatever it is. Later links overwrite those
        # that were too many, and going backwards leaves the right point in the source's last slot.
        k = near.size
        while k > USUAL_WINDOW:
            k -= 1
            _write(pairs, pair + k, point_in(near, k), link)
        for k in range(USUAL_WINDOW - 1, -1, -1):
            _write(pairs, min(pair + k, stop - 1), point_in(near, k), link)
        pair += near.size
        link += np.uint64(1)


@kernel
def _write(pairs: Array, pair: int, target: int, link: int) -> None:
    pairs[1, np.uint64(pair)] = target
    pairs[2, np.uint64(pair)] = link
