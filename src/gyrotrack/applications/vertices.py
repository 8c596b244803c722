"""Tracks of one bunch crossing, to be sorted into their collisions, and a vertex fit in z to do it."""

import numpy as np

from gyrotrack.applications.peaks import nearest_higher
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.events import NOISE
from gyrotrack.tracking.simulation.collisions import collide
from gyrotrack.tracking.simulation.particles import unpack_id

PILEUP, BEAM_LENGTH_MM = 40, 35.0  # as in the LHC's second run
MIN_PT_GEV, MAX_ETA, MAX_RADIUS_MM = 0.5, 2.5, 1.0
# σ(z0) has a constant term and one from scattering; both grow with η. Some tracks are worse than they claim.
CONSTANT_MM, SCATTERING_MM_GEV, TAIL_SHARE, TAIL_WIDTH = 0.05, 0.08, 0.05, 4.0
REUSES = (
    4  # of each crossing's collisions, at new positions and with new errors: Pythia takes most of the time
)
FIT_STEPS = 8
GRID = {
    "blur": (0.5, 0.75, 1.0, 1.5, 2.0, 3.0),
    "gap_mm": (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.9),
    "gap_sigmas": (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0),
    "freedom": (2.0, 4.0, 8.0, 30.0),
    "max_pull": (3.0, 5.0, 8.0, 15.0, 50.0),
}


def simulate(events: int, rng: np.random.Generator) -> list[LabelledCloud]:
    """Tracks as z0, its error, pT and η. One that is alone in its collision has no weight."""
    clouds: list[LabelledCloud] = []
    while len(clouds) < events:
        made = collide(PILEUP, 0.0, rng)
        pt = np.hypot(made["px"], made["py"])
        eta = np.arcsinh(made["pz"] / pt)
        seen = (
            (pt > MIN_PT_GEV) & (np.abs(eta) < MAX_ETA) & (np.hypot(made["vx"], made["vy"]) < MAX_RADIUS_MM)
        )
        pt, eta, collision = pt[seen], eta[seen], unpack_id(made["particle_id"])["pv"][seen]
        sigma = np.hypot(CONSTANT_MM * np.cosh(eta) ** 0.5, SCATTERING_MM_GEV * np.cosh(eta) ** 1.5 / pt)
        for _ in range(REUSES):
            error = rng.normal(0, sigma * np.where(rng.random(len(pt)) < TAIL_SHARE, TAIL_WIDTH, 1))
            z = rng.normal(0, BEAM_LENGTH_MM, collision.max() + 1)[collision] + made["vz"][seen] + error
            cloud = LabelledCloud.of(
                np.c_[z, sigma, pt, eta], collision, np.bincount(collision)[collision] > 1
            )
            clouds.append(cloud.take(z.argsort()))
    return clouds[:events]


def fit_vertices(
    tracks: np.ndarray, blur: float, gap_mm: float, gap_sigmas: float, freedom: float, max_pull: float
) -> np.ndarray:
    """Seeds at the peaks of the track density in z, then a joint fit in which they compete for the tracks.

    Each track counts with its own error, and with Student's t tails of `freedom` degrees.
    """
    z, sigma = tracks[:, 0], tracks[:, 1]
    distance = np.abs(z[:, None] - z)
    gap = nearest_higher(distance, np.exp(-0.5 * (distance / (blur * sigma)) ** 2) @ (1 / sigma))[1]
    vertex = z[gap > np.hypot(gap_mm, gap_sigmas * sigma)]
    size = np.ones(len(vertex))
    for _ in range(FIT_STEPS):
        pull = (z - vertex[:, None]) / sigma
        tail = 1 / (1 + pull**2 / freedom)
        share = size[:, None] * tail ** ((freedom + 1) / 2) + 1e-200
        share /= share.sum(0)
        size, weight = share.sum(1), share * tail / sigma**2
        vertex = weight @ z / weight.sum(1)
    best = share.argmax(0)
    return np.where(np.abs(z - vertex[best]) < max_pull * sigma, best, NOISE)
