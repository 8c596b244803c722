"""Toy hadronic interactions, which this Fatras lacks: a hadron ends at a hit, and soft pions start there."""

import numpy as np

from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import pack_id, select, vectors

# Tuned to the number of hits per particle in the public TrackML events.
CHANCE_PER_HIT, MEAN_PIONS, SPREAD_RAD, MOMENTUM_SHARE_BETA = 0.02, 1.5, 0.3, (1.5, 2.5)
PION, PION_MASS_GEV, MIN_PT_GEV = 211, 0.13957, 0.1
FIRST_HADRON_CODE = 100  # the Particle Data Group numbers leptons and bosons below this


def interact(
    hits: Columns, particles: Columns, rng: np.random.Generator, material: float = 1.0
) -> tuple[Columns, Columns]:
    """The hits that are left, and the new pions."""
    owner = rows_of(hits["particle_id"], particles["particle_id"])
    hadron = np.abs(particles["particle_type"][owner]) > FIRST_HADRON_CODE
    struck = hadron & (rng.random(len(owner)) < CHANCE_PER_HIT * material)
    last = np.full(len(particles["particle_id"]), np.iinfo(np.int64).max)
    np.minimum.at(last, owner[struck], hits["index"][struck])

    ends = np.flatnonzero(hits["index"] == last[owner])
    counts = rng.poisson(MEAN_PIONS, len(ends))
    parents = select(hits, np.repeat(ends, counts))
    sibling = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    momentum = vectors(parents, "tpx", "tpy", "tpz")
    size = np.linalg.norm(momentum, axis=1, keepdims=True)
    direction = momentum / size + rng.normal(0, SPREAD_RAD, momentum.shape) / np.sqrt(np.maximum(size, 1))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    momentum = direction * size * rng.beta(*MOMENTUM_SHARE_BETA, size.shape)
    origin = vectors(parents, "tx", "ty", "tz") + 0.5 * direction  # just past the sensor
    charge = rng.choice((-1, 1), len(size))
    pions = {
        # Marked by a secondary vertex, since Fatras aborts on input whose generation is above 0.
        "particle_id": parents["particle_id"] + pack_id(sv=sibling + 1),
        "particle_type": PION * charge,
        **dict(zip(("vx", "vy", "vz", "px", "py", "pz"), (*origin.T, *momentum.T), strict=True)),
        "m": np.full(len(charge), PION_MASS_GEV),
        "q": charge.astype(float),
    }
    return select(hits, hits["index"] <= last[owner]), select(pions, np.hypot(*momentum.T[:2]) > MIN_PT_GEV)
