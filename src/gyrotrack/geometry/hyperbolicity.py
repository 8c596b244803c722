"""Gromov's δ: how far a cloud of points is from a tree (Woodward et al. 2024, equations 4 and 5)."""

import math

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError

EXACT_POINTS = 48  # 194,580 quadruples; larger clouds are sampled
SUBSETS = 4  # of that many points each, for a larger cloud
# 2δ / diameter of the ball with κ = −1, as far as floats reach (Khrulkov et al. 2020)
UNIT_BALL_DELTA = 0.144


def gromov_delta(points: Tensor, counts: Tensor | None = None, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Gromov's δ and the diameter of each of a batch of clouds, under Euclidean distances.

    δ is the largest, over all quadruples, of half the gap between the two larger sums of opposite distances.
    Above 48 points it is the largest over random subsets, which is a lower bound.

    Parameters
    ----------
    points
        (clouds, slots, d).
    counts
        (clouds,): how many of its slots each cloud fills. By default, all.
    seed
        For the subsets.

    Returns
    -------
    δ (clouds,) and the diameter (clouds,), on the CPU and without gradients.

    Example
    -------
    >>> delta, diameter = gromov_delta(torch.randn(10, 20, 3))
    """
    from gyrotrack.kernels.quadruples import diameters, widest_gaps  # here, since only this call needs Numba

    clouds = np.ascontiguousarray(torch.as_tensor(points, device="cpu").float().numpy(force=True))
    if clouds.ndim != 3:
        raise GyrotrackError(f"expected points of shape (clouds, slots, d), found {clouds.shape}")
    number, slots, _ = clouds.shape
    sizes = np.full(number, slots)
    if counts is not None:
        sizes = torch.as_tensor(counts, device="cpu").long().numpy()
    if sizes.shape != (number,) or ((sizes < 0) | (sizes > slots)).any():
        raise GyrotrackError(f"expected {number} counts of at most {slots}, and none negative")
    if not np.isfinite(clouds).all() and not np.isfinite(clouds[np.arange(slots) < sizes[:, None]]).all():
        raise GyrotrackError("some points are NaN or infinite")

    # A trial is a cloud with a choice of its points. Short choices repeat a point, which changes nothing.
    cloud_of_trial = np.repeat(np.arange(number), np.where(sizes > EXACT_POINTS, SUBSETS, sizes > 0))
    cloud_of_trial = cloud_of_trial[np.argsort(-sizes[cloud_of_trial], kind="stable")]
    trial_sizes = sizes[cloud_of_trial]
    chosen = np.minimum(np.arange(min(EXACT_POINTS, slots)), trial_sizes[:, None] - 1)
    rng = np.random.default_rng(seed)
    for trial in np.flatnonzero(trial_sizes > EXACT_POINTS):
        chosen[trial] = rng.choice(trial_sizes[trial], EXACT_POINTS, replace=False)

    delta = np.zeros(number, np.float32)
    np.maximum.at(delta, cloud_of_trial, widest_gaps(clouds, sizes, cloud_of_trial, chosen) / 2)
    return torch.from_numpy(delta), torch.from_numpy(diameters(clouds, sizes))


def suggested_curvature(relative_delta: float) -> float:
    """The curvature of the Poincaré ball that is as tree-like as some cloud (Khrulkov et al. 2020).

    Parameters
    ----------
    relative_delta
        The cloud's 2δ / diameter.

    Returns
    -------
    κ, which is −∞ for a tree.

    Example
    -------
    >>> suggested_curvature(0.072)
    -4.0
    """
    return -((UNIT_BALL_DELTA / relative_delta) ** 2) if relative_delta else -math.inf
