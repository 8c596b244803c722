"""Toy hadronic interactions, which this Fatras lacks: a hadron ends at a hit, and soft pions start there."""

import numpy as np

from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import pack_id, select, vectors

# Tuned to the number of hits per particle in the public TrackML events.
PROBABILITY_PER_HIT = 0.02
MEAN_PIONS = 1.5
OPENING_RAD = 0.3  # of a pion from its parent, up to 1 GeV; it narrows as 1 / √p
MOMENTUM_SHARE_BETA = (1.5, 2.5)  # the parameters of the beta distribution of a pion's share

MIN_PT_GEV = 0.1  # Fatras follows no slower particle
CLEARANCE_MM = 0.5  # a pion starts just past the sensor, so that it leaves no hit there
PION = 211
PION_MASS_GEV = 0.13957
FIRST_HADRON_CODE = 100  # the Particle Data Group numbers leptons and bosons below this


def interact(
    hits: Columns, particles: Columns, rng: np.random.Generator, material: float = 1.0
) -> tuple[Columns, Columns]:
    """The hits that are left, and the new pions."""
    owner = rows_of(hits["particle_id"], particles["particle_id"])
    hadron = np.abs(particles["particle_type"][owner]) > FIRST_HADRON_CODE
    struck = hadron & (rng.random(len(owner)) < PROBABILITY_PER_HIT * material)
    last_index = np.full(len(particles["particle_id"]), np.iinfo(np.int64).max)
    np.minimum.at(last_index, owner[struck], hits["index"][struck])
    pions = _pions(select(hits, hits["index"] == last_index[owner]), rng)
    return select(hits, hits["index"] <= last_index[owner]), pions


def _pions(ends: Columns, rng: np.random.Generator) -> Columns:
    """What hadrons make at their last hits."""
    counts = rng.poisson(MEAN_PIONS, len(ends["index"]))
    parents = select(ends, np.repeat(np.arange(len(counts)), counts))
    sibling = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    parent_momentum = vectors(parents, "tpx", "tpy", "tpz")
    p = np.linalg.norm(parent_momentum, axis=1, keepdims=True)
    direction = parent_momentum / p + rng.normal(0, OPENING_RAD, (len(p), 3)) / np.sqrt(np.maximum(p, 1))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    momentum = direction * p * rng.beta(*MOMENTUM_SHARE_BETA, p.shape)
    origin = vectors(parents, "tx", "ty", "tz") + CLEARANCE_MM * direction
    charge = rng.choice((-1, 1), len(p))
    pions = {
        # Marked by a secondary vertex, since Fatras aborts on input whose generation is above 0.
        "particle_id": parents["particle_id"] + pack_id(sv=sibling + 1),
        "particle_type": PION * charge,
        **dict(zip(("vx", "vy", "vz", "px", "py", "pz"), (*origin.T, *momentum.T), strict=True)),
        "m": np.full(len(charge), PION_MASS_GEV),
        "q": charge.astype(float),
    }
    return select(pions, np.hypot(pions["px"], pions["py"]) > MIN_PT_GEV)
