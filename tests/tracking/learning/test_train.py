import numpy as np
import pytest
from toy_detector import toy_event

from gyrotrack import Tracker, train_tracker
from gyrotrack.clustering.score import tally
from gyrotrack.core.progress import Progress
from gyrotrack.io.tables import write_table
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
    assert tally(particle, 1.0 * (particle > 0), Tracker.load(folder / "model").find(xyz)).score > 0.95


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
