"""The field of a finite solenoid.

ACTS has one of its own, but in pyacts 48.1 its radial component is about 40 times too large.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ellipe, ellipk

CENTRAL_FIELD_T = 2.0
# Fitted to the true directions from hit to hit in one public TrackML event, the thinned one, to a few mm each.
COIL_RADIUS_MM = 1253.0
COIL_LENGTH_MM = 5210.0
COIL_CENTRE_MM = (-150.0, -150.0, -150.0)
TURNS = 240  # 22 mm apart, so that the field is smooth wherever there are sensors
MIN_RADIUS_MM = 1e-2  # Br divides by r
RADII = 41  # at which `solenoid_grid` sums the loops


def solenoid_field(
    r_mm: np.ndarray,
    z_mm: np.ndarray,
    central_tesla: float = CENTRAL_FIELD_T,
    radius_mm: float = COIL_RADIUS_MM,
    length_mm: float = COIL_LENGTH_MM,
) -> tuple[np.ndarray, np.ndarray]:
    """(Br, Bz) in tesla at (n,) points inside the coil, as a sum over current loops.

    With the distances `near` and `far` to a loop of radius a, and the elliptic integrals K and E of 4 a r / far²,

        Br ∝ (Δz / r) (E (a² + r² + Δz²) / near² - K) / far,        Bz ∝ (E (a² - r² - Δz²) / near² + K) / far.
    """
    r = np.maximum(np.append(r_mm, 0.0), MIN_RADIUS_MM)[
        :, None
    ]  # the extra point, the centre, sets the current
    loop_z = (np.arange(TURNS) + 0.5 - TURNS / 2) * length_mm / TURNS
    dz = np.append(z_mm, 0.0)[:, None] - loop_z
    a = radius_mm
    far2 = (a + r) ** 2 + dz**2
    near2 = (a - r) ** 2 + dz**2
    k = ellipk(4 * a * r / far2)
    e = ellipe(4 * a * r / far2)
    radial = (dz / r * (e * (a**2 + r**2 + dz**2) / near2 - k) / np.sqrt(far2)).sum(axis=1)
    axial = ((e * (a**2 - r**2 - dz**2) / near2 + k) / np.sqrt(far2)).sum(axis=1)
    scale = central_tesla / axial[-1]
    return scale * radial[:-1], scale * axial[:-1]


def solenoid_grid(
    axes_mm: Sequence[np.ndarray], tesla: float, radius_mm: float, length_mm: float
) -> np.ndarray:
    """The field (nx, ny, nz, 3) on a grid whose x, y and z are measured from the coil's centre.

    Beyond 95% of the coil's radius, where single turns would show, it stays as it is there.
    """
    x, y, z = axes_mm
    transverse = x[:, None] + 1j * y
    radii = np.linspace(0, 0.95 * radius_mm, RADII)
    values = np.empty((len(x), len(y), len(z), 3))
    for k in range(len(z)):
        radial, axial = solenoid_field(radii, np.full(RADII, z[k]), tesla, radius_mm, length_mm)
        outwards = np.interp(abs(transverse), radii, radial) * np.exp(1j * np.angle(transverse))
        values[:, :, k] = np.stack(
            [outwards.real, outwards.imag, np.interp(abs(transverse), radii, axial)], 2
        )
    return values
