"""How much each hit counts towards the TrackML score."""

import numpy as np

from gyrotrack.io.owners import MIN_WEIGHTED_HITS
from gyrotrack.tracking.simulation.particles import is_secondary

# TrackML's own. The profile is stretched over a particle's hits, so both ends count most.
ORDER_PROFILE = (10, 8, 6, 5, 3, 3, 3, 5, 6)
PT_GEV = (0.5, 3.0)
PT_WEIGHT = (0.2, 1.0)  # at those two, and linear between them


def hit_weights(particle_id: np.ndarray, order: np.ndarray, pt_gev: np.ndarray) -> np.ndarray:
    """Weights (n,) that sum to 1. `order` rises along each particle; ids are TrackML's, with 0 for noise."""
    _, particle, sizes = np.unique(particle_id, return_inverse=True, return_counts=True)
    rank = np.argsort(np.lexsort((order, particle))) - (sizes.cumsum() - sizes)[particle]
    size = sizes[particle]
    weight = np.interp(rank / np.maximum(size - 1, 1), np.linspace(0, 1, len(ORDER_PROFILE)), ORDER_PROFILE)
    weight *= np.interp(pt_gev, PT_GEV, PT_WEIGHT) / np.bincount(particle, weight)[particle]
    weight[(size < MIN_WEIGHTED_HITS) | (particle_id == 0) | is_secondary(particle_id)] = 0
    return weight / (weight.sum() or 1.0)
