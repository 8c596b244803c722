"""Merging pieces of thin clusters: the features against plain loops and symmetry, and what the network learns."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scipy.spatial import KDTree
from scipy.special import expit
from toy_clouds import SETTINGS, same_partition, strings

from gyrotrack import Clusterer
from gyrotrack.clustering.graph.graphs import CloudGraph, GraphSettings
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.search.merging import ScoredGraph, merge_network, merge_pieces, piece_pairs
from gyrotrack.clustering.training import train, validation
from gyrotrack.clustering.training.merging import fit_merger
from gyrotrack.core.progress import SILENT
from gyrotrack.training.loop import seeded

RNG = np.random.default_rng(0)
EDGES = np.unique(np.sort(RNG.choice(40, (2, 200)), 0), axis=1)
EDGES = EDGES[:, EDGES[0] < EDGES[1]]
GRAPH = ScoredGraph(RNG.normal(size=(40, 3)), EDGES, RNG.normal(size=EDGES.shape[1]))
PIECE = np.r_[np.arange(8), RNG.integers(8, size=32)]


def test_each_pair_of_pieces_stands_once_with_the_edges_between_them():
    smaller, larger, features = piece_pairs(GRAPH, PIECE)
    between = {}
    for (i, j), logit in zip(EDGES.T, GRAPH.logits, strict=True):
        if PIECE[i] != PIECE[j]:
            between.setdefault(frozenset(PIECE[[i, j]]), []).append(logit)
    assert len(smaller) == len(between)
    size = np.bincount(PIECE)
    for a, b, row in zip(smaller, larger, features, strict=True):
        logits = between[frozenset((a, b))]
        of_edges = [np.log(len(logits)), np.log(expit(logits).sum() + 0.01), np.mean(logits), max(logits)]
        np.testing.assert_allclose(row[:6], [*of_edges, *np.log(size[[a, b]])], atol=1e-5)
        assert size[a] <= size[b]


@pytest.mark.parametrize("image", [[[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]], np.diag([1, -1, -1])])
def test_no_symmetry_changes_a_feature(image):
    moved = piece_pairs(GRAPH._replace(xyz=GRAPH.xyz @ image), PIECE)
    np.testing.assert_allclose(moved.features, piece_pairs(GRAPH, PIECE).features, atol=1e-4)


@torch.no_grad()
def test_sure_edges_leave_nothing_to_merge():
    sure = GRAPH._replace(logits=np.full(EDGES.shape[1], 9.0))
    assert not merge_pieces(merge_network(), sure, 0.5, 3)[0].any()


class BrokenStrings:
    """Stands in for a sieve and a GNN that are sure within runs of five points, and know nothing of other edges."""

    roles = ColumnRoles(("x", "y", "z"))
    settings = GraphSettings(sieve_steps=300)

    def __call__(self, values):
        edges = KDTree(values).query_pairs(0.25, output_type="ndarray").T
        logits = torch.tensor(np.where(edges[0] // 5 == edges[1] // 5, 5.0, 0.0), dtype=torch.float32)
        return CloudGraph(torch.from_numpy(values), torch.from_numpy(edges), torch.ones(len(values)), logits)

    def encode(self, graph):
        return SimpleNamespace(logits=graph.evidence)


def lines(rng):
    """Twelve of twenty points each, in their order along the line, which touch each other here and there."""
    direction = rng.normal(size=(12, 1, 3))
    steps = 0.1 * np.arange(-10, 10)[:, None] * direction / np.linalg.norm(direction, axis=2, keepdims=True)
    values = (rng.normal(0, 0.5, (12, 1, 3)) + steps).reshape(-1, 3).astype(np.float32)
    return strings(rng, 12, 20)._replace(values=values, label=np.arange(12).repeat(20), weight=np.ones(240))


def test_it_learns_from_their_shapes_which_pieces_continue_each_other():
    rng = np.random.default_rng(0)
    stand_in = BrokenStrings()
    with seeded(0):
        merger = fit_merger(stand_in, stand_in, [lines(rng) for _ in range(20)], 0, SILENT)
    cloud = lines(rng)
    graph = stand_in(cloud.values)
    scored = ScoredGraph.of(stand_in.roles, graph, graph.evidence)
    assert max(cloud.tally(scored.pieces(cut)).score for cut in (0.4, 0.6)) < 0.5
    with torch.no_grad():
        assert cloud.tally(merge_pieces(merger, scored, 0.5, 3)[0]).score > 0.95


@pytest.mark.parametrize(("least_gain", "is_kept"), [(-9, True), (9, False)])
def test_a_model_keeps_its_merger_only_if_that_helps(monkeypatch, tmp_path, least_gain, is_kept):
    monkeypatch.setattr(validation, "MIN_MERGING_GAIN", least_gain)
    monkeypatch.setattr(train, "fit_merger", lambda *_: merge_network())
    rng = np.random.default_rng(0)
    clouds, labels, *_ = zip(*(strings(rng, 50, 10) for _ in range(4)), strict=True)
    graph = replace(SETTINGS.graph, estimator="auto", sieve_steps=20)
    settings = replace(SETTINGS, graph=graph, training=replace(SETTINGS.training, steps=2, records=1))
    model = Clusterer.fit(clouds, labels, preset=settings, device="cpu", force=True)
    model.save(tmp_path / "model")
    loaded = Clusterer.load(tmp_path / "model", "cpu")
    assert loaded.card.settings.search.merges == (loaded.network.merger is not None) == is_kept
    assert same_partition(loaded.find(clouds[0][::-1], force=True)[::-1], model.find(clouds[0], force=True))
