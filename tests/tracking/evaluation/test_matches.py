import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.hypertrack.score import tally
from gyrotrack.tracking.fit.perigee import PARAMETERS, perigee_of
from gyrotrack.tracking.matching import core_width, distance_to_jet, match_tracks, residuals


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 3)), max_size=25))
def test_matches_agree_with_the_scorer(hits):
    labels, particle = np.array(hits, np.int64).reshape(-1, 2).T
    particle = particle * (2**60 + 1)
    matches, counted = match_tracks(labels, particle), tally(particle, np.ones(len(hits)), labels)
    assert matches.found.sum() == matches.matched.sum() == counted.found
    assert (len(matches.track_id), np.sum(matches.majority == 0)) == (counted.tracks, counted.fakes)
    assert set(matches.majority[matches.matched]) == set(matches.particle_id[matches.found])


def test_residuals_are_of_matched_tracks_and_wrap_in_phi():
    particles = dict.fromkeys(("vx", "vy", "vz", "pz"), np.zeros(2)) | {
        "particle_id": np.array([5, 9]),
        "px": np.array([1.0, -2.0]),
        "py": np.array([0.0, 1e-9]),
        "q": np.array([1.0, -1.0]),
    }
    # Track 0 has no labelled hit, 1 is particle 9, and 2 holds only a third of particle 5.
    matches = match_tracks(np.array([1, 1, 2, -1, -1]), np.array([9, 9, 5, 5, 5]))
    fits = {name: np.full(3, value[1]) for name, value in perigee_of(particles, 2).items()}
    fits |= {f"cov_{name}_{name}": np.full(3, 1e-4) for name in PARAMETERS}
    fits |= {
        "track_id": np.arange(3),
        "phi": np.full(3, 0.02 - np.pi),
        "pt": np.full(3, 2.2),
        "charge": np.ones(3),
        "eta": -np.log(np.tan(fits.pop("theta") / 2)),
    }
    table = residuals(fits, matches, particles, 2)
    found = [table[name].item() for name in ("pt", "error_pt", "pull_phi", "pull_theta", "right_charge")]
    assert found == pytest.approx([2, 0.1, 2, 0, False])


def test_the_core_width_is_a_gaussians_sigma_despite_outliers():
    values = np.r_[np.random.default_rng(0).normal(3, 2, 50_000), [1e9] * 20]
    assert core_width(values) == pytest.approx(2, rel=0.02)


def test_a_jet_spans_the_seam_in_phi_and_takes_no_other_collisions_particles():
    rows = [
        (15, 0, np.pi - 0.05, 0),
        (15, 0, 0.05 - np.pi, 0),
        (1, 0, np.pi, 30),
        (1, 1, np.pi, 0),
        (9, 2, 0, 0),
    ]
    particles = dict(zip(("pt", "eta", "phi", "z"), np.array(rows).T, strict=True)) | {"radius": np.zeros(5)}
    np.testing.assert_allclose(distance_to_jet(particles), [0.05, 0.05, np.nan, np.nan, np.nan])
