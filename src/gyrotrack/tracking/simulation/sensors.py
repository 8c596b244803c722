"""What the sensors make of a crossing: smeared positions, and noise."""

import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import select, vectors

# By volume: resolutions along u and v, measured as hit minus truth in the public TrackML events, and the
# length of a strip, which replaces the resolution along v. All in mm.
_RESPONSE = {
    (8,): (0.0062, 0.0121, 0.0),
    (7, 9): (0.0134, 0.0089, 0.0),
    (12, 13, 14): (0.017, 0.0, 1.2),
    (16, 17, 18): (0.024, 0.0, 10.8),
}
_LAYER_IDS = 16
_RECTANGLE = 6  # ACTS's bounds type; the other modules are trapezoids
NOISE_SHARE = 0.15  # of all hits, spread evenly over modules, as in TrackML


def _frame(modules: Columns) -> tuple[np.ndarray, ...]:
    """Centres and the local axes u and v, each (n, 3)."""
    patterns = ("c{}", "rot_{}u", "rot_{}v")
    return tuple(vectors(modules, *map(pattern.format, "xyz")) for pattern in patterns)


def _half_sizes(modules: Columns) -> np.ndarray:
    """(3, n): the half-width at low v, the half-width at high v, and the half-length."""
    bounds = np.stack([modules[f"bound_param{i}"] for i in range(4)])
    return np.where(modules["bounds_type"] == _RECTANGLE, bounds[[2, 2, 3]], bounds[:3])


def measure(modules: Columns, true_xyz: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Measured positions (n, 3) of crossings `true_xyz`, each on its row of `modules`."""
    response = np.zeros((max(map(max, _RESPONSE)) + 1, 3))
    for volumes, values in _RESPONSE.items():
        response[list(volumes)] = values
    sigma_u, sigma_v, strip = response[modules["volume_id"]].T
    centre, along_u, along_v = _frame(modules)
    u = ((true_xyz - centre) * along_u).sum(axis=1) + rng.normal(0, sigma_u)
    v = ((true_xyz - centre) * along_v).sum(axis=1) + rng.normal(0, sigma_v)
    half = _half_sizes(modules)[2]
    strips = np.round(2 * half / np.where(strip > 0, strip, 1))
    strip_centre = (
        np.clip((v + half) * strips // (2 * half), 0, strips - 1) + 0.5
    ) * 2 * half / strips - half
    return centre + u[:, None] * along_u + np.where(strip > 0, strip_centre, v)[:, None] * along_v


def noise(modules: Columns, crossings: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The module rows (k,) and positions (k, 3) of the noise that goes with so many real crossings."""
    rows = rng.integers(len(modules["module_id"]), size=round(crossings * NOISE_SHARE / (1 - NOISE_SHARE)))
    chosen = select(modules, rows)
    narrow, wide, half = _half_sizes(chosen)
    share = rng.random(len(rows))
    u, v = rng.uniform(-1, 1, len(rows)) * (narrow + share * (wide - narrow)), (2 * share - 1) * half
    centre, along_u, along_v = _frame(chosen)
    return rows, centre + u[:, None] * along_u + v[:, None] * along_v


def misplacement(modules: Columns, spread_mm: float) -> np.ndarray:
    """(n, 3) errors in the positions that `modules` report: each layer is shifted whole, alike in every event."""
    shape = (max(map(max, _RESPONSE)) + 1, _LAYER_IDS, 3)
    return spread_mm * np.random.default_rng(0).normal(size=shape)[modules["volume_id"], modules["layer_id"]]
