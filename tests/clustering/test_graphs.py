from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_clouds import rays

from gyrotrack import GyrotrackError
from gyrotrack.clustering.graph.cells import Cells, fold
from gyrotrack.clustering.graph.connectivity import edge_table, mark_edges, true_pairs
from gyrotrack.clustering.graph.graphs import GraphMaker, GraphSettings
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.batches import CloudSplit
from gyrotrack.clustering.training.train import fit_graph
from gyrotrack.clustering.training.voxels import measure
from gyrotrack.hypertrack.voxels import Links

PLANE = ColumnRoles(("x", "y"))
ROUND = ColumnRoles(("x", "y"), rotation=("x", "y"))


def pairs(array):
    return set(map(tuple, np.asarray(array).T.tolist()))


@given(st.lists(st.integers(-1, 3), max_size=12))
def test_hyper_is_every_pair_of_a_cluster_and_no_pair_of_noise(labels):
    expected = {(a, b) for a, b in combinations(range(len(labels)), 2) if labels[a] == labels[b] != -1}
    assert pairs(true_pairs(np.zeros((len(labels), 1)), np.array(labels, int), "hyper")) == expected


def test_eom_follows_a_chain_and_cricket_also_hops():
    x, label = np.array([[3.0], [0], [1], [0], [1.5]]), np.array([0, 0, 0, -1, 0])
    assert pairs(true_pairs(x, label, "eom")) == {(1, 2), (2, 4), (0, 4)}
    assert pairs(true_pairs(x, label, "cricket")) == {(1, 2), (2, 4), (0, 4), (1, 4), (0, 2)}
    true, counts = mark_edges(np.array([[1, 0, 1], [2, 1, 3]]), x, label, "eom")
    table = edge_table([counts])
    assert true.tolist() == [True, False, False]
    assert (table["efficiency"], table["false_positive_rate"], table["purity"]) == (1 / 3, 2 / 7, 1 / 3)
    assert (table["false_negatives"], table["true_negatives"]) == (2, 5)


@given(st.integers(0, 1000), st.booleans())
def test_linked_pairs_are_those_of_an_exhaustive_search(seed, turns):
    rng, inputs = (
        np.random.default_rng(seed),
        ColumnRoles(("x", "y", "z"), rotation=("x", "y") * turns, mirrors=("z",)),
    )
    points = rng.normal(size=(60, 3)).astype("f4")
    cells = Cells(inputs, fold(inputs, points)[0][:3])
    window = np.triu(rng.uniform(0, 3.1, (6, 6)) * (rng.random((6, 6)) < 0.6))
    source, target = window.nonzero()
    starts, widths = np.searchsorted(source, np.arange(7)), torch.tensor(window[source, target]).float()
    links = Links(torch.tensor(starts).int(), torch.tensor(target).int(), widths, widths)
    cell, phi = cells.locate(points)
    near = np.abs(np.angle(np.exp(1j * (phi[:, None] - phi)))) < np.maximum(window, window.T)[cell][:, cell]
    found = torch.cat(list(cells.linked_pairs(links, points, 10_000, 7)), 1)
    assert pairs(found) == pairs(np.triu(near, 1).nonzero())
    assert len(pairs(found)) == found.shape[1]
    assert np.array_equal(cells.locate(points * np.float32([1, 1, -1]))[0], (cell + 3) % 6)


def clouds(count, seed):
    rng = np.random.default_rng(seed)
    made = [LabelledCloud.of((x / 6).astype("f4"), label) for x, label in (rays(rng) for _ in range(count))]
    return list(CloudSplit(made, ClustererSettings(PLANE)).sample())


def fitted(inputs, count=150, **graph):
    settings = ClustererSettings(inputs, GraphSettings(**{"estimator": "voxels", "efficiency": 0.95} | graph))
    torch.manual_seed(0)
    return fit_graph(CloudSplit(clouds(count, 0), settings), 0)


@pytest.mark.parametrize(
    "graph",
    [
        {"cells": (40,)},
        {"cells": (20, 40, 60), "votes": 2},
        {"cells": (40,), "connectivity": "cricket"},
        {"estimator": "full", "neural": True, "neural_steps": 100},
    ],
)
def test_each_estimator_meets_its_efficiency_on_unseen_clouds_and_survives_saving(graph):
    maker, unseen = fitted(PLANE, **graph), clouds(30, 1)
    table = measure(maker, unseen)
    assert table["efficiency"] == pytest.approx(0.95, abs=0.03)
    assert table["false_positive_rate"] < 0.15
    assert measure(GraphMaker.restore(PLANE, maker.settings, maker.tensors()), unseen) == table


def test_a_declared_rotation_needs_less_data():
    plain, folded = (
        measure(fitted(i, 5, cells=(n,), efficiency=1), clouds(30, 1)) for i, n in ((PLANE, 40), (ROUND, 2))
    )
    assert folded["efficiency"] > 0.9 > plain["efficiency"]
    assert folded["purity"] > 0.9


@pytest.mark.parametrize("estimator", ["voxels", "full"])
def test_a_graph_past_the_limit_is_refused(estimator):
    maker = fitted(ROUND, 5, estimator=estimator, cells=(2,), max_edges=5000)
    with pytest.raises(GyrotrackError, match=r"too dense.*5,000"):
        maker(np.tile(clouds(1, 0)[0].values, (100, 1)))


def test_reduction_keeps_whole_clusters_and_the_stated_noise():
    label = np.r_[np.repeat(np.arange(1000), 10), np.full(3000, -1)]
    whole, rng = LabelledCloud.of(label[:, None], label), np.random.default_rng(0)
    draws = [whole.reduced(0.1, 0.05, rng) for _ in range(100)]
    counts = [draw.clusters for draw in draws]
    assert (np.mean(counts), np.std(counts)) == pytest.approx((100, 10), abs=3)
    assert np.mean([np.mean(draw.label < 0) for draw in draws]) == pytest.approx(0.05, abs=0.003)
    assert set(np.bincount(draws[0].label[draws[0].label >= 0])) == {10}
    assert len(np.unique(np.c_[draws[0].values, draws[0].label], axis=0)) == counts[0] + 1
