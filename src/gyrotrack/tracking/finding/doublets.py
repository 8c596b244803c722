"""What the networks see of a pair of hits. Each feature is unchanged by rotation and by either mirror."""

from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import extra_features
from gyrotrack.tracking.helix import from_beam, position, rough_log, sign, squash

DOUBLET_FEATURES = 13


class Doublets(NamedTuple):
    """`pairs` (3, m) holds the inner hit, the outer hit and the voxel link, by inner hit; `logit` is (m,)."""

    pairs: Array
    logit: Array


@kernel
def dip(s: float, dz: float) -> float:
    """Rises from -1 to 1 with the dip angle, at between a half and all of its rate."""
    return dz / (abs(dz) + s)


@kernel
def _features(i: int, hits: Array, pairs: Array, log_odds: Array) -> tuple:
    _, _, za, ra = position(hits, pairs[0, i])
    _, _, zb, rb = position(hits, pairs[1, i])
    k, chord, s, dz, z0 = from_beam(hits, pairs[0, i], pairs[1, i])
    side, steep = sign(zb), dip(s, dz)
    return (
        rough_log(ra + 1.0),
        rough_log(rb + 1.0),
        squash(za * side, 100.0),
        squash(zb * side, 100.0),
        squash(abs(k), 2e-4),
        min(abs(k), 0.01) * 1e3,
        squash(z0 * side, 20.0),
        squash(z0 * side * (1.0 - abs(steep)), 2.0),
        steep * side,
        rough_log(chord),
        squash(dz * side, 3.0),
        squash(rb - ra, 0.3),
        log_odds[np.uint32(pairs[2, i])],
    )


@kernel
def _gate_features(i: int, hits: Array, doublets: Doublets, log_odds: Array) -> tuple:
    return (*_features(i, hits, doublets.pairs, log_odds), doublets.logit[i])


def doublet_features(hits: Array, pairs: Array, log_odds: Array) -> Features:
    extra = extra_features(hits, pairs[:2])
    return Features(_features, pairs.shape[1], DOUBLET_FEATURES, (hits, pairs, log_odds), extra)


def gate_features(hits: Array, doublets: Doublets, log_odds: Array) -> Features:
    return Features(_gate_features, len(doublets.logit), DOUBLET_FEATURES + 1, (hits, doublets, log_odds))
