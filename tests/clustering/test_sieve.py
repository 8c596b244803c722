"""The sieve's stages against plain loops, and a clusterer that has one."""

import itertools

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scipy.stats import multivariate_t
from toy_clouds import SETTINGS, same_partition, strings

from gyrotrack import Clusterer, GyrotrackError
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.sieve import stages
from gyrotrack.clustering.sieve.arms import CONTINUATIONS, chords, continuations
from gyrotrack.clustering.sieve.edges import edges_of, own_logit
from gyrotrack.clustering.sieve.steps import SievedPoints, step_features
from gyrotrack.clustering.sieve.triplets import SievedTriplets
from gyrotrack.clustering.training.sieve.patches import GraphPatches
from gyrotrack.training.loop import seeded

XYZ = ("x", "y", "z")
POSITION = np.random.default_rng(0).normal(size=(14, 3)).astype(np.float32)
POINTS = SievedPoints.of(ColumnRoles(XYZ), POSITION)
PAIRS = torch.triu_indices(14, 14, 1, dtype=torch.int32)


@pytest.fixture
def sieve():
    with seeded(0), torch.no_grad():
        yield stages.Sieve()


@pytest.fixture(scope="module")
def sieved():
    rng = np.random.default_rng(0)
    clouds, labels, *_ = zip(*(strings(rng, 50, 10) for _ in range(8)), strict=True)
    settings = replace(
        SETTINGS,
        graph=replace(SETTINGS.graph, estimator="auto", sieve_steps=80),
        training=replace(SETTINGS.training, steps=20, records=1),
    )
    return Clusterer.fit(clouds, labels, preset=settings, device="cpu")


@pytest.mark.parametrize(
    ("roles", "image"),
    [
        (ColumnRoles(XYZ, rotation=("x", "y")), [[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]]),
        (
            ColumnRoles(XYZ, rotation=("y", "z"), mirrors=("x", "z")),
            [[-1, 0, 0], [0, 0.6, 0.8], [0, 0.8, -0.6]],
        ),
        (ColumnRoles(XYZ, mirrors=("x", "z")), np.diag([-1, 1, -1])),
    ],
)
def test_a_declared_symmetry_changes_no_feature_of_a_step(roles, image):
    def change(roles):
        before, after = (
            step_features(SievedPoints.of(roles, each), *PAIRS).table()
            for each in (POSITION, POSITION @ image)
        )
        return float((before - after).abs().max())

    assert change(roles) < 0.01
    assert change(ColumnRoles(XYZ)) > 1


def test_chords_have_numpys_angles():
    dx, dy, dz = (POSITION[PAIRS[1]] - POSITION[PAIRS[0]]).T
    expected = np.array([np.arctan2(dy, dx), np.arctan2(dz, np.hypot(dx, dy))])
    assert chords(POINTS, *PAIRS)[:2].numpy() == pytest.approx(expected, abs=2e-5)


def test_streamed_pairs_are_the_best_of_all_within_the_budget(sieve, monkeypatch):
    monkeypatch.setattr(stages, "PAIR_BUDGET", 1)
    best = sieve.pair_filter(step_features(POINTS, *PAIRS))[:, 0].topk(14).indices.sort().values
    blocks = (block.contiguous() for block in PAIRS.split(9, 1))
    assert sieve.pairs(POINTS, blocks)[0].tolist() == PAIRS[:, best].tolist()


def test_each_arm_is_continued_by_those_with_the_best_odds_times_students_density(sieve):
    arms = sieve.arms(POINTS, [PAIRS])
    azimuth, elevation, *variances = np.array([field.numpy() for field in arms.tangents], float)
    variances = np.transpose(variances)

    def odds(one, other):
        kinks = np.angle(-np.exp(1j * (azimuth[other] - azimuth[one]))), elevation[one] + elevation[other]
        return arms.odds[other] * multivariate_t.pdf(
            kinks, shape=np.diag(variances[one] + variances[other]), df=2
        )

    own = range(int(arms.starts[1]))
    expected = {
        frozenset((one, other))
        for one in own
        for other in sorted(set(own) - {one}, key=lambda other: -odds(one, other))[:CONTINUATIONS]
    }
    partner = continuations(arms)[0].tolist()
    found = [frozenset((one, other)) for one in own for other in partner[one] if other >= 0]
    assert len(found) == len(expected)
    assert set(found) == expected


def test_two_clusters_that_claim_one_point_get_doubtful_edges_between_them():
    crossing = torch.tensor([[0, 2, 4], [1, 2, 3], [4, 5, 6]]).T
    edges, evidence = edges_of(
        SievedTriplets(crossing, None, torch.tensor([3.0, 1, -1.8]), None, None, POINTS), 7
    )
    logit = dict(zip(map(tuple, edges.T.tolist()), own_logit(evidence).tolist(), strict=True))
    expected = dict.fromkeys(itertools.combinations(range(5), 2), -2) | {(4, 5): -1.8, (5, 6): -1.8}
    expected |= dict.fromkeys(itertools.combinations((0, 2, 4), 2), 3) | dict.fromkeys(
        itertools.combinations((1, 2, 3), 2), 1
    )
    assert logit == pytest.approx(expected)


def test_crossing_strings_are_found_whole_in_any_order_and_once_saved(sieved, tmp_path):
    assert sieved.card.settings.graph.sieve
    unseen = strings(np.random.default_rng(1), 50, 10)
    found = sieved.find(unseen.values)
    assert unseen.tally(found).score > 0.9
    sieved.save(tmp_path / "model")
    assert same_partition(Clusterer.load(tmp_path / "model", "cpu").find(unseen.values[::-1])[::-1], found)


@pytest.mark.parametrize("points", [0, 1, 2])
def test_too_few_points_for_a_triplet_are_noise(sieved, points):
    assert sieved.find(POSITION[:points], force=True).tolist() == [-1] * points


def test_a_patch_is_its_clouds_graph_on_some_of_the_points(sieved):
    cloud = strings(np.random.default_rng(2), 120, 10)
    cloud = cloud._replace(values=sieved.card.scaling.apply(cloud.values))
    whole = sieved.maker(cloud.values)
    part, patch = next(GraphPatches([cloud], sieved.maker).stream(np.random.default_rng(0)))
    rows = (patch.scaled[:, None] == whole.scaled).all(2).nonzero()[:, 1]
    is_inside = torch.isin(whole.edges, rows).all(0)
    assert 0 < is_inside.sum() < len(is_inside)
    assert torch.equal(rows[patch.edges], whole.edges[:, is_inside])
    assert torch.equal(patch.evidence, whole.evidence[is_inside])
    assert same_partition(part.label, cloud.label[rows])


def test_a_cloud_whose_points_no_longer_line_up_is_refused(sieved):
    rng = np.random.default_rng(3)
    with pytest.raises(GyrotrackError, match=r"unlike.*Check.*resolution"):
        sieved.find(rng.normal(strings(rng, 50, 10).values, 0.08))
