import shutil

import numpy as np
import pytest
import torch
from toy_detector import RADII_MM, toy_event

from gyrotrack import GyrotrackError, Tracker, adapt_tracker, train_tracker
from gyrotrack.core.events import Hits
from gyrotrack.hypertrack.score import tally
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.io.hits import read_hits
from gyrotrack.io.table.reading import write_table
from gyrotrack.tracking.adaptation import adapt
from gyrotrack.tracking.adaptation.check import Check
from gyrotrack.tracking.adaptation.labelling import model_labelled
from gyrotrack.tracking.adaptation.self_training import _joined, loosened
from gyrotrack.tracking.demo import EVENT

PRESET = """
[training]
samples = 40000
filters = {steps = 150, batch = 256}
gnn = {steps = 80, batch = 1000}
transformer = {steps = 200, batch = 32}
detector = {steps = 130, batch = 64, learning_rate = 0.2}
[[rounds]]
cells = 40
trials = 1
transformer = {width = 16, hidden = 16, blocks = 1}
"""
SHIFTS_MM = np.random.default_rng(0).normal(0, 0.2, (len(RADII_MM), 3))


def shifted(seed):
    xyz, particle = toy_event(seed)
    return xyz + SHIFTS_MM[np.abs(np.hypot(*xyz.T[:2])[:, None] - RADII_MM).argmin(1)], particle


def write(folder, make, seeds, labelled):
    for seed in seeds:
        xyz, particle = make(seed)
        labels = {"particle_id": particle} if labelled else {}
        write_table(folder / f"event{seed}.csv", dict(zip("xyz", xyz.T, strict=True)) | labels)
    return folder


def score(tracker, make):
    events = [make(seed) for seed in range(1000, 1004)]
    return np.mean(
        [tally(particle, 1.0 * (particle > 0), tracker.find(xyz)).score for xyz, particle in events]
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("toy"), toy_event, range(20), labelled=True)
    (folder / "tiny.toml").write_text(PRESET)
    train_tracker([folder], folder / "model", folder / "tiny.toml", device="cpu", threads=1)
    return folder / "model"


def test_shifted_layers_are_recovered_without_labels(model, tmp_path, command):
    events = write(tmp_path / "events", shifted, range(100, 108), labelled=False)
    done = command("tracks", "adapt", events, "-o", tmp_path / "new", "--model", model, "--threads", 1)
    old, new = Tracker.load(model), Tracker.load(tmp_path / "new")
    lost = score(old, toy_event) - score(old, shifted)
    assert "after alignment" in done.err and lost > 0.05
    assert score(new, shifted) - score(old, shifted) > 0.75 * lost
    # Shifts that grow smoothly with r turn helices into other helices, so no track can tell them.
    miss = (new.detector.shifts.numpy() - SHIFTS_MM)[:, :2]
    smooth = np.vander(RADII_MM, 3) @ np.polyfit(RADII_MM, miss, 2)
    assert np.abs(miss - smooth).max() < 0.05


def test_a_model_that_the_check_cannot_improve_is_kept_whatever_the_labels_say(model, tmp_path):
    def mislabelled(seed):
        return toy_event(seed)[0], toy_event(seed + 1)[1]

    write(tmp_path, mislabelled, range(100, 108), labelled=True)
    new = adapt_tracker([tmp_path], tmp_path / "new", model, threads=1)
    record = new.card.training["adaptations"][-1]
    assert record["check"][1] >= record["check"][0]
    assert score(new, toy_event) > score(Tracker.load(model), toy_event) - 0.002
    if not record["kept"]:
        assert (tmp_path / "new/weights.safetensors").read_bytes() == (
            model / "weights.safetensors"
        ).read_bytes()


@pytest.mark.parametrize("field", [None, 2.6])
def test_tracks_that_bend_otherwise_are_not_fitted_until_the_field_is_given(tmp_path, monkeypatch, field):
    monkeypatch.setattr(adapt, "ALIGNMENTS", 0)
    monkeypatch.setattr(adapt, "TRAININGS", 0)
    old, (event,) = Tracker.load("fast", "cpu"), read_hits(EVENT)
    old.fitter.usual_curvature /= 1.3
    old.save(tmp_path / "old")
    files = [shutil.copy(EVENT, tmp_path / f"{name}.parquet") for name in "ab"]
    adapt_tracker(files, tmp_path / "new", tmp_path / "old", field_tesla=field, device="cpu")
    new, labels = Tracker.load(tmp_path / "new", "cpu"), old.find(event.xyz)
    np.testing.assert_array_equal(new.find(event.xyz), labels)
    if field:
        ratio = new.fit(event.xyz, labels)["pt"] / old.fit(event.xyz, labels)["pt"]
        assert np.median(ratio) == pytest.approx(1.3, rel=0.01)
    else:
        with pytest.raises(GyrotrackError, match="--field"):
            new.fit(event.xyz, labels)


def test_one_event_is_refused(tmp_path):
    with pytest.raises(GyrotrackError, match="needs 2 events"):
        adapt_tracker([shutil.copy(EVENT, tmp_path)], tmp_path / "new", "fast")


class Fixed:
    """A tracker that gives the real hits these labels, and every decoy one label."""

    def __init__(self, labels, decoys=-1):
        self.labels, self.decoys = labels, decoys

    def find(self, xyz, extra):
        return np.r_[self.labels, np.full(len(xyz) - len(self.labels), self.decoys)]


def test_the_check_ranks_the_truth_above_each_kind_of_mistake():
    xyz, particle = toy_event(0)
    truth, outer = particle - 1, np.hypot(*xyz.T[:2]) > 50
    check = Check(Fixed(truth), [Hits("toy", 0, np.arange(len(xyz)), xyz)], np.random.default_rng(0))
    assert check(Fixed(truth)) == pytest.approx(120 * (6 - 2.5) / len(xyz))
    split, greedy = np.where(outer & (truth >= 0), truth + 120, truth), truth.clip(min=0)
    for mistaken in (Fixed(split), Fixed(np.where(outer, truth, -1)), Fixed(greedy, decoys=0)):
        assert check(mistaken) < check(Fixed(truth))


def test_model_labelled_tracks_are_still_tracks_and_the_rest_holds_none():
    tracker, (event,) = Tracker.load("fast", "cpu"), read_hits(EVENT)
    *_, (hits, truth) = model_labelled(tracker, [event], seed=0)
    assert tally(truth.particle_id, truth.weight, tracker.find(hits.xyz)).score > 0.97
    left = hits.xyz[truth.particle_id == 0]
    assert np.mean(Tracker.load("accurate", "cpu").find(left) >= 0) < 0.02


def test_a_loosened_model_finds_more_is_stored_whole_and_leaves_its_source_alone(tmp_path):
    old, (event,) = Tracker.load("fast", "cpu"), read_hits(EVENT)
    before, new = old.find(event.xyz), loosened(old)
    new.save(tmp_path / "new")
    np.testing.assert_array_equal(Tracker.load(tmp_path / "new", "cpu").find(event.xyz), new.find(event.xyz))
    np.testing.assert_array_equal(old.find(event.xyz), before)
    assert np.sum(new.find(event.xyz) >= 0) > np.sum(before >= 0)


def test_joined_links_take_the_wider_window_and_the_old_odds():
    def links(starts, target, window, odds):
        return Links(
            *(torch.tensor(a, dtype=torch.int32) for a in (starts, target)), *torch.tensor([window, odds])
        )

    joined = _joined(
        links([0, 1, 2], [1, 0], [0.5, 0.5], [1, 2]), links([0, 2, 2], [0, 1], [0.25, 1], [3, 4])
    )
    assert [field.tolist() for field in joined] == [[0, 2, 3], [0, 1, 0], [0.25, 1, 0.5], [3, 1, 2]]
