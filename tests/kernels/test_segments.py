import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.segments import checked_starts, group, segment_max, spans


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


@given(st.lists(st.integers(0, 9), max_size=50))
def test_group_is_a_stable_sort(keys):
    order, starts = group(ints(keys), 10)
    assert order.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    assert starts.diff().tolist() == [keys.count(key) for key in range(10)]


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 4)), max_size=9))
def test_spans_are_ranges_end_to_end(ranges):
    rows, _ = spans(ints([first for first, _ in ranges]), ints([count for _, count in ranges]))
    assert rows.tolist() == [i for first, count in ranges for i in range(first, first + count)]


@given(st.integers(0, 30), st.integers(0, 5), st.integers(1, 35), st.booleans())
def test_segment_max_against_a_loop(rows, column, width, with_gradient):
    torch.manual_seed(0)
    values, keys = torch.randn(rows, 40), torch.randint(6, (3, rows), dtype=torch.int32)
    expected = torch.full((6, width), -1.0)
    for row in range(rows):
        for key in keys[:, row]:
            expected[key] = expected[key].maximum(values[row, column : column + width])
    with torch.set_grad_enabled(with_gradient):
        assert torch.equal(segment_max(values, range(column, column + width), keys, 6, -1.0), expected)


def test_a_total_past_32_bits_is_refused_and_does_not_wrap():
    with pytest.raises(GyrotrackError, match="4,294,967,296 pairs"):
        checked_starts(ints([2**30] * 4), 1000, "pairs")
