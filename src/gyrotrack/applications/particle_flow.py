"""Particle flow: the tracks and calorimeter cells of one jet, grouped into particles, and the usual rules for it.

A jet's particles fly from a vertex to the `calorimeter` application's patch. A tracker measures the charged ones
far better than the calorimeter does, so the task is to tell which of the calorimeter's energy is *not* theirs.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from gyrotrack.applications import calorimeter
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.events import NOISE

# The jet. Its shares of energy are the usual ones (CMS, JINST 12 P10003).
CHARGED, PHOTON, NEUTRAL = 211, 22, 130  # PDG ids
KIND_SHARES = (0.65, 0.25, 0.10)
JET_GEV = (30.0, 100.0)
PARTICLES = (4, 9)
SOFTEST_GEV = 1.0
FLIGHT_CM = 130.0  # from the vertex to the calorimeter
JET_WIDTH = 0.06  # of the particles' slopes
BEND_GEV = 0.3  # the kick of the field along x
RESPONSE_GEV = 0.25  # a hadron's visible energy varies by the root of this over its own: 50% at 1 GeV

# The tracker.
TRACK_EFFICIENCY = 0.98
TRACK_RESOLUTION = 0.01
TRACK_ERROR_CM = 0.2
TRACK_DEPTH_CM = -2.0  # where a track stands as a point: half a cell before the calorimeter

# The values among which the parameters of `rule_based` are tuned. The first decide the labels, and all the energy.
GRID = calorimeter.GRID | {"link_cm": (2.5, 3.5, 5.0, 7.0, 10.0, 14.0, 20.0)}
ENERGY_GRID = GRID | {
    "link_cm": (*GRID["link_cm"], 28.0, 40.0),
    "response": (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8),
    "excess_sigmas": (-10.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0),
    "photon_factor": (0.8, 0.9, 1.0, 1.1, 1.2, 1.3),
    "hadron_factor": (0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8),
    "photon_depth_cm": (12.0, 16.0, 20.0, 24.0, 30.0, 40.0),
}


def _event(rng: np.random.Generator) -> LabelledCloud:
    count = int(rng.integers(PARTICLES[0], PARTICLES[1] + 1))
    energy = SOFTEST_GEV + (rng.uniform(*JET_GEV) - count * SOFTEST_GEV) * rng.dirichlet(np.ones(count))
    kind = rng.choice([CHARGED, PHOTON, NEUTRAL], count, p=KIND_SHARES)
    direction = rng.normal(0, JET_WIDTH, (count, 2))
    bend = np.outer((kind == CHARGED) * rng.choice([-1, 1], count) * BEND_GEV / energy, [1, 0])
    entry = FLIGHT_CM * (direction + bend / 2)
    slope = direction + bend
    response = rng.lognormal(0, np.sqrt(RESPONSE_GEV / energy) * (kind != PHOTON))
    cells, deposits = calorimeter.shower_cells(kind != PHOTON, energy * response, entry, slope, rng)

    tracked = np.flatnonzero((kind == CHARGED) & (rng.random(count) < TRACK_EFFICIENCY))
    tracks = np.full((len(tracked), 7), np.nan)
    tracks[:, :2] = rng.normal(entry[tracked], TRACK_ERROR_CM) + slope[tracked] * TRACK_DEPTH_CM
    tracks[:, 2] = TRACK_DEPTH_CM
    tracks[:, 4] = energy[tracked] * rng.normal(1, TRACK_RESOLUTION, len(tracked))
    tracks[:, 5:] = slope[tracked]
    values = np.r_[np.c_[cells, np.full((len(cells), 3), np.nan)], tracks]
    label = np.r_[deposits.argmax(0) + NOISE, tracked]

    # Each particle's momentum is shared out among its points: all to its track, or else as its cells saw it.
    shares = deposits[1:] / deposits[1:].sum(1, keepdims=True).clip(min=calorimeter.SPOT_GEV)
    shares[tracked] = 0
    shares = np.c_[shares, np.eye(count)[:, tracked]]
    momentum = (
        energy[:, None] * np.c_[direction, np.ones(count)] / np.sqrt(1 + np.square(direction).sum(1))[:, None]
    )
    targets = dict(zip(("px_gev", "py_gev", "pz_gev"), momentum.T @ shares, strict=True))
    targets["particle"] = np.append(kind, np.nan)[label]
    return LabelledCloud.of(values, label, np.nansum(values[:, 3:5], 1))._replace(targets=targets)


def simulate(events: int, rng: np.random.Generator) -> list[LabelledCloud]:
    """Cells as x, y, depth and energy; tracks as x, y, depth, momentum and two slopes. Each weighs its GeV."""
    return [_event(rng) for _ in range(events)]


def cell_clusters(points: np.ndarray, *clue: float) -> np.ndarray:
    """(cells,) CLUE's labels from 0, where each cell that it leaves out is a cluster of its own."""
    cells = points[np.isfinite(points[:, 3]), :4]
    labels = calorimeter.clue(cells, *clue) if len(cells) else np.empty(0, int)
    return np.unique(np.where(labels == NOISE, np.arange(len(cells)), labels), return_inverse=True)[1]


def rule_based(
    points: np.ndarray,
    cluster: np.ndarray,
    link_cm: float,
    response: float,
    excess_sigmas: float,
    photon_factor: float,
    hadron_factor: float,
    photon_depth_cm: float,
) -> tuple[np.ndarray, float]:
    """Particle flow after CMS's (JINST 12 P10003) on (n, 7) points: their labels, and the jet's energy.

    A `cluster` of cells is linked to the nearest track that passes within `link_cm` of its centre. Tracks that pass
    so near to one cluster form a block. A block's clusters should hold `response` of its tracks' momentum; an excess
    of over `excess_sigmas` is neutral energy. So is every cluster with no link. Neutral energy is calibrated as a
    photon's if its cluster's centre lies before `photon_depth_cm`, and else as a hadron's.
    """
    is_cell = np.isfinite(points[:, 3])
    cells, tracks = points[is_cell], points[~is_cell]
    energy = np.bincount(cluster, cells[:, 3])
    centre = np.stack([np.bincount(cluster, cells[:, 3] * cells[:, axis]) / energy for axis in range(3)], 1)
    factor = np.where(centre[:, 2] < photon_depth_cm, photon_factor, hadron_factor)
    aim = tracks[:, :2] + tracks[:, 5:] * (centre[:, None, 2:] - TRACK_DEPTH_CM)
    miss = np.c_[np.linalg.norm(aim - centre[:, None, :2], axis=2), np.full(len(energy), link_cm)]
    nearest = miss.argmin(1)
    is_linked = nearest < len(tracks)

    near = miss[:, :-1] < link_cm
    blocks, block = connected_components(near.T @ near, directed=False)
    momentum = np.bincount(block, tracks[:, 4], blocks)
    seen = np.bincount(block[nearest[is_linked]], energy[is_linked], blocks)
    excess = seen - response * momentum
    is_neutral = excess > excess_sigmas * response * np.sqrt(RESPONSE_GEV * momentum)
    block_factor = np.bincount(block[nearest[is_linked]], (energy * factor)[is_linked], blocks) / seen.clip(
        min=1e-9
    )
    jet_gev = momentum.sum() + (excess * block_factor)[is_neutral].sum() + (energy * factor)[~is_linked].sum()

    labels = np.empty(len(points), int)
    labels[~is_cell] = np.arange(len(tracks))
    labels[is_cell] = np.where(is_linked, nearest, len(tracks) + np.arange(len(energy)))[cluster]
    return np.where(np.bincount(labels)[labels] > 1, labels, NOISE), float(jet_gev)


def linked_clusters(
    points: np.ndarray,
    radius_cm: float,
    seed_gev: float,
    seed_cm: float,
    outlier_cm: float,
    depth_scale: float,
    link_cm: float,
) -> np.ndarray:
    """The labels of `rule_based`, which none of its calibrations changes."""
    cluster = cell_clusters(points, radius_cm, seed_gev, seed_cm, outlier_cm, depth_scale)
    return rule_based(points, cluster, link_cm, 1, 0, 1, 1, 0)[0]
