"""The layers of `geometry.layers` in tangent form, each with its backward pass, for one particle of 64 jets.

A forward pass fills `out` with its n results, and after them with whatever its backward pass needs. A backward
pass is given the same `out`, and the results' gradient `grad`, which it overwrites. It adds to `d_weights`, and
returns the gradient of the curvature. As in `geometry.scales`, t is κ‖x‖², and `zb` is the product z · b.
"""

from typing import NamedTuple

from gyrotrack.geometry import scales
from gyrotrack.kernels.lanes import (
    Lanes,
    Rows,
    accumulate,
    broadcast,
    if_positive,
    lift,
    lift_gradient,
    maximum,
)
from gyrotrack.kernels.launch import kernel

# The kinds of space.
FLAT = 0
BALL = 1
SPHERE = 2

# The rows that `linear` saves, after its n results and the n of its matrix product z.
ZZ = 0  # z · z
ZB = 1  # z · b
ALPHA = 2  # of y = α z + β b
BETA = 3
T = 4  # the κ‖y‖² that log₀ was given
YY = 5  # y · y, after the ReLU
LOG_SCALE = 6  # log₀(y) / y
SAVED_SCALARS = 7  # how many those are

TINY_SQUARE = 1e-12  # keeps a quotient finite where the fold takes a vector right round the sphere, to 0

_fold_scale = lift(scales.fold_scale)
_fold_scale_back = lift_gradient(scales.fold_scale)
_affine_scales = lift(scales.affine_scales, 3)
_affine_scales_back = lift_gradient(scales.affine_scales)
_log_scale = lift(scales.log_scale)
_log_scale_back = lift_gradient(scales.log_scale)
_inverse_root = lift(lambda value: 1 / value.sqrt())


class LaneSpace(NamedTuple):
    """`geometry.Space`, inside a kernel."""

    kind: int
    curvature: Lanes


class LaneLinear(NamedTuple):
    """`geometry.ManifoldLinear`, inside a kernel. `weights` are the (outputs, inputs) matrix, then the bias."""

    weights: Rows
    inputs: int
    outputs: int
    relu: bool


@kernel
def dot(first: Rows, second: Rows, n: int) -> Lanes:
    total = first[0] * second[0]
    for i in range(1, n):
        total += first[i] * second[i]
    return total


@kernel
def fold(space: LaneSpace, n: int, vector: Rows, out: Rows) -> None:
    """log₀(exp₀ v) = s v, where s depends on κ‖v‖² alone. Saves s."""
    scale = broadcast(1)
    if space.kind != FLAT:
        scale = _fold_scale(space.curvature * dot(vector, vector, n))
    for i in range(n):
        out[i] = scale * vector[i]
    out[n] = scale


@kernel
def fold_back(space: LaneSpace, n: int, vector: Rows, out: Rows, grad: Rows) -> Lanes:
    """Turns `grad` into the gradient of `vector`."""
    if space.kind == FLAT:
        return broadcast(0)
    square = dot(vector, vector, n)
    d_t = _fold_scale_back(space.curvature * square, dot(grad, vector, n))
    scale = out[n]
    through_length = 2 * space.curvature * d_t
    for i in range(n):
        grad[i] = scale * grad[i] + through_length * vector[i]
    return d_t * square


@kernel
def _multiply(
    matrix: Rows, row_stride: int, column_stride: int, columns: int, n: int, vector: Rows, out: Rows
) -> None:
    """The n rows of `matrix` times `vector`. Two rows share each load, and an odd last row is done twice."""
    for row in range(0, n, 2):
        next_row = min(row + 1, n - 1)
        first = matrix[row * row_stride] * vector[0]
        second = matrix[next_row * row_stride] * vector[0]
        for column in range(1, columns):
            first += matrix[row * row_stride + column * column_stride] * vector[column]
            second += matrix[next_row * row_stride + column * column_stride] * vector[column]
        out[row] = first
        out[next_row] = second


@kernel
def linear(space: LaneSpace, layer: LaneLinear, vector: Rows, out: Rows) -> None:
    """z = W v;  y = exp₀(z) ⊕ b = α z + β b;  the ReLU on y's coordinates;  out = log₀ y.

    Saves z, and then the SAVED_SCALARS.
    """
    n = layer.outputs
    bias = layer.weights + n * layer.inputs
    product = out + n
    _multiply(layer.weights, layer.inputs, 1, layer.inputs, n, vector, product)
    if space.kind == FLAT:
        for i in range(n):
            out[i] = maximum(product[i] + bias[i], 0) if layer.relu else product[i] + bias[i]
        return

    zz = dot(product, product, n)
    zb = dot(product, bias, n)
    alpha, beta, t = _affine_scales(zz, zb, dot(bias, bias, n), space.curvature)
    yy = broadcast(0)
    for i in range(n):
        y = alpha * product[i] + beta * bias[i]
        if layer.relu:
            y = maximum(y, 0)
        out[i] = y
        yy += y * y
    if (
        space.kind == BALL
    ):  # on a sphere the ReLU acts after log₀, whose scale is thus that of the uncut point
        t = space.curvature * yy
    log_scale = _log_scale(t)
    for i in range(n):
        out[i] *= log_scale

    saved = out + 2 * n
    saved[ZZ] = zz
    saved[ZB] = zb
    saved[ALPHA] = alpha
    saved[BETA] = beta
    saved[T] = t
    saved[YY] = yy
    saved[LOG_SCALE] = log_scale


@kernel
def linear_back(
    space: LaneSpace, layer: LaneLinear, d_weights: Rows, vector: Rows, out: Rows, grad: Rows
) -> Lanes:
    """Turns `grad` into the gradient of z, from which `product_back` gives that of `vector`."""
    n = layer.outputs
    d_bias = d_weights + n * layer.inputs
    d_curvature = broadcast(0)
    if space.kind == FLAT:
        for i in range(n):
            if layer.relu:
                grad[i] = if_positive(out[i], grad[i])
            accumulate(d_bias + i, grad[i])
    else:
        d_curvature = _curved_back(space, layer, d_bias, out, grad)

    # dW = dz vᵀ. Two rows share each load.
    for row in range(0, n - 1, 2):
        first = grad[row]
        second = grad[row + 1]
        for column in range(layer.inputs):
            value = vector[column]
            accumulate(d_weights + (row * layer.inputs + column), first * value)
            accumulate(d_weights + ((row + 1) * layer.inputs + column), second * value)
    if n % 2:
        for column in range(layer.inputs):
            accumulate(d_weights + ((n - 1) * layer.inputs + column), grad[n - 1] * vector[column])
    return d_curvature


@kernel
def _curved_back(space: LaneSpace, layer: LaneLinear, d_bias: Rows, out: Rows, grad: Rows) -> Lanes:
    """Back through log₀, the ReLU and y = α z + β b."""
    n = layer.outputs
    bias = layer.weights + n * layer.inputs
    product = out + n
    saved = out + 2 * n

    log_scale = saved[LOG_SCALE]
    d_t = _log_scale_back(saved[T], dot(grad, out, n) / log_scale)
    d_t_uncut = d_t if space.kind == SPHERE else broadcast(0)
    d_t_cut = broadcast(0) if space.kind == SPHERE else d_t
    through_length = 2 * space.curvature * d_t_cut / log_scale
    for i in range(n):
        d_y = log_scale * grad[i] + through_length * out[i]
        grad[i] = if_positive(out[i], d_y) if layer.relu else d_y

    d_alpha = dot(grad, product, n)
    d_beta = dot(grad, bias, n)
    d_zz, d_zb, d_bb, d_curvature = _affine_scales_back(
        saved[ZZ], saved[ZB], dot(bias, bias, n), space.curvature, d_alpha, d_beta, d_t_uncut
    )
    alpha = saved[ALPHA]
    beta = saved[BETA]
    for i in range(n):
        accumulate(d_bias + i, beta * grad[i] + d_zb * product[i] + 2 * d_bb * bias[i])
        grad[i] = alpha * grad[i] + 2 * d_zz * product[i] + d_zb * bias[i]
    return d_curvature + d_t_cut * saved[YY]


@kernel
def product_back(layer: LaneLinear, d_product: Rows, d_vector: Rows) -> None:
    """dv = Wᵀ dz."""
    _multiply(layer.weights, 1, layer.inputs, layer.outputs, layer.inputs, d_product, d_vector)


@kernel
def first_fold_back(
    space: LaneSpace, layer: LaneLinear, features: Rows, folded: Rows, out: Rows, d_product: Rows
) -> Lanes:
    """The curvature's gradient through the fold of the features, which need no gradient themselves.

    The first layer's z is proportional to the fold's scale s, so ds = dz · z / s, with no pass through the matrix.
    """
    if space.kind == FLAT:
        return broadcast(0)
    square = dot(features, features, layer.inputs)
    scale = folded[layer.inputs]
    d_scale = dot(d_product, out + layer.outputs, layer.outputs) * scale / (scale * scale + TINY_SQUARE)
    return square * _fold_scale_back(space.curvature * square, d_scale)


@kernel
def normalise(weights: Rows, centre: bool, epsilon: float, n: int, vector: Rows, out: Rows) -> None:
    """u = (v − mean) / σ;  out = gain u + shift. `weights` are the gains, then the shifts. Saves u and 1 / σ."""
    unit = out + n
    mean = _mean(vector, n) if centre else broadcast(0)
    for i in range(n):
        unit[i] = vector[i] - mean
    inverse_sigma = _inverse_root(dot(unit, unit, n) * (1 / n) + epsilon)
    for i in range(n):
        unit[i] *= inverse_sigma
        out[i] = unit[i] * weights[i] + weights[n + i]
    out[2 * n] = inverse_sigma


@kernel
def normalise_back(
    weights: Rows, d_weights: Rows, centre: bool, n: int, out: Rows, grad: Rows, d_vector: Rows
) -> None:
    """dv = (du − mean(du) − u mean(u du)) / σ."""
    unit = out + n
    inverse_sigma = out[2 * n]
    for i in range(n):
        accumulate(d_weights + i, grad[i] * unit[i])
        accumulate(d_weights + (n + i), grad[i])
        grad[i] *= weights[i]
    mean = _mean(grad, n) if centre else broadcast(0)
    through_length = dot(grad, unit, n) * (1 / n)
    for i in range(n):
        d_vector[i] = inverse_sigma * (grad[i] - mean - through_length * unit[i])


@kernel
def _mean(vector: Rows, n: int) -> Lanes:
    total = broadcast(0)
    for i in range(n):
        total += vector[i]
    return total * (1 / n)
