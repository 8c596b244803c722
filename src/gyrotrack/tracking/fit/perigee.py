"""A track's parameters at its closest approach to the z axis, as the table of fits holds them."""

from collections.abc import Mapping
from itertools import combinations_with_replacement

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.tracking.fit.kalman import CURVATURE_PER_TESLA

PARAMETERS = ("d0", "z0", "phi", "theta", "qop")  # ACTS's
# The columns of the covariance's upper triangle, each with its place.
COVARIANCES = {
    f"cov_{PARAMETERS[a]}_{PARAMETERS[b]}": (a, b) for a, b in combinations_with_replacement(range(5), 2)
}


def polar_angle(eta: np.ndarray) -> np.ndarray:
    return 2 * np.arctan(np.exp(-eta))


def covariance_matrices(fits: Mapping[str, np.ndarray]) -> np.ndarray:
    """(t, 5, 5)"""
    covariance = np.empty((len(fits["qop"]), 5, 5))
    for name, (a, b) in COVARIANCES.items():
        covariance[:, a, b] = fits[name]
        covariance[:, b, a] = fits[name]
    return covariance


def perigee_of(particles: Mapping[str, np.ndarray], tesla: float) -> dict[str, np.ndarray]:
    """The `PARAMETERS` of particles with `vx`..`vz` in mm, `px`..`pz` in GeV and `q`, in a uniform field."""
    x, y, z, px, py, pz, q = (
        np.asarray(particles[name], float) for name in ("vx", "vy", "vz", "px", "py", "pz", "q")
    )
    pt = np.hypot(px, py) + 1e-12
    k = -CURVATURE_PER_TESLA * tesla * q / pt + 1e-15
    # Where the z axis lies as the particle sees it, and then the same step as in `kalman.propagate`.
    forward = -(x * px + y * py) / pt
    left = (x * py - y * px) / pt
    turn = np.arctan2(k * forward, 1 - k * left)
    distance = np.hypot(k * forward, 1 - k * left)
    return {
        "d0": (k * (x * x + y * y) - 2 * left) / (1 + distance),
        "z0": z + pz / pt * turn / k,
        "phi": wrap_angle(np.arctan2(py, px) + turn),
        "theta": np.arctan2(pt, pz),
        "qop": q / np.hypot(pt, pz),
    }
