"""`make test-bounds` and `make test-8-lanes` do compile the kernels in the way that they claim."""

import os

import pytest
import torch

from gyrotrack.kernels import simd
from gyrotrack.kernels.launch import kernel, launch


@kernel
def set_next(i, values):
    values[i + 1] = 1.0


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="only for make test-bounds")
def test_an_index_past_the_end_is_caught():
    room = torch.zeros(8)
    with pytest.raises(IndexError):
        launch(set_next, 4, room[:4])


@pytest.mark.skipif(os.environ.get("NUMBA_CPU_NAME") != "haswell", reason="only for make test-8-lanes")
def test_a_vector_has_8_lanes():
    assert simd.LANES == 8
