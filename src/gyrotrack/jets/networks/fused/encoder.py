"""One particle of 64 jets through every factor and the attention between them, forwards and backwards.

`plan` has a row for each factor. `tape` has `room` rows for each stage of each factor, and the gradients
`back` are laid out in the same way.
"""

from typing import NamedTuple

from gyrotrack.geometry import scales
from gyrotrack.jets.networks.fused.layers import (
    dot,
    fold,
    fold_back,
    input_back,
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
    exp,
    if_positive,
    larger,
    lift,
    lift_gradient,
    spread,
)
from gyrotrack.kernels.launch import Array, kernel

DEPTH = 3  # linear layers in each factor (the paper's section 4)


# A row of the plan. Each `_AT` is an offset into a model's weights, but POOLED_AT and HEIGHT_AT into the jet's
# vector. HEIGHT_AT is 0 unless the factor is pooled by gyro-midpoint; the vector then holds `Space.moments`.
KIND = 0
WIDTHS = 1  # of the input, then of each layer
LAYERS_AT = WIDTHS + DEPTH + 1  # one for each layer
NORM_AT = LAYERS_AT + DEPTH
MAP_AT, SCORE_AT, CURVATURE_AT, POOLED_AT, HEIGHT_AT, COLUMNS = range(NORM_AT + 1, NORM_AT + 7)

# A factor's stages: its input, its layers, and these. SHARE holds its share of the attention, then its map's
# deviation from the factors' mean.
NORM, FOLDED, MAP, SHARE, STAGES = range(DEPTH + 1, DEPTH + 6)

_moments, _moments_gradient = lift(scales.moment_scales, 2), lift_gradient(scales.moment_scales)


class Layout(NamedTuple):
    """What the loops need to know of a model. `norm` is the centre and epsilon of `layers.normalise`."""

    plan: Array
    room: int
    norm: tuple[float, float]
    tape_rows: int
    width: int  # of a jet's vector


@kernel
def share_of_mean(count: Lanes, slot: int) -> Lanes:
    return if_positive(count - slot, 1 / larger(count, 1))


@kernel
def encode(plan: Array, room: int, norm: tuple[float, float], w: Rows, x: Rows, tape: Rows) -> None:
    """Leave each factor's vector in its stage FOLDED, and its share of the attention in SHARE."""
    for f in range(len(plan)):
        at, own = plan[f], tape + f * STAGES * room
        k, kind, d = w[at[CURVATURE_AT]], at[KIND], at[WIDTHS + DEPTH]
        fold(k, kind, at[WIDTHS], x, own)
        for i in range(DEPTH):
            m, n = at[WIDTHS + i], at[WIDTHS + i + 1]
            linear(w + at[LAYERS_AT + i], k, kind, i < DEPTH - 1, m, n, own + i * room, own + (i + 1) * room)
        normalise(w + at[NORM_AT], norm[0], norm[1], d, own + DEPTH * room, own + NORM * room)
        fold(k, kind, d, own + NORM * room, own + FOLDED * room)
        own[SHARE * room] = spread(1)
    if len(plan) > 1:
        _attend(plan, room, w, tape)


@kernel
def _attend(plan: Array, room: int, w: Rows, tape: Rows) -> None:
    factors, width, stretch = len(plan), _widest(plan), STAGES * room
    for f in range(factors):
        at, own = plan[f], tape + f * stretch
        k, kind, d = w[at[CURVATURE_AT]], at[KIND], at[WIDTHS + DEPTH]
        linear(w + at[MAP_AT], k, kind, False, d, width, own + FOLDED * room, own + MAP * room)
    _centre(factors, width, stretch, tape + MAP * room, tape + (SHARE * room + 1))
    shares, peak, total = tape + SHARE * room, spread(-1e30), spread(0)
    for f in range(factors):
        score = w + plan[f, SCORE_AT]
        shares[f * stretch] = dot(shares + (f * stretch + 1), score, width) + score[width]
        peak = larger(peak, shares[f * stretch])
    for f in range(factors):
        shares[f * stretch] = exp(shares[f * stretch] - peak)
        total += shares[f * stretch]
    for f in range(factors):
        shares[f * stretch] = shares[f * stretch] / total


@kernel
def _widest(plan: Array) -> int:
    width = 0
    for f in range(len(plan)):
        width = max(width, plan[f, WIDTHS + DEPTH])
    return width


@kernel
def _centre(factors: int, width: int, stretch: int, vectors: Rows, out: Rows) -> None:
    """Take the factors' mean from each factor's vector. The map is its own transpose."""
    for i in range(width):
        total = spread(0)
        for f in range(factors):
            total += vectors[f * stretch + i]
        for f in range(factors):
            out[f * stretch + i] = vectors[f * stretch + i] - total * (1 / factors)


@kernel
def pool(plan: Array, room: int, w: Rows, tape: Rows, weight: Lanes, pooled: Rows) -> None:
    """Add the encoded particle, times `weight`, to its jet's vector."""
    for f in range(len(plan)):
        at, own = plan[f], tape + f * STAGES * room
        v, part, d, share = own + FOLDED * room, pooled + at[POOLED_AT], at[WIDTHS + DEPTH], own[SHARE * room]
        if at[HEIGHT_AT]:
            stretch, height = _moments(share * share * dot(v, v, d), w[at[CURVATURE_AT]])
            pooled[at[HEIGHT_AT]] += weight * height
            share *= stretch
        share *= weight
        for i in range(d):
            part[i] += share * v[i]


@kernel
def _pool_back(at: Array, room: int, w: Rows, dw: Rows, own: Rows, weight: Lanes, g: Rows, out: Rows) -> None:
    """The gradient of a factor's vector times its share, given the gradient `g` of the jet's vector."""
    v, part, d, share = own + FOLDED * room, g + at[POOLED_AT], at[WIDTHS + DEPTH], own[SHARE * room]
    along = spread(0)
    if at[HEIGHT_AT]:
        vv, k = share * share * dot(v, v, d), w[at[CURVATURE_AT]]
        dvv, dk = _moments_gradient(vv, k, weight * share * dot(part, v, d), weight * g[at[HEIGHT_AT]])
        accumulate(dw + at[CURVATURE_AT], dk)
        weight, along = weight * _moments(vv, k)[0], 2 * dvv * share
    for i in range(d):
        out[i] = weight * part[i] + along * v[i]


@kernel
def encode_back(
    plan: Array,
    room: int,
    centre: float,
    w: Rows,
    dw: Rows,
    x: Rows,
    tape: Rows,
    back: Rows,
    weight: Lanes,
    g: Rows,
) -> None:
    """Add to `dw` what the particle on the `tape` owes, given the gradient `g` of its jet's vector."""
    for f in range(len(plan)):  # the features need no gradient, so their stage is free for this one
        _pool_back(plan[f], room, w, dw, tape + f * STAGES * room, weight, g, back + f * STAGES * room)
    if len(plan) > 1:
        _attend_back(plan, room, w, dw, tape, back)
    for f in range(len(plan)):
        at, own, grads = plan[f], tape + f * STAGES * room, back + f * STAGES * room
        k, kind, d = w[at[CURVATURE_AT]], at[KIND], at[WIDTHS + DEPTH]
        share, last = own[SHARE * room], grads + FOLDED * room
        for i in range(d):
            direct = share * grads[i]
            last[i] = last[i] + direct if len(plan) > 1 else direct
        dk = fold_back(k, kind, d, own + NORM * room, own + FOLDED * room, last)
        norm = at[NORM_AT]
        normalise_back(w + norm, dw + norm, centre, d, own + NORM * room, last, grads + DEPTH * room)
        for i in range(DEPTH - 1, -1, -1):
            layer, m, n = at[LAYERS_AT + i], at[WIDTHS + i], at[WIDTHS + i + 1]
            v, out, dout = own + i * room, own + (i + 1) * room, grads + (i + 1) * room
            dk += linear_back(w + layer, dw + layer, k, kind, i < DEPTH - 1, m, n, v, out, dout)
            if i:
                product_back(w + layer, m, n, dout, grads + i * room)
            else:
                dk += input_back(k, kind, m, n, x, v, out, dout)
        accumulate(dw + at[CURVATURE_AT], dk)


@kernel
def _attend_back(plan: Array, room: int, w: Rows, dw: Rows, tape: Rows, back: Rows) -> None:
    factors, width, stretch = len(plan), _widest(plan), STAGES * room
    shares, dshares, expected = tape + SHARE * room, back + SHARE * room, spread(0)
    for f in range(factors):
        vector = tape + (f * stretch + FOLDED * room)
        dshares[f * stretch] = dot(back + f * stretch, vector, plan[f, WIDTHS + DEPTH])
        expected += shares[f * stretch] * dshares[f * stretch]
    for f in range(factors):
        dscore, score = shares[f * stretch] * (dshares[f * stretch] - expected), plan[f, SCORE_AT]
        accumulate(dw + (score + width), dscore)
        for i in range(width):
            accumulate(dw + (score + i), dscore * shares[f * stretch + 1 + i])
            dshares[f * stretch + 1 + i] = dscore * w[score + i]
    _centre(factors, width, stretch, dshares + 1, back + MAP * room)
    for f in range(factors):
        at, own, grads = plan[f], tape + f * stretch, back + f * stretch
        k, kind, d = w[at[CURVATURE_AT]], at[KIND], at[WIDTHS + DEPTH]
        layer, v, out, dout = at[MAP_AT], own + FOLDED * room, own + MAP * room, grads + MAP * room
        dk = linear_back(w + layer, dw + layer, k, kind, False, d, width, v, out, dout)
        product_back(w + layer, d, width, dout, grads + FOLDED * room)
        accumulate(dw + at[CURVATURE_AT], dk)
