"""What the sensors make of a crossing: smeared positions, and noise."""

from typing import NamedTuple

import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import select, vectors


class Response(NamedTuple):
    """In mm: the resolutions along u and v, and a strip's length, which replaces that along v."""

    sigma_u: float
    sigma_v: float = 0.0
    strip: float = 0.0


# By volume, measured as hit minus truth in the public TrackML events.
RESPONSES = {
    (8,): Response(0.0062, 0.0121),  # pixel barrel
    (7, 9): Response(0.0134, 0.0089),  # pixel discs
    (12, 13, 14): Response(0.017, strip=1.2),  # short strips
    (16, 17, 18): Response(0.024, strip=10.8),  # long strips
}
VOLUME_IDS = 19
LAYER_IDS = 16
RECTANGLE = 6  # ACTS's bounds type; the other modules are trapezoids
NOISE_SHARE = 0.15  # of all hits, spread evenly over modules, as in TrackML


def _frame(modules: Columns) -> tuple[np.ndarray, ...]:
    """Centres and the local axes u and v, each (n, 3)."""
    patterns = ("c{}", "rot_{}u", "rot_{}v")
    return tuple(vectors(modules, *map(pattern.format, "xyz")) for pattern in patterns)


def _half_sizes(modules: Columns) -> np.ndarray:
    """(3, n): the half-width at low v, the half-width at high v, and the half-length."""
    bounds = np.stack([modules[f"bound_param{i}"] for i in range(4)])
    return np.where(modules["bounds_type"] == RECTANGLE, bounds[[2, 2, 3]], bounds[:3])


def measure(modules: Columns, true_xyz: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Measured positions (n, 3) of crossings `true_xyz`, each on its row of `modules`."""
    by_volume = np.zeros((VOLUME_IDS, len(Response._fields)))
    for volumes, response in RESPONSES.items():
        by_volume[list(volumes)] = response
    sigma_u, sigma_v, strip = by_volume[modules["volume_id"]].T
    centre, along_u, along_v = _frame(modules)
    u = ((true_xyz - centre) * along_u).sum(axis=1) + rng.normal(0, sigma_u)
    v = ((true_xyz - centre) * along_v).sum(axis=1) + rng.normal(0, sigma_v)
    is_strip = strip > 0
    v[is_strip] = strip_centre(v[is_strip], strip[is_strip], _half_sizes(modules)[2, is_strip])
    return centre + u[:, None] * along_u + v[:, None] * along_v


def strip_centre(v: np.ndarray, strip: np.ndarray, half_length: np.ndarray) -> np.ndarray:
    """A module holds a whole number of strips, of about this length."""
    strips = np.round(2 * half_length / strip)
    index = np.clip((v + half_length) * strips // (2 * half_length), 0, strips - 1)
    return (index + 0.5) * 2 * half_length / strips - half_length


def noise(modules: Columns, crossings: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The module rows (k,) and positions (k, 3) of the noise that goes with so many real crossings."""
    rows = rng.integers(len(modules["module_id"]), size=round(crossings * NOISE_SHARE / (1 - NOISE_SHARE)))
    chosen = select(modules, rows)
    narrow, wide, half_length = _half_sizes(chosen)
    along = rng.random(len(rows))
    u = rng.uniform(-1, 1, len(rows)) * (narrow + along * (wide - narrow))
    v = (2 * along - 1) * half_length
    centre, along_u, along_v = _frame(chosen)
    return rows, centre + u[:, None] * along_u + v[:, None] * along_v


def misplacement(modules: Columns, sigma_mm: float) -> np.ndarray:
    """(n, 3) errors in the positions that `modules` report: each layer is shifted whole, alike in every event."""
    shifts = np.random.default_rng(0).normal(size=(VOLUME_IDS, LAYER_IDS, 3))
    return sigma_mm * shifts[modules["volume_id"], modules["layer_id"]]
