"""Values and gradients against geoopt, the gyrovector laws, and the places where float32 breaks."""

import math

import geoopt.manifolds.stereographic.math as peer
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from gyrotrack import geometry as g

MATRIX = torch.linspace(-0.7, 0.9, 12, dtype=torch.float64).view(4, 3)
# Each takes two points and a vector: ours, then geoopt's.
OPERATIONS = {
    "add": (lambda x, y, v, k: g.add(x, y, k), lambda x, y, v, k: peer.mobius_add(x, y, k=k)),
    "scale": (
        lambda x, y, v, k: g.scale(v[:, :1], x, k),
        lambda x, y, v, k: peer.mobius_scalar_mul(v[:, :1], x, k=k),
    ),
    "matvec": (
        lambda x, y, v, k: g.matvec(MATRIX.to(x), x, k),
        lambda x, y, v, k: peer.mobius_matvec(MATRIX, x, k=k),
    ),
    "distance": (lambda x, y, v, k: g.distance(x, y, k), lambda x, y, v, k: peer.dist(x, y, k=k)),
    "exp0": (lambda x, y, v, k: g.exp0(v, k), lambda x, y, v, k: peer.expmap0(v, k=k)),
    "log0": (lambda x, y, v, k: g.log0(x, k), lambda x, y, v, k: peer.logmap0(x, k=k)),
    "exp": (lambda x, y, v, k: g.exp(x, v / 4, k), lambda x, y, v, k: peer.expmap(x, v / 4, k=k)),
    "log": (lambda x, y, v, k: g.log(x, y, k), lambda x, y, v, k: peer.logmap(x, y, k=k)),
    "transport": (
        lambda x, y, v, k: g.transport(x, y, v, k),
        lambda x, y, v, k: peer.parallel_transport(x, y, v, k=k),
    ),
}
curvatures = st.sampled_from([0.0, 1e-9, -1e-9]) | st.floats(-2.5, 2.5)
seeds = st.integers(0, 1000)


def operands(k, seed=0):
    """Two batches of points, out to nine tenths of the radius, and one of vectors."""
    generator = torch.Generator().manual_seed(seed)
    x, y, v = torch.randn(3, 50, 3, generator=generator, dtype=torch.float64)
    radii = 0.9 * torch.rand(2, 50, 1, generator=generator, dtype=torch.float64) / max(abs(k), 1) ** 0.5
    return *(radii * torch.nn.functional.normalize(torch.stack([x, y]), dim=-1)), 0.7 * v


def value_and_gradients(operation, *inputs):
    inputs = [value.clone().requires_grad_() for value in inputs]
    result = operation(*inputs)
    weights = torch.linspace(-1, 2, result.numel(), dtype=result.dtype).view_as(result)
    return result, *torch.autograd.grad(result, inputs, weights, materialize_grads=True)


@pytest.mark.parametrize("k", [-2.4, -1.0, -0.01, 0.01, 1.0, 2.0])
@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients_agree_with_geoopt(name, k):
    inputs = *operands(k), torch.tensor(k, dtype=torch.float64)
    ours, theirs = (value_and_gradients(operation, *inputs) for operation in OPERATIONS[name])
    assert_close(ours, theirs, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradients_are_right_at_zero_curvature(name):
    inputs = [value[:3].requires_grad_() for value in operands(0)]
    assert torch.autograd.gradcheck(
        OPERATIONS[name][0], (*inputs, torch.zeros((), dtype=torch.float64, requires_grad=True))
    )


@pytest.mark.parametrize("k", [-1.2, 0.0, 1.0])
@pytest.mark.parametrize("name", OPERATIONS)
def test_single_precision_follows_double(name, k):
    operation, inputs = OPERATIONS[name][0], operands(k)
    assert_close(
        operation(*(value.float() for value in inputs), k),
        operation(*inputs, k).float(),
        rtol=2e-4,
        atol=2e-5,
    )


@pytest.mark.parametrize("k", [-4.0, -1.0, -1e-7, -1e-30, 0.0, 1e-30, 1e-7, 1.0, 4.0])
@pytest.mark.parametrize("name", OPERATIONS)
def test_single_precision_is_finite_at_origin_rim_and_far_pole(name, k):
    radius = abs(k) ** -0.5 if abs(k) >= 1 else 1.0
    lengths = [0, 1e-30, 1e-7, 1 - 1e-7, 1, -1, math.pi / 2, -math.pi / 2, *([1e4, -1e-4] * (k >= 0))]
    points = radius * torch.tensor(lengths)[:, None] * torch.tensor([0.6, 0.8, 0.0])
    x, y, v = points[torch.cartesian_prod(*[torch.arange(len(points))] * 3).T]
    for found in value_and_gradients(
        OPERATIONS[name][0], g.project(x, k), g.project(y, k), v, torch.tensor(k)
    ):
        assert found.isfinite().all()
    on_rim = points[:6]
    for found in value_and_gradients(OPERATIONS[name][0], on_rim, on_rim.flip(0), on_rim, torch.tensor(k)):
        assert found.isfinite().all()


@given(curvatures, seeds)
def test_addition_cancels_on_the_left_and_is_gyroassociative(k, seed):
    x, y, _ = operands(k, seed)
    z = y.flip(0) / 2
    assert_close(g.add(-x, g.add(x, y, k), k), y)
    assert_close(
        g.add(x, g.add(y, z, k), k), g.add(g.add(x, y, k), g.gyration(x, y, z, k), k), rtol=1e-6, atol=1e-6
    )


@given(curvatures, seeds)
def test_log_inverts_exp_and_its_length_is_the_distance(k, seed):
    x, y, _ = operands(k, seed)
    v = g.log(x, y, k)
    assert_close(g.exp(x, v, k), y)
    assert_close((g.conformal_factor(x, k) * v).norm(dim=-1), g.distance(x, y, k))


@given(curvatures, seeds)
def test_transport_keeps_lengths_and_follows_the_geodesic(k, seed):
    x, y, v = operands(k, seed)
    moved = g.transport(x, y, v, k)
    assert_close((g.conformal_factor(y, k) * moved).norm(dim=-1), (g.conformal_factor(x, k) * v).norm(dim=-1))
    assert_close(g.transport(x, y, g.log(x, y, k), k), -g.log(y, x, k))


def test_a_long_vector_stops_at_the_rim_and_wraps_round_the_sphere():
    v = torch.tensor([[1000.0, 0.0]], dtype=torch.float64)
    assert 0.4999 < g.exp0(v, -4.0)[0, 0] < 0.5
    assert_close(g.exp0(v, 4.0)[0, 0].item(), math.tan(2000) / 2)
