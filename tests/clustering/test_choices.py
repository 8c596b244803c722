"""What training chooses from the data, and the graph of neighbours that it chooses for long clusters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from toy_clouds import CLOUDS, LABELS, ROUND, SETTINGS, strings

from gyrotrack import Clusterer
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.graph.neighbours import nearest_pairs
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training import trainer
from gyrotrack.clustering.training.choices import resolved
from gyrotrack.clustering.training.validation import ValidationFigures

OPEN = ClustererSettings(ColumnRoles(("x", "y", "z")))


def blobs(rng, count, size):
    points = rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(0, 0.03, (count, size, 3))
    return LabelledCloud.of(points.reshape(-1, 3).astype(np.float32), np.repeat(np.arange(count), size))


def blobs_of_flat_cells(rng, count, size):
    cloud = blobs(rng, count, size)
    cells, rows = np.unique((cloud.values / (0.06, 0.06, 0.01)).round(), axis=0, return_index=True)
    return LabelledCloud.of(np.float32(cells * (0.06, 0.06, 0.01)), cloud.label[rows])


@given(st.integers(0, 12), st.integers(1, 5))
def test_neighbours_are_those_of_a_loop_over_all_points(points, neighbours):
    position = np.random.default_rng(points).normal(size=(points, 3)).astype(np.float32)
    by_distance = np.linalg.norm(position[:, None] - position, axis=2).argsort(1)[:, 1 : neighbours + 1]
    assert nearest_pairs(position, neighbours).T.tolist() == sorted(
        map(list, {(min(a, b), max(a, b)) for a in range(points) for b in by_distance[a]})
    )


@pytest.mark.parametrize(
    ("shape", "count", "size", "estimator", "sieve"),
    [
        (strings, 5, 60, "full", False),
        (strings, 300, 5, "voxels", True),
        (strings, 20, 60, "neighbours", True),
        (blobs, 90, 10, "voxels", False),
        (blobs_of_flat_cells, 10, 150, "voxels", False),
        (blobs, 70, 60, "neighbours", False),
    ],
)
def test_the_graph_suits_the_sizes_and_the_shape_of_clusters(shape, count, size, estimator, sieve):
    settings = resolved(OPEN, [shape(np.random.default_rng(0), count, size)])
    assert (settings.graph.estimator, settings.graph.sieve) == (estimator, sieve)
    assert (settings.search.trials == 0) == (sieve or estimator == "neighbours")


def test_voxels_are_kept_so_sparse_that_the_largest_cloud_is_well_within_the_limit():
    limited = replace(OPEN, graph=replace(OPEN.graph, max_edges=40_000))
    rate = resolved(limited, [blobs(np.random.default_rng(0), 100, 10)]).graph.false_positive_rate
    assert rate * 1000**2 / 2 == pytest.approx(10_000)


def test_a_ball_is_the_nearest_points_with_their_clusters_numbered_afresh():
    cloud = LabelledCloud.of(np.arange(100.0)[:, None], np.arange(100) // 10)
    ball = cloud.ball(21, 1, np.random.default_rng(0))
    assert np.diff(ball.values[:, 0]).tolist() == [1] * 20
    assert ball.label.tolist() == (ball.values[:, 0] // 10 - ball.values[0, 0] // 10).tolist()


def test_long_clusters_are_learnt_from_neighbours_and_found_whole(tmp_path):
    rng = np.random.default_rng(0)
    clouds, labels, *_ = zip(*(strings(rng, 6, 80) for _ in range(12)), strict=True)
    settings = replace(
        SETTINGS,
        graph=replace(SETTINGS.graph, estimator="neighbours"),
        training=replace(SETTINGS.training, steps=60, guard=False),
    )
    Clusterer.fit(clouds, labels, preset=settings, device="cpu").save(tmp_path / "model")
    model = Clusterer.load(tmp_path / "model", "cpu")
    unseen = strings(rng, 6, 80)
    assert unseen.tally(model.find(unseen.values)).score > 0.9
    assert model.find(unseen.values[:1]).tolist() == [-1]
    assert model.find(unseen.values[:0]).tolist() == []


def test_training_stops_when_validation_does(monkeypatch):
    scores = iter([0.5, 0.9, 0.8, 0.9, 1.0])
    monkeypatch.setattr(trainer, "validate", lambda *_: ValidationFigures(1.0, next(scores)))
    plan = replace(SETTINGS.training, steps=10, records=10, patience=2, tune_cuts=False, guard=False)
    settings = replace(SETTINGS, graph=replace(SETTINGS.graph, estimator="full"), training=plan)
    model = Clusterer.fit(CLOUDS[:5], LABELS[:5], preset=settings, device="cpu", force=True, **ROUND)
    assert model.card.history["step"] == [1, 2, 3, 4]
