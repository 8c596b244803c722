"""The layers of `geometry.layers` in tangent form, each with its backward pass, for one particle of 64 jets.

A layer reads its weights `w` and input `v`, and fills `out`: its n results, then what the backward pass
needs. That pass takes the results' gradient `g`, which it may overwrite, sets the input's gradient `dv`, adds
to the weights' gradient `dw`, and returns the gradient of the curvature `k`.
"""

from gyrotrack.geometry import scales
from gyrotrack.kernels.lanes import (
    Lanes,
    Rows,
    accumulate,
    if_positive,
    larger,
    lift,
    lift_gradient,
    spread,
)
from gyrotrack.kernels.launch import kernel

FLAT, BALL, SPHERE = range(3)  # the kinds of space
KEPT_SCALARS = 7  # `out` needs room for 2 n rows and these

_fold, _fold_gradient = lift(scales.fold_scale), lift_gradient(scales.fold_scale)
_affine, _affine_gradient = lift(scales.affine_scales, 3), lift_gradient(scales.affine_scales)
_log, _log_gradient = lift(scales.log_scale), lift_gradient(scales.log_scale)
_rsqrt = lift(lambda value: 1 / value.sqrt())


@kernel
def dot(a: Rows, b: Rows, n: int) -> Lanes:
    total = a[0] * b[0]
    for i in range(1, n):
        total += a[i] * b[i]
    return total


@kernel
def fold(k: Lanes, kind: int, n: int, v: Rows, out: Rows) -> None:
    scale = _fold(k * dot(v, v, n)) if kind != FLAT else spread(1)
    for i in range(n):
        out[i] = scale * v[i]
    out[n] = scale


@kernel
def fold_back(k: Lanes, kind: int, n: int, v: Rows, out: Rows, g: Rows) -> Lanes:
    """Turns `g` into the input's gradient, in place."""
    if kind == FLAT:
        return spread(0)
    vv = dot(v, v, n)
    dt = _fold_gradient(k * vv, dot(g, v, n))
    scale, along = out[n], 2 * k * dt
    for i in range(n):
        g[i] = scale * g[i] + along * v[i]
    return dt * vv


@kernel
def _multiply(w: Rows, down: int, across: int, m: int, n: int, v: Rows, out: Rows) -> None:
    """out[i] = Σⱼ w[i · down + j · across] v[j]. Two rows share each load; an odd last row is done twice."""
    for i in range(0, n, 2):
        other = min(i + 1, n - 1)
        first, second = w[i * down] * v[0], w[other * down] * v[0]
        for j in range(1, m):
            first += w[i * down + j * across] * v[j]
            second += w[other * down + j * across] * v[j]
        out[i], out[other] = first, second


@kernel
def linear(w: Rows, k: Lanes, kind: int, relu: bool, m: int, n: int, v: Rows, out: Rows) -> None:
    """`w` holds the (n, m) matrix, then the bias."""
    b, z, kept = w + n * m, out + n, out + 2 * n
    _multiply(w, m, 1, m, n, v, z)
    if kind == FLAT:
        for i in range(n):
            out[i] = larger(z[i] + b[i], 0) if relu else z[i] + b[i]
        return
    zz, zb = dot(z, z, n), dot(z, b, n)
    alpha, beta, t = _affine(zz, zb, dot(b, b, n), k)
    yy = spread(0)
    for i in range(n):
        y = alpha * z[i] + beta * b[i]
        y = larger(y, 0) if relu else y
        out[i] = y
        yy += y * y
    t = t if kind == SPHERE else k * yy
    scale = _log(t)
    for i in range(n):
        out[i] *= scale
    kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], kept[6] = zz, zb, alpha, beta, t, yy, scale


@kernel
def linear_back(
    w: Rows, dw: Rows, k: Lanes, kind: int, relu: bool, m: int, n: int, v: Rows, out: Rows, g: Rows
) -> Lanes:
    """Turns `g` into the gradient of the matrix product, from which `product_back` gives the input's."""
    b, db, z, kept = w + n * m, dw + n * m, out + n, out + 2 * n
    dk = spread(0)
    if kind != FLAT:
        zz, zb, alpha, beta, t, yy, scale = kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], kept[6]
        dlog = _log_gradient(t, dot(g, out, n) / scale)
        dt, dcut = (dlog, spread(0)) if kind == SPHERE else (spread(0), dlog)
        along = 2 * k * dcut / scale
        for i in range(n):
            dy = scale * g[i] + along * out[i]
            g[i] = if_positive(out[i], dy) if relu else dy
        dzz, dzb, dbb, dk = _affine_gradient(zz, zb, dot(b, b, n), k, dot(g, z, n), dot(g, b, n), dt)
        dk += dcut * yy
        for i in range(n):
            accumulate(db + i, beta * g[i] + dzb * z[i] + 2 * dbb * b[i])
            g[i] = alpha * g[i] + 2 * dzz * z[i] + dzb * b[i]
    else:
        for i in range(n):
            g[i] = if_positive(out[i], g[i]) if relu else g[i]
            accumulate(db + i, g[i])
    for i in range(0, n - 1, 2):  # two rows share each load
        first, second = g[i], g[i + 1]
        for j in range(m):
            value = v[j]
            accumulate(dw + (i * m + j), first * value)
            accumulate(dw + (i * m + m + j), second * value)
    for j in range(m * (n % 2)):
        accumulate(dw + (n * m - m + j), g[n - 1] * v[j])
    return dk


@kernel
def product_back(w: Rows, m: int, n: int, g: Rows, dv: Rows) -> None:
    _multiply(w, 1, m, n, m, g, dv)


@kernel
def input_back(k: Lanes, kind: int, m: int, n: int, x: Rows, folded: Rows, out: Rows, g: Rows) -> Lanes:
    """The curvature's gradient through the fold of the features `x`, which need none themselves.

    The first layer's product is proportional to the fold's scale, so `g` need not go back through the matrix.
    """
    if kind == FLAT:
        return spread(0)
    xx, scale = dot(x, x, m), folded[m]
    return xx * _fold_gradient(k * xx, dot(g, out + n, n) * scale / (scale * scale + 1e-12))


@kernel
def normalise(w: Rows, centre: float, epsilon: float, n: int, v: Rows, out: Rows) -> None:
    """`w` holds the gains, then the shifts. `centre` is 1 to remove the mean, and 0 to keep it."""
    unit, mean = out + n, spread(0)
    for i in range(n):
        mean += v[i]
    mean *= centre / n
    for i in range(n):
        unit[i] = v[i] - mean
    inverse = _rsqrt(dot(unit, unit, n) * (1 / n) + epsilon)
    for i in range(n):
        unit[i] *= inverse
        out[i] = unit[i] * w[i] + w[n + i]
    out[2 * n] = inverse


@kernel
def normalise_back(w: Rows, dw: Rows, centre: float, n: int, out: Rows, g: Rows, dv: Rows) -> None:
    unit, inverse, mean = out + n, out[2 * n], spread(0)
    for i in range(n):
        accumulate(dw + i, g[i] * unit[i])
        accumulate(dw + (n + i), g[i])
        g[i] *= w[i]
        mean += g[i]
    mean, along = mean * (centre / n), dot(g, unit, n) * (1 / n)
    for i in range(n):
        dv[i] = inverse * (g[i] - mean - along * unit[i])
