"""Azimuths and directions."""

import math
from typing import Any

import numpy as np


def wrap_angle(angle_rad: Any) -> Any:
    """The same angle, from -π up to π, for arrays and tensors alike. Of a difference, it is the shorter way round."""
    return (angle_rad + math.pi) % (2 * math.pi) - math.pi


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each (..., 3) vector's direction. Zero stays zero."""
    return vectors / (np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + 1e-30)


def nearest_coordinate_axis(direction: np.ndarray) -> np.ndarray:
    return np.eye(3)[np.abs(direction).argmax()]


def axes_about(axis: np.ndarray) -> np.ndarray:
    """(3, 3) right-handed axes whose last is `axis`. About x they are y, z, x, and about y they are z, x, y."""
    first = np.roll(nearest_coordinate_axis(axis), 1)
    first = unit(first - (first @ axis) * axis)
    return np.stack([first, np.cross(axis, first), axis])
