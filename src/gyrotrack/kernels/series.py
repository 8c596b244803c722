"""Logarithms and the logistic function, from series that vectorise.

Torch's own round otherwise than C's do, and a last bit can decide which track gets a hit. These give the same bits in
Python and in an exported library. They work in double precision, so nearly every result is the nearest float32.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import around
from gyrotrack.kernels.launch import Array, Kernel, empty, float32, kernel, launch

VALUES_PER_THREAD = 1 << 15
_LEAST_EXPONENT = float32(-80)  # exp of anything lower would leave float32's normal range
_SQUARINGS = 10
_MANTISSA_BITS = 23
_ROOT_HALF_BITS = 0x3F3504F3  # √½ as a float32
_LOG_TWO = np.float64(math.log(2))

item: Kernel = None  # see `bind`


def map_values(function: Kernel, values: Tensor) -> Tensor:
    """A kernel of one float, on every value of a float32 tensor."""
    flat = values.contiguous().flatten()
    out = empty(len(flat), torch.float32, values.device)
    launch(around(_one_value, function), len(flat), out, flat, grain=VALUES_PER_THREAD)
    return out.view(values.shape)


def _one_value(i: int, out: Array, values: Array) -> None:
    out[i] = item(values[i])


@kernel
def _decay(x: float) -> float:
    """exp(-|x|), as a Taylor series of a 1024th of that exponent, squared ten times."""
    y = np.float64(max(-abs(x), _LEAST_EXPONENT)) / (1 << _SQUARINGS)
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(_SQUARINGS):
        power *= power
    return power


@kernel
def _log_of_one_plus(x: float) -> float:
    """2 artanh(s) with s = x / (2 + x), for x from -0.3 to 1."""
    s = x / (2 + x)
    t = s * s
    higher = 1 / 9 + t * (1 / 11 + t * (1 / 13 + t * (1 / 15 + t * (1 / 17))))
    return 2 * s * (1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * higher))))


@kernel
def logistic(x: float) -> float:
    """1 / (1 + exp(-x))."""
    decay = _decay(x)
    return float32((np.float64(1) if x > 0 else decay) / (1 + decay))


@kernel
def log_logistic(x: float) -> float:
    return float32(min(x, 0.0) - _log_of_one_plus(_decay(x)))


@kernel
def logarithm(x: float) -> float:
    """Of a positive x = 2ⁿ m, where m lies between √½ and √2."""
    bits = np.float32(x).view(np.int32)
    power = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int32(bits - (power << _MANTISSA_BITS)).view(np.float32)
    return float32(np.int32(power) * _LOG_TWO + _log_of_one_plus(np.float64(mantissa) - 1))
