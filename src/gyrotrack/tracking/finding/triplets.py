"""What the networks see of three hits.

Each feature is unchanged by a rotation about the beam and by either mirror: z is counted towards the side that the
outer hit is on, and curvatures in the sense of the triplet's own turn.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import extra_features
from gyrotrack.tracking.finding.doublets import dip
from gyrotrack.tracking.helix import arc, curvature, from_beam, length, position, sign

# The rows of `Triplets.members`: three hits, and then two doublets.
INNER = 0
MIDDLE = 1
OUTER = 2
FIRST_DOUBLET = 3
SECOND_DOUBLET = 4


class Triplets(NamedTuple):
    """`members` is (5, t), and `logit` (t,)."""

    members: Array
    logit: Array


class TripletFeatures(NamedTuple):
    """In the order of the networks' inputs. A *scaled* one is in units of the scattering at that momentum."""

    inner_r: float
    middle_r: float
    outer_r: float
    inner_z: float
    middle_z: float
    outer_z: float
    curvature: float  # of the circle through the three hits
    first_curvature: float  # of the circle from the beam line through each doublet
    second_curvature: float
    curvature_change: float
    scaled_curvature_change: float
    impact: float
    kink: float  # in the dip, at the middle hit
    scaled_kink: float
    z0: float
    dip: float
    path_over_arc: float  # 1 / sin θ
    first_chord: float
    second_chord: float
    first_logit: float  # from the doublet filter
    second_logit: float


TRIPLET_FEATURES = len(TripletFeatures._fields)
NODE_FEATURES = TRIPLET_FEATURES + 1  # and the filter's logit


@kernel
def _features(i: int, hits: Array, members: Array, doublet_logit: Array) -> TripletFeatures:
    a = position(hits, members[INNER, i])
    b = position(hits, members[MIDDLE, i])
    c = position(hits, members[OUTER, i])
    first = from_beam(hits, members[INNER, i], members[MIDDLE, i])
    second = from_beam(hits, members[MIDDLE, i], members[OUTER, i])
    k = curvature(b.x - a.x, b.y - a.y, c.x - a.x, c.y - a.y)
    first_arc = arc(first.chord, k)
    second_arc = arc(second.chord, k)
    first_path = length(first_arc, first.dz)
    side = sign(c.z)
    turn = sign(k)
    kink = (
        side * (second.dz * first_arc - first.dz * second_arc) / (first_path * length(second_arc, second.dz))
    )
    scattering = abs(k) + 1e-4  # both rise as 1 / pT
    return TripletFeatures(
        inner_r=rough_log(a.r + 1.0),
        middle_r=rough_log(b.r + 1.0),
        outer_r=rough_log(c.r + 1.0),
        inner_z=squash(a.z * side, 100.0),
        middle_z=squash(b.z * side, 100.0),
        outer_z=squash(c.z * side, 100.0),
        curvature=rough_log(scattering),
        first_curvature=squash(first.k * turn, 2e-4),
        second_curvature=squash(second.k * turn, 2e-4),
        curvature_change=squash((second.k - first.k) * turn, 2e-5),
        scaled_curvature_change=squash((second.k - first.k) * turn / scattering, 0.03),
        impact=squash((k - first.k) * turn * a.r * b.r, 0.3),  # twice the impact parameter
        kink=squash(kink, 5e-4),
        scaled_kink=squash(kink * first_path / (scattering * first_arc), 2.0),
        z0=squash(first.z0 * side, 20.0),
        dip=dip(first_arc, first.dz) * side,
        path_over_arc=rough_log(first_path / first_arc),
        first_chord=rough_log(first.chord),
        second_chord=rough_log(second.chord),
        first_logit=doublet_logit[np.uint32(members[FIRST_DOUBLET, i])],
        second_logit=doublet_logit[np.uint32(members[SECOND_DOUBLET, i])],
    )


@kernel
def _node_features(i: int, hits: Array, triplets: Triplets, doublet_logit: Array) -> tuple:
    return (*_features(i, hits, triplets.members, doublet_logit)[:], triplets.logit[i])


def triplet_features(hits: Array, members: Array, doublet_logit: Array) -> Features:
    """The input of the triplet filter."""
    extra = extra_features(hits, members[:FIRST_DOUBLET])
    return Features(_features, members.shape[1], TRIPLET_FEATURES, (hits, members, doublet_logit), extra)


def node_features(hits: Array, triplets: Triplets, doublet_logit: Array) -> Features:
    """The input of the GNN."""
    return Features(_node_features, len(triplets.logit), NODE_FEATURES, (hits, triplets, doublet_logit))
