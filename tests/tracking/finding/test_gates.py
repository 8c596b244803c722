import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.kernels.launch import for_torch
from gyrotrack.tracking.finding.gates import GATE_OUTPUTS, GateEnd, gate_end, gate_geometry, join, mismatch


@given(st.integers(0, 99), st.integers(0, 400))
def test_the_join_is_what_comparing_all_doublets_gives(seed, doublets):
    torch.manual_seed(seed)
    xyz = 100 * torch.randn(3, 20)
    hits = torch.cat([xyz, xyz[:2].norm(dim=0, keepdim=True), xyz[1:2].atan2(xyz[:1])])
    pairs = torch.randint(20, (3, doublets), dtype=torch.int32)
    pairs[0] = pairs[0].sort().values
    gates = torch.randn(doublets, GATE_OUTPUTS) - 1.2

    dip, bend_in, bend_out, turn = gate_geometry(hits, pairs).T
    outer = GateEnd(*(end[:, None] for end in for_torch(gate_end)(dip, bend_out, turn, *gates.T[3:])))
    passes = for_torch(mismatch)(outer, for_torch(gate_end)(dip, bend_in, turn, *gates.T[:3])) < 1
    first, second = (passes & (pairs[1, :, None] == pairs[0])).nonzero().T
    expected = torch.stack([pairs[0, first], pairs[1, first], pairs[1, second], first, second])
    assert join(hits, pairs, gates).tolist() == expected.tolist()
