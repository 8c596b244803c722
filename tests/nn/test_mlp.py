import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.kernels.launch import for_torch, kernel
from gyrotrack.nn.mlp import MLP, Features

widths = st.lists(st.integers(1, 70), min_size=1, max_size=3)


@kernel
def half_square(x):
    return 0.5 * x * x


@kernel
def three_features(i, x):
    return x[i], half_square(x[i]), 1.0


def fused_equals_torch(network, *inputs):
    expected = network(*inputs)
    with torch.no_grad():
        torch.testing.assert_close(network(*inputs), expected, atol=1e-5, rtol=1e-4)


@given(widths, st.sampled_from([0, 1, 63, 64, 65, 9000]))
def test_fused_features_give_what_torch_gives(hidden, rows):
    torch.manual_seed(0)
    x = torch.randn(rows)
    features = Features(three_features, rows, 3, (x,))
    torch.testing.assert_close(features.table(), torch.stack([x, for_torch(half_square)(x), x**0], 1))
    network = MLP(3, *hidden)
    network.standardise(2 + 3 * torch.randn(10, 3))
    fused_equals_torch(network, features)


@given(widths, st.integers(1, 40), st.integers(1, 40), st.integers(0, 200), st.booleans())
def test_fused_gathering_gives_what_torch_gives(hidden, own, other, rows, residual):
    torch.manual_seed(0)
    gathered = torch.randn(7, other), torch.randint(7, (rows,), dtype=torch.int32)
    fused_equals_torch(MLP(own + other, *hidden, own, residual=residual), torch.randn(rows, own), gathered)


def test_the_fused_path_follows_training_and_loading():
    network, x = MLP(4, 8, 2), torch.randn(5, 4)
    fused_equals_torch(network, x)
    network(x).sum().backward()
    torch.optim.AdamW(network.parameters(), 0.1, fused=True).step()
    fused_equals_torch(network, x)
    other = MLP(4, 8, 2)
    network.load_state_dict(other.state_dict())
    with torch.no_grad():
        assert torch.equal(network(x), other(x))


def test_the_kernels_see_weights_that_change_in_place():
    mlp = MLP(3, 8, 1)
    x = torch.randn(5, 3)
    with torch.no_grad():
        before = mlp(x)
        mlp.layers[-1].bias += 1
        torch.testing.assert_close(mlp(x), before + 1)
