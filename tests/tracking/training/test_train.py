import numpy as np
import pytest
from toy_detector import toy_event, toy_particles

from gyrotrack import Tracker, train_tracker
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.table.reading import write_table
from gyrotrack.tracking.fit.fitter import PARAMETERS
from gyrotrack.tracking.matching import core_width, match_tracks, residuals
from gyrotrack.training import loop

PRESET = """
[training]
samples = 60000
filters = {steps = 120, batch = 256}
gnn = {steps = 80, batch = 1000}
transformer = {steps = 120, batch = 32}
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
        [folder / "events.parquet"], folder / name, folder / "tiny.toml", device="cpu", threads=1, **options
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
    (folder / "tiny.toml").write_text(PRESET.replace("samples", fit + "samples"))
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
    with pytest.raises(GyrotrackError, match="same unit"):
        timed.find(xyz, 1000 * time)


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


def test_a_killed_training_resumes_to_the_very_model_of_an_unbroken_one(folder, monkeypatch):
    unbroken = train(folder, "unbroken", seed=1)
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
