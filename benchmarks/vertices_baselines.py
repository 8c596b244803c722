"""Clustering in z, as the experiments do it, and its tuning. Each method gets the vertexer's prompt tracks."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from gyrotrack.applications.catalogue import best_on_grid
from gyrotrack.applications.vertices import fit_vertices
from gyrotrack.core.events import NOISE
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.vertices.score import count_kinds
from gyrotrack.tracking.vertices.selection import prompt_tracks

PIECE_TRACKS = 100


def dbscan(z: np.ndarray, sigma: np.ndarray, reach_mm: float, neighbours: int) -> np.ndarray:
    """DBSCAN on sorted z. With 1 for `neighbours`, it cuts at every gap wider than `reach_mm`."""
    core = z[np.searchsorted(z, z + reach_mm, "right") - np.searchsorted(z, z - reach_mm) >= neighbours]
    if not len(core):
        return np.full(len(z), NOISE)
    label, nearest = (
        np.cumsum(np.diff(core, prepend=core[0]) > reach_mm),
        np.searchsorted((core[1:] + core[:-1]) / 2, z),
    )
    return np.where(np.abs(z - core[nearest]) <= reach_mm, label[nearest], NOISE)


def density_fit(z: np.ndarray, sigma: np.ndarray, *parameters: float) -> np.ndarray:
    """`fit_vertices` on sorted z. Its time is quadratic, so the event is cut at the widest gap in each stretch."""
    gaps, labels = np.diff(z, prepend=z[0]), []
    cuts = [i + gaps[i : i + PIECE_TRACKS].argmax() for i in range(PIECE_TRACKS, len(z), 2 * PIECE_TRACKS)]
    for first, piece in zip([0, *cuts], np.split(np.c_[z, sigma], cuts), strict=True):
        found = fit_vertices(piece, *parameters)
        labels.append(np.where(found == NOISE, NOISE, found + first))
    return np.concatenate(labels)


SELECTION = {
    "max_error_mm": (0.05, 0.07, 0.1, 0.12, 0.15, 0.2, 0.3, 0.5),
    "max_d0_pull": (1.5, 2.0, 3.0, 4.0),
    "smallest": (2, 3, 4),
}
METHODS: dict[str, tuple[Callable[..., np.ndarray], dict]] = {
    "DBSCAN": (
        dbscan,
        {"reach_mm": (0.02, 0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3), "neighbours": (1, 2, 3, 4, 5)},
    ),
    "Density fit": (
        density_fit,
        {
            "blur": (0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0),
            "gap_mm": (0.0, 0.05, 0.1, 0.15, 0.2, 0.3),
            "gap_sigmas": (0.0, 1.0, 1.5, 2.0, 3.0, 4.0),
            "freedom": (2.0, 4.0, 8.0, 30.0),
            "max_pull": (0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, 5.0),
        },
    ),
}
# What each of the kinds clean, merged, split and fake is worth.
AIMS = {"most clean": (1, 0, 0, 0), "clean less all others": (1, -1, -1, -1)}
# What `tune` chose, in the order of `SELECTION` and then of the method's grid.
TUNED = {
    "DBSCAN": dict(zip(AIMS, [(0.3, 4.0, 2, 0.05, 1), (0.15, 2.0, 2, 0.14, 1)], strict=True)),
    "Density fit": dict(
        zip(
            AIMS,
            [(0.3, 2.0, 2, 0.2, 0.05, 0.0, 30.0, 1.0), (0.3, 2.0, 2, 0.5, 0.15, 1.5, 2.0, 1.0)],
            strict=True,
        )
    ),
}


def cluster(
    method: str, tracks: Columns, max_error_mm: float, max_d0_pull: float, smallest: int, *own: float
) -> np.ndarray:
    """Each track's vertex."""
    prompt = prompt_tracks(tracks)
    z0 = prompt.columns["z0"]
    sigma = np.sqrt(prompt.columns["cov_z0_z0"])
    near = prompt.columns["d0"] ** 2 < max_d0_pull**2 * prompt.columns["cov_d0_d0"]
    used = np.flatnonzero(near & (sigma < max_error_mm))
    used = used[z0[used].argsort()]
    vertex = np.full(len(tracks["z0"]), NOISE)
    vertex[prompt.rows[used]] = METHODS[method][0](z0[used], sigma[used], *own)
    return np.where(np.bincount(vertex - NOISE)[vertex - NOISE] >= smallest, vertex, NOISE)


def tune(method: str, events: Sequence[Columns]) -> dict[str, tuple]:
    """The best parameters for each of the `AIMS`."""

    @cache
    def kinds(*values: float) -> np.ndarray:
        return sum(count_kinds(cluster(method, e, *values), e["collision"], e["pt"]) for e in events)

    grid = SELECTION | METHODS[method][1]
    return {
        aim: tuple(best_on_grid(lambda *v, worth=worth: kinds(*v) @ worth, grid).values())
        for aim, worth in AIMS.items()
    }
