import numpy as np
import pandas as pd
import pytest
import vector

from gyrotrack import GyrotrackError, find_secondary_vertices, find_tracks, find_vertices
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.evaluation.peaks import MassPeaks
from gyrotrack.tracking.fit.perigee import COVARIANCES, PARAMETERS, perigee_of
from gyrotrack.tracking.vertices.secondary import HYPOTHESES

MASS_GEV = {"k0s": 0.497611, "lambda": 1.115683, "antilambda": 1.115683, "photon": 0.0011}
BEAM = {"beam_mm": (0, 0), "beam_width_mm": 0.015}  # which no prompt track shows here
ERRORS = np.array([0.03, 0.05, 3e-4, 3e-4, 3e-3])


def decays(name, count, tesla=2.0, beam=(0, 0), seed=0, errors=ERRORS):
    """The smeared fits of the daughters, the positive ones first, and the true vertices and positive momenta."""
    rng = np.random.default_rng(seed)
    mass, (first, second) = MASS_GEV[name], HYPOTHESES[name]
    angles = {"phi": rng.uniform(-np.pi, np.pi, count), "eta": rng.uniform(-1, 1, count)}
    parent = vector.array({"pt": rng.uniform(1.5, 3, count), "mass": np.full(count, mass)} | angles)
    p = np.sqrt((mass**2 - (first + second) ** 2) * (mass**2 - (first - second) ** 2)) / (2 * mass)
    direction = rng.normal(size=(3, count))
    direction /= np.linalg.norm(direction, axis=0)
    daughters = [
        vector.array(
            dict(zip(("px", "py", "pz"), side * p * direction, strict=True)) | {"mass": np.full(count, own)}
        ).boost_p4(parent)
        for side, own in ((1, first), (-1, second))
    ]
    flight = rng.uniform(30, 100, count) / parent.pt
    origin = np.array([beam[0] + flight * parent.px, beam[1] + flight * parent.py, flight * parent.pz])
    origin[2] += rng.uniform(-1000, 1000, count)
    particles = dict(zip(("vx", "vy", "vz"), np.tile(origin, 2), strict=True))
    particles |= {
        axis: np.concatenate([getattr(each, axis) for each in daughters]) for axis in ("px", "py", "pz")
    }
    true = perigee_of(particles | {"q": np.repeat([1, -1], count)}, tesla)
    fits = {name: rng.normal(true[name], error) for name, error in zip(PARAMETERS, errors, strict=True)}
    fits |= {name: np.full(2 * count, errors[a] ** 2 * (a == b)) for name, (a, b) in COVARIANCES.items()}
    theta = fits.pop("theta")
    fits |= {"eta": -np.log(np.tan(theta / 2)), "pt": np.sin(theta) / np.abs(fits["qop"])}
    return fits | {"probability": np.ones(2 * count)}, origin.T, daughters[0]


@pytest.mark.parametrize(("name", "tesla"), [("k0s", 2.0), ("lambda", -3.0), ("antilambda", 2.0)])
def test_decays_come_back_with_their_position_momenta_and_mass_and_honest_errors(name, tesla):
    fits, origin, positive = decays(name, 300, tesla, beam=(1, -2))
    found = pd.DataFrame(find_secondary_vertices(fits, tesla, beam_mm=(1, -2), beam_width_mm=0.015)).query(
        "is_best == 1"
    )
    rows = found["positive_track"].to_numpy()
    assert len(found) > 280 and (found["negative_track"] == rows + 300).all()
    assert np.median(np.abs(found["positive_py"] - positive.py[rows])) < 0.01
    residuals = (
        found[["x", "y", "z", f"mass_{name}"]].to_numpy() - np.c_[origin[rows], 0 * rows + MASS_GEV[name]]
    )
    pulls = residuals / found[["x_error", "y_error", "z_error", f"mass_{name}_error"]].to_numpy()
    assert pulls.mean(0) == pytest.approx(0, abs=0.2) and pulls.std(0) == pytest.approx(1, abs=0.15)
    assert found["chi2"].mean() == pytest.approx(1, abs=0.25)


def test_a_narrow_beam_sharpens_the_mass_of_tracks_whose_curvatures_are_poorly_known():
    fits, _, _ = decays("k0s", 300, errors=ERRORS * [1, 1, 1, 1, 10])
    widths = []
    for width_mm in (0.015, 0.5):
        found = find_secondary_vertices(fits, 2.0, beam_mm=(0, 0), beam_width_mm=width_mm)
        widths.append(
            np.median(found["mass_k0s_error"][found["negative_track"] == found["positive_track"] + 300])
        )
    assert widths[0] < 0.9 * widths[1]


def test_conversions_are_found_though_their_tracks_only_touch():
    fits, origin, _ = decays("photon", 200)
    found = pd.DataFrame(find_secondary_vertices(fits, 2.0, **BEAM)).query("is_best == 1")
    assert len(found) > 170 and found["mass_photon"].median() < 0.01
    assert np.median(np.linalg.norm(found[["x", "y", "z"]] - origin[found["positive_track"]], axis=1)) < 10


def test_like_charges_fakes_missing_fits_and_no_tracks_make_no_vertex():
    fits = decays("k0s", 3)[0]
    assert len(find_secondary_vertices(fits, 2.0, **BEAM)["x"]) == 3
    for change in (
        {"qop": np.abs(fits["qop"])},
        {"probability": np.zeros(6)},
        {"cov_qop_qop": np.full(6, np.nan)},
    ):
        assert not len(find_secondary_vertices(fits | change, 2.0, **BEAM)["x"])
    assert not len(find_secondary_vertices({name: column[:0] for name, column in fits.items()}, 2.0)["x"])


def test_the_command_names_tracks_by_their_ids_and_needs_the_fits_own_field(command, tmp_path):
    write_table(fits := tmp_path / "fits.csv", decays("k0s", 5)[0] | {"track_id": 100 + np.arange(10)})
    arguments = (
        "tracks",
        "vertices",
        fits,
        "-o",
        tmp_path / "v.csv",
        "--secondary",
        "--beam",
        "0,0",
        "--beam-width",
        0.015,
    )
    assert "--field" in command(*arguments).err
    assert command(*arguments, "--field", 2).status == 0
    found = pd.read_csv(tmp_path / "v-secondary.csv")
    assert sorted(found["negative_track"]) == [105, 106, 107, 108, 109]
    assert found["mass_k0s"].to_numpy() == pytest.approx(0.4976, abs=0.01)


def test_a_simulated_events_k0s_show_in_the_field_that_its_fits_record(tmp_path):
    find_tracks("fast", EVENT, tmp_path / "t.parquet", fit=True)
    fits = tmp_path / "t-fits.parquet"
    with pytest.raises(GyrotrackError, match="fit the tracks again"):
        find_vertices("collisions", fits, tmp_path / "v.parquet", secondary=True, field_tesla=-2)
    find_vertices("collisions", fits, tmp_path / "v.parquet", secondary=True)
    found = pd.read_parquet(tmp_path / "v-secondary.parquet").query("is_best == 1")
    assert np.sum(np.abs(found["mass_k0s"] - 0.4976) < 0.015) >= 4
    peaks = MassPeaks()
    for _ in range(3):
        peaks.add({name: column.to_numpy() for name, column in pd.read_parquet(fits).items()}, 2.0)
    bins, series = peaks.histograms()["mass-k0s"]
    assert bins.edges[series["vertices"].entries.argmax()] == pytest.approx(0.4976, abs=0.01)
