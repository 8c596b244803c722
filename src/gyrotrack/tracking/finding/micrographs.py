"""Micro-graphs: a path's pivots, the hits in its roads and its holes, as tokens for the Set Transformer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.hit_table import extra_features, has_extra_inputs
from gyrotrack.tracking.detector.layers import Layers, depth_and_along
from gyrotrack.tracking.finding.extrapolation import (
    ANCHOR,
    ARC,
    BASE,
    CURVATURE,
    HEIGHT,
    IMPACT,
    LAYER,
    PARTNER,
    PATH,
    PIVOT,
    RADIUS,
    SLOPE,
    Crossings,
)
from gyrotrack.tracking.finding.pivots import Pivots
from gyrotrack.tracking.finding.roads import Gathered, frame_of, pull, residuals
from gyrotrack.tracking.helix import rough_log, sign, squash

TOKEN_FEATURES = 32
CROSSING, HIT, LEADER, RIVALS = range(
    4
)  # the rows of `Micrographs.tokens`; the leader is its probe's first hit
PIVOTS, HOLES, MEAN_CURVATURE, ORIGIN_Z = range(4)  # the columns of `Micrographs.summary`


class Micrographs(NamedTuple):
    """The `tokens` (4, n) of each path from `starts` (c + 1,) on, and all that their features are made from."""

    starts: Array
    tokens: Array
    summary: Array
    pivots: Pivots
    crossings: Crossings
    roads: Array


@kernel
def _assemble(c: int, tokens: Array, summary: Array, crossings: Crossings, gathered: Gathered) -> None:
    pivots = holes = bend = np.float32(0)
    for p in range(crossings.starts[c], crossings.starts[c + 1]):
        first, count = gathered.starts[p], gathered.starts[p + 1] - gathered.starts[p]
        for slot in range(count):
            i = np.uint32(first + slot)
            tokens[CROSSING, i], tokens[HIT, i] = p, gathered.hits[p, slot]
            tokens[LEADER, i], tokens[RIVALS, i] = gathered.hits[p, 0], count - 1
        own = np.float32(crossings.ids[PIVOT, p] >= 0)
        pivots, bend = pivots + own, bend + own * crossings.crossing[CURVATURE, p]
        holes += np.float32(gathered.hits[p, 0] < 0)
    at, p = crossings.crossing, crossings.starts[c]
    summary[c, PIVOTS], summary[c, HOLES], summary[c, MEAN_CURVATURE] = pivots, holes, bend / pivots
    summary[c, ORIGIN_Z] = at[HEIGHT, p] - at[SLOPE, p] * at[RADIUS, p]


def assemble(pivots: Pivots, crossings: Crossings, roads: Tensor, gathered: Gathered) -> Micrographs:
    count, device = len(pivots.paths), roads.device
    tokens = empty((4, int(gathered.starts[-1])), torch.int32, device)
    summary = empty((count, 4), torch.float32, device)
    launch(_assemble, count, tokens, summary, crossings, gathered, grain=2048)
    return Micrographs(
        gathered.starts.index_select(0, crossings.starts), tokens, summary, pivots, crossings, roads
    )


@kernel
def _features(i: int, hits: Array, graphs: Micrographs, layers: Layers, first: int) -> tuple:
    token, crossings, at, roads = (
        np.uint32(first + i),
        graphs.crossings,
        graphs.crossings.crossing,
        graphs.roads,
    )
    p, hit, leader = (
        np.uint32(graphs.tokens[CROSSING, token]),
        graphs.tokens[HIT, token],
        graphs.tokens[LEADER, token],
    )
    c, layer, h = (
        np.uint32(crossings.ids[PATH, p]),
        np.uint32(crossings.ids[LAYER, p]),
        np.uint32(max(hit, 0)),
    )
    there, side, turn = np.float32(hit >= 0), sign(at[SLOPE, p]), sign(at[CURVATURE, p])
    frame = frame_of(crossings, p, layers)
    u, v, depth = residuals(hits, h, frame)
    lead_u, lead_v, lead_depth = residuals(hits, max(leader, 0), frame)
    u_pull, v_pull = pull(u, roads[p, 0], roads[p, 1]) * there, pull(v, roads[p, 2], roads[p, 3]) * there
    along = depth_and_along(layers, layer, at[RADIUS, p], at[HEIGHT, p])[1]
    bend, strength = graphs.summary[c, MEAN_CURVATURE], graphs.pivots.strength[c]
    return (
        there,
        np.float32(hit == crossings.ids[PIVOT, p]) * there,
        np.float32(hit == leader),
        np.float32(crossings.ids[PIVOT, p] >= 0),
        np.float32(graphs.tokens[RIVALS, token]),
        np.float32(layers.barrel[layer]),
        rough_log(at[RADIUS, p] + 1.0),
        squash(at[HEIGHT, p] * side, 100.0),
        squash(min(along - layers.low[layer], layers.high[layer] - along), 5.0),
        squash(u_pull, 1.0),
        squash(v_pull, 1.0),
        rough_log(1.0 + u_pull * u_pull + v_pull * v_pull),
        roads[p, 1],
        roads[p, 3],
        squash(abs(u - lead_u), 0.03),
        squash(abs(v - lead_v), 0.05),
        squash(abs(depth - lead_depth), 0.2),
        squash(depth * there, 1.0),
        rough_log(abs(bend) + 5e-5),
        squash((at[CURVATURE, p] - bend) * sign(bend) / (abs(bend) + 1e-4), 0.03),
        squash(at[SLOPE, p] * side, 1.0),
        squash(at[ARC, p], 10.0),
        squash(at[BASE, p], 10.0),
        squash(at[IMPACT, p] * turn, 0.5),
        squash(graphs.summary[c, ORIGIN_Z] * side, 20.0),
        graphs.summary[c, PIVOTS],
        graphs.summary[c, HOLES],
        np.float32(crossings.starts[c + np.uint32(1)] - crossings.starts[c]) - graphs.summary[c, PIVOTS],
        strength,
        graphs.pivots.claim[h] * there,
        squash(graphs.pivots.claim[h] - strength, 0.1) * there,
        graphs.pivots.belief[h] * there,
    )


def token_features(hits: Tensor, graphs: Micrographs, layers: Layers, tokens: range) -> Features:
    features = Features(_features, len(tokens), TOKEN_FEATURES, (hits, graphs, layers, tokens.start))
    if not has_extra_inputs(hits):
        return features
    probe, hit = graphs.tokens[[CROSSING, HIT], tokens.start : tokens.stop]
    anchor, partner = graphs.crossings.ids[[ANCHOR, PARTNER]][:, probe]
    members = torch.stack([anchor, torch.where(hit < 0, anchor, hit), partner])
    return features._replace(beside=extra_features(hits, members))
