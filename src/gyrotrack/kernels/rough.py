"""Functions that are good enough for a network's inputs, and that vectorise in single precision."""

import math

import numpy as np

from gyrotrack.kernels.launch import float32, kernel

MANTISSA_UNIT = float32(2.0**-23)
EXPONENT_BIAS = float32(127)
_QUARTER_TURN = float32(math.pi / 2)


@kernel
def rough_log(x: float) -> float:
    """log2 of x > 0, linear between powers of two: the float's bits read as an integer. Enough for a feature."""
    return float32(float32(x).view(np.int32)) * MANTISSA_UNIT - EXPONENT_BIAS


@kernel
def squash(x: float, knee: float) -> float:
    """Linear below `knee` and logarithmic above, keeping the sign. A feature's knee is about its resolution."""
    return math.copysign(rough_log(1.0 + abs(x) * (1.0 / knee)), x)


@kernel
def rough_atan2(y: float, x: float) -> float:
    """To 2e-5, by the polynomial 4.4.47 of Abramowitz and Stegun."""
    t = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-30)
    u = t * t
    angle = t * (0.999866 + u * (-0.3302995 + u * (0.180141 + u * (-0.085133 + u * 0.0208351))))
    angle = _QUARTER_TURN - angle if abs(y) > abs(x) else angle
    return math.copysign(2.0 * _QUARTER_TURN - angle if x < 0.0 else angle, y)
