"""What efficiencies are plotted against, from the particles' vertices and momenta."""

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.io.table.reading import Columns

# Charged jets, with the usual cone and threshold.
JET_RADIUS = 0.4
JET_PT_GEV = 20.0
SEED_PT_GEV = 3.0
# Within these distances, b hadrons' daughters still count.
JET_Z_MM = 0.5
JET_ORIGIN_MM = 10.0


def kinematics(particles: Columns) -> Columns:
    """pt and p (GeV), eta, phi, and the `radius` and `z` (mm) at which each particle starts."""
    pt = np.hypot(particles["px"], particles["py"])
    return {
        "pt": pt,
        "p": np.hypot(pt, particles["pz"]),
        "eta": np.arcsinh(particles["pz"] / pt.clip(min=1e-12)),
        "phi": np.arctan2(particles["py"], particles["px"]),
        "radius": np.hypot(particles["vx"], particles["vy"]),
        "z": particles["vz"],
    }


def distance_to_jet(particles: Columns) -> np.ndarray:
    """Each particle's ΔR from the axis of its jet.

    From the hardest particle down, a seed takes the free particles in a cone that point to the same z on the beam.
    The axis is their pT-weighted mean direction.

    Parameters
    ----------
    particles
        The columns that `kinematics` gives.

    Returns
    -------
    (p,) distances, with NaN for a particle in no jet.

    Example
    -------
    >>> zero = np.zeros(2)
    >>> distance_to_jet({"pt": zero + 30, "eta": zero, "phi": np.array([0, 0.2]), "radius": zero, "z": zero})
    """
    pt, eta, phi = (particles[name] for name in ("pt", "eta", "phi"))
    z0 = particles["z"] - particles["radius"] * np.sinh(eta)
    distance = np.full(len(pt), np.nan)
    free = particles["radius"] < JET_ORIGIN_MM
    for seed in np.argsort(-pt)[: np.sum(pt > SEED_PT_GEV)]:
        if not free[seed]:
            continue
        near = np.flatnonzero(free & (np.abs(z0 - z0[seed]) < JET_Z_MM))
        offset = eta[near] - eta[seed] + 1j * wrap_angle(phi[near] - phi[seed])
        inside = np.abs(offset) < JET_RADIUS
        cone = near[inside]
        if pt[cone].sum() > JET_PT_GEV:
            axis = np.average(offset[inside], weights=pt[cone])
            distance[cone] = np.abs(offset[inside] - axis)
            free[cone] = False
    return distance
