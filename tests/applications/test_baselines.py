import numpy as np
import pytest
from toy_clouds import same_partition

from gyrotrack.applications import calorimeter, decays, particle_flow, vertices


def test_clue_finds_two_peaks_and_leaves_a_lone_weak_cell():
    cells = np.array([[x, 0, 0, e] for x, e in ((0, 1), (1, 3), (2, 1), (9, 2), (10, 1), (30, 0.1))])
    assert same_partition(calorimeter.clue(cells, 1.5, 1, 3, 3, 1), np.array([0, 0, 0, 1, 1, -1]))


def test_the_vertex_fit_gives_a_poor_track_to_the_nearer_vertex_in_its_own_errors():
    tracks = np.array([[0, 0.05], [0.03, 0.05], [1, 0.05], [1.02, 0.05], [-1.5, 1.0]])
    assert same_partition(vertices.fit_vertices(tracks, 1, 0.3, 2, 30, 5), np.array([0, 0, 1, 1, 0]))


def test_the_heavier_parent_in_a_jet_has_the_mass_of_a_w():
    masses = []
    for values, label, *_ in decays.simulate(30, np.random.default_rng(0)):
        squares = np.array([values[label == parent, 3:].sum(0) for parent in (0, 1)]) ** 2
        masses.append(np.sqrt(np.max(squares[:, 3] - squares[:, :3].sum(1))))
    assert np.median(masses) == pytest.approx(decays.W_MASS_GEV, abs=4)


def test_particle_flow_counts_a_track_once_and_a_photon_by_its_cells():
    nan = np.nan
    points = np.array(
        [
            [0, 0, -2, nan, 10, 0, 0],
            *([0, 0, depth, 3.5, nan, nan, nan] for depth in (30, 34)),
            *([20, 0, depth, 2.0, nan, nan, nan] for depth in (10, 14)),
        ]
    )
    labels, jet_gev = particle_flow.rule_based(points, np.array([0, 0, 1, 1]), 5, 0.7, 1, 1.1, 1.4, 20)
    assert same_partition(labels, np.array([0, 0, 0, 1, 1]))
    assert jet_gev == pytest.approx(10 + 1.1 * 4)


def test_a_tracks_share_of_the_jet_is_the_momentum_that_it_measures():
    for cloud in particle_flow.simulate(5, np.random.default_rng(0)):
        momentum = np.linalg.norm([cloud.targets[f"p{axis}_gev"] for axis in "xyz"], axis=0)
        is_track = np.isfinite(cloud.values[:, 4])
        assert momentum[is_track] == pytest.approx(cloud.values[is_track, 4], rel=0.05)
        assert 25 < momentum.sum() < 100.01
