import dataclasses

import numpy as np
import pytest
import safetensors.torch
import torch

import gyrotrack
from gyrotrack import GyrotrackError
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.hits import read_labelled
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.finding import gates

((HITS, TRUTH),) = read_labelled(EVENT)
XYZ = HITS.xyz


@pytest.fixture(scope="module", params=["fast", "accurate"])
def tracker(request):
    return gyrotrack.Tracker.load(request.param, "cpu")


def score(labels, rows=slice(None)):
    return tally(TRUTH.particle_id[rows], TRUTH.weight[rows], labels).score


def turned(angle):
    c, s = np.cos(angle), np.sin(angle)
    return XYZ @ np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]])


def test_tracks_are_numbered_from_zero_and_probabilities_mean_what_they_say(tracker):
    labels, probability = tracker.find_with_probability(XYZ)
    assert score(labels) > 0.96
    assert np.unique(labels).tolist() == list(range(-1, labels.max() + 1))
    assert np.array_equal(probability > 0, labels >= 0)
    right = [
        np.unique(TRUTH.particle_id[labels == t], return_counts=True)[1].max()
        for t in range(labels.max() + 1)
    ]
    assert probability.sum() == pytest.approx(sum(right), rel=0.02)


def test_neither_row_order_nor_threads_change_a_single_label(tracker):
    expected = tracker.find(XYZ)
    for threads, order in enumerate(
        (np.argsort(TRUTH.particle_id), np.random.default_rng(0).permutation(len(XYZ))), 1
    ):
        other = dataclasses.replace(tracker, threads=threads**2)
        assert np.array_equal(other.find(XYZ[order]), expected[order])


@pytest.mark.parametrize("xyz", [turned(1), turned(np.pi), XYZ * [1, -1, 1], XYZ * [1, 1, -1]])
def test_rotating_or_mirroring_leaves_the_score(tracker, xyz):
    assert score(tracker.find(xyz)) == pytest.approx(score(tracker.find(XYZ)), abs=0.002)


def test_a_lone_track_across_the_seam_is_found_whole(tracker):
    own = TRUTH.particle_id == TRUTH.particle_id[TRUTH.weight.argmax()]
    xyz = turned(np.pi - np.median(np.arctan2(XYZ[own, 1], XYZ[own, 0])))[own]
    assert xyz[:, 1].min() < 0 < xyz[:, 1].max()
    assert set(tracker.find(xyz)) == {0}


@pytest.mark.parametrize(
    "xyz", [[], XYZ[:0], XYZ[:1], XYZ[:2], XYZ[::3000], np.tile(XYZ[0], (10**6, 1))], ids=len
)
def test_events_that_hold_no_track_give_none(tracker, xyz):
    labels = tracker.find(xyz)
    assert labels.shape == (len(xyz),)
    assert np.all(labels == -1)


def test_hits_far_from_the_detector_join_no_track_and_harm_none(tracker):
    strays = [[0, 0, 0], [1e300, 0, -1e300], [0, 0, 5000]]
    labels = tracker.find(np.vstack([XYZ, strays]))
    assert labels[-2:].tolist() == [-1, -1]
    assert score(labels[:-3]) > 0.96


@pytest.mark.parametrize("scale", [1e-3, 0.1, 10, [1.2, 1.2, 1.2]])
def test_another_unit_or_detector_is_refused(tracker, scale):
    with pytest.raises(GyrotrackError, match="over 10 mm from anything that the model has seen"):
        tracker.find(XYZ * scale)


def test_a_shift_that_costs_no_tracks_is_not(tracker):
    assert score(tracker.find(XYZ + np.array([0.3, -0.2, 3]))) > 0.95


@pytest.mark.parametrize(
    ("xyz", "cause"),
    [
        (XYZ.T, "shape"),
        ([[0, np.nan, 0]], "not finite"),
        ([["a", "b", "c"]], "numbers"),
        (np.zeros((2_000_001, 3)), "limit"),
    ],
)
def test_bad_arrays_are_refused(tracker, xyz, cause):
    with pytest.raises(GyrotrackError, match=cause):
        tracker.find(xyz)


def test_too_many_candidates_are_refused_before_they_are_made(tracker, monkeypatch):
    monkeypatch.setattr(gates, "MAX_TRIPLETS", 100)
    with pytest.raises(GyrotrackError, match="too dense"):
        tracker.find(XYZ)


def test_a_saved_model_is_the_same_model_and_a_damaged_one_is_refused(tracker, tmp_path):
    tracker.save(tmp_path / "model")
    assert np.array_equal(gyrotrack.Tracker.load(tmp_path / "model", "cpu").find(XYZ), tracker.find(XYZ))
    file = tmp_path / "model" / "weights.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    tensors["voxels.0.target"][0] = 30000
    file.write_bytes(safetensors.torch.save(tensors))
    with pytest.raises(GyrotrackError, match="damaged"):
        gyrotrack.Tracker.load(tmp_path / "model")


def test_a_reversed_magnet_flips_the_charges_and_a_stronger_one_scales_the_momenta(tracker):
    labels = tracker.find(XYZ)
    reverse = -tracker.field_tesla
    np.testing.assert_array_equal(tracker.find(XYZ, field_tesla=reverse), labels)
    usual = tracker.fit(XYZ, labels)
    reversed_ = tracker.fit(XYZ, labels, field_tesla=reverse)
    np.testing.assert_array_equal(reversed_["charge"], -usual["charge"])
    np.testing.assert_allclose(reversed_["pt"], usual["pt"])
    stronger = tracker.fit(XYZ, labels, field_tesla=1.2 * tracker.field_tesla)
    assert np.nanmedian(stronger["pt"] / usual["pt"]) == pytest.approx(1.2, rel=0.005)
    with pytest.raises(GyrotrackError, match="in tesla"):
        tracker.find(XYZ, field_tesla=20_000)


def test_torchs_modes_and_threads_change_nothing_and_are_left_as_found(tracker):
    expected = tracker.find(XYZ)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            found = gyrotrack.Tracker.load(tracker.origin, "cpu", threads=2).find(XYZ)
            assert torch.is_inference_mode_enabled() and torch.is_autocast_enabled("cpu")
        assert (torch.get_num_threads(), torch.get_default_dtype()) == (3, torch.float64)
    finally:
        torch.set_num_threads(before)
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, expected)
