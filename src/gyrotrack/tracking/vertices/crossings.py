"""Where two helices of opposite charge cross: the seeds of the secondary vertices.

Seen along z, a track is a circle of radius R = 1 / |k| about C = perigee + n / k, where n is to its left. Two circles
whose centres are D apart meet at a = (D² + R₁² - R₂²) / 2D from C₁ towards C₂, and at h = ±√(R₁² - a²) to the side.
A conversion's circles only touch, so by their errors they may just miss; then h = 0.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.core.angles import wrap_angle

# These only spare the fit hopeless pairs. They were chosen on simulated events at pile-up 200.
MAX_GAP_MM = 5.0  # between two circles that miss each other
MAX_Z_GAP_MM = 5.0
PATH_ERROR_MM = 20.0  # of a crossing along both tracks, which their slopes turn into a further gap in z
PATH_DIFFERENCE_MM = 1.0  # and along one of them
MAX_MISS_MM = 10.0  # of the beam, by the line of the pair's transverse momentum
MAX_RADIUS_MM = 600.0  # a track that starts further out leaves under three hits
MAX_MASSLESS_GEV = 1.0  # the pair's mass if its tracks had none; a K⁰s gives 0.41
MIN_D0_CHI2 = 16.0  # summed over the two tracks
PAIRS_AT_ONCE = 200_000  # bounds the memory


class PerigeeHelices(NamedTuple):
    """Each (t,): the circle's `centre` as x + iy, the curvature `k`, and at the perigee `phi`, `z0` and so on."""

    centre: np.ndarray
    k: np.ndarray
    phi: np.ndarray
    z0: np.ndarray
    slope: np.ndarray
    pt: np.ndarray
    d0_chi2: np.ndarray  # to the beam

    def take(self, rows: np.ndarray) -> "PerigeeHelices":
        return PerigeeHelices(*(column[rows] for column in self))

    def at(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """φ and z where each passes nearest to its `point`, x + iy, within half a turn of the perigee."""
        phi = np.angle(1j * self.k * (point - self.centre))
        return phi, self.z0 + self.slope * wrap_angle(phi - self.phi) / self.k


class PairSeeds(NamedTuple):
    """For each pair: the rows `tracks` (n, 2), the point `xyz` (n, 3), and each track's `phi` (n, 2) there."""

    tracks: np.ndarray
    xyz: np.ndarray
    phi: np.ndarray


def find_crossings(
    helices: PerigeeHelices, first: np.ndarray, second: np.ndarray, beam: complex
) -> PairSeeds:
    """Between each of the rows `first` and each of `second`. A pair can cross twice."""
    blocks = max(len(first) * len(second) // PAIRS_AT_ONCE, 1)
    parts = []
    for block in np.array_split(first, blocks):
        pairs = _light_pairs(helices, block, second)
        parts += [_crossing(helices, pairs, side, beam) for side in (-1, 1)]
    return PairSeeds(*map(np.concatenate, zip(*parts, strict=True)))


def _light_pairs(helices: PerigeeHelices, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n, 2). Whatever their azimuths, two massless particles have m² ≥ 2 pT₁ pT₂ (cosh Δη - 1)."""
    a = helices.take(first)
    b = helices.take(second)
    least = np.outer(a.pt * np.hypot(1, a.slope), b.pt * np.hypot(1, b.slope))
    least -= np.outer(a.pt * a.slope, b.pt * b.slope) + np.outer(a.pt, b.pt)
    i, j = np.nonzero((2 * least < MAX_MASSLESS_GEV**2) & (np.add.outer(a.d0_chi2, b.d0_chi2) > MIN_D0_CHI2))
    return np.column_stack([first[i], second[j]])


def _crossing(helices: PerigeeHelices, pairs: np.ndarray, side: int, beam: complex) -> PairSeeds:
    a = helices.take(pairs[:, 0])
    b = helices.take(pairs[:, 1])
    radius_a, radius_b = 1 / np.abs(a.k), 1 / np.abs(b.k)
    distance = np.abs(b.centre - a.centre) + 1e-9
    along = (distance**2 + radius_a**2 - radius_b**2) / (2 * distance)
    aside = side * np.sqrt((radius_a**2 - along**2).clip(min=0))
    point = a.centre + (along + 1j * aside) * (b.centre - a.centre) / distance
    gap = np.maximum(distance - radius_a - radius_b, np.abs(radius_a - radius_b) - distance)
    is_repeat = (aside == 0) & (side < 0)
    near = (gap < MAX_GAP_MM) & (np.abs(point - beam) < MAX_RADIUS_MM) & ~is_repeat

    a, b, point = a.take(near), b.take(near), point[near]
    phi_a, z_a = a.at(point)
    phi_b, z_b = b.at(point)
    momentum = a.pt * np.exp(1j * phi_a) + b.pt * np.exp(1j * phi_b)
    flight = (point - beam) * np.exp(-1j * np.angle(momentum))  # along that momentum, and across it
    z_gap = MAX_Z_GAP_MM + PATH_ERROR_MM * np.abs(a.slope - b.slope) + PATH_DIFFERENCE_MM * np.abs(a.slope)
    kept = (np.abs(z_a - z_b) < z_gap) & (flight.real > 0) & (np.abs(flight.imag) < MAX_MISS_MM)
    xyz = np.column_stack([point.real, point.imag, (z_a + z_b) / 2])
    return PairSeeds(pairs[near][kept], xyz[kept], np.column_stack([phi_a, phi_b])[kept])
