"""What density-peak clustering needs (Rodriguez and Laio 2014)."""

import numpy as np


def nearest_higher(distance: np.ndarray, density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest denser point and how far it is, from (n, n) `distance`. The densest has infinity."""
    rank = density.argsort(kind="stable").argsort()
    uphill = np.where(rank > rank[:, None], distance, np.inf)
    return uphill.argmin(1), uphill.min(1)


def roots(parent: np.ndarray) -> np.ndarray:
    """(n,): where each chain through `parent` (n,) ends, at an entry that is its own parent."""
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent
