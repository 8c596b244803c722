"""The toys' surfaces, fields and beams."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

_Beam = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class ToyDetector:
    """Planes across the z axis at the rising `places`, or cylinders of those radii around it. Lengths are in mm.

    `half_sizes` (surfaces, 2) and `errors` (2,) are along x and y on a plane, and around and along a cylinder.
    The `field` (3,) in tesla fills the range `magnet` of z or radius. `beam` gives one event's vertices and momenta.
    `particles` and `noise` (surfaces,) are mean numbers in an event.
    """

    is_barrel: bool
    places: np.ndarray
    half_sizes: np.ndarray
    errors: tuple[float, float]
    radiation_lengths: float
    efficiency: float
    noise: np.ndarray
    beam: _Beam
    particles: float
    field: tuple[float, float, float] = (0, 0, 0)
    magnet: tuple[float, float] = (0, np.inf)

    def depth(self, xyz: np.ndarray) -> np.ndarray:
        return np.hypot(xyz[:, 0], xyz[:, 1]) if self.is_barrel else xyz[:, 2]

    def normals(self, xyz: np.ndarray) -> np.ndarray:
        return unit(xyz * [1, 1, 0]) if self.is_barrel else np.array([[0.0, 0.0, 1.0]])

    def local(self, xyz: np.ndarray) -> np.ndarray:
        if not self.is_barrel:
            return xyz[:, :2]
        return np.c_[np.arctan2(xyz[:, 1], xyz[:, 0]) * self.depth(xyz), xyz[:, 2]]

    def positions(self, surface: np.ndarray, local: np.ndarray) -> np.ndarray:
        place = self.places[surface]
        if not self.is_barrel:
            return np.c_[local, place]
        return np.c_[place * np.cos(local[:, 0] / place), place * np.sin(local[:, 0] / place), local[:, 1]]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Zero stays zero."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-300)


def _parallel_beam(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.uniform(-1, 1, (count, 3)) * [10, 5, 0], 5 * unit(
        rng.normal([0, 0, 1], [5e-4, 5e-4, 0], (count, 3))
    )


def _fixed_target(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    momentum = np.c_[rng.normal(0, 0.35, (count, 2)), 1.5 + rng.gamma(1.5, 6, count)]
    return np.tile(rng.normal(0, [0.1, 0.1, 0]), (count, 1)), momentum


def collision(
    rng: np.random.Generator, count: int, *, size: list[float], lowest_pt: float, mean_pt: float, eta: float
) -> tuple[np.ndarray, np.ndarray]:
    pt = lowest_pt + rng.gamma(1.5, (mean_pt - lowest_pt) / 1.5, (count, 1))
    phi = rng.uniform(-np.pi, np.pi, count)
    momentum = pt * np.c_[np.cos(phi), np.sin(phi), np.sinh(rng.uniform(-eta, eta, count))]
    return np.tile(rng.normal(0, size), (count, 1)), momentum


_STATIONS = np.array([100.0, 200, 400, 700, 1000, 1500, 2000, 2400, 2800, 3200])
_PAD_ROWS = np.linspace(300, 780, 48)
_LAYERS = np.array([14.0, 22, 39, 89, 140])
TOYS = {
    "telescope": ToyDetector(
        is_barrel=False,
        places=np.linspace(50, 800, 6),
        half_sizes=np.full((6, 2), [10, 5]),
        errors=(0.004, 0.004),
        radiation_lengths=0.001,
        efficiency=0.98,
        noise=np.full(6, 4),
        beam=_parallel_beam,
        particles=40,
    ),
    "dipole": ToyDetector(
        is_barrel=False,
        places=_STATIONS,
        half_sizes=np.outer(_STATIONS, [0.35, 0.25]),
        errors=(0.02, 0.02),
        radiation_lengths=0.005,
        efficiency=0.98,
        noise=np.full(10, 4),
        beam=_fixed_target,
        particles=40,
        field=(0, 1, 0),
        magnet=(1000, 2000),
    ),
    "tpc": ToyDetector(
        is_barrel=True,
        places=_PAD_ROWS,
        half_sizes=np.c_[np.pi * _PAD_ROWS, np.full(48, 1050)],
        errors=(0.15, 0.5),
        radiation_lengths=1e-4,
        efficiency=0.95,
        noise=np.full(48, 3),
        beam=partial(collision, size=[0.05, 0.05, 50], lowest_pt=0.07, mean_pt=0.55, eta=1.1),
        particles=60,
        field=(0, 0, 1.4),
    ),
    "five-layers": ToyDetector(
        is_barrel=True,
        places=_LAYERS,
        half_sizes=np.c_[np.pi * _LAYERS, 1.8 * _LAYERS + 15],
        errors=(0.008, 0.008),
        radiation_lengths=0.004,
        efficiency=0.98,
        noise=np.array([60, 40, 20, 10, 10]),
        beam=partial(collision, size=[0.01, 0.01, 0.35], lowest_pt=0.04, mean_pt=0.265, eta=1.3),
        particles=30,
        field=(0, 0, 1.5),
    ),
}
