import numpy as np
import pytest

from gyrotrack import GyrotrackError
from gyrotrack.tracking.simulation.hard_particles import COLLISION, PARENT_MASS_GEV, hard_particles
from gyrotrack.tracking.simulation.particles import TRACKML_VERTEX, vectors
from gyrotrack.tracking.simulation.samples import Conditions, simulate_event


def pairs(kind):
    """The vertices (n, 3), and the momenta (2, n, 3), masses and charges (2, n) of the two particles at each."""
    table = hard_particles(kind, 0.0, np.random.default_rng(0))
    vertex, again = vectors(table, "vx", "vy", "vz").reshape(2, -1, 3)
    np.testing.assert_array_equal(vertex, again)
    momenta = vectors(table, "px", "py", "pz").reshape(2, -1, 3)
    return vertex, momenta, table["m"].reshape(2, -1), table["q"].reshape(2, -1)


def test_a_decay_has_its_parents_mass_and_points_back_to_the_collision():
    vertex, momenta, mass, charge = pairs("decays")
    energy = np.sqrt((momenta**2).sum(2) + mass**2).sum(0)
    np.testing.assert_allclose(np.sqrt(energy**2 - (momenta.sum(0) ** 2).sum(1)), PARENT_MASS_GEV)
    np.testing.assert_allclose(np.cross(vertex, momenta.sum(0)), 0, atol=1e-8)
    assert not charge.sum(0).any()


def test_a_cosmics_legs_are_one_path_from_its_closest_approach():
    vertex, momenta, _, charge = pairs("cosmics")
    assert not momenta.sum(0).any() and not charge.sum(0).any() and (momenta[0, :, 1] < 0).all()
    np.testing.assert_allclose((vertex * momenta[0])[:, :2].sum(1), 0, atol=1e-8)


def test_an_unknown_kind_is_refused():
    with pytest.raises(GyrotrackError, match="jets, electrons, decays, cosmics, not 'taus'"):
        Conditions(hard_particles=("jets", "taus"))


@pytest.mark.slow
def test_each_kind_leaves_hits_under_its_own_collision():
    pytest.importorskip("acts")
    truth = simulate_event(Conditions(pileup=0, hard_particles=tuple(COLLISION)), 0)["truth"]
    for number in COLLISION.values():
        assert np.sum((truth["particle_id"] >> TRACKML_VERTEX == number) & (truth["weight"] > 0)) > 50
