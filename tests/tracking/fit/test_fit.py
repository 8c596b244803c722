import numpy as np
import pandas as pd
import pytest
import torch
import vector
from safetensors.torch import load_file, save
from scipy.integrate import solve_ivp

from gyrotrack import TrackDetails, Tracker
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.hits import read_hits, read_labelled, read_particles
from gyrotrack.kernels.launch import for_torch
from gyrotrack.tracking.detector.layers import bin_edges
from gyrotrack.tracking.fit import field_change, kalman
from gyrotrack.tracking.fit.fitter import COLUMNS, SEED_ERROR, START_EASING
from gyrotrack.tracking.fit.kalman import Surface
from gyrotrack.tracking.fit.perigee import PARAMETERS, perigee_of
from gyrotrack.tracking.matching import core_width, match_tracks, residuals
from gyrotrack.tracking.training.likelihood import PaddedTracks, negative_log_likelihood, usable_tracks

BARRELS_MM = (32, 72, 116, 172, 260, 360, 500, 660)


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load("fast", "cpu")


@pytest.fixture(scope="module")
def event(tracker, simulated_event):
    (hits,) = read_hits(simulated_event)
    return hits.xyz, tracker.find(hits.xyz)


def fly(origin, momentum, charge, events, length=1500.0, tesla=(0, 0, 2)):
    """The Lorentz force, integrated numerically: position and direction at each event."""
    size = np.linalg.norm(momentum)

    def rate(_, state):
        return [*state[3:], *np.cross(state[3:], tesla) * 0.299792458e-3 * charge / size]

    path = solve_ivp(rate, (0, length), [*origin, *momentum / size], events=events, rtol=1e-10, atol=1e-10)
    return np.array([states[0] for states in path.y_events])


def particle(origin, momentum, charge):
    values = (*origin, *momentum, charge)
    return {
        name: np.array([v]) for name, v in zip(("vx", "vy", "vz", "px", "py", "pz", "q"), values, strict=True)
    }


@pytest.mark.parametrize("charge", [-1, 1])
def test_true_perigee_is_where_the_integrated_path_is_nearest_to_the_axis(charge):
    origin, momentum = np.array([30.0, -20.0, 15.0]), np.array([0.3, 0.1, 0.5])
    ((x, y, z, tx, ty, _),) = fly(origin, momentum, charge, [lambda _, s: s[0] * s[3] + s[1] * s[4]], -200)
    found = perigee_of(particle(origin, momentum, charge), 2.0)
    phi = np.arctan2(ty, tx)
    np.testing.assert_allclose(
        [-found["d0"][0] * np.sin(phi), found["d0"][0] * np.cos(phi)], [x, y], atol=1e-5
    )
    np.testing.assert_allclose([found["z0"][0], found["phi"][0]], [z, phi], atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_an_integrated_path_gives_its_particle_back(tracker, seed):
    rng = np.random.default_rng(seed)
    phi = np.pi if seed < 2 else rng.uniform(-np.pi, np.pi)
    pt, eta, charge = rng.uniform(1, 10), rng.uniform(-0.8, 0.8), (-1) ** seed
    origin, momentum = rng.normal(0, (1, 1, 30)), pt * np.array([np.cos(phi), np.sin(phi), np.sinh(eta)])
    xyz = fly(origin, momentum, charge, [lambda _, s, r=r: np.hypot(s[0], s[1]) - r for r in BARRELS_MM])[
        :, :3
    ]
    fit = {name: column[0] for name, column in tracker.fit(xyz, np.full(len(xyz), 7)).items()}
    true = perigee_of(particle(origin, momentum, charge), 2.0)
    assert (fit["track_id"], fit["charge"], fit["hits"], fit["ndf"]) == (7, charge, 8, 11)
    assert fit["pt"] == pytest.approx(pt, rel=0.01) and fit["eta"] == pytest.approx(eta, abs=1e-3)
    assert [fit["d0"], fit["z0"]] == pytest.approx([true["d0"][0], true["z0"][0]], abs=0.01)
    assert np.cos(fit["phi"] - true["phi"][0]) > 1 - 1e-7 and fit["chi2"] < 1


def barrels(radii_mm):
    return [lambda _, state, r=r: np.hypot(state[0], state[1]) - r for r in radii_mm]


def test_a_field_across_the_axis_bends_a_track_as_the_lorentz_force_does():
    tracker = Tracker.load("fast", "cpu")
    xyz = fly([0, 0, 0], np.array([1.2, 1.6, 2.0]), 1, barrels(BARRELS_MM), tesla=(0.1, 0.06, 2))[:, :3]
    tracker.fitter.profiles.data[:, :, :2] = 0  # a uniform field
    tracker.fitter.field_change.terms.data[:] = 0
    unaware = tracker.fit(xyz, np.zeros(len(xyz), int))["pt"][0]
    tracker.fitter.field_change.terms.data[1:, 0] = torch.tensor([0.05, 0.03]) / field_change.FIELD_STEP
    fit = tracker.fit(xyz, np.zeros(len(xyz), int))
    assert unaware > 2.08 and fit["pt"][0] == pytest.approx(2, rel=0.01) and fit["chi2"][0] < 1


def test_a_change_of_the_field_has_no_divergence_and_leaves_the_centre_alone(tracker):
    change = field_change.FieldChange(tracker.detector.layers).requires_grad_(False)
    change.terms[0] = torch.tensor([1.0, -2, 3, 1, -1])
    barrel = int(tracker.detector.layers.barrel.argmax())
    along, radial = change()[:2, barrel].numpy()
    r, z = (np.convolve(edges[barrel], [0.5, 0.5], "valid") for edges in bin_edges(tracker.detector.layers))
    np.testing.assert_allclose((2 * radial / r)[1:-1], -np.gradient(along, z)[1:-1], atol=2e-8)
    assert np.interp(0, z, along) == pytest.approx(0, abs=1e-6) and np.ptp(along) > 1e-3


def test_a_change_of_the_field_has_no_curl(tracker):
    change = field_change.FieldChange(tracker.detector.layers).requires_grad_(False)
    change.terms[1:] = torch.tensor([[1.0, -2, 3, 1, -1], [2, 1, -1, 0, 3]])
    barrel = int(tracker.detector.layers.barrel.argmax())
    across, slopes = change()[2:, barrel].view(2, 2, -1).numpy()
    z = np.convolve(bin_edges(tracker.detector.layers)[1][barrel], [0.5, 0.5], "valid")
    np.testing.assert_allclose(slopes[:, 1:-1], np.gradient(across, z, axis=1)[:, 1:-1], atol=2e-8)


@torch.no_grad()
def test_counting_another_field_as_the_central_one_changes_no_field():
    fitter = Tracker.load("fast", "cpu").fitter
    fitter.field_change.terms.fill_(0.5)
    fields = slice(Surface._fields.index("field_z"), Surface._fields.index("sigma_u"))
    before = fitter.field_tesla * fitter.surfaces()[:, fields]
    fitter.rescale_field(0.9)
    torch.testing.assert_close(fitter.field_tesla * fitter.surfaces()[:, fields], before)


@pytest.mark.parametrize("p_gev", [0.045, 0.06, 1.0])
def test_a_slow_pion_gets_back_the_energy_that_it_lost_and_its_error_shrinks_with_that(p_gev):
    """With dE / dx = -loss / β², the sum E + m² / E falls by the loss. Here the bend is 1 / p."""
    mass2, loss_gev = kalman.PION_MASS_SQUARED, 1.5e-4

    def bend_before(p):
        total = np.sqrt(p**2 + mass2) + mass2 / np.sqrt(p**2 + mass2) + loss_gev
        return ((total + np.sqrt(total**2 - 4 * mass2)) ** 2 / 4 - mass2) ** -0.5

    values = {"barrel": 1, "energy_loss": loss_gev, "easing": START_EASING, "seed_error": SEED_ERROR}
    surface = Surface(**dict.fromkeys(Surface._fields, 0.0) | values)
    state = kalman.TrackState(*torch.tensor([30, 0, 0, 1, 0, 0, 1 / p_gev], dtype=torch.float64))
    covariance = 1e-6 * torch.eye(5, dtype=torch.float64)
    state, crossed = for_torch(kalman.cross_material)(
        state, covariance, surface, 1.3 / p_gev, 1.0, mass2, 1.0
    )
    assert state.bend == pytest.approx(bend_before(p_gev), rel=0.005)
    derivative = (bend_before(p_gev / 1.001) - bend_before(p_gev)) / (0.001 / p_gev)
    assert 1e3 * crossed[kalman.BEND][kalman.BEND] ** 0.5 == pytest.approx(derivative, rel=0.05)


@pytest.mark.parametrize(("layer", "kept"), [(3, 1.0), (3, 0.5), (4, 0.3), (5, 0.7)])
def test_an_electron_gets_the_momentum_that_it_had_before_it_radiated(tracker, layer, kept):
    momentum = np.array([3.0, 4.0, 1.0])
    inner = fly([0, 0, 0], momentum, -1, barrels(BARRELS_MM[: layer + 1]))
    after = kept * np.linalg.norm(momentum) * inner[-1, 3:]
    xyz = np.concatenate([inner, fly(inner[-1, :3], after, -1, barrels(BARRELS_MM[layer + 1 :]))])[:, :3]
    labels = np.zeros(len(xyz), int)
    details = TrackDetails(tracker, xyz, labels, mass_gev=0.000511)
    assert details.tracks["pt"][0] == pytest.approx(5, rel=0.02) and details.hits["chi2"].max() < 2
    assert np.hypot(*details.at_radius(700)["momentum"][0, :2]) == pytest.approx(5 * kept, rel=0.05)
    assert (tracker.fit(xyz, labels)["pt"][0] < 4.7) == (kept < 1)


def test_a_reversed_field_flips_each_charge_and_a_stronger_one_scales_the_momenta(tracker, event):
    usual = tracker.fit(*event)
    reversed_ = tracker.fit(*event, field_tesla=-tracker.field_tesla)
    np.testing.assert_array_equal(reversed_["charge"], -usual["charge"])
    np.testing.assert_allclose(reversed_["pt"], usual["pt"])
    np.testing.assert_allclose(reversed_["cov_phi_qop"], -usual["cov_phi_qop"])
    stronger = tracker.fit(*event, field_tesla=1.2 * tracker.field_tesla)
    assert np.median(stronger["pt"] / usual["pt"]) == pytest.approx(1.2, rel=0.005)
    for field_tesla in (0, 20_000, np.nan):
        with pytest.raises(GyrotrackError, match="measures no momentum"):
            tracker.fit(*event, field_tesla=field_tesla)


def test_a_heavier_particle_scatters_and_loses_more_only_while_it_is_slow(tracker, event):
    pion = tracker.fit(*event)
    proton = tracker.fit(*event, mass_gev=0.938)
    np.testing.assert_allclose(tracker.fit(*event, mass_gev=0.13957)["pt"], pion["pt"], rtol=1e-3)
    p = 1 / np.abs(pion["qop"])
    slow = (p > 0.4) & (p < 0.6)
    _, hit_table, ordered = tracker.ordered_hits(*event)
    heavy, light = (
        tracker.fitter.filter(hit_table, ordered, None, m).covariance[:, 1, 1] for m in (0.938, None)
    )
    # Highland's angle goes as 1 / βp = E / p², and the proton began with more momentum, since it lost more.
    began = 1 / np.abs(proton["qop"])
    expected = (began**2 + 0.938**2) / began**4 / ((p**2 + 0.1396**2) / p**4)
    assert np.median(((heavy / light).numpy() / expected)[slow]) == pytest.approx(1, abs=0.15)
    assert np.median((proton["pt"] / pion["pt"])[slow]) > 1.005
    assert np.median((proton["pt"] / pion["pt"])[p > 10]) == pytest.approx(1, abs=1e-3)
    with pytest.raises(GyrotrackError, match="mass must be from 0 to 10 GeV"):
        tracker.fit(*event, mass_gev=938)


def test_neither_row_order_nor_repeated_hits_change_a_fit(tracker, event):
    xyz, labels = event
    rows = np.random.default_rng(0).permutation(np.r_[: len(xyz), :100])
    first, second = tracker.fit(xyz, labels), tracker.fit(xyz[rows], labels[rows])
    assert list(first) == list(COLUMNS)
    for name in COLUMNS:
        np.testing.assert_array_equal(first[name], second[name])


def test_covariances_are_positive_and_chi2_is_near_its_degrees_of_freedom(tracker, event):
    fits = tracker.fit(*event)
    cell = lambda a, b: fits.get(f"cov_{a}_{b}", fits.get(f"cov_{b}_{a}"))  # noqa: E731
    covariance = np.array([[cell(a, b) for a in PARAMETERS] for b in PARAMETERS]).T
    assert (np.linalg.cholesky(covariance).diagonal(0, 1, 2) > 0).all()
    assert 0.8 < np.median(fits["chi2"] / fits["ndf"]) < 1.2


def test_impact_parameters_of_prompt_tracks_scatter_as_their_errors_say(tracker, event):
    """In shape as well as in width: errors that followed d0 itself would put every track at one σ."""
    fits = tracker.fit(*event)
    significance = abs(fits["d0"]) / np.sqrt(fits["cov_d0_d0"])
    shares = np.histogram(significance[significance < 2], [0, 0.5, 1, 1.5, 2])[0] / np.sum(significance < 2)
    np.testing.assert_allclose(shares, [0.40, 0.31, 0.19, 0.09], atol=0.08)


def test_the_filter_that_learns_is_the_filter_that_fits(tracker, event):
    _, hit_table, ordered_hits = tracker.ordered_hits(*event)
    fitter = tracker.fitter
    with torch.no_grad():
        rows = usable_tracks(fitter, hit_table, ordered_hits, ordered_hits.sizes > 5)
        compiled = fitter.in_perigee_terms(*fitter.filter(hit_table, ordered_hits)[:2])
        plain = negative_log_likelihood(
            fitter, fitter.surfaces(), PaddedTracks.of(hit_table, ordered_hits, rows)
        )[1:]
    torch.testing.assert_close(plain[0], compiled[0][rows], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        plain[1].diagonal(0, 1, 2), compiled[1][rows].diagonal(0, 1, 2), rtol=1e-3, atol=0
    )


def test_lists_of_hits_that_are_no_tracks_keep_their_rows(tracker, event):
    xyz, labels = event
    labels = np.where(labels < 300, labels.clip(max=0), labels * 10**12)
    labels[np.flatnonzero(labels < 0)[:2]] = 5
    fits = tracker.fit(xyz, labels)
    np.testing.assert_array_equal(fits["track_id"], np.unique(labels)[1:])
    assert np.isnan(fits["pt"][:2]).all() and np.isfinite(fits["pt"][2:]).all()
    assert all(len(column) == 0 for column in tracker.fit(np.empty((0, 3)), []).values())
    with pytest.raises(GyrotrackError, match="one for each hit"):
        tracker.fit(xyz, labels[1:])


def test_under_three_distinct_points_are_no_tracks_wherever_they_lie(tracker):
    assert tracker.find([[0, 0, 9000], [0, 0, 8000]] * 3).tolist() == [-1] * 6


def test_random_hits_are_unlikely_tracks(tracker, event):
    xyz, labels = event
    mixed = tracker.fit(xyz, np.random.default_rng(0).permutation(labels), force=True)["probability"]
    assert np.nanmean(mixed) < 0.2 and tracker.fit(xyz, labels)["probability"].mean() > 0.97


def test_more_noise_makes_short_tracks_less_likely_and_changes_no_parameter(tracker, event):
    xyz, labels = event
    noisy = np.concatenate([xyz, xyz[:, [1, 0, 2]]])
    clean = tracker.fit(xyz, labels)
    fits = tracker.fit(noisy, np.pad(labels, (0, len(xyz)), constant_values=-1), force=True)
    np.testing.assert_allclose(fits["qop"], clean["qop"], rtol=1e-6)
    loss = clean["probability"] - fits["probability"]
    assert loss[clean["hits"] <= 4].mean() > 0.02 > abs(loss[clean["hits"] >= 10]).mean()


def test_the_whole_table_loads_into_vector(tracker, event):
    fits = tracker.fit(*event)
    np.testing.assert_allclose(vector.array(fits).p, fits["charge"] / fits["qop"])


def test_a_table_fits_as_its_array_does(tracker, event):
    table = pd.DataFrame(event[0], columns=["X", "Y", "Z"])
    np.testing.assert_array_equal(tracker.fit(table, torch.tensor(event[1]))["pt"], tracker.fit(*event)["pt"])


def test_momenta_and_charges_of_a_public_event(tracker, public_data):
    file = public_data / "trackml/thinned/event000000001-hits.csv.gz"
    ((hits, truth),), (particles,) = read_labelled(file), read_particles(file)
    labels = tracker.find(hits.xyz)
    matches = match_tracks(labels, truth.particle_id)
    table = residuals(tracker.fit(hits.xyz, labels), matches, particles.columns, tracker.field_tesla)
    assert table["right_charge"][abs(table["eta"]) < 2.5].mean() > 0.99
    assert core_width(table["error_pt"][abs(table["eta"]) < 1]) < 0.015


def test_a_folder_with_only_a_finder_in_it_still_finds(tracker, event, tmp_path):
    tracker.save(tmp_path / "model")
    file = tmp_path / "model/weights.safetensors"
    tensors = {n: t for n, t in load_file(file).items() if not n.startswith("fit.")}
    file.write_bytes(save({n: t if t.is_floating_point() else t.int() for n, t in tensors.items()}))
    finder = Tracker.load(tmp_path / "model", "cpu")
    np.testing.assert_array_equal(finder.find(event[0]), event[1])
    with pytest.raises(GyrotrackError, match="cannot fit tracks"):
        finder.fit(*event)
