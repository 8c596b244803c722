"""The loops behind `geometry.gromov_delta`, over all pairs and all quadruples of small clouds, on the CPU."""

import numpy as np

from gyrotrack.geometry.hyperbolicity import EXACT_POINTS
from gyrotrack.kernels.launch import Array, Kernel, kernel, run
from gyrotrack.kernels.simd import stack_floats
from gyrotrack.kernels.threads import parallel

TRIALS_AT_ONCE = 32  # side by side, one in each vector lane; their distances then fit the second-level cache
CLOUDS_PER_CHUNK = 256  # the fewest diameters that pay for waking a thread
_DISTANCES = EXACT_POINTS * (EXACT_POINTS - 1) // 2 * TRIALS_AT_ONCE
_scratch: Kernel = stack_floats


def diameters(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(clouds,): the longest distance among the first `sizes` (clouds,) of `points` (clouds, slots, d)."""
    out = np.empty(len(sizes), np.float32)
    parallel(lambda start, stop: run(_diameters, start, stop, points, sizes, out), len(out), CLOUDS_PER_CHUNK)
    return out


def widest_gaps(points: np.ndarray, sizes: np.ndarray, clouds: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(trials,): 2δ of the points `chosen` (trials, up to EXACT_POINTS) of `clouds` (trials,), largest first."""
    out = np.empty((-(-len(clouds) // TRIALS_AT_ONCE), TRIALS_AT_ONCE), np.float32)

    def work(start: int, stop: int) -> None:
        for block in range(start, stop):
            trials = slice(block * TRIALS_AT_ONCE, (block + 1) * TRIALS_AT_ONCE)
            size = min(chosen.shape[1], int(sizes[clouds[trials.start]]))
            run(_widest_gaps, points, clouds[trials], chosen[trials], size, out[block])

    parallel(work, len(out), grain=1)
    return out.ravel()[: len(clouds)]


@kernel
def _squared_distance(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += (first[i] - second[i]) * (first[i] - second[i])
    return total


@kernel
def _diameters(start: int, stop: int, points: Array, sizes: Array, out: Array) -> None:
    for cloud in range(start, stop):
        longest = 0.0
        for i in range(sizes[cloud]):
            for j in range(i):
                longest = max(longest, _squared_distance(points[cloud, i], points[cloud, j]))
        out[cloud] = np.sqrt(longest)


@kernel
def _widest_gaps(points: Array, clouds: Array, chosen: Array, size: int, out: Array) -> None:
    """Four points can be paired in three ways, each with a sum of two distances. A gap is between the larger two."""
    distances = _scratch(_DISTANCES)
    widest = _scratch(TRIALS_AT_ONCE)
    for lane in range(TRIALS_AT_ONCE):
        trial = min(lane, len(clouds) - 1)
        cloud = points[clouds[trial]]
        slots = chosen[trial]
        widest[lane] = 0.0
        for i in range(size):
            for j in range(i):
                distances[_at(i, j, lane)] = np.sqrt(_squared_distance(cloud[slots[i]], cloud[slots[j]]))
    for a in range(size):
        for b in range(a):
            for c in range(b):
                for d in range(c):
                    for lane in range(TRIALS_AT_ONCE):
                        first = distances[_at(a, b, lane)] + distances[_at(c, d, lane)]
                        second = distances[_at(a, c, lane)] + distances[_at(b, d, lane)]
                        third = distances[_at(a, d, lane)] + distances[_at(b, c, lane)]
                        high, low = max(first, second), min(first, second)
                        middle = max(low, min(high, third))
                        widest[lane] = max(widest[lane], max(high, third) - middle)
    for lane in range(TRIALS_AT_ONCE):
        out[lane] = widest[lane]


@kernel
def _at(i: int, j: int, lane: int) -> int:
    """Where a lane's distance between points i > j is kept. Unsigned, so that the lanes' loop vectorises."""
    return np.uint64((i * (i - 1) // 2 + j) * TRIALS_AT_ONCE + lane)  # type: ignore[return-value]
