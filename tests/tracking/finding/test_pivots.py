from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.finding.pivots import find_pivots
from gyrotrack.tracking.finding.triplets import Triplets

LAYERS, EACH = 6, 2


def chains(first, last):
    return product(*(range(layer * EACH, (layer + 1) * EACH) for layer in range(first, last)))


@given(st.integers(0, 999), st.sampled_from([0.0, 0.7, 1.0]))
def test_pivots_are_the_best_paths_by_exhaustive_search(seed, own_share):
    torch.manual_seed(seed)
    hit = torch.arange(LAYERS * EACH, dtype=torch.int32)
    hit_table = HitTable(
        (100.0 * (1 + hit // EACH)).repeat(5, 1), torch.stack([hit // EACH * BINS_PER_LAYER, hit, 0 * hit])
    )
    triplets = [chain for first in range(LAYERS - 2) for chain in chains(first, first + 3)]
    logit = 3.9 * torch.rand(len(triplets)) - 2.9
    gain = dict(zip(triplets, (torch.nn.functional.logsigmoid(logit) + 1).tolist(), strict=True))
    members = [(a, b, c, a * len(hit) + b, b * len(hit) + c) for a, b, c in triplets]
    found = find_pivots(
        hit_table,
        Triplets(torch.tensor(members, dtype=torch.int32).T.contiguous(), logit),
        len(hit) ** 2,
        own_share,
    )

    paths = [
        path
        for first in range(LAYERS)
        for last in range(first + 3, LAYERS + 1)
        for path in chains(first, last)
    ]
    total = {path: sum(gain[path[i : i + 3]] for i in range(len(path) - 2)) for path in paths}
    best = [max((path for path in paths if h in path), key=total.get) for h in hit.tolist()]
    assert found.claim.tolist() == pytest.approx([total[path] for path in best], abs=2e-3)
    listed = sorted(tuple(h for h in row if h >= 0) for row in found.paths.tolist())
    assert listed == sorted({path for path in best if best.count(path) >= max(2, own_share * len(path))})
