"""One particle of 64 jets through the PM-MLP, up to its part in the jet's mean; forwards and backwards.

On each factor of the product space, the particle passes these stages:

    features → INPUT (fold) → three linear layers → NORM → OUTPUT (fold)

With several factors, attention then gives each its SHARE:

    OUTPUT → MAPPED (a linear layer) → DEVIATION (from the factors' mean) → a score → SHARE (softmax)

Each stage leaves its result on a `Tape`, where the backward pass finds it. That pass writes the gradient of
each stage to the same place on a second tape. The loops are compiled once for all geometries: they learn a
network's widths, and where its weights lie, from the table `EncoderLayout.plan`.
"""

from typing import NamedTuple

from gyrotrack.geometry import scales
from gyrotrack.jets.networks.fused.layers import (
    LaneLinear,
    LaneSpace,
    dot,
    first_fold_back,
    fold,
    fold_back,
    linear,
    linear_back,
    normalise,
    normalise_back,
    product_back,
)
from gyrotrack.kernels.lanes import (
    Lanes,
    Rows,
    accumulate,
    broadcast,
    exp,
    if_positive,
    lift,
    lift_gradient,
    maximum,
)
from gyrotrack.kernels.launch import Array, kernel

DEPTH = 3  # linear layers on each factor (the paper's section 4)
LOWEST_SCORE = -1e30

# The columns of the plan, which has a row for each factor.
KIND = 0  # of space
WIDTHS = 1  # of the input, then of each layer
DIMENSION = WIDTHS + DEPTH  # the last of those
LAYERS_AT = DIMENSION + 1  # where each layer's weights start, and likewise:
NORM_AT = LAYERS_AT + DEPTH
MAP_AT = NORM_AT + 1
SCORE_AT = MAP_AT + 1
CURVATURE_AT = SCORE_AT + 1
POOLED_AT = CURVATURE_AT + 1  # where the factor starts in the jet's vector
HEIGHT_AT = POOLED_AT + 1  # where the height of `Space.moments` goes there; 0 if pooling is by the plain mean
PLAN_COLUMNS = HEIGHT_AT + 1

# The stages. Layer i reads stage i, and writes stage i + 1.
INPUT = 0
LAST_LAYER = DEPTH
NORM = LAST_LAYER + 1
OUTPUT = NORM + 1
MAPPED = OUTPUT + 1
DEVIATION = MAPPED + 1
SHARE = DEVIATION + 1
STAGES = SHARE + 1

_moment_scales = lift(scales.moment_scales, 2)
_moment_scales_back = lift_gradient(scales.moment_scales)


class EncoderLayout(NamedTuple):
    """All that the loops know of a network, but for its weights."""

    plan: Array
    centre_norm: bool
    norm_epsilon: float
    widest_factor: int
    stage_rows: int  # the room for one stage on a tape
    tape_rows: int
    pooled_width: int


class Tape(NamedTuple):
    start: Rows
    stage_rows: int


@kernel
def _stage(tape: Tape, factor: int, stage: int) -> Rows:
    return tape.start + (factor * STAGES + stage) * tape.stage_rows


@kernel
def _space(plan: Array, weights: Rows) -> LaneSpace:
    return LaneSpace(plan[KIND], weights[plan[CURVATURE_AT]])


@kernel
def _layer(plan: Array, weights: Rows, i: int) -> LaneLinear:
    return LaneLinear(weights + plan[LAYERS_AT + i], plan[WIDTHS + i], plan[WIDTHS + i + 1], i < DEPTH - 1)


@kernel
def weight_in_mean(count: Lanes, slot: int) -> Lanes:
    """1 / `count` in the jets that fill this slot, and 0 in the others."""
    return if_positive(count - slot, 1 / maximum(count, 1))


@kernel
def encode(layout: EncoderLayout, weights: Rows, features: Rows, tape: Tape) -> None:
    """Fill every stage of the tape."""
    for factor in range(len(layout.plan)):
        plan = layout.plan[factor]
        space = _space(plan, weights)
        fold(space, plan[WIDTHS], features, _stage(tape, factor, INPUT))
        for i in range(DEPTH):
            linear(space, _layer(plan, weights, i), _stage(tape, factor, i), _stage(tape, factor, i + 1))
        last = _stage(tape, factor, LAST_LAYER)
        normed = _stage(tape, factor, NORM)
        norm = weights + plan[NORM_AT]
        normalise(norm, layout.centre_norm, layout.norm_epsilon, plan[DIMENSION], last, normed)
        fold(space, plan[DIMENSION], normed, _stage(tape, factor, OUTPUT))
        _stage(tape, factor, SHARE)[0] = broadcast(1)
    if len(layout.plan) > 1:
        _attend(layout, weights, tape)


@kernel
def _attend(layout: EncoderLayout, weights: Rows, tape: Tape) -> None:
    """`geometry.InterManifoldAttention`: the shares are a softmax over the factors' scores."""
    factors = len(layout.plan)
    width = layout.widest_factor
    for factor in range(factors):
        plan = layout.plan[factor]
        layer = LaneLinear(weights + plan[MAP_AT], plan[DIMENSION], width, False)
        linear(_space(plan, weights), layer, _stage(tape, factor, OUTPUT), _stage(tape, factor, MAPPED))
    _subtract_mean(layout, tape, MAPPED, DEVIATION)

    peak = broadcast(LOWEST_SCORE)
    for factor in range(factors):
        scorer = weights + layout.plan[factor, SCORE_AT]
        score = dot(_stage(tape, factor, DEVIATION), scorer, width) + scorer[width]
        _stage(tape, factor, SHARE)[0] = score
        peak = maximum(peak, score)
    total = broadcast(0)
    for factor in range(factors):
        share = _stage(tape, factor, SHARE)
        share[0] = exp(share[0] - peak)
        total += share[0]
    for factor in range(factors):
        share = _stage(tape, factor, SHARE)
        share[0] = share[0] / total


@kernel
def _subtract_mean(layout: EncoderLayout, tape: Tape, source: int, target: int) -> None:
    """Take the factors' mean from each factor's vector. This map is symmetric, and so its own backward pass."""
    factors = len(layout.plan)
    for i in range(layout.widest_factor):
        total = broadcast(0)
        for factor in range(factors):
            total += _stage(tape, factor, source)[i]
        for factor in range(factors):
            _stage(tape, factor, target)[i] = _stage(tape, factor, source)[i] - total * (1 / factors)


@kernel
def pool(layout: EncoderLayout, weights: Rows, tape: Tape, weight: Lanes, pooled: Rows) -> None:
    """Add `weight` × SHARE × OUTPUT to the jet's vector; for a gyro-midpoint, that product's `Space.moments`."""
    for factor in range(len(layout.plan)):
        plan = layout.plan[factor]
        vector = _stage(tape, factor, OUTPUT)
        scale = _stage(tape, factor, SHARE)[0]
        if plan[HEIGHT_AT]:
            square = scale * scale * dot(vector, vector, plan[DIMENSION])
            stretch, height = _moment_scales(square, weights[plan[CURVATURE_AT]])
            pooled[plan[HEIGHT_AT]] += weight * height
            scale *= stretch
        scale *= weight
        target = pooled + plan[POOLED_AT]
        for i in range(plan[DIMENSION]):
            target[i] += scale * vector[i]


@kernel
def write_vector(layout: EncoderLayout, tape: Tape, out: Rows) -> None:
    """The particle's vector at the origin: SHARE × OUTPUT, with the factors side by side."""
    for factor in range(len(layout.plan)):
        plan = layout.plan[factor]
        for i in range(plan[DIMENSION]):
            out[plan[POOLED_AT] + i] = _stage(tape, factor, SHARE)[0] * _stage(tape, factor, OUTPUT)[i]


@kernel
def pool_back(
    layout: EncoderLayout,
    weights: Rows,
    d_weights: Rows,
    tape: Tape,
    grads: Tape,
    weight: Lanes,
    d_pooled: Rows,
) -> None:
    """Leave the gradient of each factor's SHARE × OUTPUT in its stage INPUT, since features need none."""
    for factor in range(len(layout.plan)):
        plan = layout.plan[factor]
        vector = _stage(tape, factor, OUTPUT)
        d_target = d_pooled + plan[POOLED_AT]
        scale = weight
        through_length = broadcast(0)
        if plan[HEIGHT_AT]:
            share = _stage(tape, factor, SHARE)[0]
            square = share * share * dot(vector, vector, plan[DIMENSION])
            curvature = weights[plan[CURVATURE_AT]]
            d_stretch = weight * share * dot(d_target, vector, plan[DIMENSION])
            d_height = weight * d_pooled[plan[HEIGHT_AT]]
            d_square, d_curvature = _moment_scales_back(square, curvature, d_stretch, d_height)
            accumulate(d_weights + plan[CURVATURE_AT], d_curvature)
            stretch, _ = _moment_scales(square, curvature)
            scale = weight * stretch
            through_length = 2 * d_square * share
        d_weighted = _stage(grads, factor, INPUT)
        for i in range(plan[DIMENSION]):
            d_weighted[i] = scale * d_target[i] + through_length * vector[i]


@kernel
def encode_back(
    layout: EncoderLayout, weights: Rows, d_weights: Rows, features: Rows, tape: Tape, grads: Tape
) -> None:
    """Go on from `pool_back`, and add the particle's part to `d_weights`."""
    has_attention = len(layout.plan) > 1
    if has_attention:
        _attend_back(layout, weights, d_weights, tape, grads)
    for factor in range(len(layout.plan)):
        plan = layout.plan[factor]
        space = _space(plan, weights)
        dimension = plan[DIMENSION]

        share = _stage(tape, factor, SHARE)[0]
        d_weighted = _stage(grads, factor, INPUT)
        grad = _stage(grads, factor, OUTPUT)
        for i in range(dimension):
            direct = share * d_weighted[i]
            grad[i] = grad[i] + direct if has_attention else direct

        normed = _stage(tape, factor, NORM)
        d_curvature = fold_back(space, dimension, normed, _stage(tape, factor, OUTPUT), grad)
        norm = plan[NORM_AT]
        d_last = _stage(grads, factor, LAST_LAYER)
        normalise_back(weights + norm, d_weights + norm, layout.centre_norm, dimension, normed, grad, d_last)

        for i in range(DEPTH - 1, -1, -1):
            layer = _layer(plan, weights, i)
            vector = _stage(tape, factor, i)
            out = _stage(tape, factor, i + 1)
            grad = _stage(grads, factor, i + 1)
            d_curvature += linear_back(space, layer, d_weights + plan[LAYERS_AT + i], vector, out, grad)
            if i > 0:
                product_back(layer, grad, _stage(grads, factor, i))
            else:
                d_curvature += first_fold_back(space, layer, features, vector, out, grad)
        accumulate(d_weights + plan[CURVATURE_AT], d_curvature)


@kernel
def _attend_back(layout: EncoderLayout, weights: Rows, d_weights: Rows, tape: Tape, grads: Tape) -> None:
    """Set the gradient that reaches each factor's OUTPUT through the shares."""
    factors = len(layout.plan)
    width = layout.widest_factor

    # Through a softmax, d score = share × (d share − the mean of d share under the shares).
    mean = broadcast(0)
    for factor in range(factors):
        dimension = layout.plan[factor, DIMENSION]
        d_share = dot(_stage(grads, factor, INPUT), _stage(tape, factor, OUTPUT), dimension)
        _stage(grads, factor, SHARE)[0] = d_share
        mean += _stage(tape, factor, SHARE)[0] * d_share
    for factor in range(factors):
        d_score = _stage(tape, factor, SHARE)[0] * (_stage(grads, factor, SHARE)[0] - mean)
        scorer = layout.plan[factor, SCORE_AT]
        accumulate(d_weights + (scorer + width), d_score)
        for i in range(width):
            accumulate(d_weights + (scorer + i), d_score * _stage(tape, factor, DEVIATION)[i])
            _stage(grads, factor, DEVIATION)[i] = d_score * weights[scorer + i]
    _subtract_mean(layout, grads, DEVIATION, MAPPED)

    for factor in range(factors):
        plan = layout.plan[factor]
        layer = LaneLinear(weights + plan[MAP_AT], plan[DIMENSION], width, False)
        vector = _stage(tape, factor, OUTPUT)
        out = _stage(tape, factor, MAPPED)
        grad = _stage(grads, factor, MAPPED)
        d_curvature = linear_back(_space(plan, weights), layer, d_weights + plan[MAP_AT], vector, out, grad)
        product_back(layer, grad, _stage(grads, factor, OUTPUT))
        accumulate(d_weights + plan[CURVATURE_AT], d_curvature)
