"""Whether a piece with its members is a real track, and which tracks stay where they want the same hits."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.assignment import Candidates, expected_sizes
from gyrotrack.kernels.launch import Array, float32, kernel, run
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.following.building.curves import curve_through, miss
from gyrotrack.tracking.following.building.pieces import CERTAIN, Pieces, size_of
from gyrotrack.tracking.following.frame import (
    MAX_COORDINATE,
    STEP,
    Traits,
    comes_first,
    lag,
    norm,
    side_of,
    step_xyz,
    whereabouts,
)
from gyrotrack.tracking.following.seeding.features import circle_impact, pointing
from gyrotrack.tracking.following.tables import add_row, collect

MIN_HITS = 3


class TrackFeatures(NamedTuple):
    first_x: float
    first_y: float
    first_z: float
    first_r: float
    last_x: float
    last_y: float
    last_z: float
    last_r: float
    dip: float
    transverse: float
    impact: float
    circle_impact: float
    z0: float
    length: float
    longest_step: float
    shortest_step: float
    curvature: float
    across: float  # by which the curve through its middle and one end misses the other end
    axial: float
    lag: float
    size: float  # of the piece
    members: float
    contested: float  # share of those that a larger candidate wants too
    uncontested: float
    crowding: float  # the doublets at each of its hits
    least_logit: float
    mean_logit: float
    greatest_logit: float
    least_member: float
    mean_member: float


TRACK_FEATURES = len(TrackFeatures._fields)


class Memberships(NamedTuple):
    """Each hit's track and its probability (n,), and as (m,) lists the further tracks of hits that have several."""

    labels: Array
    probability: Array
    shared_hit: Array
    shared_label: Array
    shared_probability: Array


def first_claims(hits: int, found: Candidates) -> Tensor:
    """(hits,) the largest candidate of which each hit is a member, or `NOISE`."""
    claims = torch.full((hits,), NOISE, dtype=torch.int32)
    run(_claim, claims, expected_sizes(found, 0.0), found)
    return claims


@kernel
def _claim(claims: Array, sizes: Array, found: Candidates) -> None:
    for c in range(len(sizes)):
        for i in range(found.starts[c], found.starts[c + 1]):
            hit = found.point[i]
            if found.member[i] > 0.0 and (claims[hit] == NOISE or sizes[c] > sizes[claims[hit]]):
                claims[hit] = c


@kernel
def _track(
    i: int,
    hits: Array,
    pieces: Pieces,
    doublet_starts: Array,
    found: Candidates,
    claims: Array,
    traits: Traits,
) -> TrackFeatures:
    piece = np.int64(i)
    start = pieces.starts[piece]
    size = size_of(pieces, piece)
    first = pieces.hit[start]
    middle = pieces.hit[start + size // 2]
    last = pieces.hit[start + size - 1]
    if not comes_first(hits, first, last, traits):
        first, last = last, first

    least_logit = CERTAIN
    greatest_logit = -CERTAIN
    logits = 0.0
    doublets = 0.0
    longest_step = 0.0
    shortest_step = MAX_COORDINATE
    for slot in range(start, start + size):
        hit = pieces.hit[slot]
        least_logit = min(least_logit, pieces.logit[slot])
        greatest_logit = max(greatest_logit, pieces.logit[slot])
        logits += pieces.logit[slot]
        doublets += float32(doublet_starts[hit + 1] - doublet_starts[hit])
        step = norm(step_xyz(hits, hit, pieces.hit[slot - 1 if slot > start else slot + 1]))
        longest_step = max(longest_step, step)
        shortest_step = min(shortest_step, step)

    members = 0.0
    contested = 0.0
    least_member = 1.0
    doubts = 0.0
    for member in range(found.starts[piece], found.starts[piece + 1]):
        if found.member[member] > 0.0:
            members += 1.0
            contested += 1.0 if claims[found.point[member]] != piece else 0.0
            least_member = min(least_member, found.member[member])
            doubts += 1.0 - found.member[member]

    side = side_of(hits, last, traits)
    begin = whereabouts(hits, first, side, traits)
    end = whereabouts(hits, last, side, traits)
    line = pointing(hits, first, middle, side, traits)
    curve = curve_through(hits, middle, first, last, traits)
    missed = miss(curve, hits, last)
    distance = norm(step_xyz(hits, first, last))
    return TrackFeatures(
        first_x=begin.x,
        first_y=begin.y,
        first_z=begin.z,
        first_r=begin.r,
        last_x=end.x,
        last_y=end.y,
        last_z=end.z,
        last_r=end.r,
        dip=line.dip,
        transverse=line.transverse,
        impact=line.impact,
        circle_impact=circle_impact(hits, first, middle, last, traits),
        z0=line.z0,
        length=squash(distance, STEP),
        longest_step=squash(longest_step, STEP),
        shortest_step=squash(shortest_step, 0.1 * STEP),
        curvature=squash(abs(curve.k), 1e-4),
        across=squash(missed.across, traits.resolution),
        axial=squash(missed.axial, traits.resolution),
        lag=lag(hits, first, last, distance, traits),
        size=rough_log(float32(size)),
        members=rough_log(1.0 + members),
        contested=contested / (members + 1e-3),
        uncontested=rough_log(1.0 + members - contested),
        crowding=rough_log(1.0 + doublets / float32(size)),
        least_logit=least_logit,
        mean_logit=logits / float32(size),
        greatest_logit=greatest_logit,
        least_member=rough_log(1.001 - least_member),
        mean_member=rough_log(1e-3 + doubts / (members + 1e-3)),
    )


def track_features(
    hits: Tensor, pieces: Pieces, doublet_starts: Tensor, found: Candidates, traits: Traits
) -> Features:
    """The input of the network that scores the candidates, one for each piece."""
    claims = first_claims(hits.shape[1], found)
    arguments = hits, pieces, doublet_starts, found, claims, traits
    return Features(_track, len(found.starts) - 1, TRACK_FEATURES, arguments)


def resolve(hits: int, found: Candidates, exclusive: bool = False) -> Memberships:
    """The ambiguity resolution, in which tracks may share hits. They are numbered by falling expected size.

    A probability of 0 rules out a candidate or a member. The scorer has judged whether a candidate only repeats
    another, so one free hit is enough; but if the candidates come from several searches, and are `exclusive`, most
    must be free. A shared hit is labelled with the first of its tracks, unless a later one needs it to have three
    hits of its own and the first can spare it.
    """
    order = expected_sizes(found, 0.0).argsort(descending=True, stable=True)
    owner = torch.full((hits,), NOISE, dtype=torch.int32)  # the row of `found` that labels each hit
    label = torch.full((len(found.point),), NOISE, dtype=torch.int32)  # each row's track
    owned = torch.zeros(len(order), dtype=torch.int32)
    run(_accept, owner, label, owned, order, found, exclusive)

    labels = torch.full((hits,), NOISE)
    probability = torch.zeros(hits)
    belongs = torch.zeros(len(found.point))
    rows = collect(_label, 1, hits, "shared hits", labels, probability, belongs, owner, label, found)[:, 0]
    shared = [column.index_select(0, rows) for column in (found.point, label, belongs)]
    return Memberships(labels, probability, shared[0], shared[1].long(), shared[2])


@kernel
def _accept(
    owner: Array, label: Array, owned: Array, order: Array, found: Candidates, exclusive: bool
) -> None:
    tracks = 0
    for c in order:
        if not found.real[c] > 0.0:
            continue
        wanted = 0
        free = 0
        spare = 0
        for i in range(found.starts[c], found.starts[c + 1]):
            if found.member[i] > 0.0:
                holder = owner[found.point[i]]
                wanted += 1
                free += holder == NOISE
                spare += holder != NOISE and owned[label[holder]] > MIN_HITS
        if free == 0 or free + spare < MIN_HITS or (exclusive and 2 * free <= wanted):
            continue
        owned[tracks] = free
        for i in range(found.starts[c], found.starts[c + 1]):
            if found.member[i] > 0.0:
                label[i] = tracks
                holder = owner[found.point[i]]
                if holder == NOISE:
                    owner[found.point[i]] = i
                elif owned[tracks] < MIN_HITS and owned[label[holder]] > MIN_HITS:
                    owned[label[holder]] -= 1
                    owned[tracks] += 1
                    owner[found.point[i]] = i
        tracks += 1


@kernel
def _label(
    shared: Array,
    labels: Array,
    probability: Array,
    belongs: Array,
    owner: Array,
    label: Array,
    found: Candidates,
) -> int:
    count = 0
    for c in range(len(found.real)):
        for i in range(np.int64(found.starts[c]), np.int64(found.starts[c + 1])):
            hit = found.point[i]
            belongs[i] = found.member[i] * found.real[c]
            if owner[hit] == i:
                labels[hit] = label[i]
                probability[hit] = belongs[i]
            elif label[i] != NOISE:
                count = add_row(shared, count, (i,))
    return count
