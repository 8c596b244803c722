import numpy as np
import pandas as pd
import pytest

from gyrotrack import GyrotrackError, TrackDetails, Tracker, find_tracks, read_provenance
from gyrotrack.io.hits import read_hits
from gyrotrack.tracking.matching import core_width

BARRELS_MM = np.array([32, 72, 116, 172, 260, 360, 500, 660.0])
PT_GEV = 5.0
SLOPE = 0.3
K = -0.299792458e-3 * 2 / PT_GEV


def helix(radii_mm):
    """The positions and momenta of a positive particle from the origin, in 2 T."""
    half_turn = np.arcsin(K * np.asarray(radii_mm) / 2)
    position = [radii_mm * np.cos(1 + half_turn), radii_mm * np.sin(1 + half_turn), SLOPE * 2 * half_turn / K]
    direction = [np.cos(1 + 2 * half_turn), np.sin(1 + 2 * half_turn), SLOPE + 0 * half_turn]
    return np.transpose(position), PT_GEV * np.transpose(direction)


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load("fast", "cpu")


@pytest.fixture(scope="module")
def simulated(tracker, simulated_event):
    (hits,) = read_hits(simulated_event)
    labels = tracker.find(hits.xyz)
    return hits.xyz, labels, TrackDetails(tracker, hits.xyz, labels)


def test_a_moved_hit_shows_its_whole_shift_and_a_missing_one_is_a_hole(tracker):
    xyz = helix(np.delete(BARRELS_MM, 4))[0]
    moved = xyz[2].copy()
    xyz[2, 2] += 1.5
    xyz[2, :2] += 0.8 * np.array([-moved[1], moved[0]]) / 116
    details = TrackDetails(tracker, np.r_[xyz[::-1], xyz[:2]], [3] * 7 + [9] * 2)
    hits = pd.DataFrame(details.hits)
    assert hits["row"].tolist() == list(range(6, -1, -1)) and set(hits["track_id"]) == {3}
    assert hits.loc[2, ["residual_u", "residual_v"]].tolist() == pytest.approx([0.8, 1.5], abs=0.02)
    assert hits["chi2"].argmax() == 2 and hits.loc[2, "outlier"]
    assert details.layers["place"][details.holes["layer"]] == pytest.approx([260], abs=5)
    assert [details.tracks[name].tolist() for name in ("layers", "holes")] == [[7, 0], [1, 0]]
    assert np.isnan(details.at_radius(50)["position"][1]).all()


def test_a_helix_is_carried_to_a_radius_a_plane_and_a_point(tracker):
    details = TrackDetails(tracker, helix(BARRELS_MM)[0], np.zeros(8, int))
    for radius in (10.0, 200.0, 700.0):
        position, momentum = helix(radius)
        abreast = position + 5 * np.cross(momentum, [0, 0, 1]) / PT_GEV
        for state in (
            details.at_radius(radius),
            details.at_plane(position, (1, 2, 3)),
            details.at_point(abreast),
        ):
            assert state["position"][0] == pytest.approx(position, abs=0.1)
            assert state["momentum"][0] == pytest.approx(momentum, abs=0.05)
    assert details.at_plane((0, 0, 50), (0, 0, 1))["covariance"][0, 2] == pytest.approx(0, abs=1e-12)
    assert np.isnan(details.at_radius(4000)["position"]).all()  # where the field is not known
    with pytest.raises(GyrotrackError, match="three finite numbers"):
        details.at_point((0, 0))


def test_unbiased_residuals_scatter_as_their_errors_say(simulated):
    hits = simulated[2].hits
    for axis in "uv":
        assert core_width(hits[f"residual_{axis}"] / hits[f"error_{axis}"]) == pytest.approx(1, abs=0.15)
    assert hits["outlier"].mean() < 0.03


def test_carried_to_the_axis_a_track_has_its_fitted_perigee(simulated):
    details = simulated[2]
    fits = details.tracks
    state = details.at_point((0, 0, 0))
    z_error = np.sqrt(fits["cov_z0_z0"])
    assert np.nanmedian(np.abs(state["position"][:, 2] - fits["z0"]) / z_error) < 0.1
    assert np.nanmedian(np.sqrt(state["covariance"][:, 2, 2]) / z_error) == pytest.approx(1, abs=0.15)
    assert np.nanmedian(np.abs(np.hypot(*state["momentum"].T[:2]) / fits["pt"] - 1)) < 0.003


def test_the_command_writes_the_same_details_under_the_files_ids(
    simulated_event, command, simulated, tmp_path
):
    find_tracks("fast", simulated_event, result := tmp_path / "t.parquet")
    assert (
        command("tracks", "fit", simulated_event, result, "-o", tmp_path / "f.parquet", "--details").status
        == 0
    )
    details = simulated[2]
    assert pd.read_parquet(tmp_path / "f.parquet")["holes"].tolist() == details.tracks["holes"].tolist()
    rows = pd.read_parquet(tmp_path / "f-residuals.parquet").merge(pd.read_parquet(result), on="hit_id")
    assert (rows["track_id_x"] == rows["track_id_y"]).all() and len(rows) == len(details.hits["row"])


def test_the_command_fits_with_the_mass_that_it_is_given_and_records_it(
    simulated_event, command, tracker, simulated, tmp_path
):
    find_tracks("fast", simulated_event, result := tmp_path / "t.parquet")
    fits = tmp_path / "f.parquet"
    assert command("tracks", "fit", simulated_event, result, "-o", fits, "--mass", 0.938).status == 0
    np.testing.assert_array_equal(
        pd.read_parquet(fits)["pt"], tracker.fit(*simulated[:2], mass_gev=0.938)["pt"]
    )
    assert read_provenance(fits).settings["mass_gev"] == 0.938


def test_no_tracks_give_empty_tables(tracker):
    details = TrackDetails(tracker, np.empty((0, 3)), [])
    assert not len(details.hits["row"]) and details.at_radius(100)["covariance"].shape == (0, 6, 6)
