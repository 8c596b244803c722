"""Where each group of tracks meets, and which of those places the other tracks come from."""

import numpy as np

from gyrotrack.core.events import NOISE
from gyrotrack.io.table.reading import Columns

FREEDOM = 8.0  # of the Student's t that stands for a track's errors, so that an outlier pulls little
STEPS = 4
NEIGHBOURS, MAX_PULL = (
    32,
    4.0,
)  # a track chooses among this many vertices around its z0, within this many errors


def fit_positions(tracks: Columns, vertex: np.ndarray, beam_width_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Positions (v, 3) and covariances (v, 3, 3) of the vertices 0 to v - 1, by least squares in d0 and z0.

    Tracks are straight this close to the beam, which itself holds x and y to its width.
    """
    own = {name: column[vertex != NOISE] for name, column in tracks.items()}
    vertex, count = vertex[vertex != NOISE], int(vertex.max(initial=NOISE)) + 1
    cos, sin, slope = np.cos(own["phi"]), np.sin(own["phi"]), np.sinh(own["eta"])
    design = np.c_[-sin, cos, 0 * cos, -cos * slope, -sin * slope, 0 * cos + 1].reshape(-1, 2, 3)
    spread = np.c_[own["cov_d0_d0"], own["cov_d0_z0"], own["cov_d0_z0"], own["cov_z0_z0"]].reshape(-1, 2, 2)
    measured, precision = np.c_[own["d0"], own["z0"]][:, :, None], np.linalg.inv(spread)
    normal = design.mT @ precision @ np.concatenate([design, measured], 2)
    weight = np.ones(len(vertex))
    for _ in range(STEPS):
        sums = np.zeros((count, 3, 4))
        np.add.at(sums, vertex, weight[:, None, None] * normal)
        covariance = np.linalg.inv(sums[:, :, :3] + np.diag([1, 1, 0]) / beam_width_mm**2)
        position = covariance @ sums[:, :, 3:]
        miss = measured - design @ position[vertex]
        weight = 1 / (1 + (miss.mT @ precision @ miss)[:, 0, 0] / FREEDOM)
    return position[:, :, 0], covariance


def attach(
    z0: np.ndarray, variance: np.ndarray, vertex: np.ndarray, z: np.ndarray, z_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each track's vertex and that vertex's share of the track's likelihood, in which larger vertices weigh more.

    A track that has a `vertex` keeps it. `z` and `z_variance` are the vertices'.
    """
    if not len(z):
        return vertex, np.zeros(len(vertex))
    order, width = z.argsort(), min(NEIGHBOURS, len(z))
    first = (np.searchsorted(z[order], z0) - width // 2).clip(0, len(z) - width)
    near, size = order[first[:, None] + np.arange(width)], np.bincount(vertex[vertex != NOISE])
    total = variance[:, None] + z_variance[near]
    chi2 = (z0[:, None] - z[near]) ** 2 / total
    likelihood = size[near] * (1 + chi2 / FREEDOM) ** (-(FREEDOM + 1) / 2) / np.sqrt(total)
    best = np.arange(len(z0)), likelihood.argmax(1)
    vertex = np.where((vertex == NOISE) & (chi2[best] < MAX_PULL**2), near[best], vertex)
    return vertex, (likelihood * (near == vertex[:, None])).sum(1) / likelihood.sum(1)
