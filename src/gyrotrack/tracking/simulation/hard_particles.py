"""Particles that are hard to track and rare in ordinary collisions, to be added to an event.

Each kind counts as one more collision, with a number of its own, by which its particles' ids can be told.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import pack_id

# The code of the positive particle, and its mass in GeV.
PION = 211, 0.13957
ELECTRON = -11, 0.000511
MUON = -13, 0.10566

JETS = 4
JET_PARTICLES = 30  # with the momenta below, about 1.1 TeV
JET_PT_GEV = (3, 150)
JET_WIDTH_GEV = 0.4  # a particle's momentum across the axis
ELECTRONS = 40
ELECTRON_PT_GEV = (2, 50)
DECAYS = 30
PARENT_MASS_GEV = 50.0
PARENT_PT_GEV = (30, 150)
DECAY_RADIUS_MM = (2, 300)
COSMICS = 10
COSMIC_PT_GEV = (5, 100)
COSMIC_REACH_MM = 300  # how far from the centre they pass, across the beam and along it
COSMIC_TILT_RAD = 0.3


def check_kinds(kinds: Sequence[str]) -> None:
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise GyrotrackError(f"the hard particles are {', '.join(KINDS)}, not {unknown[0]!r}")


def hard_particles(kind: str, beam_length_mm: float, rng: np.random.Generator) -> Columns:
    """One event's, with the columns of `collisions.collide`."""
    table = KINDS[kind](np.array([0, 0, rng.normal(0, beam_length_mm)]), rng)
    return {"particle_id": pack_id(pv=COLLISION[kind], part=1 + np.arange(len(table["q"])))} | table


def _jets(origin: np.ndarray, rng: np.random.Generator) -> Columns:
    """Cores so dense that neighbours are a tenth of a millimetre apart on the first layer."""
    axis = _momenta(JETS, (1, 1), 1.5, rng).repeat(JET_PARTICLES, 0)
    across = rng.normal(0, JET_WIDTH_GEV, axis.shape)
    across[:, 2] *= np.linalg.norm(axis, axis=1)
    momentum = axis * _log_uniform(JET_PT_GEV, len(axis), rng)[:, None] + across
    return _table(PION, origin, momentum, rng.choice((-1, 1), len(axis)))


def _electrons(origin: np.ndarray, rng: np.random.Generator) -> Columns:
    momentum = _momenta(ELECTRONS, ELECTRON_PT_GEV, 2.5, rng)
    return _table(ELECTRON, origin, momentum, rng.choice((-1, 1), ELECTRONS))


def _decays(origin: np.ndarray, rng: np.random.Generator) -> Columns:
    """Heavy neutral particles that fly some way, and then give two pions at a wide angle."""
    parent = _momenta(DECAYS, PARENT_PT_GEV, 1.2, rng)
    radius_mm = rng.uniform(*DECAY_RADIUS_MM, DECAYS)
    vertex = origin + parent * (radius_mm / np.hypot(parent[:, 0], parent[:, 1]))[:, None]
    at_rest = rng.normal(size=parent.shape)
    at_rest *= np.sqrt(PARENT_MASS_GEV**2 / 4 - PION[1] ** 2) / np.linalg.norm(at_rest, axis=1, keepdims=True)
    energy = np.sqrt(np.square(parent).sum(1) + PARENT_MASS_GEV**2)
    boost = 0.5 + (at_rest * parent).sum(1) / (PARENT_MASS_GEV * (energy + PARENT_MASS_GEV))
    positive = at_rest + boost[:, None] * parent
    momentum = np.concatenate([positive, parent - positive])
    return _table(PION, np.tile(vertex, (2, 1)), momentum, np.repeat((1, -1), DECAYS))


def _cosmics(_: np.ndarray, rng: np.random.Generator) -> Columns:
    """Muons from above. Each counts as two particles, which leave its closest approach to the beam."""
    azimuth = rng.normal(-np.pi / 2, COSMIC_TILT_RAD, COSMICS)
    direction = np.stack([np.cos(azimuth), np.sin(azimuth), rng.normal(0, COSMIC_TILT_RAD, COSMICS)], 1)
    down = direction * _log_uniform(COSMIC_PT_GEV, COSMICS, rng)[:, None]
    d0, z0 = rng.uniform(-COSMIC_REACH_MM, COSMIC_REACH_MM, (2, COSMICS))
    vertex = np.stack([-d0 * np.sin(azimuth), d0 * np.cos(azimuth), z0], 1)
    charge = rng.choice((-1, 1), COSMICS)
    return _table(MUON, np.tile(vertex, (2, 1)), np.concatenate([down, -down]), np.append(charge, -charge))


def _log_uniform(bounds: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(bounds[0]), np.log(bounds[1]), count))


def _momenta(count: int, pt_gev: tuple[float, float], max_eta: float, rng: np.random.Generator) -> np.ndarray:
    """(count, 3)"""
    azimuth = rng.uniform(-np.pi, np.pi, count)
    direction = np.stack(
        [np.cos(azimuth), np.sin(azimuth), np.sinh(rng.uniform(-max_eta, max_eta, count))], 1
    )
    return direction * _log_uniform(pt_gev, count, rng)[:, None]


def _table(kind: tuple[int, float], vertex: np.ndarray, momentum: np.ndarray, charge: np.ndarray) -> Columns:
    code, mass_gev = kind
    values = np.column_stack([np.broadcast_to(vertex, momentum.shape), momentum])
    return {
        "particle_type": code * charge,
        **dict(zip(("vx", "vy", "vz", "px", "py", "pz"), values.T, strict=True)),
        "m": np.full(len(charge), mass_gev),
        "q": charge.astype(float),
    }


KINDS: dict[str, Callable[[np.ndarray, np.random.Generator], Columns]] = {
    "jets": _jets,
    "electrons": _electrons,
    "decays": _decays,
    "cosmics": _cosmics,
}
COLLISION = dict(zip(KINDS, range(2047, 0, -1), strict=False))  # the highest numbers that an id can hold
