from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from gyrotrack.io.hits import read_labelled_with_particles
from gyrotrack.tracking.toys.detectors import TOYS
from gyrotrack.tracking.toys.events import toy_events
from gyrotrack.tracking.toys.flight import crossings


@pytest.mark.parametrize(
    ("name", "momentum"),
    [
        ("telescope", [0.01, 0, 5]),
        ("dipole", [0.2, 0.1, 3]),
        ("tpc", [0.12, 0, 0.03]),
        ("five-layers", [0, 0.1, 0.05]),
    ],
)
def test_without_material_a_pion_follows_the_lorentz_force(name, momentum):
    detector = replace(TOYS[name], radiation_lengths=0)
    rng = np.random.default_rng(0)
    _, surface, local = crossings(detector, np.zeros((1, 3)), np.array([momentum], float), np.array([1]), rng)

    def motion(_, state):
        inside = detector.magnet[0] <= detector.depth(state[None, :3])[0] <= detector.magnet[1]
        force = 0.299792458e-3 * np.cross(state[3:], detector.field) * inside
        return np.r_[state[3:], force] / np.linalg.norm(momentum)

    for layer in (surface[0], surface.max()):
        wall = lambda _, state, layer=layer: detector.depth(state[None, :3])[0] - detector.places[layer]  # noqa: E731
        flight = solve_ivp(
            motion, (0, 3500), np.r_[0, 0, 0, momentum], events=wall, rtol=1e-9, atol=1e-9, max_step=50
        )
        passes = 2 if name == "tpc" else 1  # out, and back in
        found = detector.positions(surface, local)[surface == layer][:passes]
        assert found == pytest.approx(flight.y_events[0][:passes, :3], abs=2e-3)
    assert (len(surface) > len(detector.places)) == (name == "tpc")  # a looper


def test_a_thin_plane_scatters_by_highlands_angle():
    hits = pd.DataFrame(toy_events("telescope", 60)).query("particle_id > 0")
    x = hits.pivot(index="particle_id", columns="layer", values="x").dropna()
    expected = np.hypot(0.0136 / 5 * 0.001**0.5 * 150, 0.004 * 6**0.5)
    assert (x[0] - 2 * x[1] + x[2]).std() == pytest.approx(expected, rel=0.05)


def test_the_command_writes_seeded_events_that_training_reads(command, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        command("tracks", "toy", "dipole", "-o", tmp_path / f"{name}.csv", "--events", 3, "--seed", seed)
    assert (
        (tmp_path / "a.csv").read_text()
        == (tmp_path / "b.csv").read_text()
        != (tmp_path / "c.csv").read_text()
    )
    events = list(read_labelled_with_particles(tmp_path / "a.csv"))
    assert [len(particles.columns["q"]) > 20 for _, _, particles in events] == [True] * 3
    assert "five-layers" in command("tracks", "toy", "wires", "-o", tmp_path / "d.csv").err
