"""The fit of two helices to a common vertex.

The nine unknowns u are the vertex, and each track's (φ, θ, q/p) there. They predict the two perigees h(u), of which
the ten measured parameters are m, with the covariance V. Gauss and Newton's method minimises (m - h)ᵀ V⁻¹ (m - h):

    u ← u + C Jᵀ V⁻¹ (m - h),        C = (Jᵀ V⁻¹ J)⁻¹,        J = ∂h/∂u.

That leaves one degree of freedom. The field is taken to be uniform, and the tracks to cross no material on the way.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.tracking.fit.perigee import PARAMETERS, perigee_of

# A conversion's tracks are parallel at its vertex, so to first order nothing fixes that along them. This does.
SEED_ERROR_MM = 30.0
DAMPING = np.diag([SEED_ERROR_MM**-2] * 3 + [1e-6] * 6)
STEPS = np.array([1e-4] * 3 + [1e-7] * 6)  # for derivatives: far below the errors, and far above rounding
AZIMUTHS = [PARAMETERS.index("phi"), len(PARAMETERS) + PARAMETERS.index("phi")]


class PairFit(NamedTuple):
    """The `unknowns` (n, 9), their `covariance` (n, 9, 9), and `chi2` (n,) to first order in the last step."""

    unknowns: np.ndarray
    covariance: np.ndarray
    chi2: np.ndarray

    def take(self, rows: np.ndarray) -> "PairFit":
        return PairFit(*(column[rows] for column in self))

    def derived(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The values (n, k) of a function of the unknowns, and their errors."""
        value, jacobian = _linearised(function, self.unknowns)
        return value, np.sqrt(np.abs((jacobian @ self.covariance * jacobian).sum(2)))

    def constrained(self, function: Callable[[np.ndarray], np.ndarray], error: float) -> "PairFit":
        """Given that a function (n, 1) of the unknowns is 0, to within `error`. `chi2` stays that of the meeting."""
        value, jacobian = _linearised(function, self.unknowns)
        cross = self.covariance @ jacobian.mT
        gain = cross / (jacobian @ cross + error**2)
        return PairFit(self.unknowns - gain[:, :, 0] * value, self.covariance - gain @ cross.mT, self.chi2)


def refit_pairs(seed: np.ndarray, measured: np.ndarray, precision: np.ndarray, tesla: float) -> PairFit:
    """One step from the `seed` (n, 9), with each track's perigee in `measured` (n, 2, 5) and its V⁻¹ (n, 2, 5, 5)."""
    weight = np.zeros((len(seed), 10, 10))
    weight[:, :5, :5] = precision[:, 0]
    weight[:, 5:, 5:] = precision[:, 1]

    def residual(unknowns: np.ndarray) -> np.ndarray:
        difference = measured.reshape(-1, 10) - _perigees(unknowns, tesla)
        difference[:, AZIMUTHS] = wrap_angle(difference[:, AZIMUTHS])
        return difference

    difference, minus_jacobian = _linearised(residual, seed)
    weighted = -minus_jacobian.mT @ weight
    covariance = np.linalg.inv(DAMPING - weighted @ minus_jacobian)
    step = covariance @ (weighted @ difference[:, :, None])
    left = difference[:, :, None] + minus_jacobian @ step
    return PairFit(seed + step[:, :, 0], covariance, (left.mT @ weight @ left)[:, 0, 0])


def momenta(unknowns: np.ndarray) -> np.ndarray:
    """(n, 2, 3): each track's momentum at the vertex, in GeV."""
    phi, theta, qop = np.moveaxis(unknowns[:, 3:].reshape(-1, 2, 3), 2, 0)
    direction = np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], 2)
    return direction / np.abs(qop)[:, :, None]


def _perigees(unknowns: np.ndarray, tesla: float) -> np.ndarray:
    """h, (n, 10)."""
    particles = dict(zip(("vx", "vy", "vz"), unknowns[:, :3].T[:, :, None], strict=True))
    particles |= dict(zip(("px", "py", "pz"), np.moveaxis(momenta(unknowns), 2, 0), strict=True))
    perigee = perigee_of(particles | {"q": np.sign(unknowns[:, [5, 8]])}, tesla)
    return np.stack([perigee[name] for name in PARAMETERS], 2).reshape(-1, 10)


def _linearised(
    function: Callable[[np.ndarray], np.ndarray], unknowns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Its values (n, k) and derivatives (n, k, 9)."""
    value = function(unknowns)
    shifted = np.stack([function(unknowns + step) for step in np.diag(STEPS)], 2)
    return value, (shifted - value[:, :, None]) / STEPS
