"""A few sums over an event's hits and track candidates, all that the guard looks at. They need no truth.

They are tensors (events, columns) on the tracker's device, made from what the search has computed anyway.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.kernels.segments import sums_by_key
from gyrotrack.tracking.detector.hit_table import EVENT, HitTable
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.finding.extrapolation import ANCHOR, LAYER, PARTNER, THIRD, state_of
from gyrotrack.tracking.finding.micrographs import (
    CROSSING,
    HIT,
    MEAN_CURVATURE,
    ORIGIN_Z,
    PIVOTS,
    Micrographs,
)
from gyrotrack.tracking.finding.roads import U_GAIN, U_SHIFT, V_GAIN, V_SHIFT, pull, residuals
from gyrotrack.tracking.helix import position

OFF_LAYER_MM = 1.0  # in simulated events, under one hit in a thousand is further from its layer
LIKELY = 0.5  # the sums are over candidates and hits that are more probable than this
MIN_MEMBERS = 3
MAX_SQUARED_PULL = 4.0  # so that the tails of scattering do not swamp a small event's mean
MAX_IMPACT_SHARE = 0.5  # of the first hit's radius, so that secondaries do not swamp the beam's position
NEAR_BEAM_MM = 2.0  # in impact parameter
MAX_ORIGIN_MM = 1000.0  # so that one wild candidate does not swamp the mean
STRAIGHT = 5e-5  # in 1 / mm: keeps the logarithm of a straight track's curvature finite


class EventSums(NamedTuple):
    """A row of `hit_sums`, a row of `track_sums`, and last the sum of each round's `beam_sums`."""

    hits: float
    off_layers: float  # hits
    on_tracks: float  # hits
    probability: float  # of the hits on tracks
    left_above: float  # hits on no track, with y > 0
    tracks: float
    members: float  # hits of these tracks
    predicted: float  # members that played no part in the helix that they are compared with
    pull_u: float  # their squared residuals along the azimuth, in road widths
    pull_v: float  # and along the layer
    inner_crossings: float  # of a layer, between a track's first hit and its last
    holes: float  # inner crossings without a hit
    log_curvature: float
    beam_x: float  # each track's estimate of the beam's position, over the radius of its first hit
    beam_y: float
    inverse_radius: float  # of that hit, in 1 / mm
    from_beam: float  # pivots of the candidates that point back to the beam line
    along_beam: float  # for each of them, how far from the centre its candidate starts, in mm


TRACK_COLUMNS = len(EventSums._fields) - EventSums._fields.index("tracks")
BEAM_COLUMNS = 2  # the last of those


def hit_sums(points: BatchPoints, distance_mm: Tensor, probability: Tensor) -> Tensor:
    """(events, 5) from each point's (n,) distance to the layers and final probability (0 if on no track)."""
    is_left_above = (probability == 0) & (points.xyz[:, 1] > 0)
    columns = (
        torch.ones_like(probability),
        distance_mm > OFF_LAYER_MM,
        probability > 0,
        probability,
        is_left_above,
    )
    return sums_by_key(torch.stack(columns), points.event, points.events)


def track_sums(hit_table: HitTable, graphs: Micrographs, found: Candidates, layers: Layers) -> Tensor:
    """(events, TRACK_COLUMNS - BEAM_COLUMNS) from scored micro-graphs.

    Take those of the first round's first trial. Later ones hold what is left, which no two events have alike.
    """
    table = found.real.new_zeros(TRACK_COLUMNS - BEAM_COLUMNS, len(found.real))
    launch(_describe_track, len(found.real), table, hit_table.hits, graphs, found, layers)
    return _sums_by_event(table, hit_table, graphs)


def beam_sums(hit_table: HitTable, graphs: Micrographs, found: Candidates) -> Tensor:
    """(events, BEAM_COLUMNS) from scored micro-graphs.

    Every round counts, since the first leaves a collision at the far end of the beam spot to the others.
    """
    table = found.real.new_zeros(BEAM_COLUMNS, len(found.real))
    launch(_count_if_from_beam, len(found.real), table, graphs, found.real)
    return _sums_by_event(table, hit_table, graphs)


def _sums_by_event(table: Tensor, hit_table: HitTable, graphs: Micrographs) -> Tensor:
    event = hit_table.tags[EVENT].index_select(0, graphs.pivots.paths[:, 0])
    return sums_by_key(table, event, hit_table.events)


@kernel
def _count_if_from_beam(c: int, table: Array, graphs: Micrographs, real: Array) -> None:
    innermost = state_of(graphs.crossings, graphs.crossings.starts[c])
    if real[c] > LIKELY and abs(innermost.impact) < NEAR_BEAM_MM:
        table[0, c] = graphs.summary[c, PIVOTS]
        table[1, c] = graphs.summary[c, PIVOTS] * min(abs(graphs.summary[c, ORIGIN_Z]), MAX_ORIGIN_MM)


@kernel
def _describe_track(
    c: int, table: Array, hits: Array, graphs: Micrographs, found: Candidates, layers: Layers
) -> None:
    """Fill column c with this candidate's terms of `EventSums`, if it is a likely track.

    A helix that leaves the beam at (x₀, y₀) with the azimuth φ has the impact parameter d = y₀ cos φ − x₀ sin φ.
    Over all azimuths, -2 d sin φ therefore averages to x₀, and 2 d cos φ to y₀.
    """
    if found.real[c] <= LIKELY:
        return
    crossings = graphs.crossings
    first = -1
    last = -1
    crossings_hit = 0
    members = 0
    predicted = 0
    pull_u = 0.0
    pull_v = 0.0
    for token in range(graphs.starts[c], graphs.starts[c + 1]):
        hit = graphs.tokens[HIT, token]
        if hit < 0 or found.member[token] <= LIKELY:
            continue
        p = graphs.tokens[CROSSING, token]
        members += 1
        if first < 0:
            first = p
        if p != last:
            crossings_hit += 1
        last = p
        ids = crossings.ids
        if hit != ids[ANCHOR, p] and hit != ids[PARTNER, p] and hit != ids[THIRD, p]:
            residual = residuals(hits, hit, state_of(crossings, p), layers.barrel[ids[LAYER, p]] != 0)
            u = pull(residual.u, graphs.roads[p, U_SHIFT], graphs.roads[p, U_GAIN])
            v = pull(residual.v, graphs.roads[p, V_SHIFT], graphs.roads[p, V_GAIN])
            predicted += 1
            pull_u += min(u * u, MAX_SQUARED_PULL)
            pull_v += min(v * v, MAX_SQUARED_PULL)
    if members < MIN_MEMBERS:
        return
    x, y, _, r = position(hits, crossings.ids[ANCHOR, first])
    inverse_radius = 1.0 / (r + 1e-3)
    impact = state_of(crossings, first).impact * inverse_radius
    impact = min(max(impact, -MAX_IMPACT_SHARE), MAX_IMPACT_SHARE)
    table[0, c] = 1.0
    table[1, c] = members
    table[2, c] = predicted
    table[3, c] = pull_u
    table[4, c] = pull_v
    table[5, c] = max(last - first - 1, 0)
    table[6, c] = last - first + 1 - crossings_hit
    table[7, c] = math.log(abs(graphs.summary[c, MEAN_CURVATURE]) + STRAIGHT)
    table[8, c] = -2.0 * impact * y * inverse_radius
    table[9, c] = 2.0 * impact * x * inverse_radius
    table[10, c] = inverse_radius
