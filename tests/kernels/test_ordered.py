"""Loops whose items share data give one result on every device."""

import numpy as np
import pytest
import torch

from gyrotrack.kernels.launch import kernel
from gyrotrack.kernels.ordered import evenly, keep_max, launch_in_order, launch_scatter

DEVICES = [("cpu", 500), pytest.param("cuda", 300_000, marks=pytest.mark.gpu)]


@kernel
def swap_and_mark(i, values, places):
    """No two of these commute if they share a place."""
    a, b = places[i, 0], places[i, 1]
    values[a], values[b] = values[b], (3 * values[a] + i) % 1009


@kernel
def offer(i, best, places, values):
    keep_max(best, places[i], values[i])


@pytest.mark.parametrize(("device", "items"), DEVICES)
@pytest.mark.parametrize("items_per_place", [1, 50])
def test_an_ordered_loop_gives_what_a_plain_one_does(device, items, items_per_place):
    places = np.random.default_rng(0).integers(items // items_per_place, size=(items, 2))
    expected = list(range(items))
    for i, (a, b) in enumerate(places.tolist()):
        expected[a], expected[b] = expected[b], (3 * expected[a] + i) % 1009
    values = torch.arange(items, device=device)
    places = torch.tensor(places, device=device)
    launch_in_order(swap_and_mark, items, values, places, touches=lambda: evenly(places))
    assert values.tolist() == expected


@pytest.mark.parametrize(("device", "items"), DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_scatter_keeps_the_maxima(device, items, dtype):
    generator = torch.Generator().manual_seed(0)
    places = torch.randint(40, (items,), generator=generator).to(device)
    values = (1e10 * torch.randn(items, generator=generator)).to(device, dtype)
    best = torch.full((41,), -1e9, dtype=dtype, device=device)
    expected = best.scatter_reduce(0, places, values, "amax")
    launch_scatter(offer, items, best, places, values)
    assert torch.equal(best, expected)


def test_so_they_do_in_the_cuda_simulator(python, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    code = """
import runpy, sys, torch
from gyrotrack.kernels.launch import gpu
tests = runpy.run_path(sys.argv[1])
tests["test_an_ordered_loop_gives_what_a_plain_one_does"]("cpu", 100, 10)
tests["test_a_scatter_keeps_the_maxima"]("cpu", 100, torch.int64)
print(*sorted(gpu().launches))
"""
    done = python(code, __file__)
    assert done.stdout.split() == ["_link_to_previous", "offer", "swap_and_mark"], done.stderr
