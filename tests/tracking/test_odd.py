import numpy as np
import pytest

from gyrotrack import GyrotrackError, ScoringRules, Tracker, find_tracks, score_tracks
from gyrotrack.core.events import rows_of
from gyrotrack.io.hits import read_hits, read_labelled_with_particles
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.matching import match_tracks


@pytest.fixture(scope="module")
def odd():
    return Tracker.load("odd", "cpu")


def test_it_refuses_trackmls_detector(odd):
    (hits,) = read_hits(EVENT)
    with pytest.raises(GyrotrackError, match="train a model for this detector"):
        odd.find(hits.xyz)


def test_it_finds_collidermls_hard_tracks(odd, public_data, tmp_path):
    events = public_data / "odd/tracker_hits"
    find_tracks(odd, events, tmp_path / "tracks.parquet")
    rules = ScoringRules(0.7, 7, 7, "radius < 24 and abs(eta) < 3 and pt > 1")
    assert score_tracks(events, tmp_path / "tracks.parquet", rules=rules)["efficiency"] > 0.966  # ACTS's


def test_it_gives_collidermls_momenta(odd, public_data):
    hits, truth, particles = list(
        read_labelled_with_particles(public_data / "odd/tracker_hits/events.parquet")
    )[3]
    labels = odd.find(hits.xyz)
    rows = rows_of(match_tracks(labels, truth.particle_id).majority, particles.columns["particle_id"])
    ratio = odd.fit(hits.xyz, labels)["pt"] / np.hypot(particles.columns["px"], particles.columns["py"])[rows]
    assert np.nanmedian(ratio[rows >= 0]) == pytest.approx(1, abs=0.01)
