"""What the networks see of two hits and of three.

Nothing here requires that a track is straight, or bent, or points at the beam. Each of those is measured, and the
networks learn which of them matter in this detector.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.following.frame import (
    ROWS,
    STEP,
    T,
    Traits,
    lag,
    norm,
    side_of,
    step_uvw,
    step_xyz,
    whereabouts,
)
from gyrotrack.tracking.following.seeding.seeds import (
    FIRST,
    FIRST_END,
    LAST,
    LAST_END,
    MIDDLE,
    DoubletEnds,
)
from gyrotrack.tracking.helix import TINY, arc, curvature, length, position, sign


class Pointing(NamedTuple):
    """Where the line through two hits goes, and how it passes the z axis."""

    dip: float  # dz over the length
    transverse: float  # the same across z, as a logarithm for the sake of forward tracks
    radial: float  # the share of the transverse step that leads away from the axis
    impact: float
    z0: float
    slope_x: float
    slope_y: float


class StepFeatures(NamedTuple):
    x: float
    y: float
    first_z: float
    first_r: float
    last_z: float
    last_r: float
    length: float
    dip: float
    transverse: float
    radial: float
    impact: float
    z0: float
    slope_x: float
    slope_y: float
    beam_curvature: float  # of the circle from the beam line
    beam_z0: float  # where that helix starts
    lag: float
    t: float


class SeedFeatures(NamedTuple):
    x: float
    y: float
    z: float
    r: float
    first_r: float
    last_r: float
    first_length: float
    last_length: float
    dip: float
    transverse: float
    radial: float
    impact: float
    z0: float
    slope_x: float
    slope_y: float
    kink: float
    offset: float  # of the middle hit from the chord
    azimuthal_offset: float
    polar_offset: float
    axial_offset: float  # along the field, from the helix
    curvature: float  # about the field
    signed_curvature: float  # with the sign that the first hit's x gives it, for a dipole
    circle_impact: float  # of the circle through the three hits
    first_logit: float
    last_logit: float
    first_lag: float
    last_lag: float
    whole_lag: float


PAIR_FEATURES = len(StepFeatures._fields)
SEED_FEATURES = len(SeedFeatures._fields)


@kernel
def pointing(hits: Array, start: int, end: int, side: float, traits: Traits) -> Pointing:
    a = position(hits, start)
    step = step_xyz(hits, start, end)
    inverse = 1.0 / norm(step)
    chord = length(step.x, step.y)
    outwards = (a.x * step.x + a.y * step.y) / chord
    uneven = 1.0 - traits.rotation_symmetry
    return Pointing(
        dip=step.z * inverse * side,
        transverse=rough_log(chord * inverse),
        radial=outwards / a.r,
        impact=squash(abs(a.x * step.y - a.y * step.x) / chord, 2.0 * traits.resolution),
        z0=squash((a.z - outwards * step.z / chord) * side, STEP),
        slope_x=squash(step.x * inverse, 0.02) * uneven,
        slope_y=squash(step.y * inverse, 0.02) * uneven,
    )


@kernel
def circle_impact(hits: Array, first: int, middle: int, last: int, traits: Traits) -> float:
    """How far the circle through three hits passes from the z axis, from its curvature less that via the axis."""
    a = position(hits, first)
    b = position(hits, middle)
    c = position(hits, last)
    own = curvature(b.x - a.x, b.y - a.y, c.x - a.x, c.y - a.y)
    via_axis = curvature(a.x, a.y, b.x, b.y)
    return squash(0.5 * abs(own - via_axis) * a.r * b.r, 2.0 * traits.resolution)


@kernel
def _pair(i: int, hits: Array, pairs: Array, traits: Traits) -> StepFeatures:
    first = pairs[i, 0]
    last = pairs[i, 1]
    side = side_of(hits, last, traits)
    start = whereabouts(hits, first, side, traits)
    end = whereabouts(hits, last, side, traits)
    line = pointing(hits, first, last, side, traits)
    a = position(hits, first)
    b = position(hits, last)
    step = step_xyz(hits, first, last)
    distance = norm(step)
    chord = length(step.x, step.y)
    k = 2.0 * abs(a.x * b.y - a.y * b.x) / (a.r * b.r * chord + TINY)
    return StepFeatures(
        x=end.x,
        y=end.y,
        first_z=start.z,
        first_r=start.r,
        last_z=end.z,
        last_r=end.r,
        length=rough_log(distance),
        dip=line.dip,
        transverse=line.transverse,
        radial=line.radial,
        impact=line.impact,
        z0=line.z0,
        slope_x=line.slope_x,
        slope_y=line.slope_y,
        beam_curvature=rough_log(k + 1e-5),
        beam_z0=squash((a.z - step.z * arc(a.r, k) / arc(chord, k)) * side, 0.1 * STEP),
        lag=lag(hits, first, last, distance, traits),
        t=squash(hits[T, np.uint32(last)] - hits[T, np.uint32(first)], 2.0),
    )


@kernel
def _seed(i: int, hits: Array, triplets: Array, doublet_logits: Array, traits: Traits) -> SeedFeatures:
    first = triplets[i, FIRST]
    middle = triplets[i, MIDDLE]
    last = triplets[i, LAST]
    side = side_of(hits, last, traits)
    here = whereabouts(hits, middle, side, traits)
    line = pointing(hits, first, last, side, traits)

    before = step_xyz(hits, first, middle)
    after = step_xyz(hits, middle, last)
    first_length = norm(before)
    last_length = norm(after)
    lever = first_length * last_length / (first_length + last_length)  # turns a kink into an offset
    kink_x = after.x / last_length - before.x / first_length
    kink_y = after.y / last_length - before.y / first_length
    kink_z = after.z / last_length - before.z / first_length
    kink = math.sqrt(kink_x * kink_x + kink_y * kink_y + kink_z * kink_z)
    chord = step_xyz(hits, first, last)
    azimuthal = abs(chord.x * kink_y - chord.y * kink_x) / length(chord.x, chord.y)
    polar = math.sqrt(max(kink * kink - azimuthal * azimuthal, 0.0))

    # Seen along the field a track is a circle, and it rises evenly with the arc.
    before = step_uvw(hits, first, middle)
    after = step_uvw(hits, middle, last)
    k = curvature(before.x, before.y, before.x + after.x, before.y + after.y)
    first_arc = arc(length(before.x, before.y), k)
    last_arc = arc(length(after.x, after.y), k)
    axial_kink = (after.z * first_arc - before.z * last_arc) / (first_length * last_length)
    return SeedFeatures(
        x=here.x,
        y=here.y,
        z=here.z,
        r=here.r,
        first_r=whereabouts(hits, first, side, traits).r,
        last_r=whereabouts(hits, last, side, traits).r,
        first_length=rough_log(first_length),
        last_length=rough_log(last_length),
        dip=line.dip,
        transverse=line.transverse,
        radial=line.radial,
        impact=line.impact,
        z0=line.z0,
        slope_x=line.slope_x,
        slope_y=line.slope_y,
        kink=squash(kink * STEP, traits.resolution),
        offset=squash(kink * lever, traits.resolution),
        azimuthal_offset=squash(azimuthal * lever, traits.resolution),
        polar_offset=squash(polar * lever, traits.resolution),
        axial_offset=squash(abs(axial_kink) * lever, traits.resolution),
        curvature=squash(abs(k) * STEP * STEP, traits.resolution),
        signed_curvature=squash(k * sign(here.x) * STEP * STEP, 10.0 * traits.resolution)
        * (1.0 - traits.rotation_symmetry),
        circle_impact=circle_impact(hits, first, middle, last, traits),
        first_logit=doublet_logits[np.uint32(triplets[i, FIRST_END]) >> np.uint32(1)],
        last_logit=doublet_logits[np.uint32(triplets[i, LAST_END]) >> np.uint32(1)],
        first_lag=lag(hits, first, middle, first_length, traits),
        last_lag=lag(hits, middle, last, last_length, traits),
        whole_lag=lag(hits, first, last, first_length + last_length, traits),
    )


def pair_features(hits: Tensor, pairs: Tensor, traits: Traits) -> Features:
    """The input of the doublet network, for (m, 2) pairs."""
    return Features(_pair, len(pairs), PAIR_FEATURES, (hits, pairs, traits))


def seed_features(hits: Tensor, triplets: Tensor, doublets: DoubletEnds, traits: Traits) -> Features:
    """The input of the triplet filter, for (t, 5) triplets."""
    return Features(_seed, len(triplets), SEED_FEATURES, (hits, triplets, doublets.logit, traits))


def seed_nodes(hits: Tensor, triplets: Tensor, doublets: DoubletEnds, traits: Traits) -> Features:
    """The input of the GNN: the same, and each extra input at the three hits."""
    features = seed_features(hits, triplets, doublets, traits)
    if len(hits) == ROWS:
        return features
    extra = [hits[ROWS:].index_select(1, triplets[:, column]) for column in (FIRST, MIDDLE, LAST)]
    return features._replace(beside=torch.cat(extra).T)
