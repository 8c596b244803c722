"""Arithmetic on azimuths, for NumPy arrays and tensors alike."""

import math
from typing import Any


def wrap_angle(angle_rad: Any) -> Any:
    """The same angle, from -π up to π. Wrapping a difference of azimuths gives the shorter way round."""
    return (angle_rad + math.pi) % (2 * math.pi) - math.pi
