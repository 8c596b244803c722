"""One particle's attention on one factor, for 64 jets at once; forwards and backwards.

This is `transformer.plain_attention`. The particle's query is a point q. Key j is the point xⱼ of the jet's j-th
hardest particle, where the conformal factor is λⱼ, and pⱼ are the pair's physics features. Then

    eⱼ = ReLU(W pⱼ + b)                         the pair's hidden layer
    lⱼ = votes · eⱼ − sharpness × d(q, xⱼ)²     its logit
    aⱼ = exp(lⱼ) / Σ exp(l)                     its attention

and `attend` gives the four sums of `Messages`. The caller turns the first and last into a gyro-midpoint.
"""

from typing import NamedTuple

from gyrotrack.geometry import scales
from gyrotrack.jets.networks.fused.layers import dot
from gyrotrack.jets.networks.transformer import (
    DENSITY_SCALE,
    MASKED_LOGIT,
    PAIR_FEATURES,
    PairFeatures,
    PairInputs,
    pair_features,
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
    log,
    maximum,
)
from gyrotrack.kernels.launch import kernel

# The rows that are saved for each point x = exp₀(v).
SQUARE = 0  # ‖v‖²
STRETCH = 1  # x / v
T = 2  # κ‖x‖²
CONFORMAL = 3  # λ = 2 / (1 + t)
COORDINATES = 4  # x, to the end

# The rows that are saved for each pair of the query and a key.
ATTENTION = 0  # at first the logit
GAP = 1  # ‖q − x‖²
DISTANCE = 2  # d(q, x)²
PHYSICS = 3  # p
HIDDEN = PHYSICS + PAIR_FEATURES  # e, to the end

_point_scales = lift(scales.point_scales, 2)
_point_scales_back = lift_gradient(scales.point_scales)
_squared_distance = lift(scales.squared_distance)
_squared_distance_back = lift_gradient(scales.squared_distance)
_pair_features = lift(pair_features, PairFeatures)


class HeadShape(NamedTuple):
    """The strides are those of a tensor (channels, slots, jets), counted in rows of 64 jets."""

    dimension: int
    pair_width: int
    keys: int
    flat: bool
    slot_stride: int
    channel_stride: int


class HeadWeights(NamedTuple):
    """Views of a head's flat weights, or of their gradient."""

    pair_matrix: Rows
    pair_bias: Rows
    votes: Rows
    sharpness: Rows
    curvature: Rows


class Messages(NamedTuple):
    """Views of what a particle gathers from the keys, or of its gradient. They lie one after the other."""

    moment: Rows  # Σ a λ x
    hidden: Rows  # Σ a e
    density: Rows  # DENSITY_SCALE × log Σ exp(l)
    conformal: Rows  # Σ a λ


@kernel
def head_weights(shape: HeadShape, flat: Rows) -> HeadWeights:
    pair_bias = flat + shape.pair_width * PAIR_FEATURES
    votes = pair_bias + shape.pair_width
    sharpness = votes + shape.pair_width
    return HeadWeights(flat, pair_bias, votes, sharpness, sharpness + 1)


@kernel
def messages_at(shape: HeadShape, start: Rows) -> Messages:
    hidden = start + shape.dimension
    density = hidden + shape.pair_width
    return Messages(start, hidden, density, density + 1)


@kernel
def place(shape: HeadShape, curvature: Lanes, vector: Rows, point: Rows) -> None:
    """Fill a point's rows from its `vector` at the origin, whose components are channels."""
    square = broadcast(0)
    for i in range(shape.dimension):
        component = vector[i * shape.channel_stride]
        square += component * component
    stretch, t = _point_scales(square, curvature)
    point[SQUARE] = square
    point[STRETCH] = stretch
    point[T] = t
    point[CONFORMAL] = 2 / (1 + t)
    for i in range(shape.dimension):
        point[COORDINATES + i] = stretch * vector[i * shape.channel_stride]


@kernel
def place_back(
    shape: HeadShape, curvature: Lanes, vector: Rows, point: Rows, d_point: Rows, d_vector: Rows
) -> Lanes:
    """Set the vector's gradient from that of the point's coordinates, t and λ, and return the curvature's."""
    d_stretch = broadcast(0)
    for i in range(shape.dimension):
        d_stretch += d_point[COORDINATES + i] * vector[i * shape.channel_stride]
    d_t = d_point[T] - 0.5 * point[CONFORMAL] * point[CONFORMAL] * d_point[CONFORMAL]
    d_square, d_curvature = _point_scales_back(point[SQUARE], curvature, d_stretch, d_t)
    for i in range(shape.dimension):
        channel = i * shape.channel_stride
        d_vector[channel] = point[STRETCH] * d_point[COORDINATES + i] + 2 * d_square * vector[channel]
    return d_curvature


@kernel
def _pair_inputs(shape: HeadShape, inputs: Rows, slot: int) -> PairInputs:
    own = inputs + slot * shape.slot_stride
    return PairInputs(own[0], own[shape.channel_stride], own[2 * shape.channel_stride])


@kernel
def score_pairs(
    shape: HeadShape,
    weights: HeadWeights,
    inputs: Rows,
    slot: int,
    query: Rows,
    keys: Rows,
    n: int,
    pairs: Rows,
) -> None:
    """Fill the rows of the pairs of the particle in `slot` with the first n keys, up to their logits."""
    for j in range(n):
        key = keys + j * (COORDINATES + shape.dimension)
        pair = pairs + j * (HIDDEN + shape.pair_width)
        gap = broadcast(0)
        for i in range(COORDINATES, COORDINATES + shape.dimension):
            gap += (query[i] - key[i]) * (query[i] - key[i])
        distance = 4 * gap if shape.flat else _squared_distance(gap, query[T], key[T], weights.curvature[0])
        pair[GAP] = gap
        pair[DISTANCE] = distance

        physics = _pair_features(_pair_inputs(shape, inputs, slot), _pair_inputs(shape, inputs, j))
        for feature in range(PAIR_FEATURES):
            pair[PHYSICS + feature] = physics[feature]
        logit = -1 * weights.sharpness[0] * distance
        for i in range(shape.pair_width):
            hidden = weights.pair_bias[i]
            for feature in range(PAIR_FEATURES):
                hidden += weights.pair_matrix[i * PAIR_FEATURES + feature] * physics[feature]
            hidden = maximum(hidden, 0)
            pair[HIDDEN + i] = hidden
            logit += weights.votes[i] * hidden
        pair[ATTENTION] = logit


@kernel
def attend(shape: HeadShape, count: Lanes, keys: Rows, n: int, pairs: Rows, out: Messages) -> None:
    """Turn the logits into attention over the keys that each jet has, `count` at most, and add up the messages."""
    pair_rows = HIDDEN + shape.pair_width
    peak = broadcast(MASKED_LOGIT)
    for j in range(n):
        logit = pairs[j * pair_rows + ATTENTION]
        peak = maximum(peak, if_positive(count - j, logit) + if_positive(j + 1 - count, MASKED_LOGIT))
    total = broadcast(0)
    for j in range(n):
        pair = pairs + j * pair_rows
        pair[ATTENTION] = if_positive(count - j, exp(pair[ATTENTION] - peak))
        total += pair[ATTENTION]

    for i in range(shape.dimension):
        out.moment[i] = broadcast(0)
    for i in range(shape.pair_width):
        out.hidden[i] = broadcast(0)
    out.density[0] = DENSITY_SCALE * (peak + log(total))
    out.conformal[0] = broadcast(0)
    inverse_total = 1 / total
    for j in range(n):
        key = keys + j * (COORDINATES + shape.dimension)
        pair = pairs + j * pair_rows
        attention = pair[ATTENTION] * inverse_total
        pair[ATTENTION] = attention
        weight = attention * key[CONFORMAL]
        out.conformal[0] += weight
        for i in range(shape.dimension):
            out.moment[i] += weight * key[COORDINATES + i]
        for i in range(shape.pair_width):
            out.hidden[i] += attention * pair[HIDDEN + i]


@kernel
def attend_back(
    shape: HeadShape,
    weights: HeadWeights,
    d_weights: HeadWeights,
    query: Rows,
    d_query: Rows,
    keys: Rows,
    d_keys: Rows,
    n: int,
    pairs: Rows,
    out: Messages,
    d_out: Messages,
) -> None:
    """Back through `attend` and `score_pairs`: add to the gradients of the weights, the query and the keys.

    Through the softmax and the density, dlⱼ = aⱼ (daⱼ − Σ a da + DENSITY_SCALE × d density). The messages are
    linear in a, so Σ a da is their product with their own gradient, and needs no pass over the keys.
    """
    dimension = shape.dimension
    width = shape.pair_width
    d_conformal = d_out.conformal[0]
    mean_d_attention = (
        dot(d_out.moment, out.moment, dimension)
        + dot(d_out.hidden, out.hidden, width)
        + d_conformal * out.conformal[0]
    )
    common = DENSITY_SCALE * d_out.density[0] - mean_d_attention
    for j in range(n):
        key = keys + j * (COORDINATES + dimension)
        d_key = d_keys + j * (COORDINATES + dimension)
        pair = pairs + j * (HIDDEN + width)
        attention = pair[ATTENTION]

        d_weight = dot(d_out.moment, key + COORDINATES, dimension) + d_conformal  # the weight is a λ
        d_key[CONFORMAL] += attention * d_weight
        d_logit = attention * (common + key[CONFORMAL] * d_weight + dot(d_out.hidden, pair + HIDDEN, width))

        for i in range(width):
            hidden = pair[HIDDEN + i]
            d_hidden = if_positive(hidden, attention * d_out.hidden[i] + d_logit * weights.votes[i])
            accumulate(d_weights.votes + i, d_logit * hidden)
            accumulate(d_weights.pair_bias + i, d_hidden)
            for feature in range(PAIR_FEATURES):
                d_entry = d_hidden * pair[PHYSICS + feature]
                accumulate(d_weights.pair_matrix + (i * PAIR_FEATURES + feature), d_entry)

        accumulate(d_weights.sharpness, -1 * d_logit * pair[DISTANCE])
        d_distance = -1 * d_logit * weights.sharpness[0]
        if shape.flat:
            d_gap = 4 * d_distance
        else:
            d_gap, d_query_t, d_key_t, d_curvature = _squared_distance_back(
                pair[GAP], query[T], key[T], weights.curvature[0], d_distance
            )
            d_query[T] += d_query_t
            d_key[T] += d_key_t
            accumulate(d_weights.curvature, d_curvature)

        weight = attention * key[CONFORMAL]
        for i in range(dimension):
            through_gap = 2 * d_gap * (query[COORDINATES + i] - key[COORDINATES + i])
            d_query[COORDINATES + i] += through_gap
            d_key[COORDINATES + i] += weight * d_out.moment[i] - through_gap
