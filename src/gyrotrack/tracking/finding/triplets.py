"""What the networks see of three hits. Each feature is unchanged by rotation and by either mirror."""

from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import extra_features
from gyrotrack.tracking.finding.doublets import dip
from gyrotrack.tracking.helix import arc, curvature, from_beam, length, position, rough_log, sign, squash

TRIPLET_FEATURES = 21


class Triplets(NamedTuple):
    """`members` (5, t) holds three hits, inner first, and then the two doublets; `logit` is (t,)."""

    members: Array
    logit: Array


@kernel
def _features(i: int, hits: Array, members: Array, doublet_logit: Array) -> tuple:
    a, b, c = members[0, i], members[1, i], members[2, i]
    xa, ya, za, ra = position(hits, a)
    xb, yb, zb, rb = position(hits, b)
    xc, yc, zc, rc = position(hits, c)
    k1, chord1, _, dz1, z0 = from_beam(hits, a, b)
    k2, chord2, _, dz2, _ = from_beam(hits, b, c)
    k = curvature(xb - xa, yb - ya, xc - xa, yc - ya)
    s1, s2 = arc(chord1, k), arc(chord2, k)
    side, turn, path1 = sign(zc), sign(k), length(s1, dz1)
    kink = side * (dz2 * s1 - dz1 * s2) / (path1 * length(s2, dz2))
    softness = abs(k) + 1e-4  # rises as 1 / pT, and scattering with it
    return (
        rough_log(ra + 1.0),
        rough_log(rb + 1.0),
        rough_log(rc + 1.0),
        squash(za * side, 100.0),
        squash(zb * side, 100.0),
        squash(zc * side, 100.0),
        rough_log(softness),
        squash(k1 * turn, 2e-4),
        squash(k2 * turn, 2e-4),
        squash((k2 - k1) * turn, 2e-5),
        squash((k2 - k1) * turn / softness, 0.03),
        squash((k - k1) * turn * ra * rb, 0.3),  # twice the impact parameter
        squash(kink, 5e-4),
        squash(kink * path1 / (softness * s1), 2.0),
        squash(z0 * side, 20.0),
        dip(s1, dz1) * side,
        rough_log(path1 / s1),
        rough_log(chord1),
        rough_log(chord2),
        doublet_logit[np.uint32(members[3, i])],
        doublet_logit[np.uint32(members[4, i])],
    )


@kernel
def _node_features(i: int, hits: Array, triplets: Triplets, doublet_logit: Array) -> tuple:
    return (*_features(i, hits, triplets.members, doublet_logit), triplets.logit[i])


def triplet_features(hits: Array, members: Array, doublet_logit: Array) -> Features:
    extra = extra_features(hits, members[:3])
    return Features(_features, members.shape[1], TRIPLET_FEATURES, (hits, members, doublet_logit), extra)


def node_features(hits: Array, triplets: Triplets, doublet_logit: Array) -> Features:
    return Features(
        _node_features, len(triplets.logit), TRIPLET_FEATURES + 1, (hits, triplets, doublet_logit)
    )
