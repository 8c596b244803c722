"""The field of a finite solenoid.

ACTS has one of its own, but in pyacts 48.1 its radial component is about 40 times too large.
"""

import numpy as np
from scipy.special import ellipe, ellipk

# Fitted to the curvature of particles in the public TrackML events.
CENTRAL_FIELD_T, COIL_RADIUS_MM, COIL_LENGTH_MM = 2.0, 1276.0, 5250.0
TURNS = 240


def solenoid_field(
    r_mm: np.ndarray, z_mm: np.ndarray, central_tesla: float = CENTRAL_FIELD_T
) -> tuple[np.ndarray, np.ndarray]:
    """(Br, Bz) in tesla at (n,) points inside the coil, as a sum over current loops."""
    r = np.maximum(np.append(r_mm, 0.0), 1e-2)[:, None]  # the extra point, the centre, sets the current
    dz = np.append(z_mm, 0.0)[:, None] - (np.arange(TURNS) + 0.5 - TURNS / 2) * COIL_LENGTH_MM / TURNS
    a = COIL_RADIUS_MM
    far, near = (a + r) ** 2 + dz**2, (a - r) ** 2 + dz**2
    k, e = ellipk(4 * a * r / far), ellipe(4 * a * r / far)
    radial = (dz / r * (e * (a**2 + r**2 + dz**2) / near - k) / np.sqrt(far)).sum(axis=1)
    axial = ((e * (a**2 - r**2 - dz**2) / near + k) / np.sqrt(far)).sum(axis=1)
    scale = central_tesla / axial[-1]
    return scale * radial[:-1], scale * axial[:-1]
