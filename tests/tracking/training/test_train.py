import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from torch.nn.utils import parameters_to_vector
from toy_detector import helix_points, toy_event, toy_particles

from gyrotrack import Tracker, train_tracker
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.fit.perigee import PARAMETERS
from gyrotrack.tracking.matching import core_width, match_tracks, residuals
from gyrotrack.tracking.settings import TrackerTrainingSettings
from gyrotrack.tracking.training.checks import check_validation, circle_to_origin
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.fine_tuning import rounds_to_tune
from gyrotrack.training import loop

PRESET = """
[training]
samples = 60000
filters = {steps = 120, batch = 256}
gnn = {steps = 80, batch = 1000}
transformer = {steps = 120, batch = 32}
detector = {steps = 2, batch = 16}
errors = {steps = 2, batch = 16}
[[rounds]]
cells = 80
transformer = {width = 16, hidden = 16, blocks = 1}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("toy"), [toy_event(seed) for seed in range(24)]
    xyz, particle = map(np.concatenate, zip(*events, strict=True))
    event_id = np.repeat(np.arange(len(events)), len(events[0][1]))
    columns = {"event_id": event_id, "x": xyz[:, 0], "y": xyz[:, 1], "z": xyz[:, 2], "particle_id": particle}
    write_table(folder / "events.parquet", columns)
    (folder / "tiny.toml").write_text(PRESET)
    return folder


def train(folder, name, **options):
    train_tracker(
        str(folder / "events.parquet"),
        folder / name,
        folder / "tiny.toml",
        device="cpu",
        threads=1,
        **options,
    )
    return (folder / name / "weights.safetensors").read_bytes()


class Killer(Progress):
    """Dies part of the way through the GNN, or else notes the steps that each stage takes."""

    def __init__(self, deadly):
        self.deadly, self.steps = deadly, {}

    def track(self, items, label, total=None):
        for item in items:
            self.steps[label] = self.steps.get(label, 0) + 1
            if self.deadly and label == "round 1 GNN" and item == 30:
                raise KeyboardInterrupt
            yield item


def test_one_command_learns_another_detector_without_layer_ids_or_weights(folder, command):
    (folder / "two.toml").write_text(PRESET + "[[rounds]]\ncells = 40\nvoxel_price = 0.001\ntrials = 1")
    done = command(
        "tracks", "train", folder / "events.parquet", "-o", folder / "model", "--preset", folder / "two.toml"
    )
    assert done.status == 0
    assert "6 layers" in done.err
    assert "1 held out" in done.err
    assert done.err.count("ceiling") >= 6
    xyz, particle = toy_event(1000)
    tracker = Tracker.load(folder / "model")
    assert tally(particle, 1.0 * (particle > 0), tracker.find(xyz)).score > 0.95
    with pytest.raises(GyrotrackError, match="cannot fit tracks"):
        tracker.fit(xyz, particle - 1)
    with pytest.raises(GyrotrackError, match="misaligned"):
        tracker.find(xyz + np.random.default_rng(0).normal(0, 0.3, xyz.shape))
    for seed, particles in enumerate([1, 3, 10, 30, 150] * 4):
        assert tracker.find(toy_event(2000 + seed, particles)[0]).max() >= 0.7 * particles - 2


def timed_event(seed):
    """Each particle has a time in ns, which its hits share to 30 ps."""
    (xyz, particle), rng = toy_event(seed), np.random.default_rng(seed)
    time = np.where(particle > 0, rng.normal(25, 1, 121)[particle], rng.normal(25, 1, len(xyz)))
    return dict(zip("xyz", xyz.T, strict=True)) | {"time": rng.normal(time, 0.03), "particle_id": particle}


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """A model of a detector that measures time, in a field of -3 T."""
    folder = tmp_path_factory.mktemp("timed")
    for seed in range(24):
        event = timed_event(seed)
        truth = {name: column[event["particle_id"]] for name, column in toy_particles(seed, -3.0).items()}
        write_table(folder / f"event{seed}.csv", event | truth)
    fit = "detector = {steps = 50, batch = 64, learning_rate = 0.3}\nerrors = {steps = 200, batch = 256}\n"
    (folder / "tiny.toml").write_text(re.sub("detector.*\n.*\n", fit, PRESET))
    train_tracker([folder], folder / "model", folder / "tiny.toml", inputs=["time"], device="cpu", threads=1)
    return Tracker.load(folder / "model")


def test_the_field_and_the_errors_are_learned_from_the_truth(timed):
    event, particles = timed_event(1000), toy_particles(1000, -3.0) | {"particle_id": np.arange(121)}
    labels = timed.find(event)
    table = residuals(timed.fit(event, labels), match_tracks(labels, event["particle_id"]), particles, -3.0)
    assert timed.field_tesla == pytest.approx(-3, rel=0.01)
    assert table["right_charge"].all() and core_width(table["error_pt"]) < 0.02
    assert all(0.7 < core_width(table[f"pull_{name}"]) < 1.3 for name in PARAMETERS)


def test_extra_inputs_are_used_and_needed(timed):
    event = timed_event(1000)
    xyz, particle, time = (
        np.c_[event["x"], event["y"], event["z"]],
        event["particle_id"],
        event["time"][:, None],
    )
    order, labels = np.random.default_rng(0).permutation(len(xyz)), timed.find(xyz, time)
    scores = [
        tally(particle, 1.0 * (particle > 0), found).score for found in (labels, timed.find(xyz, time[order]))
    ]
    assert timed.extra_inputs == ("time",) and scores[0] > 0.97 and scores[1] < 0.8
    np.testing.assert_array_equal(timed.find(xyz[order], time[order]), labels[order])
    with pytest.raises(GyrotrackError, match="needs each hit's time"):
        timed.find(xyz)
    for other_unit in (1000 * time, 25 + (time - 25) / 1000):
        with pytest.raises(GyrotrackError, match=r"time has the median.*same unit"):
            timed.find(xyz, other_unit)


def test_rounds_with_nothing_left_to_find_are_dropped(tmp_path, command):
    for number in range(6):
        xyz, particle = toy_event(number, particles=60)
        columns = dict(zip("xyz", xyz[particle > 0].T, strict=True)) | {"particle_id": particle[particle > 0]}
        write_table(tmp_path / f"{number}.csv", columns)
    settle_all = "[assignment]\nsettled_member = 0\nsettled_real = 0\nsettled_whole = 0\n"
    (tmp_path / "a.toml").write_text(
        settle_all + PRESET.replace("80\nt", "12\nt") + "[[rounds]]\nvoxel_price = 1e9"
    )
    done = command("tracks", "train", tmp_path, "-o", tmp_path / "model", "--preset", tmp_path / "a.toml")
    assert "the model ends with round 1" in done.err
    assert len(Tracker.load(tmp_path / "model").rounds) == 1


def train_on_arrays(folder, events, **options):
    return Tracker.train(*zip(*events, strict=True), preset=folder / "tiny.toml", device="cpu", **options)


@pytest.fixture(scope="module")
def unbroken(folder):
    return train(folder, "unbroken", seed=1)


def test_arrays_give_the_very_model_that_files_give_under_any_of_torchs_modes(folder, unbroken):
    threads = torch.get_num_threads()
    with torch.inference_mode(), torch.autocast("cpu"):
        train_on_arrays(folder, map(toy_event, range(24)), seed=1, threads=1).save(folder / "arrays")
        assert torch.is_inference_mode_enabled() and torch.get_num_threads() == threads
    assert (folder / "arrays" / "weights.safetensors").read_bytes() == unbroken


def test_a_useless_model_is_refused_with_its_cause_and_force_keeps_it(folder, command):
    (folder / "bad.toml").write_text(
        "[assignment]\nreal = 1\n" + re.sub(r"steps = \d+", "steps = 20", PRESET)
    )
    arguments = (
        "tracks",
        "train",
        folder / "events.parquet",
        "-o",
        folder / "bad",
        "--preset",
        folder / "bad.toml",
    )
    done = command(*arguments)
    assert done.status == 1 and not (folder / "bad").exists()
    assert "validation score is 0.00" in done.err and "--force" in done.err
    assert command(*arguments, "--force").status == 0
    assert Tracker.load(folder / "bad").card.training["validation"]["score"] < 0.6


def test_the_cause_is_the_stage_that_loses_most():
    ceilings = {"hits": 1.0, "voxel pairs": 0.9, "doublets": 0.85, "gated triplets": 0.4, "triplets": 0.35}
    with pytest.raises(GyrotrackError, match=r"0\.45, is at the gated triplets.*gate_price"):
        check_validation({"score": 0.3, "fake_rate": 0.1}, ceilings)
    with pytest.raises(GyrotrackError, match="70% of its tracks are fake"):
        check_validation({"score": 0.9, "fake_rate": 0.7}, {})


def pad_rows(seed):
    rng = np.random.default_rng(seed)
    k, phi, slope = rng.uniform([2e-4, -3, -1], [1e-3, 3, 1], (40, 1, 3)).transpose(2, 0, 1)
    return helix_points(np.linspace(300, 780, 48), k, phi, 0, slope).reshape(-1, 3), np.repeat(
        np.arange(1, 41), 48
    )


def parallel_beam(seed):
    xy = np.random.default_rng(seed).uniform(-10, 10, (60, 2))
    xyz = np.c_[
        np.repeat(xy, 6, 0) + np.tile(np.arange(6), 60)[:, None] * 0.1, np.tile(np.arange(1, 7) * 150, 60)
    ]
    return xyz, np.repeat(np.arange(1, 61), 6)


def shuffled_ids(seed):
    xyz, particle = toy_event(seed)
    return xyz, np.random.default_rng(seed).permutation(particle)


@pytest.mark.parametrize(("make", "cause"), [(pad_rows, "has 48 hits"), (parallel_beam, "misses the z axis")])
def test_a_detector_that_rounds_cannot_search_gets_the_general_pass(tmp_path, make, cause):
    brief = "[general]\nafter_rounds = false\nfilters.steps = 20\ngnn.steps = 5\nscorers.steps = 20\n"
    (tmp_path / "tiny.toml").write_text(brief + PRESET)
    tracker = train_on_arrays(tmp_path, map(make, range(6)), force=True)
    assert not tracker.rounds
    assert cause in " ".join(tracker.card.training["detector"])


def test_ids_that_belong_to_other_hits_are_refused_before_any_training(folder):
    steps = Killer(deadly=False)
    with pytest.raises(GyrotrackError, match="particle ids"):
        train_on_arrays(folder, map(shuffled_ids, range(6)), progress=steps)
    assert not steps.steps


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(1, 1000))
def test_the_distance_to_a_circle_is_that_to_its_centre_less_its_radius(x, y, radius):
    points = complex(x, y) + radius * np.exp(1j * np.array([0.3, 0.5, 1.4]))
    assert circle_to_origin(*points) == pytest.approx(abs(np.hypot(x, y) - radius), abs=1e-4)
    assert circle_to_origin(x - 1j, x + 2j, x + 5j) == pytest.approx(abs(x), abs=1e-9)


def test_a_stage_keeps_the_step_that_is_best_on_the_held_out_events():
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    context = StageContext("stage", (), TrackerTrainingSettings(), 0, None, Progress())
    schedule = Schedule(steps=256, learning_rate=0.02)
    # Training pulls the weight all the way to 9, and on its way it passes the held-out events' 1.
    context.fit_best(network, lambda goal, *_: (network.weight.sum() - goal) ** 2, 9.0, 1.0, schedule)
    assert network.weight.item() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"events": "events.parquet"}, "train_tracker takes files"),
        ({"particle_ids": [np.ones(780, int)] * 2}, "3 events, but particle_ids for 2"),
        ({"particle_ids": [np.ones(780)] * 3}, "event 0: needs 780 integer"),
        ({"weights": [-np.ones(780)] * 3}, "0 or more"),
        ({"inputs": "time"}, r"shape \(n, 4\)"),
        ({"inputs": "particle_id"}, "no measurement"),
        ({"particles": [{"particle_id": [1]}] * 3}, "has no column vx"),
    ],
)
def test_arrays_that_cannot_be_trained_on_are_refused(change, cause):
    events, particle_ids = zip(*map(toy_event, range(3)), strict=True)
    with pytest.raises(GyrotrackError, match=cause):
        Tracker.train(**{"events": events, "particle_ids": particle_ids} | change)


@pytest.mark.slow
def test_processes_need_not_divide_the_steps(folder):
    train(folder, "seven", processes=7)
    assert Tracker.load(folder / "seven").card.training["validation"]["score"] > 0.6


@pytest.mark.slow
def test_a_killed_training_resumes_to_the_very_model_of_an_unbroken_one(folder, unbroken, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0.0)
        train(folder, "killed", seed=1, progress=Killer(deadly=True))
    assert not (folder / "killed").exists()
    assert train(folder, "killed", seed=2) != unbroken  # another job does not take up these checkpoints

    resumed = Killer(deadly=False)
    assert train(folder, "killed", seed=1, overwrite=True, progress=resumed) == unbroken
    assert "round 1 gates" not in resumed.steps
    assert resumed.steps["round 1 GNN"] == 50
    assert not (folder / "killed.unfinished").exists()


@pytest.mark.parametrize(
    ("data", "preset", "cause"),
    [
        ("x,y,z,particle_id\n" + "1,2,3,4\n" * 5, PRESET, "training needs 3 or more"),
        ("x,y,z\n1,2,3\n", PRESET, "has no column particle_id"),
        ("", PRESET + "celss = 3", "unknown field `celss`"),
    ],
)
def test_what_cannot_be_trained_is_refused(tmp_path, command, data, preset, cause):
    (tmp_path / "a.csv").write_text(data)
    (tmp_path / "a.toml").write_text(preset)
    done = command(
        "tracks", "train", tmp_path / "a.csv", "-o", tmp_path / "model", "--preset", tmp_path / "a.toml"
    )
    assert done.status == 1
    assert cause in done.err
    assert not (tmp_path / "model").exists()


def test_fine_tuning_keeps_the_voxels_and_goes_on_from_the_weights(folder, command):
    train(folder, "start")
    start = folder / "start"
    command("tracks", "train", folder / "events.parquet", "-o", folder / "tuned", "--from", start)
    old, new = Tracker.load(start), Tracker.load(folder / "tuned")
    assert all(map(torch.equal, old.rounds[0].links, new.rounds[0].links))
    before, after = (parameters_to_vector(each.rounds[0].parameters()) for each in (old, new))
    assert 0 < (after - before).norm() < 0.5 * before.norm()
    assert new.card.training["started_from"] == old.card.training

    (folder / "keep.toml").write_text("[training]\nkeep_rounds = true")
    kept = train_tracker(folder / "events.parquet", folder / "kept", folder / "keep.toml", start_from=start)
    assert kept.card.settings.rounds == old.card.settings.rounds
    assert torch.equal(parameters_to_vector(kept.rounds[0].parameters()), before)


def test_fine_tuning_makes_set_transformers_of_another_size_anew():
    old = Tracker.load("fast")
    first, second = old.card.settings.rounds
    wider = structs.replace(first, transformer=structs.replace(first.transformer, width=48), trials=1)
    tuned = rounds_to_tune(old, structs.replace(old.card.settings, rounds=(wider, second)), (), seed=0)
    (scorer,) = tuned[0].scorers
    assert scorer.embed.outputs == 48 and not scorer.embed.is_standardised
    for new, kept in ((tuned[0].gnn, old.rounds[0].gnn), (tuned[1], old.rounds[1])):
        assert torch.equal(parameters_to_vector(new.parameters()), parameters_to_vector(kept.parameters()))


@pytest.mark.parametrize(
    ("preset", "inputs", "message"), [("accurate", "", "differ in size"), (None, "particle_weight", "alone")]
)
def test_fine_tuning_needs_the_models_sizes_and_inputs(folder, preset, inputs, message):
    table = {name: np.arange(1.0, 13) for name in ("x", "y", "z", "particle_weight")}
    ids = {"particle_id": np.ones(12, int), "event_id": np.arange(12) // 4}
    write_table(folder / "few.csv", table | ids)
    with pytest.raises(GyrotrackError, match=message):
        train_tracker(folder / "few.csv", folder / "never", preset, start_from="fast", inputs=inputs)
