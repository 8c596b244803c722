"""Where the beam is, measured from one event's tracks.

Near the beam a track is straight. If it comes from (x, y), its perigee on the z axis has

    d0 = y cos φ - x sin φ,        z0 = z - (x cos φ + y sin φ) sinh η,

so a beam off the axis shows as a sine wave of d0 in φ. Tracks from decays miss the wave, and are given less weight.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import Columns

NARROW_WIDTH_MM = 0.015  # the LHC's and TrackML's; tracks are too coarse to measure a narrower beam
MIN_WIDTH_MM = 1e-4
MAX_WIDTH_MM = 10.0
MAX_OFFSET_MM = 10.0  # further out, the slowest tracks bend by their error on their way to the axis
POSITION_PRIOR_MM = 3.0  # about the axis; it matters only where the tracks say nothing
# These are added to every error in turn. The fit thus sees a far beam first, and ignores near misses last.
BLURS_MM = (3.0, 1.0, 0.3, 0.1, 0.03, 0.0, 0.0)
CAUCHY_CHI2 = 4.0  # at which a track has half of its weight
# In simulation, this share of the tracks lies within one error of the beam: 68% of those from collisions.
USUAL_CORE_SHARE = 0.6
LOW_CORE_SHARE = 0.5  # with clearly fewer, the beam is taken to be wide
CLEARLY = 3.0  # standard errors


class Beam(NamedTuple):
    """Its position (x, y), its width σx = σy, and the error of that position before any vertex is fitted, in mm."""

    position: np.ndarray
    width_mm: float
    prior_mm: float


def check_beam(position_mm: ArrayLike | None, width_mm: float | None) -> None:
    """Refuse a beam that the straight-line model does not hold for."""
    if width_mm is not None and not MIN_WIDTH_MM <= width_mm <= MAX_WIDTH_MM:
        raise GyrotrackError(
            f"the beam's width must be {MIN_WIDTH_MM:g} to {MAX_WIDTH_MM:g} mm, not {width_mm}"
        )
    if position_mm is None:
        return
    position = np.asarray(position_mm)
    if position.shape != (2,) or position.dtype.kind not in "iuf":
        raise GyrotrackError(f"the beam's position must be two numbers, x and y in mm, not {position_mm!r}")
    if not np.hypot(*position) <= MAX_OFFSET_MM:
        raise GyrotrackError(
            f"the beam is at x = {position[0]:.4g}, y = {position[1]:.4g} mm, and must be within {MAX_OFFSET_MM:g} mm "
            "of the z axis; give lengths in mm, and perigees on an axis near the beam"
        )


def find_beam(tracks: Columns, position_mm: ArrayLike | None, width_mm: float | None) -> Beam:
    """The beam of these tracks. Whatever is None is measured."""
    check_beam(position_mm, width_mm)
    normal = np.column_stack([-np.sin(tracks["phi"]), np.cos(tracks["phi"])])
    variance = tracks["cov_d0_d0"]
    if position_mm is None:
        position = _fit_sine_wave(normal, tracks["d0"], variance + (width_mm or NARROW_WIDTH_MM) ** 2)
        prior_mm = POSITION_PRIOR_MM
    else:
        position = np.asarray(position_mm, float)
        prior_mm = 0.0
    width_mm = width_mm or _width(tracks["d0"] - normal @ position, variance)
    if width_mm > MAX_WIDTH_MM:
        raise GyrotrackError(f"the tracks miss any one beam by about {width_mm:.3g}; give lengths in mm")
    check_beam(position, width_mm)
    return Beam(position, width_mm, prior_mm)


def seen_from(beam: Beam, tracks: Columns) -> Columns:
    """The tracks with their perigees on the beam line."""
    x, y = beam.position
    cos, sin = np.cos(tracks["phi"]), np.sin(tracks["phi"])
    return tracks | {
        "d0": tracks["d0"] + x * sin - y * cos,
        "z0": tracks["z0"] + (x * cos + y * sin) * np.sinh(tracks["eta"]),
    }


def _fit_sine_wave(normal: np.ndarray, d0: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(x, y) by least squares, reweighted for Cauchy tails."""
    position = np.zeros(2)
    for blur_mm in BLURS_MM:
        residual = d0 - normal @ position
        weighted = normal.T / (variance + blur_mm**2 + residual**2 / CAUCHY_CHI2)
        position = np.linalg.solve(weighted @ normal + np.eye(2) / POSITION_PRIOR_MM**2, weighted @ d0)
    return position


def _width(residual: np.ndarray, variance: np.ndarray) -> float:
    """A track is within one error of a beam of width w if residual² - variance < w², so w² is a quantile of that."""
    excess = residual**2 - variance
    in_core = np.sum(excess < NARROW_WIDTH_MM**2)
    if in_core >= LOW_CORE_SHARE * len(excess) - CLEARLY * np.sqrt(len(excess)) / 2:
        return NARROW_WIDTH_MM
    return float(np.sqrt(np.quantile(excess, USUAL_CORE_SHARE)))
