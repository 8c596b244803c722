import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack import Tracker
from gyrotrack.tracking.fit.ordering import MAX_HITS, flight_order


def helix(path_mm, k, phi0=0.3, slope=0.2, z0=10.0):
    """Points at these transverse paths from the beam line."""
    transverse = np.exp(1j * phi0) * (np.exp(1j * k * path_mm) - 1) / (1j * k)
    return np.column_stack([transverse.real, transverse.imag, z0 + slope * path_mm])


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load("fast", "cpu")


@given(
    k=st.floats(1e-4, 5e-3),
    side=st.sampled_from([-1, 1]),
    slope=st.floats(-3, 3),
    hits=st.sampled_from([1, 2, 9, 300]),
)
def test_half_a_turn_comes_back_in_the_order_of_its_flight(k, side, slope, hits):
    xyz = helix(np.linspace(30, np.pi / k, hits), side * k, slope=slope)
    shuffled = np.random.default_rng(hits).permutation(hits)
    assert shuffled[flight_order(xyz[shuffled], np.zeros(hits, int))].tolist() == list(range(hits))


def test_a_forward_track_that_curls_back_to_a_smaller_radius_keeps_its_order():
    xyz = helix(np.linspace(40, 0.98 * 2 * np.pi * 100, 12), 1 / 100, slope=3.0)
    assert np.hypot(*xyz[-1, :2]) < np.hypot(*xyz[0, :2])
    assert flight_order(xyz[::-1], np.zeros(12, int)).tolist() == list(range(11, -1, -1))


def test_tracks_come_by_label_and_noise_is_left_out():
    xyz = np.tile(helix(np.array([90.0, 30.0]), 1e-3), (3, 1))
    assert flight_order(xyz, np.array([10**12, 10**12, -1, -1, 4, 4])).tolist() == [5, 4, 1, 0]
    assert not len(flight_order(xyz, np.full(6, -1)))


@pytest.mark.parametrize("k", [-2e-3, 1e-4])
@pytest.mark.parametrize("path_mm", [(32, 72, 116, 172, 260), (32, 32.5, 72)], ids=["spaced", "overlap"])
def test_the_seed_is_the_helix_at_the_outermost_hit(tracker, k, path_mm):
    """With its middle hit beside an end, the seed takes the beam line instead."""
    _, _, ordered = tracker.ordered_hits(
        helix(np.array(path_mm, float), k)[::-1], np.zeros(len(path_mm), int)
    )
    direction = 0.3 + k * path_mm[-1]
    expected = [k, np.cos(direction), np.sin(direction), 0.2]
    assert ordered.helix[0].tolist() == pytest.approx(expected, rel=2e-3)
    assert ordered.ndf.tolist() == [2 * len(path_mm) - 5]


def test_repeats_count_once_and_too_few_or_too_many_hits_are_no_track(tracker):
    paths = [[32, 72, 72, 116], [32, 32, 72], np.linspace(30, 200, MAX_HITS + 1)]
    xyz = np.concatenate([helix(np.array(path, float), 1e-3) for path in paths])
    labels = np.repeat(range(3), list(map(len, paths)))
    assert tracker.ordered_hits(xyz, labels)[2].sizes.tolist() == [3, 0, 0]
