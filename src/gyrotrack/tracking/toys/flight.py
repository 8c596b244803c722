"""Pions' flight through a toy detector."""

import numpy as np

from gyrotrack.tracking.toys.detectors import ToyDetector, unit

PION_GEV = 0.13957
TURN_PER_MM = 0.299792458e-3  # in radians, of 1 GeV in 1 T
SCATTERING_GEV = 0.0136  # Highland's formula, without its logarithm
LOSS_GEV = 0.036  # in one radiation length of silicon, at the minimum
STOP_GEV = 0.03
MAX_PATH_MM = 6000.0  # a few turns of a looper
MIN_COSINE = 0.1  # of a grazing track's angle to a surface, which has a thickness after all
PRECISION_MM = 5e-4  # of a crossing's place along the flight


def crossings(
    detector: ToyDetector, xyz: np.ndarray, momentum: np.ndarray, charge: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each crossing's particle, surface and (2,) place on it. Gap g lies between the surfaces g - 1 and g."""
    walls = np.r_[-np.inf, detector.places]
    has_field = (detector.places > detector.magnet[0]) & (detector.places <= detector.magnet[1])
    field = np.outer(has_field, detector.field)
    step = np.diff(detector.places).min()
    particle = np.arange(len(xyz))
    gap = np.zeros(len(xyz), int)
    path = np.zeros(len(xyz))
    found = []
    while len(particle):
        spin = -TURN_PER_MM * (charge[particle] / np.linalg.norm(momentum, axis=1))[:, None] * field[gap]
        arcs = _Arcs(xyz, momentum, spin)
        length = _to_wall(detector, arcs, walls[gap], walls[gap + 1], step)
        xyz, momentum = arcs.positions(length), arcs.momenta(length)
        path = path + length
        depth = detector.depth(xyz)
        turn = (depth > walls[gap + 1]).astype(int) - (depth < walls[gap])
        crossed = turn != 0
        found.append((particle[crossed], np.minimum(gap, gap + turn)[crossed], detector.local(xyz[crossed])))
        momentum[crossed] = _through_material(detector, xyz[crossed], momentum[crossed], rng)
        gap = gap + turn
        flies = (
            (gap < len(detector.places))
            & (path < MAX_PATH_MM)
            & (np.linalg.norm(momentum, axis=1) > STOP_GEV)
        )
        if detector.is_barrel:
            flies &= np.abs(xyz[:, 2]) < detector.half_sizes[-1, 1]
        particle, xyz, momentum, gap, path = (each[flies] for each in (particle, xyz, momentum, gap, path))
    particle, surface, local = map(np.concatenate, zip(*found, strict=True))
    return particle, surface, local


class _Arcs:
    """Helices from `xyz` (n, 3), on which dp/ds = spin × p."""

    def __init__(self, xyz: np.ndarray, momentum: np.ndarray, spin: np.ndarray) -> None:
        axis = unit(spin)
        self.start = xyz
        self.size = np.linalg.norm(momentum, axis=1, keepdims=True)
        self.rate = np.linalg.norm(spin, axis=1, keepdims=True)
        self.along = axis * (axis * momentum).sum(1, keepdims=True)
        self.across = momentum - self.along
        self.aside = np.cross(axis, momentum)

    def momenta(self, length: np.ndarray) -> np.ndarray:
        angle = self.rate * length[:, None]
        return self.along + self.across * np.cos(angle) + self.aside * np.sin(angle)

    def positions(self, length: np.ndarray) -> np.ndarray:
        """A chord runs as its arc does half way."""
        shortening = np.sinc(self.rate * length[:, None] / (2 * np.pi))
        chord = self.along + shortening * (self.momenta(length / 2) - self.along)
        return self.start + chord * (length[:, None] / self.size)


def _to_wall(
    detector: ToyDetector, arcs: _Arcs, inner: np.ndarray, outer: np.ndarray, step: float
) -> np.ndarray:
    """The path that takes each particle just out of its gap, or `step` if that does not."""
    length = np.full(len(inner), step)
    part = step / 2
    while part > PRECISION_MM:
        depth = detector.depth(arcs.positions(length - part))
        length[(depth < inner) | (depth > outer)] -= part
        part /= 2
    return length


def _through_material(
    detector: ToyDetector, xyz: np.ndarray, momentum: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    direction = unit(momentum)
    size = np.linalg.norm(momentum, axis=1, keepdims=True)
    energy = np.hypot(size, PION_GEV)
    beta = size / energy
    cosine = np.abs((direction * detector.normals(xyz)).sum(1, keepdims=True))
    thickness = detector.radiation_lengths / cosine.clip(min=MIN_COSINE)
    kick = (
        np.cross(direction, rng.normal(size=xyz.shape)) * SCATTERING_GEV * np.sqrt(thickness) / (beta * size)
    )
    energy = (energy - LOSS_GEV * thickness / beta**2).clip(min=PION_GEV)
    return unit(direction + kick) * np.sqrt(energy**2 - PION_GEV**2)
