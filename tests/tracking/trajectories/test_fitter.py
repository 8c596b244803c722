"""A learned fit on awkward tracks, and in a model's folder."""

import numpy as np
import pytest
import torch

from gyrotrack import GyrotrackError
from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter

NAMES = ["telescope", "dipole", "tpc"]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("name", NAMES)
def test_a_track_depends_on_its_own_hits_alone_and_not_on_their_order(toy, learned, name):
    tracks, fitter = toy(name, 1), learned(name)
    expected = {column: np.tile(values[:20], 2) for column, values in tracks.fit(fitter).items()}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(tracks.track < 20))
    twice = fitter(
        tracks.xyz, np.r_[rows, rows[::-1]], np.r_[tracks.track[rows], tracks.track[rows[::-1]] + 20], 40
    )
    assert_same(twice, expected)
    assert {column: values.dtype for column, values in twice.items()} == fitter.columns


@pytest.mark.parametrize("name", NAMES)
def test_degenerate_tracks_are_answered(toy, learned, name):
    rng, point = np.random.default_rng(0), toy(name).xyz[:1]
    empty, single, repeated = np.zeros((0, 3)), point, np.repeat(point, 9, 0)
    others = [np.zeros((5, 3)), *(np.outer(np.arange(8.0), axis) for axis in np.eye(3))]
    others += [rng.normal(0, size, (60, 3)) for size in (1e-9, 1, 500, 1e9, 1e30)]
    groups = [empty, single, repeated, *others]
    track = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    fits = learned(name)(np.concatenate(groups), np.arange(len(track)), track, len(groups))
    assert fits["hits"].tolist() == [len(group) for group in groups]
    assert np.isnan(fits["chi2"][:3]).all()
    nothing = learned(name)(empty, track[:0], track[:0], 0)
    assert {len(values) for values in nothing.values()} == {0}


@pytest.mark.parametrize("name", ["dipole", "tpc"])
def test_a_wrong_hit_anywhere_is_left_out(toy, learned, name):
    tracks, fitter = toy(name, 1), learned(name)
    clean = tracks.fit(fitter)
    xyz = tracks.xyz.copy()
    xyz[np.unique(tracks.track, return_index=True)[1]] += [0, 8, 8 * (name == "tpc")]
    fits = tracks._replace(xyz=xyz).fit(fitter)
    assert np.median(fits["outliers"]) == 1
    assert np.mean(np.abs(fits["qop"] / clean["qop"] - 1) < 0.03) > 0.9


def test_a_track_that_never_reaches_the_magnet_has_no_momentum(toy, learned):
    tracks = toy("dipole", 1)
    before = tracks.xyz[:, 2] < 900
    fits = tracks._replace(xyz=tracks.xyz[before], track=tracks.track[before]).fit(learned("dipole"))
    assert np.isnan(fits["p"]).all()
    assert np.isfinite(fits["tx"]).mean() > 0.95


def test_another_field_scales_the_momenta(toy, learned):
    tracks, fitter = toy("dipole", 1), learned("dipole")
    ratio = tracks.fit(fitter, field_tesla=-2 * fitter.field_tesla)["qop"] / tracks.fit(fitter)["qop"]
    assert np.nanmedian(ratio) == pytest.approx(-0.5, rel=1e-3)
    with pytest.raises(GyrotrackError, match="straight"):
        toy("telescope").fit(learned("telescope"), field_tesla=2.0)


@pytest.mark.parametrize("name", NAMES)
def test_it_is_stored_whole_and_checked(toy, learned, name):
    tensors = learned(name).to_tensors()
    assert_same(toy(name).fit(TrajectoryFitter.from_tensors(tensors)), toy(name).fit(learned(name)))
    for key, tensor in tensors.items():
        without = {other: value for other, value in tensors.items() if other != key}
        for damaged in ({}, {key: tensor * torch.nan}, {key: tensor[None]}):
            with pytest.raises(GyrotrackError, match="damaged"):
                TrajectoryFitter.from_tensors(without | damaged)
