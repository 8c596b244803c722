"""The quick search's parts, each against a plain reference. `test_any_detector.py` trains and runs it whole."""

import numpy as np
import pytest
import torch

from gyrotrack.kernels.launch import kernel, run
from gyrotrack.kernels.simd import stack_floats
from gyrotrack.nn.mlp import MLP
from gyrotrack.tracking.following.building.curves import Curve
from gyrotrack.tracking.following.forwarding.perceptron import HIDDEN, answer, set_context, weights_of
from gyrotrack.tracking.following.forwarding.windows import NEAR, RUN_BITS, Neighbourhoods, on_the_way
from gyrotrack.tracking.following.frame import ROWS, U
from gyrotrack.tracking.following.settings import SweepSettings
from gyrotrack.tracking.training.following.neighbourhoods import _as_runs, _worth_having


@kernel
def _answer(weights, x):
    sums = stack_floats(HIDDEN)
    context = (x[0], x[1])
    set_context(sums, weights, context)
    return answer(sums, weights, context, (x[2], x[3], x[4], x[5]))


def test_the_network_in_a_kernel_answers_as_torch_does():
    torch.manual_seed(0)
    network = MLP(6, HIDDEN, 1)
    rows = 3 * torch.randn(20, 6) + 1
    network.standardise(rows)
    with torch.enable_grad():
        expected = network(rows)[:, 0].detach()
    np.testing.assert_allclose([run(_answer, weights_of(network), row) for row in rows], expected, atol=1e-5)


@pytest.mark.parametrize(("k", "slope"), [(0.0, 0.0), (1 / 300, 0.7), (-1 / 150, -2.0)])
def test_a_window_has_the_linked_hits_that_lie_ahead_near_a_helix(k, slope):
    rng = np.random.default_rng(0)
    arc = rng.uniform(-100, 100, 600)
    angle = k * arc
    on_helix = np.stack(
        [arc * np.sinc(angle / np.pi), arc * angle / 2 * np.sinc(angle / 2 / np.pi) ** 2, slope * arc]
    )
    # Each hit is moved off the circle, by a third of the window or by three times it.
    is_near = rng.random(600) < 0.5
    width = 0.02 * np.hypot(np.linalg.norm(on_helix, axis=0), NEAR)
    hits = np.zeros((ROWS, 600), np.float32)
    hits[U : U + 3] = on_helix + np.where(is_near, 1 / 3, 3) * width * [
        -np.sin(angle),
        np.cos(angle),
        0 * arc,
    ]

    starts = np.array([0, 7, 7, 300, 333, 600], np.int32)
    runs = np.array([0 << RUN_BITS | 1, 1 << RUN_BITS | 2, 3 << RUN_BITS | 5], np.int32)
    links = Neighbourhoods(0, 0, np.array([0, 3], np.int32), runs)
    found = np.empty(600, np.int32)
    curve = Curve(0.0, 0.0, 0.0, 1.0, 0.0, k, slope)
    count, tried = run(on_the_way, found, hits, starts, links, 0, curve, 0.02, 0.02)
    is_linked = (np.arange(600) < 7) | (np.arange(600) >= 300)
    assert tried == is_linked.sum()
    assert found[:count].tolist() == np.flatnonzero(is_linked & is_near & (arc > 0)).tolist()


def test_a_list_has_the_likeliest_links_that_pay_within_its_budget():
    occupancy = np.array([2.0, 2, 2, 20, 2])
    counts = {0: 10, 1: 50, 2: 1, 3: 39, 5 + 4: 7}  # by row × 5 + target
    keys = [torch.tensor(np.repeat(list(counts), list(counts.values())))]
    assert _worth_having(keys, occupancy, SweepSettings(link_price=0.01)).tolist() == [0, 1, 3, 9]
    assert _worth_having(keys, occupancy, SweepSettings(link_budget=3.0)).tolist() == [0, 1, 9]


def test_runs_bridge_a_few_hits_but_not_many_nor_two_lists():
    starts, runs = _as_runs(np.array([0, 2, 4, 10, 11]), np.array([2.0, 2, 2, 20, 2]), 3)
    assert starts.tolist() == [0, 2, 2, 3]
    assert [divmod(each, 1 << RUN_BITS) for each in runs.tolist()] == [(0, 3), (4, 5), (0, 2)]
