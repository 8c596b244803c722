"""Micro-graphs: a path's pivots, the hits in its roads and its holes, as tokens for the Set Transformer.

There is a token for each hit that a crossing has gathered, and one for each crossing that has none. A token's
features say how well the hit fits the path, what the path is like as a whole, and how strongly others want the hit.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, float32, kernel, launch
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import extra_features, has_extra_inputs
from gyrotrack.tracking.detector.layers import Layers, depth_and_along
from gyrotrack.tracking.finding.extrapolation import ANCHOR, LAYER, PARTNER, PATH, PIVOT, Crossings, state_of
from gyrotrack.tracking.finding.pivots import NO_HIT, Pivots
from gyrotrack.tracking.finding.roads import U_GAIN, U_SHIFT, V_GAIN, V_SHIFT, Gathered, pull, residuals
from gyrotrack.tracking.helix import sign, value_if

# The rows of `Micrographs.tokens`.
CROSSING = 0
HIT = 1  # or NO_HIT, for a hole
FIRST_HIT = 2  # of the token's crossing: the pivot, or else the nearest
COMPETITORS = 3  # how many other hits that crossing has

# The columns of `Micrographs.summary`.
PIVOTS = 0
HOLES = 1
MEAN_CURVATURE = 2  # at the pivots
ORIGIN_Z = 3  # on the beam line, by a straight line in (r, z) from the first crossing

PATHS_PER_THREAD = 2048


class Micrographs(NamedTuple):
    """The `tokens` (4, n) of each path from `starts` (c + 1,) on, and all that their features are made from."""

    starts: Array
    tokens: Array
    summary: Array
    pivots: Pivots
    crossings: Crossings
    roads: Array


class TokenFeatures(NamedTuple):
    """In the order of the network's inputs, and unchanged by rotation and by either mirror."""

    # The token's part in its crossing.
    is_hit: float
    is_pivot: float
    is_first: float
    has_pivot: float
    competitors: float
    # Where the crossing is.
    barrel: float
    r: float
    z: float
    to_edge: float  # near the layer's edge, a hole means little
    # How well the hit fits.
    u_pull: float
    v_pull: float
    chi2: float
    u_gain: float
    v_gain: float
    u_from_first: (
        float  # a particle's two hits on overlapping modules are close in u and v, and apart in depth
    )
    v_from_first: float
    depth_from_first: float
    depth: float
    # The helix that predicts it.
    mean_curvature: float
    curvature_change: float
    slope: float
    arc: float
    to_partner: float
    impact: float
    # The path as a whole.
    origin_z: float
    pivots: float
    holes: float
    layers_without_pivot: float
    strength: float
    # What other paths make of the hit.
    claim: float
    claim_over_strength: float
    hit_logit: float


TOKEN_FEATURES = len(TokenFeatures._fields)


def assemble(pivots: Pivots, crossings: Crossings, roads: Tensor, gathered: Gathered) -> Micrographs:
    paths = len(pivots.paths)
    tokens = empty((COMPETITORS + 1, int(gathered.starts[-1])), torch.int32, roads.device)
    summary = empty((paths, ORIGIN_Z + 1), torch.float32, roads.device)
    launch(_assemble, paths, tokens, summary, crossings, gathered, grain=PATHS_PER_THREAD)
    starts = gathered.starts.index_select(0, crossings.starts)
    return Micrographs(starts, tokens, summary, pivots, crossings, roads)


@kernel
def _assemble(c: int, tokens: Array, summary: Array, crossings: Crossings, gathered: Gathered) -> None:
    pivots = 0
    holes = 0
    curvatures = 0.0
    for p in range(crossings.starts[c], crossings.starts[c + 1]):
        count = gathered.starts[p + 1] - gathered.starts[p]
        for slot in range(count):
            token = np.uint32(gathered.starts[p] + slot)
            tokens[CROSSING, token] = p
            tokens[HIT, token] = gathered.hits[p, slot]
            tokens[FIRST_HIT, token] = gathered.hits[p, 0]
            tokens[COMPETITORS, token] = count - 1
        has_pivot = crossings.ids[PIVOT, p] != NO_HIT
        pivots += has_pivot
        holes += gathered.hits[p, 0] == NO_HIT
        curvatures += value_if(has_pivot, state_of(crossings, p).curvature)
    innermost = state_of(crossings, crossings.starts[c])
    summary[c, PIVOTS] = pivots
    summary[c, HOLES] = holes
    summary[c, MEAN_CURVATURE] = curvatures / float32(pivots)
    summary[c, ORIGIN_Z] = innermost.z - innermost.slope * innermost.r


def token_features(hits: Tensor, graphs: Micrographs, layers: Layers, tokens: range) -> Features:
    """The input of the Set Transformer, for a run of `tokens`."""
    features = Features(_features, len(tokens), TOKEN_FEATURES, (hits, graphs, layers, tokens.start))
    if not has_extra_inputs(hits):
        return features
    crossing, hit = graphs.tokens[[CROSSING, HIT], tokens.start : tokens.stop]
    anchor, partner = graphs.crossings.ids[[ANCHOR, PARTNER]][:, crossing]
    members = torch.stack([anchor, torch.where(hit == NO_HIT, anchor, hit), partner])
    return features._replace(beside=extra_features(hits, members))


@kernel
def _features(i: int, hits: Array, graphs: Micrographs, layers: Layers, first_token: int) -> TokenFeatures:
    token = np.uint32(first_token + i)
    crossings = graphs.crossings
    p = np.uint32(graphs.tokens[CROSSING, token])
    c = np.uint32(crossings.ids[PATH, p])
    layer = np.uint32(crossings.ids[LAYER, p])
    barrel = layers.barrel[layer] != 0
    pivot = crossings.ids[PIVOT, p]
    at = state_of(crossings, p)
    side = sign(at.slope)

    # A hole reads hit 0 and discards what it gets, which keeps the loop free of branches.
    hit = graphs.tokens[HIT, token]
    first_hit = graphs.tokens[FIRST_HIT, token]
    is_hit = hit != NO_HIT
    row = np.uint32(max(hit, 0))
    own = residuals(hits, row, at, barrel)
    first = residuals(hits, max(first_hit, 0), at, barrel)
    u_pull = value_if(is_hit, pull(own.u, graphs.roads[p, U_SHIFT], graphs.roads[p, U_GAIN]))
    v_pull = value_if(is_hit, pull(own.v, graphs.roads[p, V_SHIFT], graphs.roads[p, V_GAIN]))

    along = depth_and_along(layers, layer, at.r, at.z)[1]
    mean_k = graphs.summary[c, MEAN_CURVATURE]
    strength = graphs.pivots.strength[c]
    claim = graphs.pivots.claim[row]
    crossed_layers = float32(crossings.starts[c + np.uint32(1)] - crossings.starts[c])
    return TokenFeatures(
        is_hit=float32(is_hit),
        is_pivot=float32(is_hit & (hit == pivot)),
        is_first=float32(hit == first_hit),
        has_pivot=float32(pivot != NO_HIT),
        competitors=float32(graphs.tokens[COMPETITORS, token]),
        barrel=float32(barrel),
        r=rough_log(at.r + 1.0),
        z=squash(at.z * side, 100.0),
        to_edge=squash(min(along - layers.low[layer], layers.high[layer] - along), 5.0),
        u_pull=squash(u_pull, 1.0),
        v_pull=squash(v_pull, 1.0),
        chi2=rough_log(1.0 + u_pull * u_pull + v_pull * v_pull),
        u_gain=graphs.roads[p, U_GAIN],
        v_gain=graphs.roads[p, V_GAIN],
        u_from_first=squash(abs(own.u - first.u), 0.03),
        v_from_first=squash(abs(own.v - first.v), 0.05),
        depth_from_first=squash(abs(own.depth - first.depth), 0.2),
        depth=squash(value_if(is_hit, own.depth), 1.0),
        mean_curvature=rough_log(abs(mean_k) + 5e-5),
        curvature_change=squash((at.curvature - mean_k) * sign(mean_k) / (abs(mean_k) + 1e-4), 0.03),
        slope=squash(at.slope * side, 1.0),
        arc=squash(at.arc, 10.0),
        to_partner=squash(at.to_partner, 10.0),
        impact=squash(at.impact * sign(at.curvature), 0.5),
        origin_z=squash(graphs.summary[c, ORIGIN_Z] * side, 20.0),
        pivots=graphs.summary[c, PIVOTS],
        holes=graphs.summary[c, HOLES],
        layers_without_pivot=crossed_layers - graphs.summary[c, PIVOTS],
        strength=strength,
        claim=value_if(is_hit, claim),
        claim_over_strength=value_if(is_hit, squash(claim - strength, 0.1)),
        hit_logit=value_if(is_hit, graphs.pivots.hit_logit[row]),
    )
