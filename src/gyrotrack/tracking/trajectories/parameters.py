"""A fitted state as the parameters that are usual for its detector, with their covariance."""

from collections.abc import Mapping
from itertools import combinations_with_replacement

import numpy as np

PERIGEE = ("d0", "z0", "phi", "theta")


def plane_parameters(axis: int) -> tuple[str, ...]:
    """At a plane across the coordinate `axis`: for z, they are x, y, tx = dx/dz and ty = dy/dz."""
    across = [name for name in "xyz" if name != "xyz"[axis]]
    return (*across, *(f"t{name}" for name in across))


def covariance_columns(parameters: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    """The names of the upper triangle, each with its place."""
    pairs = combinations_with_replacement(range(len(parameters)), 2)
    return {f"cov_{parameters[a]}_{parameters[b]}": (a, b) for a, b in pairs}


def true_at_plane(particles: Mapping[str, np.ndarray], axis: int, place: float) -> dict[str, np.ndarray]:
    """The `plane_parameters` and q/p of particles with `vx`..`vz`, `px`..`pz` and `q`, carried there as lines."""
    along = "xyz"[axis]
    true = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name in plane_parameters(axis)[:2]:
            true[f"t{name}"] = particles[f"p{name}"] / particles[f"p{along}"]
            true[name] = particles[f"v{name}"] + (place - particles[f"v{along}"]) * true[f"t{name}"]
        return true | {"qop": particles["q"] / np.sqrt(sum(particles[f"p{name}"] ** 2 for name in "xyz"))}


def at_plane(frame: np.ndarray, axis: int, place: float) -> tuple[np.ndarray, np.ndarray]:
    """The `plane_parameters` (t, 4) of states (t, 4, 3) that lie near the plane, and the Jacobian (t, 5, 5)."""
    point, t, across = frame[:, 0], frame[:, 1], frame[:, 2:].mT
    others = [k for k in range(3) if k != axis]
    slopes = t[:, others] / t[:, [axis]]
    rise = place - point[:, [axis]]
    projected = across[:, others] - slopes[:, :, None] * across[:, [axis]]
    jacobian = np.zeros((len(frame), 5, 5))
    jacobian[:, :2, :2] = projected
    jacobian[:, 2:4, 2:4] = projected / t[:, axis, None, None]
    jacobian[:, :2, 2:4] = rise[:, :, None] * jacobian[:, 2:4, 2:4]
    jacobian[:, 4, 4] = 1
    return np.column_stack([point[:, others] + rise * slopes, slopes]), jacobian


def at_perigee(frame: np.ndarray, turning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `PERIGEE` (t, 4) of states (t, 4, 3) that are there and turn by dφ/ds, and the Jacobian (t, 5, 5).

    A neighbouring track has its perigee a path δs further on, where its point is again across its direction.
    """
    point, t, across = frame[:, 0], frame[:, 1], frame[:, 2:]
    flat = np.hypot(t[:, 0], t[:, 1])[:, None]
    ahead = t * [1, 1, 0] / flat
    left = np.cross([0, 0, 1], ahead)
    d0 = np.vecdot(point, left)[:, None]
    none = np.zeros((len(frame), 2))
    sideways, forwards = (np.vecdot(across, each[:, None]) for each in (left, ahead))
    turn = np.hstack([none, sideways / flat])
    path = -(np.hstack([forwards, none]) + d0 * turn) / (flat + d0 * turning[:, None])
    jacobian = np.zeros((len(frame), 5, 5))
    jacobian[:, 0, :2] = sideways
    jacobian[:, 1, :4] = np.hstack([across[:, :, 2], none]) + t[:, 2:] * path
    jacobian[:, 2, :4] = turn + turning[:, None] * path
    jacobian[:, 3, 2:4] = -across[:, :, 2] / flat
    jacobian[:, 4, 4] = 1
    angles = np.arctan2(t[:, 1], t[:, 0]), np.arctan2(flat[:, 0], t[:, 2])
    return np.column_stack([d0, point[:, 2], *angles]), jacobian
