import numpy as np
import pytest
import torch

from gyrotrack import adapt_tracker
from gyrotrack.io.hits import read_labelled, read_particles
from gyrotrack.tracking.adaptation import steps
from gyrotrack.tracking.adaptation.calibration import BEAM_STEP_MM, BeamSpot
from gyrotrack.tracking.fit.perigee import PARAMETERS, perigee_of
from gyrotrack.tracking.matching import core_width, match_tracks, residuals


def test_tracks_from_the_beam_pass_through_it_wherever_it_is():
    phi = np.linspace(-3, 3, 20)
    start = {"vx": 0.3 + 0 * phi, "vy": -0.2 + 0 * phi, "vz": phi, "q": np.sign(phi)}
    true = perigee_of(start | {"px": np.cos(phi), "py": np.sin(phi), "pz": phi}, 2.0)
    perigee = torch.tensor(np.stack([true[name] for name in PARAMETERS], 1))
    beam = BeamSpot().requires_grad_(False)
    assert beam(perigee, torch.zeros(20))[0].mean() > 100
    beam.place[:] = torch.tensor([0.3, -0.2]) / BEAM_STEP_MM
    assert beam(perigee, torch.zeros(20))[0].max() < 1e-3


@pytest.mark.slow
def test_errors_that_are_calibrated_on_public_events_are_right_on_another(public_data, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "ALIGNMENTS", 0)
    files = sorted(public_data.glob("trackml/kaggle/*-hits.csv.gz"))[:4]
    tracker = adapt_tracker(files, tmp_path / "model", "fast", train=False, threads=1)
    file = public_data / "trackml/thinned/event000000001-hits.csv.gz"
    ((hits, truth),), (particles,) = read_labelled(file), read_particles(file)
    labels = tracker.find(hits.xyz)
    matches = match_tracks(labels, truth.particle_id)
    table = residuals(tracker.fit(hits.xyz, labels), matches, particles.columns, tracker.field_tesla)
    for name in PARAMETERS:
        assert 0.85 < core_width(table[f"pull_{name}"]) < 1.2, name
