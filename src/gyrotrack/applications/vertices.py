"""Tracks of one bunch crossing, to be sorted into their collisions, and a vertex fit in z to do it."""

import numpy as np

from gyrotrack.applications.peaks import nearest_higher
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.events import NOISE
from gyrotrack.tracking.simulation.collisions import collide
from gyrotrack.tracking.simulation.particles import unpack_id

# As in the LHC's second run.
PILEUP = 40
BEAM_LENGTH_MM = 35.0
MIN_PT_GEV = 0.5
MAX_ETA = 2.5
MAX_RADIUS_MM = 1.0  # of a particle's origin

# σ(z0) has a constant term and one from scattering, of about a pixel detector's size; both grow with η.
CONSTANT_MM = 0.05
SCATTERING_MM_GEV = 0.08
TAIL_SHARE = 0.05  # of tracks, which are worse than they claim
TAIL_WIDTH = 4.0  # by this factor

REUSES = 4  # of a crossing's collisions, at new positions and with new errors: Pythia takes most of the time
FIT_STEPS = 8  # from seeds at the peaks, the vertices have little way to go

# The values among which `fit_vertices`' parameters are tuned.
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
        clouds += _crossings(rng)
    return clouds[:events]


def _crossings(rng: np.random.Generator) -> list[LabelledCloud]:
    """`REUSES` events from one set of collisions."""
    particles = collide(PILEUP, 0.0, rng)
    pt = np.hypot(particles["px"], particles["py"])
    eta = np.arcsinh(particles["pz"] / pt)
    is_prompt = np.hypot(particles["vx"], particles["vy"]) < MAX_RADIUS_MM
    is_seen = is_prompt & (pt > MIN_PT_GEV) & (np.abs(eta) < MAX_ETA)
    pt = pt[is_seen]
    eta = eta[is_seen]
    collision = unpack_id(particles["particle_id"])["pv"][is_seen]
    has_company = np.bincount(collision)[collision] > 1
    z0_error = np.hypot(CONSTANT_MM * np.cosh(eta) ** 0.5, SCATTERING_MM_GEV * np.cosh(eta) ** 1.5 / pt)

    clouds = []
    for _ in range(REUSES):
        is_in_tail = rng.random(len(pt)) < TAIL_SHARE
        residual = rng.normal(0, z0_error * np.where(is_in_tail, TAIL_WIDTH, 1))
        collision_z = rng.normal(0, BEAM_LENGTH_MM, collision.max() + 1)
        z0 = collision_z[collision] + particles["vz"][is_seen] + residual
        cloud = LabelledCloud.of(np.c_[z0, z0_error, pt, eta], collision, has_company)
        clouds.append(cloud.take(z0.argsort()))
    return clouds


def fit_vertices(
    tracks: np.ndarray, blur: float, gap_mm: float, gap_sigmas: float, freedom: float, max_pull: float
) -> np.ndarray:
    """(n,) labels for `tracks` whose first two columns are z0 and its error σ.

    Seeds are the peaks of the track density in z, blurred by `blur` σ, with no denser track within `gap_mm` and
    `gap_sigmas` σ in quadrature. In a joint fit they then compete for the tracks, whose errors have Student's t
    tails of `freedom` degrees. A track over `max_pull` σ from its vertex is noise.
    """
    z = tracks[:, 0]
    sigma = tracks[:, 1]
    distance = np.abs(z[:, None] - z)
    density = np.exp(-0.5 * (distance / (blur * sigma)) ** 2) @ (1 / sigma)
    _, gap = nearest_higher(distance, density)
    vertex_z = z[gap > np.hypot(gap_mm, gap_sigmas * sigma)]

    # Expectation maximisation. `share` (vertices, n) is the probability that a track is from a vertex.
    size = np.ones(len(vertex_z))
    for _ in range(FIT_STEPS):
        pull = (z - vertex_z[:, None]) / sigma
        tail = 1 / (1 + pull**2 / freedom)
        share = size[:, None] * tail ** ((freedom + 1) / 2) + 1e-200
        share /= share.sum(0)
        size = share.sum(1)
        weight = share * tail / sigma**2
        vertex_z = weight @ z / weight.sum(1)
    best = share.argmax(0)
    return np.where(np.abs(z - vertex_z[best]) < max_pull * sigma, best, NOISE)
