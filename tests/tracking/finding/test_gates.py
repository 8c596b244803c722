import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.kernels.launch import for_torch
from gyrotrack.nn.mlp import MLP
from gyrotrack.tracking.finding.doublets import Doublets
from gyrotrack.tracking.finding.gates import (
    GATE_FEATURES,
    GATE_OUTPUTS,
    GateEnd,
    gate_end,
    gate_ends,
    gate_features,
    gate_geometry,
    join,
    mismatch,
)


@given(st.integers(0, 99), st.integers(0, 800))
def test_the_join_is_what_comparing_all_doublets_gives(seed, doublets):
    torch.manual_seed(seed)
    xyz = 100 * torch.randn(3, 20)
    hits = torch.cat([xyz, xyz[:2].norm(dim=0, keepdim=True), xyz[1:2].atan2(xyz[:1])])
    pairs = torch.randint(20, (3, doublets), dtype=torch.int32)
    pairs[0] = pairs[0].sort().values
    features = gate_features(hits, Doublets(pairs, torch.randn(doublets)), torch.randn(20))
    gate = MLP(GATE_FEATURES, 19, GATE_OUTPUTS)
    gate.layers[-1].bias.data -= 1.5
    gates = gate(features.table()).detach()
    with torch.no_grad():
        ends = gate_ends(gate, features)

    dip, bend_in, bend_out, turn = gate_geometry(hits, pairs).T
    for own, bend, outputs in zip(ends, (bend_in, bend_out), gates.T.split(3), strict=True):
        expected = torch.stack(for_torch(gate_end)(dip, bend, turn, *outputs))
        torch.testing.assert_close(own, expected, rtol=1e-4, atol=1e-5)
    passes = for_torch(mismatch)(GateEnd(*ends[1, :, :, None]), GateEnd(*ends[0])) < 1
    first, second = (passes & (pairs[1, :, None] == pairs[0])).nonzero().T
    expected = torch.stack([pairs[0, first], pairs[1, first], pairs[1, second], first, second])
    assert join(pairs, ends, 20).tolist() == expected.tolist()
