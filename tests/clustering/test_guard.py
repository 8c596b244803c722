"""A model gives a right answer or none, and refuses no ordinary cloud."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from release import questions
from toy_clouds import UNSEEN, rays

from gyrotrack import Clusterer, GyrotrackError
from gyrotrack.applications import calorimeter
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.training.guard import some_clusters
from gyrotrack.core.settings import PRESETS

ORDINARY = dict(np.load(questions.STORED / "inputs/clouds.npz"))


@pytest.mark.parametrize(
    ("name", "mistake", "cause"),
    [
        ("tracks", lambda xyz: xyz / 10, "radius in x, y is outside"),
        ("tracks", lambda xyz: xyz * 10, "is outside"),
        ("tracks", lambda xyz: xyz[:, ::-1], "radius in x, y is"),
        ("tracks", lambda xyz: xyz + np.array([40, 0, 0]), "lie where theirs did not"),
        ("tracks", lambda xyz: xyz + np.array([0, 21, 0]), "lie where theirs did not"),
        ("tracks", lambda xyz: xyz / 2, "unlike the model's training clouds"),
        ("calorimeter", lambda cells: cells / [2, 2, 2, 1], "unlike the model's training clouds"),
        ("calorimeter", lambda cells: cells * [2, 2, 2, 1], "unlike the model's training clouds"),
        ("tracks", lambda xyz: np.random.default_rng(0).normal(xyz, 3), "of its points are in clusters"),
        ("calorimeter", lambda cells: cells / [1, 1, 1, 1000], "energy_gev is outside 0.0"),
        ("calorimeter", lambda cells: cells / [10, 10, 1, 1], "radius in x_cm, y_cm is"),
        ("calorimeter", lambda cells: cells + np.array([0, 0, 300, 0]), "depth_cm is outside"),
        ("vertices", lambda tracks: tracks / [10, 10, 1, 1], "z0_error_mm is outside"),
        ("vertices", lambda tracks: tracks[:, [0, 1, 3, 2]], "pt_gev is outside"),
        ("decays", lambda jet: jet * [1, 1, 1e3, 1e3, 1e3, 1e3, 1e3], "pt_gev is outside"),
        ("decays", lambda jet: jet[:, [0, 1, 2, 6, 3, 4, 5]], "energy_gev"),
    ],
)
def test_a_shipped_model_names_what_is_wrong_with_a_cloud_and_answers_if_forced(name, mistake, cause):
    model = Clusterer.load(name, "cpu")
    points = mistake(ORDINARY[name])
    with pytest.raises(GyrotrackError, match=f"{cause}.*Check.*force=True"):
        model.find(points)
    assert model.find(points, force=True).shape == (len(points),)


def test_clusters_that_the_model_doubts_are_refused():
    card = Clusterer.load("tracks", "cpu").card
    labels = np.arange(2000) // 10
    card.check_answer(labels, np.full(2000, 0.99))
    with pytest.raises(GyrotrackError, match=r"mean probability of 0\.50"):
        card.check_answer(labels, np.full(2000, 0.5))


def test_many_events_in_one_are_too_dense():
    model = Clusterer.load("calorimeter", "cpu")
    events = calorimeter.simulate(15, np.random.default_rng(0))
    with pytest.raises(GyrotrackError, match=r"too dense.*one event"):
        model.find(np.concatenate([event.values for event in events]))


def test_neither_ordinary_showers_nor_any_few_of_them_are_refused():
    model = Clusterer.load("calorimeter", "cpu")
    rng = np.random.default_rng(1)
    for event in calorimeter.simulate(40, rng):
        for values in (event.values, some_clusters(event, rng).values, event.values[: rng.integers(21)]):
            assert len(model.graph(values)[1]) == len(values)


def test_a_whole_simulated_event_and_single_particles_of_it_are_not_refused():
    model = Clusterer.load("tracks", "cpu")
    event = pq.read_table(PRESETS / "tracks/demo.parquet")
    xyz = np.column_stack([event[name] for name in "xyz"])
    particle = event["particle_id"].to_numpy()
    for rows in (slice(None), *(particle == each for each in np.unique(particle)[1::10])):
        assert len(model.graph(xyz[rows])[1]) == len(xyz[rows])


def test_a_model_that_a_user_trains_guards_itself_also_once_saved(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = Clusterer.load(tmp_path / "model", "cpu")
    rng = np.random.default_rng(7)
    for _ in range(50):
        cloud = LabelledCloud.of(*rays(rng))
        for values in (cloud.values, some_clusters(cloud, rng).values):
            assert len(loaded.graph(values)[1]) == len(values)
    points = UNSEEN[0][0]
    for wrong in (points / 10, points * 10, points + 50, rays(rng, count=40)[0]):
        with pytest.raises(GyrotrackError, match="force=True"):
            loaded.find(wrong)


def test_a_folder_of_format_1_has_only_its_ranges_to_go_by():
    folder = questions.model("own-clusterer")
    assert json.loads((folder / "model.json").read_text())["format_version"] == 1
    model = Clusterer.load(folder, "cpu")
    points = ORDINARY["own-clusterer"]
    assert len(model.find(points / 10)) == len(points)
    with pytest.raises(GyrotrackError, match="is far outside"):
        model.find(points * 100)
