"""Overlapping showers in a patch of a high-granularity calorimeter, and CLUE to tell them apart.

The showers are parametrised, not tracked: energy falls in spots, which are summed in cells. Numbers with no
stated source were chosen to give showers of a plausible shape that often overlap.
"""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist

from gyrotrack.applications.peaks import nearest_higher, roots
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.events import NOISE

# The calorimeter, in x, y and depth.
CELLS = (32, 32, 20)
CELL_CM = np.array([2.5, 2.5, 4.0])
CORNER_CM = np.array([-0.5, -0.5, 0]) * CELLS * CELL_CM
THRESHOLD_GEV = 0.06
CELL_RESOLUTION = 0.15  # relative
NOISY_CELLS = 15  # in an event, on average
NOISE_GEV = 1.2 * THRESHOLD_GEV

# Its material, which is about iron.
RADIATION_LENGTH_CM = 1.8
MOLIERE_RADIUS_CM = 3.0
INTERACTION_LENGTH_CM = 17.0
CRITICAL_ENERGY_GEV = 0.02
MIP_GEV = 0.08  # what a minimum-ionising particle leaves in a layer

# The particles that enter.
SHOWERS = (2, 7)
ENERGY_GEV = (3.0, 30.0)
MAX_OFFSET_CM = 14.0  # of the entry point, in x and in y
SLOPE_WIDTH = 0.1

# Their showers.
SPOT_GEV = 0.02
CORE_SHARE = 0.8  # of a cascade's spots
CORE_RADIUS = 0.3  # in Molière radii; the tail has 1
VISIBLE_SHARE = 0.75  # of a hadron's energy; the rest goes into breaking nuclei
SECONDARY_FLIGHT_CM = 0.6 * INTERACTION_LENGTH_CM
SECONDARY_SLOPE_WIDTH = 0.25

# The values among which `clue`'s parameters are tuned.
GRID = {
    "radius_cm": (2.6, 3.6, 5.1, 6.5, 8.0, 10.0, 13.0),
    "seed_gev": (0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.5),
    "seed_cm": (2.6, 3.6, 5.1, 6.0, 7.6, 9.0, 11.0, 14.0),
    "outlier_cm": (3.6, 5.1, 7.6, 10.0, 14.0, 20.0),
    "depth_scale": (0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 1.0),
}
_ALONG = np.array([0, 0, 1])


def _cascade(energy_gev: float, rng: np.random.Generator) -> np.ndarray:
    """(spots, 3) cm of an electromagnetic shower: the PDG's gamma profile in depth, and across it a core and a tail."""
    spots = rng.poisson(energy_gev / SPOT_GEV)
    peak = max(np.log(energy_gev / CRITICAL_ENERGY_GEV) + rng.normal(0.5, 1), 0.5)  # in radiation lengths
    in_core = rng.random(spots) < CORE_SHARE
    radius = MOLIERE_RADIUS_CM * rng.exponential(np.where(in_core, CORE_RADIUS, 1.0))
    across = radius * np.exp(2j * np.pi * rng.random(spots))
    depth = RADIATION_LENGTH_CM * rng.gamma(1 + peak / 2, 2, spots)
    return np.c_[across.real, across.imag, depth]


def _hadronic_shower(energy_gev: float, rng: np.random.Generator) -> np.ndarray:
    """(spots, 3) cm: a minimum-ionising track up to the first interaction, then cascades strewn behind it."""
    interaction_cm = rng.exponential(INTERACTION_LENGTH_CM)
    secondaries = 2 + rng.poisson(np.log(max(energy_gev, 1)))
    shares = VISIBLE_SHARE * rng.dirichlet(np.ones(secondaries))
    track_spots = rng.poisson(interaction_cm / CELL_CM[2] * MIP_GEV / SPOT_GEV)
    spots = [np.outer(rng.uniform(0, interaction_cm, track_spots), _ALONG)]
    for share in shares:
        flight_cm = rng.exponential(SECONDARY_FLIGHT_CM)
        slope = rng.normal(0, SECONDARY_SLOPE_WIDTH, 2)
        cascade = _cascade(share * energy_gev, rng) + flight_cm * _ALONG
        spots.append(_tilted(cascade, slope) + interaction_cm * _ALONG)
    return np.concatenate(spots)


def _tilted(spots: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return spots + np.outer(spots[:, 2], [*slope, 0])


def _shower(is_hadron: bool, energy_gev: float, rng: np.random.Generator) -> np.ndarray:
    return (_hadronic_shower if is_hadron else _cascade)(energy_gev, rng)


def _read_out(
    showers: Iterable[np.ndarray], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 4) cells that these showers' spots light, and (1 + count, n) what the noise and each shower gave them."""
    deposits = np.zeros((1 + count, np.prod(CELLS)))
    deposits[0, rng.integers(np.prod(CELLS), size=rng.poisson(NOISY_CELLS))] = NOISE_GEV
    for deposit, spots in zip(deposits[1:], showers, strict=True):
        cell = ((spots - CORNER_CM) // CELL_CM).astype(int)
        is_inside = ((cell >= 0) & (cell < CELLS)).all(1)
        np.add.at(deposit, np.ravel_multi_index(cell[is_inside].T, CELLS), SPOT_GEV)

    cells = np.flatnonzero(deposits.any(0))
    energy = deposits[:, cells].sum(0) * rng.lognormal(0, CELL_RESOLUTION, len(cells))
    cells = cells[energy > THRESHOLD_GEV]
    position = CORNER_CM + CELL_CM * (0.5 + np.transpose(np.unravel_index(cells, CELLS)))
    return np.c_[position, energy[energy > THRESHOLD_GEV]], deposits[:, cells]


def shower_cells(
    is_hadron: np.ndarray,
    energy_gev: np.ndarray,
    entry_cm: np.ndarray,
    slope: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """`_read_out` for particles that enter at (p, 2) places with (p, 2) slopes."""
    showers = (
        _tilted(_shower(hadron, energy, rng), tilt) + np.r_[entry, 0]
        for hadron, energy, entry, tilt in zip(is_hadron, energy_gev, entry_cm, slope, strict=True)
    )
    return _read_out(showers, len(energy_gev), rng)


def _event(rng: np.random.Generator) -> LabelledCloud:
    particles = []

    def random_shower() -> np.ndarray:
        is_hadron = bool(rng.integers(2))
        energy_gev = np.exp(rng.uniform(*np.log(ENERGY_GEV)))
        particles.append((energy_gev, is_hadron))
        spots = _tilted(_shower(is_hadron, energy_gev, rng), rng.normal(0, SLOPE_WIDTH, 2))
        return spots + np.r_[rng.uniform(-MAX_OFFSET_CM, MAX_OFFSET_CM, 2), 0]

    count = int(rng.integers(SHOWERS[0], SHOWERS[1] + 1))
    cells, deposits = _read_out((random_shower() for _ in range(count)), count, rng)
    label = deposits.argmax(0) + NOISE
    shower_gev, is_hadron = np.array([*particles, (np.nan, np.nan)])[label].T
    targets = {"shower_gev": shower_gev, "is_hadron": is_hadron}
    return LabelledCloud.of(cells, label, cells[:, 3])._replace(targets=targets)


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
    """CLUE (Rovere et al. 2020) on (n, 4) cells, with depth shrunk by `depth_scale` because showers are long.

    A cell's density is its energy and half of that within `radius_cm`. It seeds a cluster if that is `seed_gev`
    or more and no denser cell is within `seed_cm`. Others follow the nearest denser cell, up to `outlier_cm` away.
    """
    position = cells[:, :3] * [1, 1, depth_scale]
    energy = cells[:, 3]
    distance = cdist(position, position)
    density = ((distance < radius_cm) @ energy + energy) / 2
    denser, gap = nearest_higher(distance, density)
    is_seed = (density >= seed_gev) & (gap > seed_cm)
    leader = roots(np.where(is_seed | (gap > outlier_cm), np.arange(len(cells)), denser))
    return np.where(is_seed[leader], leader, NOISE)
