from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from msgspec.structs import replace
from toy_clouds import CLOUDS, LABELS, ROUND, SETTINGS, UNSEEN, same_partition

from gyrotrack import Clusterer, GyrotrackError
from gyrotrack.clustering.evaluation import evaluate
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings, Reduction, TrainingSettings
from gyrotrack.clustering.training import trainer
from gyrotrack.clustering.training.batches import gather
from gyrotrack.clustering.training.train import train
from gyrotrack.clustering.training.trainer import batch_losses
from gyrotrack.clustering.training.validation import ValidationFigures, refuse_useless
from gyrotrack.core.progress import Progress
from gyrotrack.training import loop


def test_it_learns_behind_the_gate_and_reaches_every_layer(model):
    assert np.mean([LabelledCloud.of(*cloud).tally(model.find(cloud[0])).score for cloud in UNSEEN]) > 0.9
    history, training = model.card.history, model.card.training
    assert history["step"] == [50, 100, 150]
    assert history["loss mask"][-1] < history["loss mask"][0]
    assert all(any(sizes) for name, sizes in history.items() if name.startswith("gradient"))
    assert [training[f"{split}_clouds"] for split in ("graph", "network", "validation")] == [10, 26, 4]


def test_neither_row_order_nor_repeated_rows_nor_saving_change_the_clusters(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, rng = Clusterer.load(tmp_path / "model", "cpu"), np.random.default_rng(0)
    for points, _ in UNSEEN:
        rows = rng.permutation(np.r_[: len(points), 0, 0])
        assert same_partition(loaded.find(points[rows]), model.find(points)[rows])


def test_clouds_with_nothing_to_join_are_noise(model):
    assert model.find([]).tolist() == []
    assert model.find([[1.0, 2.0]]).tolist() == [-1]
    assert model.find([[5.0, 0], [-5.0, 0]]).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((4, 3)), r"\(4, 3\), not \(n, 2\); the model reads x, y"),
        ({"x": [1.0]}, "no column y"),
        ([[1, 2], [3, np.nan]], "y is not finite at index 1"),
        ([["a", "b"]], "must be numbers"),
        (UNSEEN[0][0] * [100, 1], "radius in x, y is outside"),
    ],
)
def test_wrong_columns_are_refused_by_name(model, points, message):
    with pytest.raises(GyrotrackError, match=message):
        model.find(points)


@pytest.mark.parametrize(
    ("clouds", "labels", "options", "message"),
    [
        (CLOUDS, LABELS[1:], {}, "one length"),
        (CLOUDS[:2], LABELS[:2], {}, "needs 3 or more"),
        (CLOUDS[:3], [label[1:] for label in LABELS[:3]], {}, "cloud 0: has 31 points"),
        (CLOUDS[:3], [label / 2 for label in LABELS[:3]], {}, "not exact integers"),
        (CLOUDS[:3], [np.where(label < 0, None, label) for label in LABELS[:3]], {}, "has no value"),
        (CLOUDS, LABELS, {"noise": "none"}, "no point has the label none"),
        (CLOUDS[0], LABELS[0], {}, "not one table"),
        (CLOUDS, LABELS, {"rotation": ("x0", "z")}, "names z"),
        (CLOUDS, LABELS, {"rotations": ("x0", "x1")}, "rotations"),
    ],
)
def test_bad_examples_are_refused(clouds, labels, options, message):
    with pytest.raises(GyrotrackError, match=message):
        Clusterer.fit(clouds, labels, **options)


def test_damaged_voxels_never_reach_the_compiled_search(model, tmp_path):
    model.save(tmp_path / "model")
    tensors = safetensors.torch.load((file := tmp_path / "model/weights.safetensors").read_bytes())
    for name, message in (("voxels.0.target", "damaged"), ("voxels.0.window", "do not fit")):
        file.write_bytes(safetensors.torch.save(tensors | {name: tensors[name].int() + 1000}))
        with pytest.raises(GyrotrackError, match=message):
            Clusterer.load(tmp_path / "model")


def test_bare_arrays_need_no_names_and_the_clock_can_end_training():
    model = Clusterer.fit(CLOUDS[:4], LABELS[:4], minutes=1e-9, force=True, device="cpu")
    assert (model.columns, model.card.settings.graph.estimator) == (("x0", "x1"), "full")
    assert model.card.history["step"] == [1]


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_killed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, mixed):
    class Killed(Progress):
        def track(self, items, label, total=None):
            for item in items:
                if label == "networks" and item == 5:
                    raise KeyboardInterrupt
                yield item

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings = ClustererSettings.choose(SETTINGS, ROUND, steps=8)
    plan = replace(
        settings.training,
        reduction=Reduction(5, 2, 4, 0.5),
        tune_cuts=False,
        guard=False,
        mixed_precision=mixed,
    )
    job = (
        list(map(LabelledCloud.of, CLOUDS, LABELS)),
        replace(settings, training=plan),
        0,
        torch.device("cpu"),
    )
    with pytest.raises(KeyboardInterrupt):
        train(*job, tmp_path / "checkpoint", progress=Killed())
    resumed, unbroken = train(*job, tmp_path / "checkpoint", force=True), train(*job, force=True)
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=0, rtol=0)
    assert resumed.card.history["loss mask"] == unbroken.card.history["loss mask"]


def test_a_batch_with_no_edges_has_no_loss(model):
    lone = LabelledCloud.of(np.float32([[1, 0]]), [0])
    losses = batch_losses(
        model.network, gather([lone], model.maker, 1), model.card.settings, np.random.default_rng(0)
    )[0]
    losses.sum().backward()
    assert losses.tolist() == [0, 0]
    assert evaluate(model, [lone]).scores == [0]


def test_the_rate_swings_between_its_bounds_and_ends_at_the_lower():
    plan = TrainingSettings(learning_rate=1e-4, final_learning_rate=1e-5, cycles=3)
    assert [plan.rate(done) for done in (0, 0.2, 0.4, 1)] == pytest.approx([0, 1e-5, 1e-4, 1e-5])


def test_points_and_labels_may_be_any_kind_of_array_or_table(model):
    points, label = UNSEEN[0]
    columns = {"note": points[:, 0] * 0, "y": points[:, 1], "x": points[:, 0]}
    for given in (torch.tensor(points, requires_grad=True), pa.table(columns), ak.Array(columns)):
        assert same_partition(model.find(given), model.find(points))
    for given in (torch.tensor(label), pa.chunked_array([label]), ak.Array(label)):
        assert same_partition(LabelledCloud.of(points, given).label, label)


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", [torch.inference_mode, float64_by_default, partial(torch.autocast, "cpu")])
def test_torchs_global_modes_change_no_answer(model, mode, tmp_path):
    points = UNSEEN[0][0]
    expected = model.find_with_probability(points)
    with mode():
        model.save(tmp_path / "model")
        found = Clusterer.load(tmp_path / "model", "cpu", threads=2).find_with_probability(points)
    np.testing.assert_equal(found, expected)


def short_training(labels=LABELS, **options):
    plan = replace(SETTINGS.training, steps=6, tune_cuts=False, guard=False, validation_edges=300)
    settings = replace(SETTINGS, graph=replace(SETTINGS.graph, estimator="full"), training=plan)
    return Clusterer.fit(CLOUDS, labels, preset=settings, device="cpu", **ROUND, **options)


def test_the_step_that_validates_best_is_kept_whatever_torchs_mode(monkeypatch):
    scores = iter([0.5, 0.9, 0.7])
    weights = []

    def scripted(network, batch, settings):
        weights.append(deepcopy(network.state_dict()))
        return ValidationFigures(1.0, next(scores))

    monkeypatch.setattr(trainer, "validate", scripted)
    with torch.inference_mode():
        model = short_training(force=True)
    assert model.card.training["best_step"] == 4
    torch.testing.assert_close(model.network.state_dict(), weights[1], atol=0, rtol=0)
    assert not torch.equal(weights[1]["gnn.fusion.layers.0.bias"], weights[2]["gnn.fusion.layers.0.bias"])


def test_labels_that_do_not_belong_to_their_rows_give_no_model():
    shuffled = list(map(np.random.default_rng(0).permutation, LABELS))
    with pytest.raises(GyrotrackError, match=r"useless.*guessing.*check the labels.*force=True"):
        short_training(shuffled)


def test_a_model_no_better_than_one_cluster_for_all_is_useless(model):
    two_thirds_in_one = LabelledCloud.of(np.float32(UNSEEN[0][0][:30] / 6), np.arange(30) % 3 == 0)
    batches = [gather([two_thirds_in_one], model.maker, 1)]
    with pytest.raises(GyrotrackError, match=r"one cluster gives 0\.67"):
        refuse_useless(batches, [ValidationFigures(0.5, 0.66)], 1.0)
    refuse_useless(batches, [ValidationFigures(0.9, 0.8)], 1.0)


def test_a_cluster_that_no_micrograph_can_hold_is_found_whole(model):
    search = replace(model.card.settings.search, max_members=4, join_from=0)
    points = UNSEEN[0][0]
    graph, node = model.graph(points)

    def find(settings):
        return model.network.cluster(graph, model.network.encode(graph), settings)[0].numpy()[node]

    assert np.bincount(find(search) + 1)[1:].max() == 4
    assert same_partition(find(replace(search, join_from=3)), model.find(points))
    assert 0 < model.card.settings.search.join_from < model.card.settings.search.max_members


@pytest.mark.parametrize("kind", ["u4", "u8"])
def test_noise_stays_noise_in_labels_without_a_sign(kind):
    labels = np.array([1, -1, -1]).astype(kind)
    assert LabelledCloud.of(np.zeros((3, 1)), labels).label.tolist() == [0, -1, -1]
