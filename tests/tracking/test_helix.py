import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_detector import helix_points

from gyrotrack.kernels.launch import kernel, run
from gyrotrack.kernels.rough import squash
from gyrotrack.tracking.helix import cross_layer, from_beam, impact, position, through

helices = st.tuples(
    st.floats(1e-5, 3e-3).flatmap(lambda k: st.sampled_from([k, -k])),
    st.floats(-np.pi, np.pi),
    st.floats(-100, 100),
    st.floats(0.2, 5).flatmap(lambda slope: st.sampled_from([slope, -slope])),
)
RADII = np.array([30.0, 70, 120, 170, 260])


def hits_on(helix):
    xyz = helix_points(RADII, *helix).T
    return torch.tensor(np.vstack([xyz, RADII]), dtype=torch.float32)


@kernel
def predict(hits, a, b, c, barrel, place):
    helix, start = through(hits, a, b, c), position(hits, a)
    return cross_layer(start, helix, barrel, place), impact(start[0], start[1], helix[1], helix[2], helix[0])


@given(helices)
def test_two_hits_and_the_beam_give_back_the_helix(helix):
    k, _, s, dz, z0 = run(from_beam, hits_on(helix), 1, 2)
    assert k == pytest.approx(helix[0], abs=1e-7)
    assert dz / s == pytest.approx(helix[3], rel=1e-4)
    assert z0 == pytest.approx(helix[2], abs=0.02)


@given(helices, st.sampled_from([(1, 2, 3, 0), (3, 2, 1, 4), (1, 3, 0, 2), (2, 1, 0, 4)]), st.booleans())
def test_three_hits_predict_a_fourth_inwards_outwards_and_between(helix, roles, barrel):
    hits, (*known, sought) = hits_on(helix), roles
    (reached, _, *xyz, _, _), d0 = run(predict, hits, *known, barrel, float(hits[3 if barrel else 2, sought]))
    assert reached
    assert xyz == pytest.approx(hits[:3, sought].tolist(), abs=0.02)
    assert abs(d0) < 0.01


def test_a_looper_does_not_reach_a_layer_beyond_its_diameter():
    (reached, *_), _ = run(predict, hits_on((1 / 150, 0, 0, 1)), 3, 2, 1, True, 310.0)
    assert not reached


@given(st.floats(-1e6, 1e6))
def test_squash_is_an_odd_logarithm_to_a_tenth(x):
    assert run(squash, x, 2.0) == pytest.approx(np.sign(x) * np.log2(1 + abs(x) / 2), abs=0.09)
