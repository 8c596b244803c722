import numpy as np
import pytest

from gyrotrack.io.table.provenance import event_sum, event_sums_agree


def event(seed, scale=300):
    rng = np.random.default_rng(seed)
    return np.arange(2400), rng.normal(0, scale, (2400, 3)), rng


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("text", ["%.6g", "%.4f", "%.2f"])
def test_an_event_is_known_after_rounding_and_in_any_order(scale, text):
    for seed in range(3):
        ids, xyz, rng = event(seed, scale)
        order = rng.permutation(len(ids))
        rounded = np.char.mod(text, xyz).astype(np.float32).astype(float)
        assert event_sums_agree(event_sum(ids, xyz), ids[order], rounded[order])


def test_one_moved_hit_and_swapped_columns_are_noticed():
    for seed in range(50):
        ids, xyz, rng = event(seed)
        recorded = event_sum(ids, xyz)
        assert not event_sums_agree(recorded, ids, xyz[:, [1, 0, 2]])
        xyz[rng.integers(len(ids)), rng.integers(3)] += 1
        assert not event_sums_agree(recorded, ids, xyz)
