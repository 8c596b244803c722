import json
from functools import partial

import awkward as ak
import msgspec
import numpy as np
import pytest
import torch
from toy_jets import demo_jets, quick_tagger, train_and_keep, without_particle_id, written

from gyrotrack import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import TaggerSettings, train_tagger
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.settings import Split
from gyrotrack.jets.training import shuffle_buffer as window
from gyrotrack.jets.training.sample import PARTS, TRAINING, VALIDATION, gather_sample
from gyrotrack.training import distributed, loop

CLASSES = ["QCD", "Tbqq"]
QUICK = TaggerSettings.choose(geometry="H2xR2", seeds=2, steps=20)


@pytest.fixture
def sample(tmp_path):
    """From one file for each class, of unequal sizes."""
    for name, size in zip(CLASSES, (100, 40), strict=True):
        written(demo_jets()[demo_jets()[f"label_{name}"]][:size], tmp_path / f"{name}.parquet")
    return gather_sample(jet_sources(tmp_path), CLASSES, TaggerInputs(), Split(), tmp_path / "sample")


def keys(clouds):
    return set(map(tuple, clouds.features[:, 0].tolist()))


def test_parts_share_no_jet_and_held_out_parts_are_balanced(sample):
    parts = [keys(sample.read("QCD", part, 0, sample.sizes["QCD"][part])) for part in PARTS]
    assert list(map(len, parts)) == pytest.approx([15, 15, 70], abs=1)
    assert len(set.union(*parts)) == 100
    labels = torch.cat([labels for _, labels in sample.held_out(CLASSES, VALIDATION)])
    assert labels.bincount().tolist() == [sample.sizes["Tbqq"][VALIDATION]] * 2


def test_a_small_window_draws_balanced_batches_from_all_training_jets(sample, monkeypatch):
    monkeypatch.setattr(window, "PIECES", 4)
    monkeypatch.setattr(window, "WINDOW_BYTES", 800 * 24)
    view, seen = window.Window(sample, CLASSES, 16, 0, torch.device("cpu")), [set(), set()]
    assert len(view.clouds) == 24
    for step in range(200):
        view.draw(step, torch.Generator().manual_seed(step))
        assert view.labels.bincount().tolist() == [8, 8]
        for label in range(2):
            seen[label] |= keys(view.clouds[view.rows[view.labels == label]])
    assert seen == [keys(sample.read(name, TRAINING, 0, sample.sizes[name][TRAINING])) for name in CLASSES]


def test_reading_stops_at_the_limits(tmp_path):
    split = Split(max_held_out=5, max_training=30)
    sample = gather_sample(jet_sources(demo_jets()), CLASSES, TaggerInputs(), split, tmp_path / "sample")
    assert list(sample.sizes["Tbqq"].values()) == [5, 5, 30]


def test_training_learns_and_keeps_the_best_seed_on_validation():
    assert quick_tagger().card.training["test"]["auc"] > 0.8
    record = train_tagger(demo_jets(), None, QUICK, seed=4, device="cpu").card.training
    assert list(record["jets"]) == ["QCD", "H4q", "Tbqq"]
    assert record["chosen_seed"] == 4 + np.argmax(record["validation_accuracy_by_seed"])


def test_an_interrupted_training_resumes_to_the_same_tagger(tmp_path, monkeypatch):
    class Watcher(Progress):
        def __init__(self, stop_at=None):
            self.stop_at, self.steps = stop_at, []

        def track(self, items, label, total=None):
            for item in items:
                if item == self.stop_at:
                    raise KeyboardInterrupt
                self.steps.append(item)
                yield item

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    file, output = written(demo_jets(), tmp_path / "jets.parquet"), tmp_path / "model"
    with pytest.raises(KeyboardInterrupt):
        train_tagger(file, CLASSES, QUICK, output=output, device="cpu", progress=Watcher(15))
    assert not output.exists()
    resumed = train_tagger(file, CLASSES, QUICK, output=output, device="cpu", progress=(watcher := Watcher()))
    assert watcher.steps == [15, 16, 17, 18, 19]
    unbroken = train_tagger(file, CLASSES, QUICK, device="cpu")
    np.testing.assert_array_equal(resumed.predict(file), unbroken.predict(file))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jets.parquet", "model"]


@pytest.mark.parametrize(
    ("change", "classes", "message"),
    [
        (lambda jets: jets[jets.label_QCD], None, "two or more different classes; found QCD"),
        (lambda jets: jets[jets.label_QCD], CLASSES, "0 jets of class Tbqq.*its classes are QCD"),
        (lambda jets: jets, ["QCD", "QCD"], "two or more different classes"),
        (without_particle_id, CLASSES, "no branch part_charge.*--no-particle-id"),
        (lambda jets: jets[[n for n in jets.fields if "label" not in n]], CLASSES, "no label_<class>"),
        (
            lambda jets: ak.with_field(jets, jets.part_charge * np.nan, "part_charge"),
            CLASSES,
            "200 jets have no usable",
        ),
    ],
)
def test_unfit_training_sets_are_refused_and_leave_nothing(change, classes, message, tmp_path):
    file = written(change(demo_jets()), tmp_path / "jets.parquet")
    with pytest.raises(GyrotrackError, match=f"jets.parquet: .*{message}"):
        train_tagger(file, classes, QUICK, output=tmp_path / "model")
    assert list(tmp_path.iterdir()) == [file]


def test_the_default_preset_spells_out_the_defaults_and_refuses_unknown_features(tmp_path):
    assert TaggerSettings.choose() == TaggerSettings()
    (tmp_path / "own.toml").write_text("[inputs.features]\nmass = {}")
    with pytest.raises(GyrotrackError, match=r"own\.toml: features must be among"):
        TaggerSettings.choose(tmp_path / "own.toml")


def test_the_papers_rate_is_flat_and_then_falls_to_a_hundredth():
    schedule = msgspec.structs.replace(TaggerSettings.choose("paper").schedule, steps=1000)
    assert [schedule.rate(step) for step in (0, 300, 650, 1000)] == pytest.approx([1e-3, 1e-3, 1e-4, 1e-5])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_as_well_as_the_cpu():
    settings = TaggerSettings.choose(geometry="H4", seeds=2, steps=100)
    found = [
        train_tagger(demo_jets(), CLASSES, settings, device=name).card.training for name in ("cpu", "cuda")
    ]
    assert found[1]["test"]["auc"] == pytest.approx(found[0]["test"]["auc"], abs=0.1)


@pytest.mark.slow
def test_two_processes_hold_the_same_curvatures_and_moments(command, tmp_path):
    file = written(demo_jets(), tmp_path / "jets.parquet")
    distributed.run_distributed(partial(train_and_keep, tmp_path, file), 2, "cpu")
    np.testing.assert_array_equal(np.load(tmp_path / "True.npy"), np.load(tmp_path / "False.npy"))

    options = "--signal", "Tbqq", "--steps", 60, "--seeds", 2, "--device", "cpu", "--json"
    one, two = (
        command("jets", "train", file, "-o", tmp_path / f"{n}", "--processes", n, *options) for n in (1, 2)
    )
    assert json.loads(two.out)["auc"] == pytest.approx(json.loads(one.out)["auc"], abs=0.1)
    assert not list(tmp_path.glob("*.unfinished"))
