"""Overlapping showers in a patch of a high-granularity calorimeter, and CLUE to tell them apart.

The showers are parametrised, not tracked: energy falls in spots, which are summed in cells.
"""

import numpy as np
from scipy.spatial.distance import cdist

from gyrotrack.applications.peaks import nearest_higher
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.events import NOISE

CELL_CM, CELLS_ACROSS, LAYERS, LAYER_CM = 2.5, 32, 20, 4.0
RADIATION_CM, MOLIERE_CM, INTERACTION_CM, CRITICAL_GEV = 1.8, 3.0, 17.0, 0.02  # about those of iron
SPOT_GEV, MIP_GEV, THRESHOLD_GEV, NOISE_CELLS = 0.02, 0.08, 0.06, 15
SHOWERS, ENERGY_GEV, AIM_CM, SLOPE = (2, 7), (3.0, 30.0), 14.0, 0.1
GRID = {
    "radius_cm": (2.6, 3.6, 5.1, 6.5, 8.0, 10.0, 13.0),
    "seed_gev": (0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.5),
    "seed_cm": (2.6, 3.6, 5.1, 6.0, 7.6, 9.0, 11.0, 14.0),
    "outlier_cm": (3.6, 5.1, 7.6, 10.0, 14.0, 20.0),
    "depth_scale": (0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 1.0),
}


def _cascade(energy_gev: float, rng: np.random.Generator) -> np.ndarray:
    """(spots, 3) cm: the PDG's gamma profile in depth, and across it a core with a tail."""
    spots = rng.poisson(energy_gev / SPOT_GEV)
    peak = max(np.log(energy_gev / CRITICAL_GEV) + rng.normal(0.5, 1), 0.5)
    radius = MOLIERE_CM * rng.exponential(np.where(rng.random(spots) < 0.8, 0.3, 1.0))
    across = radius * np.exp(2j * np.pi * rng.random(spots))
    return np.c_[across.real, across.imag, RADIATION_CM * rng.gamma(1 + peak / 2, 2, spots)]


def _hadron(energy_gev: float, rng: np.random.Generator) -> np.ndarray:
    """A minimum-ionising track up to the first interaction, then cascades strewn behind it."""
    start, shares = (
        rng.exponential(INTERACTION_CM),
        rng.dirichlet(np.ones(2 + rng.poisson(np.log(energy_gev)))),
    )
    spots = [np.outer(rng.uniform(0, start, rng.poisson(start / LAYER_CM * MIP_GEV / SPOT_GEV)), [0, 0, 1])]
    for share in 0.75 * shares:  # the rest goes unseen into breaking nuclei
        flight, slope = rng.exponential(0.6 * INTERACTION_CM), rng.normal(0, 0.25, 2)
        cascade = _cascade(share * energy_gev, rng) + np.array([0, 0, flight])
        spots.append(_tilted(cascade, slope) + np.array([0, 0, start]))
    return np.concatenate(spots)


def _tilted(spots: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return spots + np.outer(spots[:, 2], [*slope, 0])


def _event(rng: np.random.Generator) -> LabelledCloud:
    shape, size = (CELLS_ACROSS, CELLS_ACROSS, LAYERS), np.array([CELL_CM, CELL_CM, LAYER_CM])
    corner = np.array([-1, -1, 0]) * CELLS_ACROSS * CELL_CM / 2
    deposits = np.zeros((1 + rng.integers(SHOWERS[0], SHOWERS[1] + 1), np.prod(shape)))  # noise comes first
    deposits[0, rng.integers(np.prod(shape), size=rng.poisson(NOISE_CELLS))] = THRESHOLD_GEV * 1.2
    for shower in deposits[1:]:
        spots = (_cascade, _hadron)[rng.integers(2)](np.exp(rng.uniform(*np.log(ENERGY_GEV))), rng)
        spots = _tilted(spots, rng.normal(0, SLOPE, 2)) + np.r_[rng.uniform(-AIM_CM, AIM_CM, 2), 0]
        cell = ((spots - corner) // size).astype(int)
        np.add.at(
            shower, np.ravel_multi_index(cell[((cell >= 0) & (cell < shape)).all(1)].T, shape), SPOT_GEV
        )
    cells = np.flatnonzero(deposits.any(0))
    energy = deposits[:, cells].sum(0) * rng.lognormal(0, 0.15, len(cells))
    cells, energy = cells[energy > THRESHOLD_GEV], energy[energy > THRESHOLD_GEV]
    place = corner + size * (0.5 + np.transpose(np.unravel_index(cells, shape)))
    return LabelledCloud.of(np.c_[place, energy], deposits[:, cells].argmax(0) + NOISE, energy)


def simulate(events: int, rng: np.random.Generator) -> list[LabelledCloud]:
    """Cells as x, y, depth and energy. Each is labelled by the shower that gave it most, and weighs its energy."""
    return [_event(rng) for _ in range(events)]


def clue(
    cells: np.ndarray,
    radius_cm: float,
    seed_gev: float,
    seed_cm: float,
    outlier_cm: float,
    depth_scale: float,
) -> np.ndarray:
    """CLUE (Rovere et al. 2020) in three dimensions, with depth shrunk because showers are long."""
    place, energy = cells[:, :3] * [1, 1, depth_scale], cells[:, 3]
    distance = cdist(place, place)
    density = ((distance < radius_cm) @ energy + energy) / 2
    leader, gap = nearest_higher(distance, density)
    seed = (density >= seed_gev) & (gap > seed_cm)
    leader = np.where(seed | (gap > outlier_cm), np.arange(len(cells)), leader)
    while (leader != leader[leader]).any():
        leader = leader[leader]
    return np.where(seed[leader], leader, NOISE)
