"""The folders that release 0.1.0 shipped or trained still give that release's answers.

Another CPU rounds differently, which can push the odd candidate across a cut. So a few points may differ freely,
and all others must agree closely.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from release import questions

import gyrotrack

MAX_MOVED = 0.002  # the share of points that may have another label
MAX_RESCORED = 0.01  # the share whose probability may differ by more than:
PROBABILITY_TOLERANCE = 1e-3
TAGGER_TOLERANCE = 1e-4
DEEP_TAGGER_TOLERANCE = 1e-3  # for `jetclass*`, where the release's own answers differ by 5e-4 between CPUs
PARAMETERS = ("d0", "z0", "phi", "qop")


def stored(name):
    return dict(np.load(questions.STORED / "answers" / f"{name}.npz"))


def moved(labels, expected):
    """The share of points that are not with their expected group, however the groups are numbered."""
    shared = np.zeros((labels.max() + 2, expected.max() + 2), int)  # noise, -1, is counted last
    np.add.at(shared, (labels, expected), 1)
    kept = min(shared[:-1, :-1].max(axis, initial=0).sum() for axis in (0, 1))
    return 1 - (kept + shared[-1, -1]) / len(labels)


def assert_same_groups(found, expected):
    assert moved(found["labels"], expected["labels"]) <= MAX_MOVED
    rescored = ~(np.abs(found["probability"] - expected["probability"]) <= PROBABILITY_TOLERANCE)
    assert rescored.mean() <= MAX_RESCORED


def test_the_comparison_tells_two_good_trackers_apart_but_not_two_numberings():
    accurate = stored("find-accurate")["labels"]
    assert moved(stored("find-thorough")["labels"], accurate) > 2 * MAX_MOVED
    assert moved(np.where(accurate < 0, -1, accurate.max() - accurate), accurate) == 0


@pytest.mark.parametrize("name", questions.TRACKERS)
def test_a_tracker_finds_the_same_tracks(name):
    assert_same_groups(questions.find_tracks(name), stored(f"find-{name}"))


@pytest.mark.parametrize("name", ["fast", "accurate", "thorough"])
def test_a_shipped_tracker_finds_nearly_the_tracks_of_the_one_that_it_replaces(name):
    labels = gyrotrack.Tracker.load(name, "cpu").find(*questions.hits_for(name))
    assert moved(labels, stored(f"find-{name}")["labels"]) < 0.03


@pytest.mark.parametrize("name", questions.TRACKERS)
def test_a_tracker_fits_the_same_parameters_and_errors(name):
    expected = stored(f"fit-{name}")
    fits = questions.fit_tracks(name, stored(f"find-{name}")["labels"])
    fits = {column: fits[column][expected["track_id"]] for column in expected}
    for column, values in expected.items():
        if column.startswith("cov_"):
            first, second = column.split("_")[1:]
            scale = np.sqrt(expected[f"cov_{first}_{first}"] * expected[f"cov_{second}_{second}"])
            assert_allclose(fits[column] / scale, values / scale, atol=2e-3, err_msg=column)
        elif column in PARAMETERS:
            error = np.sqrt(expected[f"cov_{column}_{column}"])
            assert_allclose(fits[column] / error, values / error, atol=1e-2, err_msg=column)
        elif column == "chi2":
            assert_allclose(fits[column], values, rtol=2e-3, atol=1e-2)
        elif column == "probability":
            assert_allclose(fits[column], values, atol=PROBABILITY_TOLERANCE)
        elif column in ("pt", "eta"):
            assert_allclose(fits[column], values, rtol=2e-4, atol=1e-5, err_msg=column)
        else:
            assert_array_equal(fits[column], values, err_msg=column)


@pytest.mark.parametrize("name", ["fast", "accurate", "thorough"])
def test_the_same_vertices_are_found(name):
    """The release gave every prompt track a vertex, and took the beam to be on the axis. Neither holds now."""
    expected = stored(f"vertices-{name}")
    found = questions.find_vertices(questions.fit_tracks(name, stored(f"find-{name}")["labels"]))
    distance_mm = np.abs(found["position"][:, None, 2] - expected["position"][:, 2])
    assert len(found["position"]) == len(expected["position"])
    assert (distance_mm.min(0) < 0.5 * np.sqrt(expected["covariance"][:, 2, 2])).all()
    assert distance_mm[0].argmin() == 0  # the hardest collision comes first
    assigned = found["vertex"] >= 0
    assert assigned.sum() > 0.8 * (expected["vertex"] >= 0).sum()
    same = distance_mm.argmin(1)[found["vertex"][assigned]] == expected["vertex"][assigned]
    assert same.mean() > 0.95


@pytest.mark.parametrize("name", questions.TAGGERS)
def test_a_tagger_gives_the_same_scores_and_embedding(name):
    found = questions.tag_jets(name)
    expected = stored(f"tag-{name}")
    assert_array_equal(found["classes"], expected["classes"])
    assert_array_equal(found["part_index"], expected["part_index"])
    tolerance = DEEP_TAGGER_TOLERANCE if name.startswith("jetclass") else TAGGER_TOLERANCE
    for column in ("scores", "jet_x0", "part_x0"):
        assert_allclose(found[column], expected[column], rtol=1e-4, atol=tolerance, err_msg=column)


@pytest.mark.parametrize("name", questions.CLUSTERERS)
def test_a_clusterer_finds_the_same_clusters(name):
    assert_same_groups(questions.find_clusters(name), stored(f"cluster-{name}"))


@pytest.mark.parametrize(
    ("kind", "name", "ask"),
    [
        ("Tracker", "own-tracker", questions.find_tracks),
        ("Tagger", "own-mlp", questions.tag_jets),
        ("Tagger", "own-transformer", questions.tag_jets),
        ("Clusterer", "own-clusterer", questions.find_clusters),
    ],
)
def test_a_folder_of_the_release_answers_the_same_once_saved_anew(kind, name, ask, tmp_path, monkeypatch):
    before = ask(name)
    getattr(gyrotrack, kind).load(questions.model(name)).save(tmp_path / "copy")
    monkeypatch.setattr(questions, "model", lambda name: tmp_path / "copy")
    np.testing.assert_equal(ask(name), before)
