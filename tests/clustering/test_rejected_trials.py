import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_clouds import same_partition

from gyrotrack.clustering.search.trials import SearchSettings, search
from gyrotrack.kernels.segments import owners


@given(st.integers(0, 1000))
def test_a_rejected_trial_leaves_every_point_with_its_own_label(seed):
    """The scorer turns down the first trials, and any that starts from noise, while false edges join all."""
    torch.manual_seed(seed)
    label, edges, calls = (
        torch.arange(20).div(4, rounding_mode="floor")[torch.randperm(20)] - 1,
        torch.triu_indices(20, 20, 1),
        [],
    )
    logits = torch.where(
        (label[edges[0]] == label[edges[1]]) | (torch.rand(190) < 0.1), 1 + torch.rand(190), -9
    )

    def scorer(sets):
        calls.append(sets)
        first = label[sets.point[sets.pivots[:, 0]]]
        real = (first >= 0) & (len(calls) > 2)
        return 20.0 * (label[sets.point] == first[owners(sets.starts)]) - 10, 20.0 * real - 10

    found = search(20, edges, logits, scorer, SearchSettings(max_members=20, max_failures=30))[0]
    assert len(calls) > 2
    assert same_partition(np.asarray(found), label.numpy())
