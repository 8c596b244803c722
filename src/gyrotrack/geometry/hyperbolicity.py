"""Gromov's δ: how far a cloud of points is from a tree (the paper's equations 4 and 5)."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import Array, Kernel, kernel, launch
from gyrotrack.kernels.simd import stack_floats

EXACT_POINTS = 48  # 194,580 quadruples; larger clouds are sampled
SUBSETS = 4  # of that many points each, for a larger cloud
UNIT_BALL_DELTA = (
    0.144  # 2δ/diameter of the Poincaré ball with κ = −1, as far as floats reach (Khrulkov et al. 2020)
)
_CLOUDS = 32  # worked on side by side, one in each vector lane
_DISTANCES = EXACT_POINTS * (EXACT_POINTS - 1) // 2 * _CLOUDS
_scratch: Kernel = stack_floats


def gromov_delta(points: Tensor, counts: Tensor | None = None, seed: int = 0) -> tuple[Tensor, Tensor]:
    """δ and the diameter (clouds,) of the first `counts` (clouds,) of `points` (clouds, slots, d).

    δ is the largest, over all quadruples, of half the gap between the two larger sums of opposite distances.
    Above EXACT_POINTS points it is the largest over random subsets, which is a lower bound.
    """
    if points.dim() != 3:
        raise GyrotrackError(f"expected points of shape (clouds, slots, d), found {tuple(points.shape)}")
    points = points.detach().cpu().float().contiguous()
    sizes = np.full(len(points), points.shape[1]) if counts is None else counts.numpy(force=True).astype(int)
    if sizes.shape != points.shape[:1] or (sizes > points.shape[1]).any():
        raise GyrotrackError(f"expected {len(points)} counts of at most {points.shape[1]}")
    # A trial is a cloud with a choice of its points. Short choices repeat a point, which changes nothing.
    cloud = np.repeat(np.arange(len(sizes)), np.where(sizes > EXACT_POINTS, SUBSETS, sizes > 0))
    cloud = cloud[np.argsort(-sizes[cloud], kind="stable")]
    slots = np.minimum(np.arange(min(EXACT_POINTS, points.shape[1])), sizes[cloud, None] - 1)
    rng = np.random.default_rng(seed)
    for trial in np.flatnonzero(sizes[cloud] > EXACT_POINTS):
        slots[trial] = rng.choice(sizes[cloud[trial]], EXACT_POINTS, replace=False)

    blocks = -(-len(cloud) // _CLOUDS)
    found, delta, diameter = (
        np.zeros((blocks, _CLOUDS), np.float32),
        np.zeros(len(sizes), np.float32),
        torch.zeros(len(sizes)),
    )
    launch(_widest_gap, blocks, points, sizes, cloud, slots, found, grain=1)
    np.maximum.at(delta, cloud, found.ravel()[: len(cloud)] / 2)
    launch(_diameter, len(sizes), points, sizes, diameter, grain=256)
    return torch.from_numpy(delta), diameter


def suggested_curvature(relative_delta: float) -> float:
    """The κ of the ball whose 2δ/diameter is `relative_delta` (Khrulkov et al. 2020)."""
    return -((UNIT_BALL_DELTA / relative_delta) ** 2) if relative_delta else -np.inf


@kernel
def _squared_distance(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += (a[i] - b[i]) * (a[i] - b[i])
    return total


@kernel
def _diameter(cloud: int, points: Array, sizes: Array, out: Array) -> None:
    longest = 0.0
    for i in range(sizes[cloud]):
        for j in range(i):
            longest = max(longest, _squared_distance(points[cloud, i], points[cloud, j]))
    out[cloud] = np.sqrt(longest)


@kernel
def _widest_gap(block: int, points: Array, sizes: Array, cloud: Array, slots: Array, out: Array) -> None:
    distances, widest = _scratch(_DISTANCES), _scratch(_CLOUDS)
    size = min(slots.shape[1], sizes[cloud[block * _CLOUDS]])  # the block's largest cloud comes first
    for lane in range(_CLOUDS):
        trial = min(block * _CLOUDS + lane, len(cloud) - 1)
        own, chosen = points[cloud[trial]], slots[trial]
        widest[lane] = 0.0
        for i in range(size):
            for j in range(i):
                distances[_at(i, j, lane)] = np.sqrt(_squared_distance(own[chosen[i]], own[chosen[j]]))
    for a in range(size):
        for b in range(a):
            for c in range(b):
                for d in range(c):
                    for lane in range(_CLOUDS):
                        first = distances[_at(a, b, lane)] + distances[_at(c, d, lane)]
                        second = distances[_at(a, c, lane)] + distances[_at(b, d, lane)]
                        third = distances[_at(a, d, lane)] + distances[_at(b, c, lane)]
                        high, low = max(first, second), min(first, second)
                        widest[lane] = max(widest[lane], max(high, third) - max(low, min(high, third)))
    for lane in range(_CLOUDS):
        out[block, lane] = widest[lane]


@kernel
def _at(i: int, j: int, lane: int) -> int:
    """Where a lane's distance between points i > j is kept. Unsigned, so that the lanes' loop vectorises."""
    return np.uint64((i * (i - 1) // 2 + j) * _CLOUDS + lane)  # type: ignore[return-value]
