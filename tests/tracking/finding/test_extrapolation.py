import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_detector import helix_points
from toy_paths import HALF_LENGTH_MM, LAYERS, RADII_MM, on_every_layer, paths_of, random_helix, table_of

from gyrotrack.core.angles import wrap_angle
from gyrotrack.tracking.finding.extrapolation import ANCHOR, LAYER, PIVOT, THIRD, CrossingState, extrapolate
from gyrotrack.tracking.finding.pivots import NO_HIT

seeds = st.integers(0, 999)
some_layers = st.sets(st.integers(0, len(RADII_MM) - 1), min_size=2).map(sorted)


def follow(helix, pivots, reach):
    return extrapolate(table_of(on_every_layer(helix)), paths_of(pivots), LAYERS, reach)


@given(seeds, some_layers, st.integers(1, 3))
def test_a_path_crosses_its_own_layers_those_between_and_a_few_past_each_end(seed, pivots, reach):
    ids = follow(random_helix(np.random.default_rng(seed)), pivots, reach).ids
    expected = range(max(pivots[0] - reach, 0), min(pivots[-1] + reach + 1, len(RADII_MM)))
    assert ids[LAYER].tolist() == list(expected)
    assert ids[PIVOT].tolist() == [layer if layer in pivots else NO_HIT for layer in expected]


@given(seeds, some_layers)
def test_each_crossing_is_where_the_exact_helix_is(seed, pivots):
    k, _, _, slope = helix = random_helix(np.random.default_rng(seed))
    crossings = follow(helix, pivots, 2)
    at = CrossingState(*crossings.state.double().numpy())
    radii = RADII_MM[crossings.ids[LAYER].numpy()]
    x, y, z = helix_points(radii, *helix).T
    assert at.r == pytest.approx(radii, abs=0.01)
    assert radii * wrap_angle(at.phi - np.arctan2(y, x)) == pytest.approx(0, abs=0.02)
    assert at.z == pytest.approx(z, abs=0.2)
    assert at.curvature == pytest.approx(k, abs=2e-7)
    assert at.slope == pytest.approx(slope, abs=1e-3)
    assert at.impact == pytest.approx(0, abs=0.02)
    # On a circle through the beam line, φ = φ₀ + asin(k r / 2), and ds/dr = 1 / cos(φ - φ₀).
    arc_per_radius = 1 / np.sqrt(1 - (k * radii / 2) ** 2)
    assert at.phi_rate == pytest.approx(k / 2 * arc_per_radius, abs=1e-6)
    assert at.along_rate == pytest.approx(slope * arc_per_radius, abs=2e-3)


@given(seeds, some_layers.filter(lambda pivots: len(pivots) > 3))
def test_with_four_pivots_none_predicts_itself_and_the_nearest_others_do(seed, pivots):
    ids = follow(random_helix(np.random.default_rng(seed)), pivots, 2).ids
    for layer, used in zip(ids[LAYER].tolist(), ids[ANCHOR : THIRD + 1].T.tolist(), strict=True):
        others = [pivot for pivot in pivots if pivot != layer]
        first = others.index(min(used))
        assert sorted(used) == others[first : first + 3]
        assert {max([p for p in others if p < layer], default=used[0])} <= set(used)
        assert {min([p for p in others if p > layer], default=used[0])} <= set(used)


def test_a_track_that_leaves_through_the_end_crosses_no_more_layers():
    helix = 1e-4, 0.0, 0.0, HALF_LENGTH_MM / 220
    crossings = extrapolate(table_of(on_every_layer(helix)[:4]), paths_of([0, 1, 2, 3]), LAYERS, 4)
    assert crossings.ids[LAYER].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("outer_holes", "last"), [(True, 6), (False, 4)])
def test_layers_beyond_an_events_outermost_hit_need_not_count_as_holes(outer_holes, last):
    inner = table_of(on_every_layer(random_helix(np.random.default_rng(0)))[:5])
    crossings = extrapolate(inner, paths_of([0, 1, 2, 3]), LAYERS, 3, outer_holes)
    assert crossings.ids[LAYER].tolist() == list(range(last + 1))


def test_no_paths_have_no_crossings():
    none = torch.zeros(0, paths_of([0]).shape[1], dtype=torch.int32)
    crossings = extrapolate(table_of(np.zeros((0, 3))), none, LAYERS, 2)
    assert crossings.starts.tolist() == [0]
    assert crossings.state.shape == (len(CrossingState._fields), 0)
