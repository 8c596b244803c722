import pytest
import torch

from gyrotrack.kernels.series import log_logistic, logarithm, logistic, map_values

LOGITS = torch.cat([torch.linspace(-79, 79, 20_001), torch.linspace(-2, 2, 20_001)])


@pytest.mark.parametrize(
    ("function", "reference", "values"),
    [
        (logistic, torch.sigmoid, LOGITS),
        (log_logistic, torch.nn.functional.logsigmoid, LOGITS),
        (logarithm, torch.log, LOGITS.exp()),
    ],
)
def test_a_series_is_right_to_the_last_bit_wherever_its_value_stands(function, reference, values):
    found = map_values(function, values)
    torch.testing.assert_close(found.double(), reference(values.double()), rtol=2**-23, atol=0)
    alone = [map_values(function, values[i : i + 1]) for i in range(0, len(values), 41)]
    assert torch.equal(torch.cat(alone), found[::41])


def test_the_logistic_saturates():
    low, high = map_values(logistic, torch.tensor([[-1e30], [1e30]]))
    assert 0 <= low < 1e-30 and high == 1
