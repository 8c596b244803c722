"""The voxels of a helix tracker: rings on its layers, linked where particles pass from one to the next.

Every event is also used mirrored in z, which doubles the data.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.link_learning import TruePairs, fit_links
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, kernel, on_host
from gyrotrack.kernels.segments import spans
from gyrotrack.tracking.detector.hit_table import LAYER_BIN
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers, bin_edges, nearest_bin
from gyrotrack.tracking.helix import PHI, R, Z
from gyrotrack.tracking.settings import RoundSettings
from gyrotrack.tracking.training.labelled import LabelledHits

EMPTY_BIN_HITS = 0.1  # added to every bin's count, so that a layer's empty ends get cells too
DISTANCE_POWER = 0.5  # of how far a bin is from the origin; chosen on simulated TrackML events


def cut_rings(events: Iterable[LabelledHits], layers: Layers, cells: int) -> Tensor:
    """Each layer bin's cell, for about `cells` cells that each lie on one layer.

    Along a layer this is the optimum that k-means seeks, in closed form: cell density goes as the cube root of
    hit density, in pseudorapidity. Far layers get more, because there the beam's length blurs directions less.
    """
    r, z = bin_edges(layers)
    eta_width = np.abs(np.diff(np.arcsinh(z / (r + 1e-3)), axis=1))
    hits = np.zeros(eta_width.shape)
    for event in events:
        for layer_bins in _both_sides(event, layers):
            hits += np.bincount(layer_bins, minlength=hits.size).reshape(hits.shape)

    demand = np.cbrt(eta_width**2 * (hits + EMPTY_BIN_HITS)) * np.hypot(r, z)[:, 1:] ** DISTANCE_POWER
    layer_demand = demand.sum(axis=1, keepdims=True)
    rings = np.clip(np.round(cells * layer_demand / layer_demand.sum()), 1, BINS_PER_LAYER)
    ring_on_layer = np.floor((demand.cumsum(axis=1) - demand / 2) / layer_demand * rings)
    ring = ring_on_layer + BINS_PER_LAYER * np.arange(len(r))[:, None]
    cell = np.unique(ring.ravel(), return_inverse=True)[1]
    return torch.tensor(cell, dtype=torch.int32, device=layers.place.device)


def link_rings(
    events: Iterable[LabelledHits], layers: Layers, cells: Tensor, settings: RoundSettings
) -> Links:
    """The C-matrix between the `cells`, from the events' true doublets."""
    cell = on_host(cells)

    def examples() -> Iterator[TruePairs]:
        for event in events:
            pairs = true_doublets(event, settings.overlaps)
            weight, phi = on_host((event.weight, event.hit_table.hits[PHI]))
            for layer_bins in _both_sides(event, layers):
                yield TruePairs(cell[layer_bins], phi, pairs, weight[pairs].mean(axis=0))

    links = fit_links(examples(), int(cell.max()) + 1, settings.voxel_price)
    return Links(*(field.to(cells.device) for field in links))


def true_doublets(event: LabelledHits, overlaps: bool) -> np.ndarray:
    """(2, m): each hit with its particle's hits on the next layer, and with `overlaps` later on its own.

    With the hits in the order of their flights, a *run* is one particle's hits on one layer. A hit's partners are
    then a range that ends with the next run, or with its own if that is the particle's last.
    """
    layer = on_host(event.hit_table.tags[LAYER_BIN]) // BINS_PER_LAYER
    particle, flight_rank = on_host((event.particle, event.flight_rank))
    rows = np.flatnonzero(particle != NOISE)
    rows = rows[np.argsort(flight_rank[rows])]
    starts_particle = np.diff(particle[rows], prepend=NOISE) != 0
    starts_run = starts_particle | (np.diff(layer[rows], prepend=-1) != 0)
    run_starts = np.append(np.flatnonzero(starts_run), [len(rows), len(rows)])
    next_run = np.cumsum(starts_run)

    is_last_run = np.append(starts_particle, True)[run_starts[next_run]]
    stop = np.where(is_last_run, run_starts[next_run], run_starts[next_run + 1])
    first = np.arange(1, len(rows) + 1) if overlaps else run_starts[next_run]
    outer, _ = spans(torch.from_numpy(first), torch.from_numpy(stop - first))
    return np.stack([np.repeat(rows, stop - first), rows[outer.numpy()]])


def _both_sides(event: LabelledHits, layers: Layers) -> Sequence[np.ndarray]:
    """The hits' layer bins (n,), and those of their mirror images."""
    mirrored = tabulate(_mirrored_bin, event.hit_table.size, 1, event.hit_table.hits, layers)[0].int()
    return on_host((event.hit_table.tags[LAYER_BIN], mirrored))


@kernel
def _mirrored_bin(i: int, hits: Array, layers: Layers) -> tuple:
    return (np.float32(nearest_bin(layers, hits[R, i], -hits[Z, i])[0]),)
