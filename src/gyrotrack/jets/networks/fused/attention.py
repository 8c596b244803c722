"""`transformer.plain_attention` for the CPU, forwards and backwards, without ever storing a batch's pairs.

Tensors are (copies, channels, slots, jets). Seen as rows of 64 jets, a slot is `blocks` rows after the last,
and a channel `step` rows. A head's weights are its pair layer, that layer's bias, the votes, the sharpness and
the curvature.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gyrotrack.geometry import scales
from gyrotrack.jets.features import PAIR_FEATURES, pair_features
from gyrotrack.jets.networks.fused.layers import dot
from gyrotrack.jets.networks.transformer import DENSITY_SCALE, MASKED, Head
from gyrotrack.kernels.lanes import (
    PARTIAL_SUMS,
    Lanes,
    Rows,
    accumulate,
    exp,
    if_positive,
    larger,
    lift,
    lift_gradient,
    log,
    rows,
    shared,
    spread,
    sums,
)
from gyrotrack.kernels.launch import Array, kernel, on_host, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import LANES

# What is kept of a pair: its weight, ‖query − key‖², the distance², its features, then its hidden layer.
WEIGHT, GAP, DISTANCE, PHYSICS = range(4)
HIDDEN = PHYSICS + PAIR_FEATURES
# What is kept of a point: the square of its vector, exp₀'s scale, its t and λ, then its coordinates.
SQUARE, STRETCH, T, CONFORMAL, POINT = range(5)

_point, _point_gradient = lift(scales.point_scales, 2), lift_gradient(scales.point_scales)
_distance, _distance_gradient = lift(scales.squared_distance), lift_gradient(scales.squared_distance)
_midpoint, _midpoint_gradient = lift(scales.midpoint_log_scale), lift_gradient(scales.midpoint_log_scale)
_pair = lift(pair_features, PAIR_FEATURES)


class Shape(NamedTuple):
    d: int
    width: int
    keys: int
    blocks: int
    step: int
    flat: bool


def fused_attention(head: Head, queries: Tensor, vectors: Tensor, angles: Tensor, counts: Tensor) -> Tensor:
    """For float32, and whole blocks of jets whose first has the most particles."""
    parts = head.pairs.weight, head.pairs.bias.coordinates, head.votes, head.sharpness, head.space.curvature
    _, d, slots, jets = vectors.shape
    shape = Shape(d, head.width, min(head.keys, slots), jets // LANES, slots * jets // LANES, head.space.flat)
    weights = torch.cat([part.flatten(1) for part in parts], 1)
    return _Attention.apply(weights, queries.contiguous(), vectors.contiguous(), angles, counts, shape)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, queries: Tensor, vectors: Tensor, *rest: Any) -> Tensor:
        angles, counts, shape = rest
        context.saved = shape, weights.detach(), queries.detach(), vectors.detach(), angles, counts
        out = torch.zeros(len(weights), shape.d + shape.width + 1, *vectors.shape[2:])
        _each_block(_forward, *context.saved, out)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shape, weights, queries, vectors = context.saved[:4]
        dw = torch.zeros(len(weights), shape.blocks, weights.shape[1], PARTIAL_SUMS)
        dq, dv = torch.zeros_like(queries), torch.zeros_like(vectors)
        _each_block(_backward, *context.saved, gradient.contiguous(), dw, dq, dv)
        return dw.sum((1, 3)), dq, dv, None, None, None


def _each_block(loop: Any, shape: Shape, weights: Tensor, *arrays: Tensor) -> None:
    arguments = on_host((shape, weights, *arrays))

    def work(start: int, stop: int) -> None:
        points = torch.empty(
            2, shape.keys + 1, POINT + shape.d, LANES
        )  # the keys and a query; their gradients
        pairs = torch.empty(shape.keys, HIDDEN + shape.width, LANES)
        run(loop, start, stop, points, pairs, torch.empty(2, shape.d + shape.width + 2, LANES), *arguments)

    parallel(work, len(weights) * shape.blocks, grain=1)


@kernel
def _place(shape: Shape, k: Lanes, v: Rows, point: Rows) -> None:
    square = spread(0)
    for i in range(shape.d):
        square += v[i * shape.step] * v[i * shape.step]
    stretch, t = _point(square, k)
    point[SQUARE], point[STRETCH], point[T], point[CONFORMAL] = square, stretch, t, 2 / (1 + t)
    for i in range(shape.d):
        point[POINT + i] = stretch * v[i * shape.step]


@kernel
def _place_back(shape: Shape, k: Lanes, v: Rows, point: Rows, g: Rows, dv: Rows) -> Lanes:
    """Sets the vector's gradient from that of the point, its t and its λ, and returns the curvature's."""
    dstretch = spread(0)
    for i in range(shape.d):
        dstretch += g[POINT + i] * v[i * shape.step]
    dt = g[T] - 0.5 * point[CONFORMAL] * point[CONFORMAL] * g[CONFORMAL]
    dsquare, dk = _point_gradient(point[SQUARE], k, dstretch, dt)
    for i in range(shape.d):
        dv[i * shape.step] = point[STRETCH] * g[POINT + i] + 2 * dsquare * v[i * shape.step]
    return dk


@kernel
def _listen(
    shape: Shape,
    w: Rows,
    keys: int,
    count: Lanes,
    angles: Rows,
    slot: int,
    points: Rows,
    pairs: Rows,
    heard: Rows,
) -> None:
    """The query after the `points` against each key. `heard` gets Σ a λx, Σ a e, the density and Σ a λ."""
    d, width, step = shape.d, shape.width, shape.step
    bias, query, own = (
        w + width * PAIR_FEATURES,
        points + shape.keys * (POINT + d),
        angles + slot * shape.blocks,
    )
    votes, peak, total = bias + width, spread(MASKED), spread(0)
    for j in range(keys):
        key, pair, other = points + j * (POINT + d), pairs + j * (HIDDEN + width), angles + j * shape.blocks
        gap = spread(0)
        for i in range(POINT, POINT + d):
            gap += (query[i] - key[i]) * (query[i] - key[i])
        distance = 4 * gap if shape.flat else _distance(gap, query[T], key[T], votes[width + 1])
        p0, p1, p2, p3 = _pair(own[0], own[step], own[2 * step], other[0], other[step], other[2 * step])
        pair[GAP], pair[DISTANCE] = gap, distance
        pair[PHYSICS], pair[PHYSICS + 1], pair[PHYSICS + 2], pair[PHYSICS + 3] = p0, p1, p2, p3
        logit = -1 * votes[width] * distance
        for i in range(width):
            row = w + i * PAIR_FEATURES
            hidden = larger(bias[i] + row[0] * p0 + row[1] * p1 + row[2] * p2 + row[3] * p3, 0)
            pair[HIDDEN + i] = hidden
            logit += votes[i] * hidden
        pair[WEIGHT] = if_positive(count - j, logit) + if_positive(j + 1 - count, MASKED)
        peak = larger(peak, pair[WEIGHT])
    for j in range(keys):
        pair = pairs + j * (HIDDEN + width)
        pair[WEIGHT] = if_positive(count - j, exp(pair[WEIGHT] - peak))
        total += pair[WEIGHT]
    for i in range(d + width + 2):
        heard[i] = spread(0)
    heard[d + width], inverse = DENSITY_SCALE * (peak + log(total)), 1 / total
    for j in range(keys):
        key, pair = points + j * (POINT + d), pairs + j * (HIDDEN + width)
        weight = pair[WEIGHT] * inverse
        pair[WEIGHT], heavy = weight, weight * key[CONFORMAL]
        heard[d + width + 1] += heavy
        for i in range(d):
            heard[i] += heavy * key[POINT + i]
        for i in range(width):
            heard[d + i] += weight * pair[HIDDEN + i]


@kernel
def _listen_back(
    shape: Shape, w: Rows, dw: Rows, keys: int, points: Rows, back: Rows, pairs: Rows, heard: Rows, g: Rows
) -> None:
    """From the gradient `g` of `heard`, add to those of the weights and, in `back`, of the points."""
    d, width, last = shape.d, shape.width, shape.keys * (POINT + shape.d)
    votes, dbias = w + width * (PAIR_FEATURES + 1), dw + width * PAIR_FEATURES
    query, dquery, dvotes, dheavy = points + last, back + last, dbias + width, g[d + width + 1]
    base = DENSITY_SCALE * g[d + width] - dot(g, heard, d + width) - dheavy * heard[d + width + 1]
    for j in range(keys):
        key, dkey, pair = points + j * (POINT + d), back + j * (POINT + d), pairs + j * (HIDDEN + width)
        weight, pull = pair[WEIGHT], dot(g, key + POINT, d) + dheavy
        dlogit = weight * (base + key[CONFORMAL] * pull + dot(g + d, pair + HIDDEN, width))
        dkey[CONFORMAL] += weight * pull
        for i in range(width):
            dhidden = if_positive(pair[HIDDEN + i], weight * g[d + i] + dlogit * votes[i])
            accumulate(dvotes + i, dlogit * pair[HIDDEN + i])
            accumulate(dbias + i, dhidden)
            for f in range(PAIR_FEATURES):
                accumulate(dw + (i * PAIR_FEATURES + f), dhidden * pair[PHYSICS + f])
        accumulate(dvotes + width, -1 * dlogit * pair[DISTANCE])
        ddistance = -1 * dlogit * votes[width]
        dgap = 4 * ddistance
        if not shape.flat:
            dgap, dfirst, dsecond, dk = _distance_gradient(
                pair[GAP], query[T], key[T], votes[width + 1], ddistance
            )
            dquery[T] += dfirst
            dkey[T] += dsecond
            accumulate(dvotes + (width + 1), dk)
        heavy = weight * key[CONFORMAL]
        for i in range(d):
            apart = 2 * dgap * (query[POINT + i] - key[POINT + i])
            dquery[POINT + i] += apart
            dkey[POINT + i] += heavy * g[i] - apart


@kernel
def _forward(
    start: int,
    stop: int,
    points: Array,
    pairs: Array,
    results: Array,
    shape: Shape,
    weights: Array,
    queries: Array,
    vectors: Array,
    angles: Array,
    counts: Array,
    out: Array,
) -> None:
    d, width, heard = shape.d, shape.width, rows(results)
    for item in range(start, stop):
        block, copy = divmod(item, len(weights))
        w, slots, count = shared(weights[copy]), int(counts[block * LANES]), larger(rows(counts)[block], 1)
        k, keys = w[weights.shape[1] - 1], min(slots, shape.keys)
        for j in range(keys):
            _place(shape, k, rows(vectors[copy]) + (j * shape.blocks + block), rows(points[0, j]))
        for slot in range(slots):
            at = slot * shape.blocks + block
            _place(shape, k, rows(queries[copy]) + at, rows(points[0, shape.keys]))
            _listen(shape, w, keys, count, rows(angles) + block, slot, rows(points), rows(pairs), heard)
            scale, target = _midpoint(dot(heard, heard, d), heard[d + width + 1] - 1, k), rows(out[copy]) + at
            for i in range(d + width + 1):
                target[i * shape.step] = scale * heard[i] if i < d else heard[i]


@kernel
def _backward(
    start: int,
    stop: int,
    points: Array,
    pairs: Array,
    results: Array,
    shape: Shape,
    weights: Array,
    queries: Array,
    vectors: Array,
    angles: Array,
    counts: Array,
    gradient: Array,
    dweights: Array,
    dqueries: Array,
    dvectors: Array,
) -> None:
    d, width, heard, g = shape.d, shape.width, rows(results[0]), rows(results[1])
    query, dquery = rows(points[0, shape.keys]), rows(points[1, shape.keys])
    for item in range(start, stop):
        block, copy = divmod(item, len(weights))
        w, slots, count = shared(weights[copy]), int(counts[block * LANES]), larger(rows(counts)[block], 1)
        k, keys, dw, dk = (
            w[weights.shape[1] - 1],
            min(slots, shape.keys),
            sums(dweights[copy, block]),
            spread(0),
        )
        points[1] = 0
        for j in range(keys):
            _place(shape, k, rows(vectors[copy]) + (j * shape.blocks + block), rows(points[0, j]))
        for slot in range(slots):
            at = slot * shape.blocks + block
            _place(shape, k, rows(queries[copy]) + at, query)
            _listen(shape, w, keys, count, rows(angles) + block, slot, rows(points), rows(pairs), heard)
            for i in range(d + width + 1):
                g[i] = rows(gradient[copy])[at + i * shape.step]
            square, height = dot(heard, heard, d), heard[d + width + 1] - 1
            scale = _midpoint(square, height, k)
            dsquare, g[d + width + 1], own = _midpoint_gradient(square, height, k, dot(g, heard, d))
            for i in range(d):
                g[i] = scale * g[i] + 2 * dsquare * heard[i]
            for i in range(POINT + d):
                dquery[i] = spread(0)
            _listen_back(shape, w, dw, keys, rows(points), rows(points[1]), rows(pairs), heard, g)
            dk += own + _place_back(
                shape, k, rows(queries[copy]) + at, query, dquery, rows(dqueries[copy]) + at
            )
        for j in range(keys):
            at, key, dkey = j * shape.blocks + block, rows(points[0, j]), rows(points[1, j])
            dk += _place_back(shape, k, rows(vectors[copy]) + at, key, dkey, rows(dvectors[copy]) + at)
        accumulate(dw + (weights.shape[1] - 1), dk)
