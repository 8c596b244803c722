import numpy as np
import pytest

from gyrotrack.core.events import Hits
from gyrotrack.tracking.training.samples import _truth


@pytest.mark.parametrize("kind", [np.int8, np.uint32, np.uint64])
def test_an_unsigned_minus_one_is_noise_in_arrays_as_in_files(kind):
    hits = Hits("event", 0, np.arange(3), np.ones((3, 3)))
    assert _truth(hits, np.array([7, -1, -1]).astype(kind), None).particle_id.tolist() == [7, -1, -1]
