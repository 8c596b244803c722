from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_clouds import same_partition

from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.search.joining import join_pieces
from gyrotrack.clustering.search.micrographs import micrographs
from gyrotrack.clustering.search.thresholds import OTSU_RANGE, OTSU_STEPS, otsu_thresholds
from gyrotrack.clustering.search.trials import SearchSettings, search
from gyrotrack.clustering.search.walks import CutGraph, walk
from gyrotrack.clustering.training.losses import contrastive, focal, majority
from gyrotrack.kernels.segments import owners, starts_of

STAR = CutGraph.of(
    6, torch.tensor([[0, 0, 0, 2, 4], [1, 2, 3, 4, 5]]), torch.tensor([0.1, 0.6, 0.3, 0.2, 0.4])
)


def walked(walks, seed=0, pivots=3):
    rng = np.random.default_rng(seed)
    return walk(STAR, torch.tensor([0]), torch.zeros(6, dtype=torch.bool), pivots, walks, rng)


def test_a_greedy_walk_takes_the_likeliest_edges_and_its_micrograph_their_neighbours():
    assert walked(0).tolist() == [[0, 2, 4]]
    assert walked(0, pivots=5).tolist() == [[0, 2, 4, 5, 5]]
    sets = micrographs(STAR, walked(0), 5)
    assert sorted(sets.point.tolist()) == [0, 2, 3, 4, 5]
    assert sets.point[sets.pivots].tolist() == [[0, 2, 4]]
    assert sets.probability[sets.point == 2][0].tolist() == pytest.approx([0.6, 1, 0.2])


def test_a_monte_carlo_step_goes_by_the_chances_and_the_best_of_many_is_kept():
    steps = Counter(int(walked(1, seed)[0, 1]) for seed in range(1500))
    assert [steps[point] / 1500 for point in (1, 2, 3)] == pytest.approx([0.1, 0.6, 0.3], abs=0.04)
    assert walked(30).tolist() == [[0, 2, 4]]


def oracle(label):
    def scorer(sets):
        seed = label[sets.point[sets.pivots[:, 0]]]
        return 20.0 * (label[sets.point] == seed[owners(sets.starts)]) - 10, 20.0 * (seed >= 0) - 10

    return scorer


@given(
    st.integers(0, 1000), st.sampled_from([{}, {"walks": 3}, {"threshold": "otsu"}, {"reach": "component"}])
)
def test_trials_untangle_clusters_that_false_edges_join(seed, options):
    torch.manual_seed(seed)
    label, edges = (
        torch.arange(20).div(4, rounding_mode="floor")[torch.randperm(20)],
        torch.triu_indices(20, 20, 1),
    )
    logits = torch.where(true_edges(edges, label) | (torch.rand(190) < 0.1), 1 + torch.rand(190), -9)
    settings = SearchSettings(max_members=20, max_failures=9, **options)
    assert same_partition(search(20, edges, logits, oracle(label), settings)[0].numpy(), label.numpy())


def test_a_cut_that_leaves_no_edges_gives_no_clusters_and_failed_pivots_are_dropped():
    edges, settings, calls = torch.triu_indices(3, 3, 1), SearchSettings(max_members=9), []

    def refuse(sets):
        calls.append(sets)
        return torch.full((len(sets.point),), -9.0), torch.zeros(len(sets.pivots))

    for logit, trials in ((-9.0, 0), (9.0, settings.max_failures)):
        assert search(3, edges, torch.full((3,), logit), refuse, settings)[0].tolist() == [-1] * 3
        assert len(calls) == trials


@given(st.lists(st.integers(1, 15), min_size=1, max_size=4), st.integers(0, 1000))
def test_otsus_threshold_leaves_the_least_variance_within_classes(sizes, seed):
    chance = torch.rand(sum(sizes), generator=torch.Generator().manual_seed(seed))

    def within(x, cut):
        return sum(float((part - part.mean()).square().sum()) for part in (x[x > cut], x[x <= cut]))

    for x, cut in zip(
        chance.split(sizes), otsu_thresholds(chance, starts_of(torch.tensor(sizes))), strict=True
    ):
        assert within(x, cut) <= min(within(x, t) for t in torch.linspace(*OTSU_RANGE, OTSU_STEPS)) + 1e-6


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_is_its_definition_and_finite_when_saturated(gamma):
    logits, true = (
        torch.tensor([-1e4, -1, 0.5, 1e4], requires_grad=True),
        torch.tensor([True, False, True, True]),
    )
    loss, right = focal(logits, true, gamma), torch.tensor([1, 0.5]).sigmoid()
    torch.testing.assert_close(loss[1:3], -((1 - right) ** gamma) * right.log())
    assert torch.autograd.grad(loss.sum(), logits)[0].isfinite().all()


def test_contrastive_loss_and_auc_are_their_loops():
    torch.manual_seed(0)
    label, edges = torch.tensor([0, 1, 0, -1, 1, 0, -1, 2]), torch.triu_indices(8, 8, 1)
    logits, weight, true = torch.randn(28), torch.rand(8), true_edges(edges, label)
    bid, losses, worths = (logits.sigmoid() / 0.3).exp(), [], []
    for cluster in (0, 1):
        ends = (label[edges] == cluster).sum(0)
        losses.append(-(bid[ends == 2] / (bid[ends == 2] + bid[ends == 1].sum())).log().mean())
        worths.append(weight[label == cluster].sum())
    assert contrastive(logits, edges, true, label, weight, 0.3) == pytest.approx(
        np.average(losses, weights=worths)
    )
    ordered = (logits[true][:, None] > logits[~true]).float().mean()
    assert auc(logit_histograms(logits, true)) == pytest.approx(float(ordered), abs=0.02)


def test_pivots_vote_and_the_seed_breaks_a_tie():
    assert majority(torch.tensor([[4, 7, 7], [5, 1, 2], [3, -1, -1]])).tolist() == [7, 5, -1]


def test_pieces_join_by_the_sum_of_their_edges_so_one_false_edge_bridges_nothing():
    labels = np.array([0, 0, 1, 1, 2, 2, -1, -1])
    edges = np.array([[1, 0, 3, 2, 3, 5, 0], [2, 2, 4, 4, 5, 6, 7]])
    logits = np.float32([3, -1, 4, -3, -3, 2, -2])
    joined, probability = join_pieces(labels, np.float32(labels >= 0), edges, logits, 1, 0.5, 2)
    assert same_partition(joined, np.array([0, 0, 0, 0, 1, 1, 1, -1]))
    assert probability[5:] == pytest.approx([1, 1 / (1 + np.exp(-2)), 0])
    assert same_partition(join_pieces(labels, probability, edges, logits, 3, 0.5, 2)[0], labels)


@given(st.integers(0, 1000))
def test_after_joining_no_two_clusters_have_evidence_for_joining(seed):
    edges = np.array(np.triu_indices(12, 1))
    logits = np.random.default_rng(seed).uniform(-5, 3, edges.shape[1]).astype(np.float32)
    labels, _ = join_pieces(np.full(12, -1), np.zeros(12, np.float32), edges, logits, 1, 0.5, 1)
    between = np.zeros((12, 12))
    np.add.at(between, tuple(np.sort(labels[edges], axis=0)), logits)
    assert np.triu(between, 1).max() <= 0 < np.diag(between).max()
    assert np.diag(between).min() >= 0
