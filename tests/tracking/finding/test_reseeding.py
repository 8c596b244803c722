from types import SimpleNamespace

import pytest
import torch
from toy_paths import paths_of

from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.segments import starts_of
from gyrotrack.tracking.finding.pivots import NO_HIT, Pivots
from gyrotrack.tracking.finding.reseeding import reseed

HITS = 10
# Each token's crossing, hit and membership. The path's pivots are hits 0, 1 and 2.
SAME = [(0, 0, 0.9), (1, 1, 0.9), (2, 2, 0.9), (3, NO_HIT, 0.9)]
BETTER = [(0, 0, 0.9), (1, 1, 0.6), (1, 5, 0.8), (1, 6, 0.7), (2, 2, 0.2), (3, NO_HIT, 0.9), (4, 7, 0.9)]


def candidates(*sets):
    """From each set's tokens and its probability of being real."""
    crossing, hit, member = zip(*(token for tokens, _ in sets for token in tokens), strict=True)
    starts = starts_of(torch.tensor([len(tokens) for tokens, _ in sets]))
    real = torch.tensor([real for _, real in sets])
    found = Candidates(starts, torch.tensor(hit, dtype=torch.int32), torch.tensor(member), real)
    return found, torch.tensor([crossing], dtype=torch.int32)


def reseeded(tokens, real=0.8, incomplete=True, earlier=()):
    found, crossing = candidates((tokens, real))
    pivots = Pivots(paths_of([0, 1, 2]), torch.ones(1), torch.zeros(HITS), torch.zeros(HITS))
    graphs = SimpleNamespace(pivots=pivots, tokens=crossing)
    again, pivots = reseed(graphs, found, torch.tensor([incomplete]), list(earlier))
    assert len(pivots.paths) == again.sum()
    return pivots


def test_each_crossings_likeliest_hit_becomes_a_pivot():
    pivots = reseeded(BETTER)
    assert pivots.paths.tolist() == paths_of([0, 5, 7]).tolist()
    strength = 0.8 * (0.9 + 0.6 + 0.8 + 0.7 + 0.9)
    assert pivots.strength.tolist() == pytest.approx([strength])
    assert pivots.claim.tolist() == pytest.approx(
        [strength * (hit in (0, 1, 5, 6, 7)) for hit in range(HITS)]
    )
    assert pivots.hit_logit.sigmoid()[[0, 2, 3]].tolist() == pytest.approx([0.8 * 0.9, 0.8 * 0.2, 0.01])


@pytest.mark.parametrize(
    "case",
    [
        {"tokens": SAME},
        {"tokens": BETTER[:-1]},
        {"tokens": BETTER, "real": 0.04},
        {"tokens": BETTER, "incomplete": False},
    ],
    ids=["unchanged", "two pivots", "hopeless", "whole"],
)
def test_a_candidate_with_nothing_to_gain_is_not_tried_again(case):
    assert len(reseeded(**case).paths) == 0


@pytest.mark.parametrize(("taken", "real", "tried"), [([0], 1.0, 1), ([0, 5], 1.0, 0), ([0, 5], 0.3, 1)])
def test_it_must_keep_two_pivots_from_stronger_candidates(taken, real, tried):
    competitor, _ = candidates(([(i, hit, 1.0) for i, hit in enumerate([*taken, 3, 4, 8, 9])], real))
    assert len(reseeded(BETTER, earlier=[competitor]).paths) == tried
