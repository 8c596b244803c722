"""The voxels of a helix tracker: rings on its layers, linked where particles pass from one to the next."""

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


def cut_rings(events: Iterable[LabelledHits], layers: Layers, cells: int) -> Tensor:
    """Each site's cell, for about `cells` cells that each lie on one layer.

    Along a layer this is the optimum that k-means seeks, in closed form: cell density goes as the cube root of
    hit density, in pseudorapidity. Far layers get more, because there the beam's length blurs directions less.
    """
    r, z = bin_edges(layers)
    hits = sum(
        np.bincount(sites, minlength=len(r) * BINS_PER_LAYER)
        for event in events
        for sites in _both_sides(event, layers)
    )
    width = np.abs(np.diff(np.arcsinh(z / (r + 1e-3)), axis=1))
    density = np.cbrt(width**2 * (np.reshape(hits, width.shape) + 0.1)) * np.hypot(r, z)[:, 1:] ** 0.5
    share = density.sum(axis=1, keepdims=True)
    counts = np.clip(np.round(cells * share / share.sum()), 1, BINS_PER_LAYER)
    ring = (
        np.floor((density.cumsum(axis=1) - density / 2) / share * counts)
        + BINS_PER_LAYER * np.arange(len(r))[:, None]
    )
    return torch.tensor(
        np.unique(ring.ravel(), return_inverse=True)[1], dtype=torch.int32, device=layers.place.device
    )


def link_rings(
    events: Iterable[LabelledHits], layers: Layers, cells: Tensor, settings: RoundSettings
) -> Links:
    """Learn the links from each event and from its mirror image."""
    cell = on_host(cells)

    def examples() -> Iterator[TruePairs]:
        for event in events:
            pairs = true_doublets(event, settings.overlaps)
            worth, phi = on_host((event.worth, event.hit_table.hits[PHI]))
            for sites in _both_sides(event, layers):
                yield TruePairs(cell[sites], phi, pairs, worth[pairs].mean(axis=0))

    return Links(
        *(
            field.to(cells.device)
            for field in fit_links(examples(), int(cell.max()) + 1, settings.voxel_price)
        )
    )


@kernel
def _mirrored_site(i: int, hits: Array, layers: Layers) -> tuple:
    return (np.float32(nearest_bin(layers, hits[R, i], -hits[Z, i])[0]),)


def _both_sides(event: LabelledHits, layers: Layers) -> Sequence[np.ndarray]:
    mirrored = tabulate(_mirrored_site, event.hit_table.size, 1, event.hit_table.hits, layers)[0].int()
    return on_host((event.hit_table.tags[LAYER_BIN], mirrored))


def true_doublets(event: LabelledHits, overlaps: bool) -> np.ndarray:
    """(2, m): each hit with its particle's hits on the next layer, and with `overlaps` later on its own."""
    layer, particle, progress = on_host(
        (event.hit_table.tags[LAYER_BIN] // BINS_PER_LAYER, event.particle, event.progress)
    )
    rows = np.flatnonzero(particle != NOISE)
    rows = rows[np.argsort(progress[rows])]
    begins = np.diff(particle[rows], prepend=NOISE) != 0
    crossings = begins | (np.diff(layer[rows], prepend=-1) != 0)
    following = np.cumsum(crossings)
    starts = np.append(np.flatnonzero(crossings), [len(rows), len(rows)])
    first = np.arange(1, len(rows) + 1) if overlaps else starts[following]
    counts = starts[following + ~np.append(begins, True)[starts[following]]] - first
    outer, _ = spans(torch.from_numpy(first), torch.from_numpy(counts))
    return np.stack([np.repeat(rows, counts), rows[outer.numpy()]])
