"""What the networks see of a pair of hits.

Each feature is unchanged by a rotation about the beam and by either mirror: z is counted towards the side that the
outer hit is on, and the sense of the turn is left out.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import extra_features
from gyrotrack.tracking.helix import from_beam, position, sign


class Doublets(NamedTuple):
    """`pairs` (3, m) holds the inner hit, the outer hit and the voxel link, by inner hit; `logit` is (m,)."""

    pairs: Array
    logit: Array


class DoubletFeatures(NamedTuple):
    """In the order of the networks' inputs. The helix is the one from the beam line through both hits."""

    inner_r: float
    outer_r: float
    inner_z: float
    outer_z: float
    curvature: float
    linear_curvature: float
    z0: float  # where the helix leaves the beam line
    z0_across_track: float  # forward tracks measure z0 poorly, and this is the distance that they do measure
    dip: float
    chord: float
    dz: float
    dr: float
    link_log_odds: float


DOUBLET_FEATURES = len(DoubletFeatures._fields)


@kernel
def dip(s: float, dz: float) -> float:
    """Rises from -1 to 1 with the dip angle, at between a half and all of its rate."""
    return dz / (abs(dz) + s)


@kernel
def describe_pair(i: int, hits: Array, pairs: Array, log_odds: Array) -> DoubletFeatures:
    inner = position(hits, pairs[0, i])
    outer = position(hits, pairs[1, i])
    helix = from_beam(hits, pairs[0, i], pairs[1, i])
    side = sign(outer.z)
    steepness = dip(helix.arc, helix.dz)
    return DoubletFeatures(
        inner_r=rough_log(inner.r + 1.0),
        outer_r=rough_log(outer.r + 1.0),
        inner_z=squash(inner.z * side, 100.0),
        outer_z=squash(outer.z * side, 100.0),
        curvature=squash(abs(helix.k), 2e-4),
        linear_curvature=min(abs(helix.k), 0.01) * 1e3,
        z0=squash(helix.z0 * side, 20.0),
        z0_across_track=squash(helix.z0 * side * (1.0 - abs(steepness)), 2.0),
        dip=steepness * side,
        chord=rough_log(helix.chord),
        dz=squash(helix.dz * side, 3.0),
        dr=squash(outer.r - inner.r, 0.3),
        link_log_odds=log_odds[np.uint32(pairs[2, i])],
    )


def doublet_features(hits: Array, pairs: Array, log_odds: Array) -> Features:
    """The input of the doublet filter."""
    extra = extra_features(hits, pairs[:2])
    return Features(describe_pair, pairs.shape[1], DOUBLET_FEATURES, (hits, pairs, log_odds), extra)
