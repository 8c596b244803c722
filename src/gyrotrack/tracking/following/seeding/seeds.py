"""From doublets to triplets: two doublets that meet at a hit with no more than the kink that they allow.

A doublet has no direction, so a track may fly inwards or turn round. Its two *ends* are numbered 2 d and 2 d + 1,
which makes `doublets.flatten()[end]` the hit at an end, and `end ^ 1` the other end.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Array, empty, kernel, run
from gyrotrack.kernels.segments import group
from gyrotrack.tracking.following.frame import Traits, comes_first, norm, step_uvw
from gyrotrack.tracking.following.tables import MAX_ROWS, add_row, collect
from gyrotrack.tracking.helix import rough_exp

# The columns of the gate network's answer. Each is half the logarithm of the kink that a doublet allows.
GATE = 0
AXIAL_GATE = 1

# The columns of a table of triplets: three hits, and the ends of the two doublets at the middle one.
FIRST = 0
MIDDLE = 1
LAST = 2
FIRST_END = 3
LAST_END = 4

TRIPLETS_PER_DOUBLET = 4  # a first guess


class DoubletEnds(NamedTuple):
    """`hit` (2 d,) at each end, and each one's `logit` (d,). Hit h has the `ends[starts[h]:starts[h + 1]]`."""

    hit: Array
    logit: Array
    ends: Array
    starts: Array

    @classmethod
    def of(cls, pairs: Tensor, logit: Tensor, hits: int) -> "DoubletEnds":
        hit = pairs.flatten()
        ends, starts = group(hit, hits)
        return cls(hit, logit, ends, starts)


class Ray(NamedTuple):
    """A doublet seen from one of its hits: the unit vector to the other, and its two gates."""

    u: float
    v: float
    w: float
    gate: float
    axial_gate: float


def gated_triplets(hits: Tensor, doublets: DoubletEnds, gates: Tensor, traits: Traits) -> Tensor:
    """(t, 5), by middle hit, given the doublets' (d, 2) `gates`."""
    rays = tabulate(_ray, len(doublets.ends), len(Ray._fields), hits, doublets, gates)
    guess = TRIPLETS_PER_DOUBLET * len(doublets.logit)
    return collect(_triplets, 5, guess, "triplets", hits, doublets, rays, traits)


def count_gated(hits: Tensor, doublets: DoubletEnds, gates: Tensor, traits: Traits) -> int:
    """How many `gated_triplets` there would be, up to a little over the limit."""
    rays = tabulate(_ray, len(doublets.ends), len(Ray._fields), hits, doublets, gates)
    return run(_triplets, empty((0, 5), torch.int32), hits, doublets, rays, traits)


@kernel
def _ray(i: int, hits: Array, doublets: DoubletEnds, gates: Array) -> Ray:
    end = np.uint32(doublets.ends[i])
    step = step_uvw(hits, doublets.hit[end], doublets.hit[end ^ np.uint32(1)])
    inverse = 1.0 / norm(step)
    doublet = end >> np.uint32(1)
    return Ray(
        u=step.x * inverse,
        v=step.y * inverse,
        w=step.z * inverse,
        gate=rough_exp(max(gates[doublet, GATE], -8.0)),
        axial_gate=rough_exp(max(gates[doublet, AXIAL_GATE], -8.0)),
    )


@kernel
def _triplets(triplets: Array, hits: Array, doublets: DoubletEnds, rays: Array, traits: Traits) -> int:
    """The two rays of a straight triplet cancel. A field turns a track, but keeps its direction along w."""
    count = 0
    for middle in range(len(doublets.starts) - 1):
        stop = np.uint64(doublets.starts[middle + 1])
        for i in range(np.uint64(doublets.starts[middle]), stop):
            ray = Ray(rays[0, i], rays[1, i], rays[2, i], rays[3, i], rays[4, i])
            for j in range(i + np.uint64(1), stop):
                u = ray.u + rays[0, j]
                v = ray.v + rays[1, j]
                w = ray.w + rays[2, j]
                gate = ray.gate * rays[3, j]
                if (abs(w) < ray.axial_gate * rays[4, j]) & (u * u + v * v + w * w < gate * gate):
                    near = np.int64(doublets.ends[i])
                    far = np.int64(doublets.ends[j])
                    if not comes_first(hits, doublets.hit[near ^ 1], doublets.hit[far ^ 1], traits):
                        near, far = far, near
                    first = np.int64(doublets.hit[near ^ 1])
                    last = np.int64(doublets.hit[far ^ 1])
                    count = add_row(triplets, count, (first, middle, last, near, far))
        if count > MAX_ROWS:
            break
    return count
