import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.kernels.segments import starts_of
from gyrotrack.nn.attention import HEAD_WIDTH, attend
from gyrotrack.nn.set_transformer import SetTransformer, SetTransformerSettings

set_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=5)


@given(set_sizes, st.integers(1, 3), st.sampled_from([1.0, 10.0]), st.booleans())
def test_attention_is_torchs_on_each_set_alone(sizes, heads, scale, with_gradient):
    torch.manual_seed(0)
    qkv = scale * torch.randn(sum(sizes), 3 * heads * HEAD_WIDTH)
    each = (part.view(-1, 3, heads, HEAD_WIDTH).permute(1, 2, 0, 3) for part in qkv.double().split(sizes))
    expected = [torch.nn.functional.scaled_dot_product_attention(*part).transpose(0, 1) for part in each]
    with torch.set_grad_enabled(with_gradient):
        found = attend(qkv, starts_of(torch.tensor(sizes)))
    torch.testing.assert_close(found, torch.cat(expected).flatten(1).float(), atol=1e-4 * scale, rtol=1e-3)


@given(set_sizes)
def test_a_set_is_judged_alone_and_in_any_order(sizes):
    torch.manual_seed(0)
    network = SetTransformer(5, 2, SetTransformerSettings())
    x, order = torch.randn(sum(sizes), 5), torch.randperm(sizes[0])
    members, verdicts = network(x, starts_of(torch.tensor(sizes)))
    with torch.no_grad():
        alone = network(x[order], starts_of(torch.tensor(sizes[:1])))
    torch.testing.assert_close(alone, (members[order], verdicts[:1]), atol=1e-5, rtol=1e-4)
