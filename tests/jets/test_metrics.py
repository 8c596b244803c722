import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gyrotrack import GyrotrackError
from gyrotrack.jets import score_jets
from gyrotrack.jets.scan.comparison import SeedResults, compare_with_reference, gap_and_margin, live_seeds


def binary(signal_scores):
    return np.stack([1 - np.asarray(signal_scores), signal_scores], 1)


@given(st.integers(0, 1000))
def test_auc_is_the_mann_whitney_statistic_even_with_ties(seed):
    rng, labels = np.random.default_rng(seed), np.arange(60) % 3 == 0
    score = (rng.integers(0, 7, 60) + 2 * labels) / 8
    expected = stats.mannwhitneyu(score[labels], score[~labels]).statistic / (20 * 40)
    assert score_jets(binary(score), labels.astype(int), ["QCD", "H4q"])["auc"] == pytest.approx(expected)


def test_figures_of_a_worked_example():
    scores = binary([0.9, 0.7, 0.6, 0.2, 0.8, 0.4, 0.3, 0.3, 0.1, np.nan, 0.5])
    figures = score_jets(scores, [1, 1, 1, 1, 0, 0, 0, 0, 0, 0, -1], ["QCD", "H4q"], (0.25, 0.5, 1))
    assert [figures[f"rejection_{percent}"] for percent in (25, 50, 100)] == [None, 5, 1.25]
    assert (figures["accuracy"], figures["balanced_accuracy"]) == pytest.approx((7 / 9, (3 / 4 + 4 / 5) / 2))
    assert (figures["jets"], figures["jets_without_scores"], figures["jets_of_other_classes"]) == (9, 1, 1)


def test_the_balanced_accuracys_error_is_that_of_the_small_class():
    labels = np.r_[np.zeros(10_000, int), np.ones(100, int)]
    figures = score_jets(binary(np.r_[np.zeros(10_020), np.ones(80)]), labels, ["QCD", "H4q"])
    assert figures["balanced_accuracy"] == pytest.approx(0.9)
    assert figures["balanced_accuracy_error"] == pytest.approx((0.8 * 0.2 / 100) ** 0.5 / 2)


@given(st.integers(0, 1000))
def test_whole_weights_count_like_repeated_jets_and_negative_ones_take_jets_away(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(60) % 3
    scores = rng.dirichlet(np.ones(3), 60)
    counts = rng.integers(1, 4, 60)
    classes = ["QCD", "H4q", "Tbqq"]
    repeated = score_jets(scores.repeat(counts, 0), labels.repeat(counts), classes, [0.7])
    weights = np.r_[counts + 2, np.full(60, -2)]
    weighted = score_jets(np.r_[scores, scores], np.r_[labels, labels], classes, [0.7], weights=weights)
    names = [name for name in repeated if "error" not in name and "jets" not in name]
    assert [weighted[name] for name in names] == pytest.approx([repeated[name] for name in names])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_errors_are_the_standard_deviations_over_independent_samples(is_weighted):
    rng = np.random.default_rng(0)
    labels = np.r_[np.zeros(3000, int), np.ones(600, int)]
    found = []
    for _ in range(200):
        weights = rng.normal(1, 1, len(labels)) if is_weighted else None
        scores = binary(stats.logistic.cdf(rng.normal(1.5 * labels - 0.75)))
        found.append(score_jets(scores, labels, ["QCD", "H4q"], weights=weights))
    for name in ("accuracy", "balanced_accuracy", "rejection_50"):
        deviation = np.std([figures[name] for figures in found])
        assert np.mean([figures[f"{name}_error"] for figures in found]) == pytest.approx(deviation, rel=0.15)


def test_weights_that_cancel_and_logits_are_refused():
    with pytest.raises(GyrotrackError, match="weights of the H4q jets sum to 0"):
        score_jets(binary([0.1, 0.2, 0.3]), [0, 1, 1], ["QCD", "H4q"], weights=[1, 2, -2])
    with pytest.raises(GyrotrackError, match="not logits"):
        score_jets([[-1.0, -2.0], [-3.0, -1.0]], [0, 1], ["QCD", "H4q"])


def test_the_named_background_is_the_one_that_is_rejected():
    scores = binary([0.9, 0.7, 0.6, 0.2, 0.8, 0.4, 0.3, 0.3, 0.1])
    labels = np.array([1, 1, 1, 1, 0, 0, 0, 0, 0])
    figures = score_jets(scores, labels, ["QCD", "H4q"], background="H4q")
    assert figures["rejection_50"] == 4  # three of five QCD jets lie at or below 0.3, and one of four H4q
    with pytest.raises(GyrotrackError, match="none of the classes"):
        score_jets(scores, labels, ["QCD", "H4q"], background="top")


def test_training_jets_are_left_out_and_counted():
    scores = binary([0.9, 0.1, 0.2, 0.8])
    figures = score_jets(scores, [1, 0, 1, 0], ["QCD", "H4q"], trained_on=[True, True, False, False])
    assert (figures["auc"], figures["jets"], figures["jets_seen_in_training"]) == (0, 2, 2)


def test_each_of_several_signals_is_held_against_qcd():
    scores = np.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.85, 0.05]])
    figures = score_jets(scores, [0, 1, 2], ["Hbb", "QCD", "Tbl"])
    assert (figures["auc_Hbb"], figures["auc_Tbl"], figures["auc"]) == pytest.approx((1, 0, 2 / 3))


def test_one_class_cannot_be_scored():
    with pytest.raises(GyrotrackError, match="found only H4q"):
        score_jets(binary([0.1, 0.2]), [1, 1], ["QCD", "H4q"])


def results(rng, mean, seeds=10):
    accuracies = rng.normal(mean, 0.005, seeds)
    return SeedResults(accuracies + rng.normal(0, 0.001, seeds), accuracies, np.zeros(1000))


def test_equal_geometries_are_nearly_always_a_tie():
    rng = np.random.default_rng(0)
    verdicts = [
        {each.verdict for each in compare_with_reference([results(rng, 0.9) for _ in range(7)])}
        for _ in range(200)
    ]
    assert np.mean([found == {"tie"} for found in verdicts]) >= 0.93


def test_clear_gaps_are_called_but_never_from_one_seed():
    def verdicts(*means, seeds=10):
        rng = np.random.default_rng(1)
        return [
            each.verdict for each in compare_with_reference([results(rng, mean, seeds) for mean in means])
        ]

    assert verdicts(0.85, 0.9, 0.87) == ["behind", "best", "behind"]
    assert verdicts(0.85, 0.9, 0.9) == ["behind", "tie", "tie"]
    assert verdicts(0.85, 0.9, seeds=1) == ["tie", "tie"]


def test_dead_seeds_are_told_from_live_ones_whatever_the_best_reaches():
    assert live_seeds(np.array([0.90, 0.5, 0.88, 0.53])).tolist() == [True, False, True, False]
    assert live_seeds(np.array([0.54, 0.535, 0.5])).tolist() == [True, True, False]
    assert live_seeds(np.array([0.49, 0.47])).tolist() == [True, False]


def test_the_margin_is_welchs_and_grows_when_few_jets_decide():
    rng = np.random.default_rng(2)
    first, second = results(rng, 0.9), results(rng, 0.89, seeds=6)
    gap, margin = gap_and_margin(first, second)
    assert (gap - margin, gap + margin) == pytest.approx(
        stats.ttest_ind(first.test, second.test, equal_var=False).confidence_interval()
    )
    disputed = SeedResults(first.validation, first.test, 1.0 * (np.arange(1000) < 100))
    assert gap_and_margin(disputed, second)[1] > 2 * margin


def test_named_scores_are_taken_by_name_and_nothing_is_read_through_a_mask():
    classes, labels = ["QCD", "Tbqq"], np.array([0, 0, 1, 1])
    scores = binary([0.1, 0.2, 0.8, 0.9])
    table = pd.DataFrame({"entry": range(4), "score_Tbqq": scores[:, 1], "score_QCD": scores[:, 0]})
    assert score_jets(table, labels, classes) == score_jets(scores, labels, classes)
    with pytest.raises(GyrotrackError, match="no column for QCD"):
        score_jets(table[["entry", "score_Tbqq"]], labels, classes)
    first = np.arange(4) == 0
    assert (
        score_jets(scores, np.ma.array(labels, np.uint8, mask=first), classes)["jets_of_other_classes"] == 1
    )
    assert (
        score_jets(np.ma.array(scores, mask=np.c_[first, first]), labels, classes)["jets_without_scores"] == 1
    )
    with pytest.raises(GyrotrackError, match="weights are masked"):
        score_jets(scores, labels, classes, weights=np.ma.array(np.ones(4), mask=first))
