import json
from functools import partial

import awkward as ak
import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from toy_jets import UNSUITED, Log, demo_jets, quick_tagger, train_and_keep, without_particle_id, written

from gyrotrack import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import TaggerSettings, train_tagger
from gyrotrack.jets.analysis.training_jets import TaggerPast
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.settings import Split, TaggerSchedule
from gyrotrack.jets.training import shuffle_buffer
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.sample import PARTS, TEST, TRAINING, VALIDATION
from gyrotrack.jets.training.stack import TrainingRun, stack_scores, train_stack
from gyrotrack.jets.training.training_set import TrainingSet
from gyrotrack.training import distributed, loop
from gyrotrack.training.hooks import Hook

CLASSES = ["QCD", "Tbqq"]
SCHEDULE = TaggerSchedule(steps=30, batch=64)
QUICK = TaggerSettings(seeds=2, schedule=SCHEDULE).on("H2xR2")


def gathered(jets, folder, **split):
    return gather_sample(LabelledFiles(jet_sources(jets)), CLASSES, TaggerInputs(), Split(**split), folder)


@pytest.fixture
def sample(tmp_path):
    """From one file for each class, of unequal sizes."""
    for name, size in zip(CLASSES, (100, 40), strict=True):
        written(demo_jets()[demo_jets()[f"label_{name}"]][:size], tmp_path / f"{name}.parquet")
    return gathered(tmp_path, tmp_path / "sample")


def keys(jets):
    return set(map(tuple, jets.features[:, 0].tolist()))


def parts(sample, name):
    return [keys(sample.read(name, part, 0, sample.sizes[name][part])) for part in PARTS]


def with_random_labels(jets):
    is_signal = np.random.default_rng(0).random(len(jets)) < 0.5
    return ak.with_field(ak.with_field(jets, is_signal, "label_Tbqq"), ~is_signal, "label_QCD")


def in_mev(jets, chosen):
    for name in MOMENTA:
        jets = ak.with_field(jets, jets[name] * np.where(chosen, 1000, 1), name)
    return jets


def test_parts_share_no_jet_and_the_test_is_not_cut_to_the_smallest_class(sample, tmp_path):
    own = parts(sample, "QCD")
    assert list(map(len, own)) == pytest.approx([15, 15, 70], abs=9)  # two binomial deviations
    assert len(set.union(*own)) == 100
    record = train_tagger(list(tmp_path.glob("*.parquet")), CLASSES, QUICK, force=True).card.training
    assert record["test"]["jets"] == sum(sample.sizes[name][TEST] for name in CLASSES)


def test_a_jets_part_depends_neither_on_the_order_nor_on_its_copies(tmp_path):
    jets = demo_jets()
    repeated = ak.concatenate([jets[::-1], jets])
    assert parts(gathered(repeated, tmp_path / "a"), "QCD") == parts(gathered(jets, tmp_path / "b"), "QCD")
    validation, test, training = parts(gathered(repeated, tmp_path / "c", max_held_out=5), "QCD")
    assert (len(validation), len(test), len(training)) == (5, 5, 90)
    assert not training & (validation | test)


@pytest.mark.parametrize("split", [{}, {"max_held_out": 5}, {"max_held_out": 20}, {"max_training": 30}])
def test_a_copy_of_a_file_puts_no_jet_in_two_parts(tmp_path, split):
    file = written(demo_jets(), tmp_path / "jets.parquet")
    pq.write_table(
        pq.read_table(file), tmp_path / "copy.parquet", compression="gzip"
    )  # the same bytes are refused
    sample = gathered([file, tmp_path / "copy.parquet"], tmp_path / "sample", **split)
    for name in CLASSES:
        validation, test, training = parts(sample, name)
        assert validation and test and training
        assert not (validation & test or training & (validation | test))


def test_a_small_buffer_draws_balanced_batches_from_all_training_jets(sample, monkeypatch):
    monkeypatch.setattr(shuffle_buffer, "PIECES", 4)
    monkeypatch.setattr(shuffle_buffer, "BUFFER_BYTES", 800 * 24)
    buffer = shuffle_buffer.ShuffleBuffer(TrainingSet(sample, CLASSES), 16, 0, torch.device("cpu"))
    seen = [set(), set()]
    assert len(buffer.jets) == 24
    for step in range(200):
        buffer.draw(step, torch.Generator().manual_seed(step))
        assert buffer.labels.bincount().tolist() == [8, 8]
        for label in range(2):
            seen[label] |= keys(buffer.jets[buffer.rows[buffer.labels == label]])
    assert seen == [parts(sample, name)[PARTS.index(TRAINING)] for name in CLASSES]


def test_reading_stops_at_the_limits(tmp_path):
    sample = gathered(demo_jets(), tmp_path / "sample", max_held_out=5, max_training=30)
    assert list(sample.sizes["Tbqq"].values()) == [5, 5, 30]


def test_training_learns_and_keeps_the_best_seed_on_validation():
    assert quick_tagger().card.training["test"]["auc"] > 0.8
    record = train_tagger(demo_jets(), None, QUICK, seed=4, force=True).card.training
    assert list(record["jets"]) == ["QCD", "H4q", "Tbqq"]
    assert record["chosen_seed"] == 4 + np.argmin(record["validation_loss_by_seed"])


def test_each_seed_ends_at_its_own_lowest_validation_loss(sample):
    runner = fuse(build_network(QUICK.on("R8").architecture, sample.inputs, 2, range(3)))
    jets = TrainingSet(sample, CLASSES)

    def validation_loss():
        by_class = [stack_scores(runner, batch) for _, batch in jets.batches(VALIDATION)]
        return np.mean([-np.log(scores[..., label]).mean(1) for label, scores in enumerate(by_class)], 0)

    class Watcher(Hook):
        def after_step(self, step, loss):
            if step % 20 == 0:
                losses.append(validation_loss())

    losses = []
    kept = train_stack(runner, jets, TaggerSchedule(steps=200, batch=64), TrainingRun(), [Watcher()])
    np.testing.assert_allclose(validation_loss(), np.min(losses, 0), rtol=1e-3)
    np.testing.assert_array_equal(kept.best_step, 20 * (1 + np.argmin(losses, 0)))
    assert kept.best_step.min() < 200  # so few jets are overfitted
    curves = kept.curves.of_copy(1, kept.best_step[1])
    assert curves["step"] == list(range(20, 201, 20))
    np.testing.assert_allclose(curves["validation_loss"], np.array(losses)[:, 1], rtol=1e-2)


def test_a_tagger_at_chance_is_refused_unless_forced(tmp_path):
    file = written(with_random_labels(demo_jets()), tmp_path / "jets.parquet")
    with pytest.raises(GyrotrackError, match=r"jets.parquet: .*no better than chance: its AUC .* labels"):
        train_tagger(file, CLASSES, QUICK, output=tmp_path / "model")
    assert list(tmp_path.iterdir()) == [file]
    assert train_tagger(file, CLASSES, QUICK, force=True).card.training["test"]["auc"] < 0.65


def test_a_trained_tagger_knows_its_own_jets_and_refuses_others():
    tagger = quick_tagger()
    jets = demo_jets()[~demo_jets().label_H4q]
    assert np.isnan(tagger.predict_with_counts(jets).scores).mean() < 0.02
    assert np.isnan(tagger.predict_with_counts(UNSUITED["60 GeV"][1](jets)).scores).all()


def test_patience_ends_a_training_that_no_longer_gains():
    schedule = TaggerSchedule(steps=2000, batch=64, patience=40)
    record = train_tagger(
        demo_jets(), CLASSES, TaggerSettings(seeds=1, schedule=schedule).on("R8")
    ).card.training
    assert record["steps_taken"] == record["chosen_step"] + 40 < 1000


def test_the_log_and_tensorboard_get_the_models_curves(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    log = Log()
    record = train_tagger(demo_jets(), CLASSES, QUICK, tensorboard=tmp_path, progress=log).card.training
    written = events.EventAccumulator(str(tmp_path)).Reload()
    for part in ("training", "validation"):
        points = written.Scalars(f"{part}_loss/copy_{record['chosen_seed']}")
        assert [point.step for point in points] == record["curves"]["step"] == [20, 30]
        assert [point.value for point in points] == pytest.approx(record["curves"][f"{part}_loss"], abs=1e-5)
    with pytest.raises(GyrotrackError, match="outside the model's"):
        train_tagger(
            demo_jets(), CLASSES, QUICK, output=tmp_path / "model", tensorboard=tmp_path / "model/log"
        )
    assert any(line.startswith("step 30: the loss is") for line in log.lines)


def test_given_files_fill_their_parts_and_no_jet_of_theirs_is_learned():
    jets = demo_jets()[~demo_jets().label_H4q]
    log = Log()
    tagger = train_tagger(
        jets, CLASSES, QUICK, validation=jets[:30], test=jets[20:70], progress=log, force=True
    )
    sizes = tagger.card.training["jets"].values()
    assert [sum(own[part] for own in sizes) for part in PARTS] == [20, 50, 130]
    assert any("80 jets are left out" in line for line in log.lines)
    seen = TaggerPast.of(tagger).has_seen(jet_sources(jets))
    assert np.flatnonzero(~seen).tolist() == list(range(20, 70))
    with pytest.raises(GyrotrackError, match="both learned and held out"):
        train_tagger(jets, CLASSES, QUICK, test=jets)


def test_the_named_background_is_stored_and_rejected():
    tagger = train_tagger(demo_jets(), "QCD,H4q,Tbqq", QUICK, background="H4q", force=True)
    record = tagger.card.training
    assert record["background"] == "H4q"
    assert "rejection_50_QCD" in record["test"] and "rejection_50_H4q" not in record["test"]


def test_an_interrupted_training_resumes_to_the_same_tagger(tmp_path, monkeypatch):
    class Watcher(Progress):
        def __init__(self, stop_at=None):
            self.stop_at = stop_at
            self.steps = []

        def track(self, items, label, total=None):
            for item in items:
                if item == self.stop_at:
                    raise KeyboardInterrupt
                self.steps.append(item)
                yield item

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    file = written(demo_jets(), tmp_path / "jets.parquet")
    output = tmp_path / "model"
    with pytest.raises(KeyboardInterrupt):
        train_tagger(file, CLASSES, QUICK, output=output, progress=Watcher(25))
    assert not output.exists()
    resumed = train_tagger(file, CLASSES, QUICK, output=output, progress=(watcher := Watcher()))
    assert watcher.steps == [25, 26, 27, 28, 29]
    in_memory = train_tagger(demo_jets(), CLASSES, QUICK)
    np.testing.assert_array_equal(resumed.predict(file), in_memory.predict(file))
    assert resumed.card.training["curves"] == in_memory.card.training["curves"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jets.parquet", "model"]


@pytest.mark.parametrize(
    ("change", "classes", "message"),
    [
        (lambda jets: jets[jets.label_QCD], None, "two or more different classes; found QCD"),
        (lambda jets: jets[jets.label_QCD], CLASSES, "0 jets of class Tbqq.*its classes are QCD"),
        (lambda jets: jets, ["QCD", "QCD"], "two or more different classes"),
        (lambda jets: in_mev(jets, np.arange(len(jets)) % 20 == 0), CLASSES, "give momenta in GeV"),
        (UNSUITED["energy first"][1], CLASSES, "px, py, pz and energy in that order"),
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


@pytest.mark.gpu
@pytest.mark.parametrize("decorrelate", [None, "mass"])
def test_a_gpu_trains_as_well_as_the_cpu(decorrelate):
    settings = TaggerSettings.choose(geometry="H4", seeds=2, steps=100, decorrelate=decorrelate)
    found = [
        train_tagger(demo_jets(), CLASSES, settings, device=name, force=True).card.training
        for name in ("cpu", "cuda")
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
