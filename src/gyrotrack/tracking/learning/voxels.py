"""The voxels of a helix tracker: rings on its layers, linked where particles pass from one to the next."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.voxels import Example, Links, fit_links
from gyrotrack.core.events import NOISE
from gyrotrack.core.kernels import Array, formula, on_host, tabulate
from gyrotrack.core.segments import spans
from gyrotrack.tracking.helix import PHI, R, Z
from gyrotrack.tracking.layers import SITES, Layers, nearest_site, site_edges
from gyrotrack.tracking.learning.labelled import Labelled
from gyrotrack.tracking.pool import SITE


def cut_rings(events: Iterable[Labelled], layers: Layers, cells: int) -> Tensor:
    """Each site's cell, for about `cells` cells that each lie on one layer.

    Along a layer this is the optimum that k-means seeks, in closed form: cell density goes as the cube root of
    hit density, in pseudorapidity. Far layers get more, because there the beam's length blurs directions less.
    """
    r, z = site_edges(layers)
    hits = sum(
        np.bincount(sites, minlength=len(r) * SITES)
        for event in events
        for sites in _both_sides(event, layers)
    )
    width = np.abs(np.diff(np.arcsinh(z / (r + 1e-3)), axis=1))
    density = np.cbrt(width**2 * (np.reshape(hits, width.shape) + 0.1)) * np.hypot(r, z)[:, 1:] ** 0.5
    share = density.sum(axis=1, keepdims=True)
    counts = np.clip(np.round(cells * share / share.sum()), 1, SITES)
    ring = (
        np.floor((density.cumsum(axis=1) - density / 2) / share * counts) + SITES * np.arange(len(r))[:, None]
    )
    return torch.tensor(
        np.unique(ring.ravel(), return_inverse=True)[1], dtype=torch.int32, device=layers.place.device
    )


def link_rings(events: Iterable[Labelled], layers: Layers, cells: Tensor, price: float) -> Links:
    """Learn the links from each event and from its mirror image."""
    cell = on_host(cells)

    def examples() -> Iterator[Example]:
        for event in events:
            pairs = true_doublets(event)
            worth, phi = on_host((event.worth, event.pool.hits[PHI]))
            for sites in _both_sides(event, layers):
                yield Example(cell[sites], phi, pairs, worth[pairs].mean(axis=0))

    return Links(*(field.to(cells.device) for field in fit_links(examples(), int(cell.max()) + 1, price)))


@formula
def _mirrored_site(i: int, hits: Array, layers: Layers) -> tuple[float]:
    return (np.float32(nearest_site(layers, hits[R, i], -hits[Z, i])[0]),)


def _both_sides(event: Labelled, layers: Layers) -> Sequence[np.ndarray]:
    mirrored = tabulate(_mirrored_site, event.pool.size, 1, event.pool.hits, layers)[:, 0].int()
    return on_host((event.pool.tags[SITE], mirrored))


def true_doublets(event: Labelled) -> np.ndarray:
    """(2, m): every pair of one particle's hits on layers that it crosses one after the other, inner hit first."""
    hits, layer, particle = on_host((event.pool.hits, event.pool.tags[SITE] // SITES, event.particle))
    rows = np.flatnonzero(particle != NOISE)
    if not len(rows):
        return np.empty((2, 0), int)
    rows = rows[np.argsort(particle[rows] * 1e6 + hits[R, rows] + 0.25 * np.abs(hits[Z, rows]))]
    begins = np.diff(particle[rows], prepend=-2) != 0
    innermost = rows[begins][np.cumsum(begins) - 1]
    flown = np.linalg.norm(
        hits[:3, rows] - hits[:3, innermost], axis=0
    )  # unlike r, it rises all along a helix
    rows = rows[np.argsort(particle[rows] * 1e6 + flown)]
    crossings = begins | (np.diff(layer[rows], prepend=-1) != 0)
    following = np.cumsum(crossings)
    starts = np.append(np.flatnonzero(crossings), [len(rows), len(rows)])
    counts = np.diff(starts)[following] * ~np.append(begins, True)[starts[following]]
    outer, _ = spans(torch.from_numpy(starts[following]), torch.from_numpy(counts))
    return np.stack([np.repeat(rows, counts), rows[outer.numpy()]])
