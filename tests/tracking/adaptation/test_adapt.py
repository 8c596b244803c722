import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from toy_detector import RADII_MM, toy_event, toy_particles

from gyrotrack import GyrotrackError, Tracker, adapt_tracker, train_tracker
from gyrotrack.core.events import Hits
from gyrotrack.core.progress import SILENT
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.io.hits import read_hits, read_labelled
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.adaptation import steps
from gyrotrack.tracking.adaptation.check import CheckFigures, DecoyCheck
from gyrotrack.tracking.adaptation.labelling import model_labelled
from gyrotrack.tracking.adaptation.self_training import joined_links, relaxed
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.simulation.samples import Conditions, write_event
from gyrotrack.tracking.training.context import NothingToLearn, StageContext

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
SHIFTS_MM = np.random.default_rng(0).normal(0, 0.4, (len(RADII_MM), 3))


def shifted(seed):
    xyz, particle = toy_event(seed)
    return xyz + SHIFTS_MM[np.abs(np.hypot(*xyz.T[:2])[:, None] - RADII_MM).argmin(1)], particle


def in_stronger_field(seed):
    """The toy detector's tracks, with about twice their curvature."""
    xyz, particle = toy_event(seed)
    transverse = xyz[:, 0] + 1j * xyz[:, 1]
    bend = (
        -toy_particles(seed, 1.0)["q"]
        * 0.3e-3
        / np.hypot(*(toy_particles(seed, 1.0)[n] for n in ("px", "py")))
    )
    half_turns = np.arcsin(np.multiply.outer([2, 1], bend[particle] * np.abs(transverse) / 2).clip(-1, 1))
    transverse *= np.exp(1j * np.where(particle > 0, half_turns[0] - half_turns[1], 0))
    return np.column_stack([transverse.real, transverse.imag, xyz[:, 2]]), particle


def write(folder, make, seeds, labelled):
    for seed in seeds:
        xyz, particle = make(seed)
        labels = {"particle_id": particle} if labelled else {}
        write_table(folder / f"event{seed}.csv", dict(zip("xyz", xyz.T, strict=True)) | labels)
    return folder


def score(tracker, make):
    events = [make(seed) for seed in range(1000, 1004)]
    return np.mean(
        [
            tally(particle, 1.0 * (particle > 0), tracker.find(xyz, force=True)).score
            for xyz, particle in events
        ]
    )


@pytest.fixture(scope="module")
def fast():
    return Tracker.load("fast", "cpu")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("toy"), toy_event, range(20), labelled=True)
    (folder / "tiny.toml").write_text(PRESET)
    train_tracker([folder], folder / "model", folder / "tiny.toml", device="cpu", threads=1)
    return folder / "model"


@pytest.mark.slow
def test_shifted_layers_are_recovered_without_labels(model, tmp_path, command):
    events = write(tmp_path / "events", shifted, range(100, 108), labelled=False)
    done = command("tracks", "adapt", events, "-o", tmp_path / "new", "--model", model, "--threads", 1)
    old, new = Tracker.load(model), Tracker.load(tmp_path / "new")
    with pytest.raises(GyrotrackError, match="answers anyway"):
        old.find(shifted(1000)[0])
    assert new.find(shifted(1000)[0]).max() > 100
    lost = score(old, toy_event) - score(old, shifted)
    assert "after alignment" in done.err and lost > 0.05
    assert score(new, shifted) - score(old, shifted) > 0.75 * lost
    # Shifts that grow smoothly with r turn helices into other helices, so no track can tell them.
    miss = (new.detector.shifts.numpy() - SHIFTS_MM)[:, :2]
    smooth = np.vander(RADII_MM, 3) @ np.polyfit(RADII_MM, miss, 2)
    assert np.abs(miss - smooth).max() < 0.02


@pytest.mark.slow
def test_self_training_finds_tracks_that_bend_more_than_any_in_training_and_reads_no_label(
    model, tmp_path, monkeypatch
):
    def mislabelled(seed):
        return in_stronger_field(seed)[0], toy_event(seed + 1)[1]

    monkeypatch.setattr(steps, "ALIGNMENTS", 0)
    for name, labelled in (("plain", False), ("mislabelled", True)):
        events = write(tmp_path / name, mislabelled, range(100, 116), labelled)
        new = adapt_tracker(events, tmp_path / f"{name}-model", model, loosenings=0, threads=1)
    assert new.card.training["adaptations"][-1]["kept"][0] == "training"
    assert score(new, in_stronger_field) > score(Tracker.load(model), in_stronger_field) + 0.1
    plain, mislabelled = (
        (tmp_path / f"{n}-model/weights.safetensors").read_bytes() for n in ("plain", "mislabelled")
    )
    assert plain == mislabelled


@pytest.mark.slow
def test_loosening_on_an_unchanged_detector_raises_the_score_and_not_the_fake_rate(tmp_path):
    pytest.importorskip("acts")
    for number in range(3):
        write_event(tmp_path, Conditions(seed=17), number)
    (held_out, _), *events = (next(read_labelled(file)) for file in sorted(tmp_path.glob("*-hits.csv")))
    old = Tracker.load("fast", "cpu")
    adaptation = adapting(old, DecoyCheck(old, [held_out], np.random.default_rng(0)))
    adaptation.repeat("loosening", 1, lambda tracker, *_: relaxed(tracker))
    before, unchecked, after = (
        summarise([tally(truth.particle_id, truth.weight, tracker.find(hits.xyz)) for hits, truth in events])
        for tracker in (old, relaxed(old), adaptation.best)
    )
    assert after["score"] > before["score"] + 0.003
    assert after["fake_rate"] <= before["fake_rate"] < unchecked["fake_rate"]


def adapting(tracker, check):
    context = StageContext("test", (), tracker.card.settings.training, 0, None, SILENT)
    return steps.Adaptation(tracker, [], check, context)


@pytest.mark.parametrize(
    ("gain", "needed_cut", "kept_cut"),
    [(0.01, 0.3, 0.3), (0.01, 0.6, 0.6), (0.01, 0.95, None), (0.1, 0.95, 0.3)],
)
def test_a_step_is_kept_with_the_mildest_cut_that_holds_its_fakes_or_not_at_all(
    fast, gain, needed_cut, kept_cut
):
    def check(tracker):
        if tracker is fast:
            return CheckFigures(0.5, 0.01, 0.01)
        return CheckFigures(
            0.5 + gain, 0.005, 0.005 if tracker.card.settings.assignment.real >= needed_cut else 0.02
        )

    adaptation = adapting(fast, check)
    adaptation.repeat("step", 2, lambda tracker, *_: replace(tracker))
    assert adaptation.kept == (["step"] if kept_cut else [])
    assert adaptation.best.card.settings.assignment.real == (kept_cut or 0.3)


def test_with_no_tracks_to_learn_from_each_step_is_passed_over(fast, monkeypatch):
    def nothing(*_):
        raise NothingToLearn("a stage")

    for step in ("realigned", "retrained", "with_errors_relearned"):
        monkeypatch.setattr(steps, step, nothing)
    adaptation = adapting(fast, lambda _: CheckFigures(0, 0, 0))
    adaptation.align(None)
    adaptation.train(2)
    adaptation.relearn_errors()
    assert adaptation.best is fast


@pytest.fixture
def no_steps(monkeypatch):
    monkeypatch.setattr(steps, "ALIGNMENTS", 0)
    monkeypatch.setattr(steps, "TRAININGS", 0)
    monkeypatch.setattr(steps, "with_errors_relearned", lambda tracker, *_: tracker)


def test_a_model_that_still_does_not_suit_the_events_is_not_told_that_it_does(tmp_path, no_steps):
    (event,) = read_hits(EVENT)
    blurred = np.random.default_rng(0).normal(event.xyz, 0.4)
    events = write(
        tmp_path / "events", lambda seed: (np.roll(blurred, seed, 0), None), range(2), labelled=False
    )
    with pytest.raises(GyrotrackError, match="did not make the model suit"):
        adapt_tracker(events, tmp_path / "new", "fast")
    assert not (tmp_path / "new").exists()
    assert adapt_tracker(events, tmp_path / "new", "fast", force=True).find(blurred).max() > 0


def test_events_in_another_unit_and_an_output_that_is_the_model_are_refused(fast, tmp_path):
    (event,) = read_hits(EVENT)
    events = write(tmp_path / "events", lambda seed: (event.xyz[seed:] / 10, None), range(2), labelled=False)
    with pytest.raises(GyrotrackError, match=r"in mm|--unit"):
        adapt_tracker(events, tmp_path / "new", "fast")
    fast.save(tmp_path / "own")
    with pytest.raises(GyrotrackError, match="also an input"):
        adapt_tracker(events, tmp_path / "own", tmp_path / "own", overwrite=True)


@pytest.mark.parametrize("field", [None, 2.6])
def test_tracks_that_bend_otherwise_are_not_fitted_until_the_field_is_given(tmp_path, no_steps, field):
    old, (event,) = Tracker.load("fast", "cpu"), read_hits(EVENT)
    old.fitter.usual_curvature /= 1.3
    old.save(tmp_path / "old")
    files = [shutil.copy(EVENT, tmp_path / "a.parquet"), tmp_path / "b.parquet"]
    pq.write_table(pq.read_table(EVENT), files[1], compression="gzip")  # the same bytes are refused
    adapt_tracker(files, tmp_path / "new", tmp_path / "old", field_tesla=field, device="cpu")
    new, labels = Tracker.load(tmp_path / "new", "cpu"), old.find(event.xyz)
    np.testing.assert_array_equal(new.find(event.xyz), labels)
    if field:
        ratio = new.fit(event.xyz, labels)["pt"] / old.fit(event.xyz, labels)["pt"]
        assert np.median(ratio) == pytest.approx(1.3, rel=0.01)
    else:
        with pytest.raises(GyrotrackError, match="give the field"):
            new.fit(event.xyz, labels)


def test_one_event_is_refused(tmp_path):
    with pytest.raises(GyrotrackError, match="needs 2 events"):
        adapt_tracker([shutil.copy(EVENT, tmp_path)], tmp_path / "new", "fast")


class Fixed:
    """A tracker that gives the real hits these labels, and every decoy one label."""

    fitter = None

    def __init__(self, labels, decoys=-1):
        self.labels, self.decoys = labels, decoys

    def find(self, xyz, extra, force):
        return np.r_[self.labels, np.full(len(xyz) - len(self.labels), self.decoys)]


def test_the_check_ranks_the_truth_above_each_kind_of_mistake():
    xyz, particle = toy_event(0)
    truth, outer = particle - 1, np.hypot(*xyz.T[:2]) > 50
    check = DecoyCheck(Fixed(truth), [Hits("toy", 0, np.arange(len(xyz)), xyz)], np.random.default_rng(0))
    assert check(Fixed(truth)).explained == pytest.approx(120 * (6 - 2.5) / len(xyz))
    split, greedy = np.where(outer & (truth >= 0), truth + 120, truth), truth.clip(min=0)
    for mistaken in (Fixed(split), Fixed(np.where(outer, truth, -1)), Fixed(greedy, decoys=0)):
        assert check(mistaken).explained < check(Fixed(truth)).explained


def test_model_labelled_tracks_are_still_tracks_and_the_rest_holds_none():
    tracker, (event,) = Tracker.load("fast", "cpu"), read_hits(EVENT)
    *_, (hits, truth) = model_labelled(tracker, [event], seed=0)
    assert tally(truth.particle_id, truth.weight, tracker.find(hits.xyz, force=True)).score > 0.97
    left = hits.xyz[truth.particle_id == 0]
    assert np.mean(Tracker.load("accurate", "cpu").find(left, force=True) >= 0) < 0.02


def test_a_relaxed_model_finds_more_is_stored_whole_and_leaves_its_source_alone(tmp_path):
    old, (event,) = Tracker.load("fast", "cpu"), read_hits(EVENT)
    before, new = old.find(event.xyz), relaxed(old)
    new.save(tmp_path / "new")
    np.testing.assert_array_equal(Tracker.load(tmp_path / "new", "cpu").find(event.xyz), new.find(event.xyz))
    np.testing.assert_array_equal(old.find(event.xyz), before)
    assert np.sum(new.find(event.xyz) >= 0) > np.sum(before >= 0)


def test_joined_links_take_the_wider_window_and_the_old_odds():
    def links(starts, target, window, odds):
        return Links(
            *(torch.tensor(a, dtype=torch.int32) for a in (starts, target)), *torch.tensor([window, odds])
        )

    joined = joined_links(
        links([0, 1, 2], [1, 0], [0.5, 0.5], [1, 2]), links([0, 2, 2], [0, 1], [0.25, 1], [3, 4])
    )
    assert [field.tolist() for field in joined] == [[0, 2, 3], [0, 1, 0], [0.25, 1, 0.5], [3, 1, 2]]
