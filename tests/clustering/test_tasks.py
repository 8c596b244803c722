"""Rays in a plane and lumps on a line, learnt by one model."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from msgspec.structs import replace
from toy_clouds import CLOUDS, LABELS, SETTINGS, TINY, UNSEEN
from typer.testing import CliRunner

import gyrotrack
from gyrotrack import Clusterer, GyrotrackError
from gyrotrack.batch.models import JobModel
from gyrotrack.cli.clusters import app
from gyrotrack.clustering.labelled import LabelledCloud

BRIEF = TINY.replace('"voxels"', '"full"').replace("steps = 150", "steps = 90").replace("1e-2", "4e-2")
RAYS = f"""
inputs = {{coordinates = ["x", "y"], rotation = ["x", "y"]}}
{BRIEF}
optimiser = "muon"
guard = false
"""
LUMPS = """
inputs = {coordinates = ["z"], features = ["time"]}
search.trials = 0
training = {batch_edges = 300, guard = false}
"""


def lumps(seed):
    """Two at each of two places, which only their times tell apart."""
    label = np.repeat(np.arange(4), 5)
    return np.random.default_rng(seed).normal(np.c_[3 * (label // 2), 1 + label % 2], 0.1), label


def write(file, columns, clouds):
    values, labels = zip(*clouds, strict=True)
    table = dict(zip(columns, np.concatenate(values).T, strict=True))
    event = np.repeat(np.arange(len(labels)), list(map(len, labels)))
    pq.write_table(pa.table(table | {"label": np.concatenate(labels), "event_id": event}), file)


def score(model, clouds):
    return np.mean([LabelledCloud.of(*cloud).tally(model.find(cloud[0])).score for cloud in clouds])


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("tasks")
    (place / "rays.toml").write_text(RAYS)
    (place / "lumps.toml").write_text(LUMPS)
    write(place / "rays.parquet", "xy", zip(CLOUDS, LABELS, strict=True))
    write(place / "lumps.parquet", ["z", "time"], map(lumps, range(30)))
    tasks = [f"{place / name}.toml={place / name}.parquet" for name in ("rays", "lumps")]
    arguments = ["train-tasks", *tasks, "-o", str(place / "both"), "--device", "cpu", "--threads", "1"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return place


def test_one_model_learns_both_tasks_and_stores_its_shared_layers_once(place):
    rays, lumpy = (Clusterer.load(f"{place}/both:{name}", "cpu") for name in ("rays", "lumps"))
    assert score(rays, UNSEEN) > 0.85
    assert score(lumpy, map(lumps, range(100, 110))) > 0.95
    assert (lumpy.columns, lumpy.card.history["step"]) == (("z", "time"), [30, 60, 90])
    stored = safetensors.torch.load_file(place / "both" / "weights.safetensors")
    own = {name.split(":")[1] for name in stored if name.startswith("lumps:")}
    assert {name.split(".layers")[0] for name in own if name.endswith("0.weight")} == {
        "network.gnn.points",
        "network.gnn.edges",
    }
    torch.testing.assert_close(rays.network.transformer.state_dict(), lumpy.network.transformer.state_dict())


def test_a_job_carries_its_task_to_its_workers_and_its_result(place, tmp_path):
    jobs = [
        JobModel.of(place / f"both:{name}", Clusterer, "clusters", "cpu", 1, tmp_path)
        for name in ("rays", "lumps")
    ]
    assert jobs[0].digest != jobs[1].digest
    assert pickle.loads(pickle.dumps(jobs[1])).load().columns == ("z", "time")
    gyrotrack.find_clusters(
        f"{place}/both:lumps", place / "lumps.parquet", tmp_path / "found.parquet", workers=1
    )
    assert "both:lumps" in str(gyrotrack.read_provenance(tmp_path / "found.parquet"))


def test_a_task_must_be_named_and_exist(place):
    with pytest.raises(GyrotrackError, match=r"has several tasks; use \S+both:rays, \S+both:lumps"):
        Clusterer.load(place / "both")
    with pytest.raises(GyrotrackError, match="has no such task"):
        Clusterer.load(place / "both:ray")
    with pytest.raises(GyrotrackError, match=r"decays:rays: has no such task; use decays$"):
        Clusterer.load("decays:rays")


def test_fine_tuning_takes_the_task_with_its_columns_or_else_the_shared_layers(place):
    plan = replace(SETTINGS.training, learning_rate=1e-9, records=1, guard=False, tune_cuts=False)
    options = {
        "preset": replace(SETTINGS, training=plan),
        "start_from": place / "both",
        "steps": 1,
        "force": True,
    }
    clouds, labels = zip(*map(lumps, range(5)), strict=True)
    parent = Clusterer.load(place / "both:lumps", "cpu").network
    same = Clusterer.fit(clouds, labels, coordinates="z", features="time", device="cpu", **options).network
    torch.testing.assert_close(same.state_dict(), parent.state_dict())

    wider = [np.c_[cloud, cloud[:, :1] ** 2] for cloud in clouds]
    other = Clusterer.fit(wider, labels, coordinates="a,b,c", device="cpu", **options)
    assert other.columns == ("a", "b", "c")
    assert len(other.find(wider[0], force=True)) == len(labels[0])
    torch.testing.assert_close(other.network.gnn.layers.state_dict(), parent.gnn.layers.state_dict())


def test_a_known_task_under_other_names_and_units_is_solved_before_any_step(place):
    """The shared layers do not move, so only the imitation of the right task's input layers can solve it."""

    def disguised(seed):
        values, label = lumps(seed)
        return np.c_[1000 * values, np.random.default_rng([seed, 1]).normal(size=len(label))], label

    plan = replace(SETTINGS.training, learning_rate=1e-9, records=1, guard=False)
    preset = replace(SETTINGS, training=plan, graph=replace(SETTINGS.graph, estimator="full"))
    preset = replace(preset, search=replace(preset.search, trials=0))
    clouds, labels = zip(*map(disguised, range(20)), strict=True)
    options = {"coordinates": "height", "features": "delay,hum", "steps": 1, "force": True, "device": "cpu"}
    model = Clusterer.fit(clouds, labels, preset=preset, start_from=place / "both", **options)
    assert score(model, map(disguised, range(100, 110))) > 0.9


@pytest.mark.parametrize(
    ("presets", "message"),
    [
        (["decays"], "two or more tasks"),
        (["decays", "default"], r"default: names no columns"),
        (["decays", "decays.toml"], "a name of its own"),
    ],
)
def test_bad_tasks_are_refused_before_anything_is_read(presets, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "decays.toml").write_text(LUMPS)
    with pytest.raises(GyrotrackError, match=message):
        gyrotrack.train_cluster_tasks(dict.fromkeys(presets, "absent.parquet"), "model")
