"""The fit learns the toys' fields and errors, and gives their particles back."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.progress import Progress
from gyrotrack.tracking.fit import COLUMNS
from gyrotrack.tracking.fit.perigee import polar_angle
from gyrotrack.tracking.following.settings import DetectorSettings
from gyrotrack.tracking.toys.detectors import TOYS


class Log(Progress):
    text = ""

    def say(self, text):
        self.text += text


def pulls(fitter, tracks):
    fits = tracks.fit(fitter)
    if "eta" in fits:
        fits["theta"] = polar_angle(fits["eta"])
    for name, true in fitter.true_parameters(tracks.particles).items():
        miss = wrap_angle(fits[name] - true) if name == "phi" else fits[name] - true
        yield name, miss / np.sqrt(fits[f"cov_{name}_{name}"])


def assert_unit_pulls(fitter, tracks, within):
    for name, pull in pulls(fitter, tracks):
        low, middle, high = np.nanquantile(pull, [0.1587, 0.5, 0.8413])
        assert np.isfinite(pull).mean() > 0.95, name
        assert abs(middle) < 0.2, name
        assert (high - low) / 2 == pytest.approx(1, abs=within), name


@pytest.mark.parametrize("name", ["telescope", "dipole", "tpc"])
def test_it_learns_the_field_and_the_errors_and_its_pulls_have_unit_width(toy, learned, name):
    fitter, detector = learned(name), TOYS[name]
    assert fitter.field_tesla == pytest.approx(sum(detector.field), rel=0.005)
    assert fitter.apparatus.places == pytest.approx(detector.places, rel=1e-3)
    sigmas = np.sqrt(np.median(fitter.apparatus.errors.diagonal(axis1=1, axis2=2), 0))
    assert sigmas[[0, 1 + detector.is_barrel]] == pytest.approx(detector.errors, rel=0.25)
    assert_unit_pulls(fitter, toy(name, 1, 4), 0.15)  # from a few hundred tracks


@pytest.mark.parametrize(("name", "column", "axes"), [("dipole", "p", "xyz"), ("tpc", "pt", "xy")])
def test_momenta_are_unbiased_from_the_softest_to_the_hardest(toy, learned, name, column, axes):
    tracks = toy(name, 1, 4)
    true = np.sqrt(sum(tracks.particles[f"p{axis}"] ** 2 for axis in axes))
    fits = tracks.fit(learned(name))
    for rows in np.array_split(np.argsort(true), 12):
        assert np.nanmedian(fits[column][rows] / true[rows]) == pytest.approx(1, abs=0.01)
    assert np.mean(fits["charge"] == tracks.particles["q"]) > 0.97


def test_pions_that_nearly_stop_have_honest_errors(toy, learned):
    tracks, fitter = toy("five-layers", 1, 20), learned("five-layers")
    pull = dict(pulls(fitter, tracks))["qop"][
        np.hypot(tracks.particles["px"], tracks.particles["py"]) < 0.065
    ]
    low, high = np.nanquantile(pull, [0.1587, 0.8413])
    assert len(pull) > 200 and (high - low) / 2 == pytest.approx(1, abs=0.2)


def test_each_detector_has_its_usual_parameters(learned):
    assert {"x", "y", "z", "tx", "ty", "cov_x_tx"} <= learned("telescope").columns.keys()
    assert not {"p", "pt", "qop", "charge"} & learned("telescope").columns.keys()
    assert {"x", "y", "tx", "ty", "qop", "p", "cov_tx_qop"} <= learned("dipole").columns.keys()
    assert COLUMNS.keys() - {"track_id"} <= learned("tpc").columns.keys()
    assert "along y, from z = 1000 to 2000 mm" in "".join(learned("dipole").describe())


@pytest.mark.parametrize(
    ("name", "tesla"), [pytest.param("dipole", 1.0, marks=pytest.mark.slow), ("tpc", 1.4)]
)
def test_without_truth_momenta_need_the_field(toy, learned, name, tesla):
    fitter, tracks = learned(name, truth=False), toy(name, 1, 4)
    true = tracks.particles["q"] / np.sqrt(sum(tracks.particles[f"p{axis}"] ** 2 for axis in "xyz"))
    fits = tracks.fit(fitter)
    assert fitter.field_tesla is None
    assert np.isnan(fits["qop"]).all()
    assert np.nanmedian(np.sign(fits["curvature"] * true)) == 1
    assert np.nanmedian(tracks.fit(fitter, field_tesla=tesla)["qop"] / true) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("name", "turn", "scale", "parameter"),
    [
        pytest.param("dipole", [0, np.pi / 2, 0], 3.0, "tz", marks=pytest.mark.slow),
        ("telescope", [np.pi / 2, 0, 0], 0.1, "tz"),
        pytest.param("dipole", [0.3, 0.2, 0.7], 1.0, "ty", marks=pytest.mark.slow),
        pytest.param("tpc", [np.pi / 2, 0, 0], 4.0, "d0", marks=pytest.mark.slow),
    ],
)
def test_another_axis_and_size_are_learned_too(toy, name, turn, scale, parameter):
    rotation = Rotation.from_rotvec(turn).as_matrix().round(12)
    fitter = toy(name).moved(rotation, scale).learn()
    assert parameter in fitter.parameters
    assert abs(fitter.field_tesla) == pytest.approx(sum(TOYS[name].field), rel=0.01)
    assert_unit_pulls(fitter, toy(name, 1, 4).moved(rotation, scale), 0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("like", "changes", "words"),
    [
        ("five-layers", {"field": (0, 0, 0)}, "a barrel about z; "),
        ("dipole", {"field": (0, 0, 2.0), "magnet": (0, 4000)}, "T along z, from z = 0 to 3200 mm"),
    ],
)
def test_a_barrel_may_have_no_field_and_planes_may_stand_in_a_solenoid(
    toy, monkeypatch, like, changes, words
):
    monkeypatch.setitem(TOYS, name := f"other {like}", replace(TOYS[like], **changes))
    fitter = toy(name, 0, 2).learn()
    assert words in "".join(fitter.describe())
    assert fitter.field_tesla == pytest.approx(changes["field"][2], rel=0.02)
    assert_unit_pulls(fitter, toy(name, 1, 4), 0.2)


def test_a_setting_overrules_the_field(toy):
    assert not toy("dipole").learn(truth=False, given=DetectorSettings(has_field=False)).bends


@pytest.mark.slow
def test_momenta_in_mev_are_not_believed(toy):
    tracks, log = toy("dipole"), Log()
    in_mev = {name: values * (1000 if name[0] == "p" else 1) for name, values in tracks.particles.items()}
    assert tracks._replace(particles=in_mev).learn(progress=log).field_tesla is None
    assert "momenta in GeV" in log.text


def test_a_few_tracks_give_no_fit(toy):
    tracks, log = toy("dipole"), Log()
    few = tracks._replace(xyz=tracks.xyz[tracks.track < 5], track=tracks.track[tracks.track < 5])
    assert few.learn(truth=False, progress=log) is None
    assert "cannot fit" in log.text
