import numpy as np
import pytest

from gyrotrack.hypertrack.score import summarise, tally

BIG = 2**62  # ids this large are merged by any trip through a float


def muddled(case):
    """Particles, weights and tracks of 600 hits, by arithmetic that no library's version can change."""
    i = np.arange(600)
    particle = np.where(i % 7 == 0, 0, BIG + i // (4 + case))
    wrong = (i * i * 37 + i * case) % 101 < 8 * case
    track = np.where(wrong, i * 13 % 29 * (i % 2), (i + case % 2) // (4 + case))
    return particle, (particle > 0) * (1 + i % 5) / 1000, track


# From score_event in LAL/trackml-library.
OFFICIAL = [
    1.0,
    0.5058290155440416,
    0.7603626943005183,
    0.344559585492228,
    0.5667098445595856,
    0.1981865284974093,
]


@pytest.mark.parametrize("case", range(len(OFFICIAL)))
def test_the_score_is_the_official_librarys(case):
    assert tally(*muddled(case), unassigned=0).score == pytest.approx(OFFICIAL[case], abs=1e-12)


def test_half_is_not_a_majority():
    weight = np.ones(4)
    assert tally(np.array([1, 1, 1, 1]), weight, np.array([5, 5, 6, 6])).score == 0
    assert tally(np.array([1, 1, 2, 2]), weight, np.array([5, 5, 5, 5])).score == 0
    assert tally(np.array([1, 1, 1, 2]), weight, np.array([5, 5, 5, 5])).score == 0.75


def test_rates_count_neither_noise_as_a_particle_nor_the_unassigned_as_a_track():
    particle = np.array([1, 1, 1, 1, 1, 2, 2, 2, 0, 0, 0, 3, 4])
    track = np.array([7, 7, 7, 8, 8, -1, -1, -1, 9, 9, 9, 10, 10])
    figures = summarise([tally(particle, 1.0 * np.isin(particle, [1, 2]), track)])
    assert figures["tracks"] == 4
    assert figures["efficiency"] == 1 / 2
    assert figures["fake_rate"] == 2 / 4
    assert figures["duplicate_rate"] == 1 / 4


def test_events_count_alike_and_an_empty_one_not_at_all():
    found = tally(np.ones(4, int), np.ones(4), np.zeros(4, int))
    lost = tally(np.ones(8, int), np.ones(8), np.arange(8))
    empty = tally(np.empty(0, int), np.empty(0), np.empty(0, int))
    assert summarise([found, lost, empty])["score"] == 0.5
