import numpy as np
import pytest
from scipy.stats import poisson

from gyrotrack import GyrotrackError
from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import read_table
from gyrotrack.tracking.simulation.collisions import MAX_COLLISIONS, MAX_PILEUP
from gyrotrack.tracking.simulation.field import COIL_LENGTH_MM, COIL_RADIUS_MM, solenoid_field
from gyrotrack.tracking.simulation.particles import is_secondary, pack_id, trackml_id
from gyrotrack.tracking.simulation.samples import Conditions, simulate_event
from gyrotrack.tracking.simulation.weights import hit_weights


@pytest.fixture
def simulators():
    pytest.importorskip("acts")
    pytest.importorskip("pythia8mc")


def test_the_field_is_the_textbooks_on_the_axis_and_has_no_divergence_off_it():
    z = np.linspace(0, 3000, 7)
    ends = z[:, None] + np.array([0.5, -0.5]) * COIL_LENGTH_MM
    on_axis = ends / np.hypot(ends, COIL_RADIUS_MM) @ [1, -1]
    assert solenoid_field(0 * z, z)[1] == pytest.approx(2 * on_axis / on_axis[0], rel=1e-4)
    r = np.full(len(z), 700.0)
    outflow = ((r + 1) * solenoid_field(r + 1, z)[0] - (r - 1) * solenoid_field(r - 1, z)[0]) / r
    assert outflow == pytest.approx(solenoid_field(r, z - 1)[1] - solenoid_field(r, z + 1)[1], abs=1e-7)


def test_weights_are_those_of_a_public_event(public_data):
    folder = public_data / "trackml/thinned"
    truth = read_table(
        folder / "event000000001-truth.csv.gz", {"particle_id": int, "tz": float, "weight": float}
    )
    types = {"particle_id": int, "px": float, "py": float, "vz": float}
    particles = read_table(folder / "event000000001-particles.csv.gz", types)
    owner = rows_of(truth["particle_id"], particles["particle_id"])
    order, pt = (
        np.abs(truth["tz"] - particles["vz"][owner]),
        np.hypot(particles["px"], particles["py"])[owner],
    )
    ours, theirs = hit_weights(truth["particle_id"], order, pt), truth["weight"] / truth["weight"].sum()
    assert np.abs(ours - theirs).sum() < 0.01


def test_every_collision_that_can_be_asked_for_has_a_positive_id():
    assert poisson.sf(MAX_COLLISIONS - 1, MAX_PILEUP) < 1e-8
    last = trackml_id(pack_id(pv=MAX_COLLISIONS, part=2**16 - 1, sv=3))
    assert last > 0 and last >> 52 == MAX_COLLISIONS and is_secondary(last)
    for pileup in (2048, np.nan):
        with pytest.raises(GyrotrackError, match="pileup must be from 0 to 1800"):
            Conditions(pileup)


@pytest.mark.slow
def test_acts_reads_our_field_map_the_right_way_round(simulators):
    """Between two hits the momentum turns by 0.3 (Bz - Br pz / pT) for each unit of transverse path."""
    truth = simulate_event(Conditions(pileup=10), 0)["truth"]
    order = np.lexsort((np.abs(truth["tz"]), truth["particle_id"]))
    t = {name: column[order] for name, column in truth.items()}
    p = t["tpx"] + 1j * t["tpy"]
    way = np.abs(np.diff(t["tx"] + 1j * t["ty"]))
    good = (np.diff(t["particle_id"]) == 0) & (np.abs(p[1:]) > 0.5) & (way > 30)
    tesla = np.abs(np.angle(p[1:][good] / p[:-1][good])) * np.abs(p[1:][good]) / (0.2998e-3 * way[good])
    x, y, z = ((t[name][1:] + t[name][:-1])[good] / 2 for name in ("tx", "ty", "tz"))
    radial, axial = solenoid_field(np.hypot(x, y), z)
    expected = axial - radial * t["tpz"][1:][good] / np.abs(p[1:][good])
    assert np.median(tesla[np.abs(z) < 300]) == pytest.approx(2, abs=0.03)
    assert np.median(np.abs(tesla - np.abs(expected))[np.abs(z) > 1500]) < 0.1


@pytest.mark.slow
def test_losses_remove_hits_and_change_nothing_else(simulators):
    whole = simulate_event(Conditions(pileup=10, seed=3), 5)["hits"]
    for lossy in (Conditions(10, seed=3, inefficiency=0.2), Conditions(10, seed=3, dead_modules=0.2)):
        hits = simulate_event(lossy, 5)["hits"]
        assert np.isin(hits["x"], whole["x"]).all()
        assert len(hits["x"]) / len(whole["x"]) == pytest.approx(0.8, abs=0.04)


@pytest.mark.slow
def test_the_command_writes_trackml_files_that_depend_on_the_seed_and_not_on_the_cores(
    simulators, command, tmp_path
):
    common = ("tracks", "simulate", "--pileup", 3, "--beam-length", 5.5, "--seed", 7)
    assert command(*common, "-o", tmp_path / "a", "--events", 2, "--threads", 2).status == 0
    assert command(*common, "-o", tmp_path / "b", "--first-event", 1, "--threads", 1).status == 0
    for file in (tmp_path / "b").glob("*.csv"):
        assert file.read_bytes() == (tmp_path / "a" / file.name).read_bytes()
    assert "already exists" in command(*common, "-o", tmp_path / "a").err

    truth = read_table(tmp_path / "a/event000000001-truth.csv", {"particle_id": int, "weight": float})
    particles = read_table(tmp_path / "a/event000000001-particles.csv", {"nhits": int, "vz": float})
    assert truth["weight"].sum() == pytest.approx(1)
    assert particles["nhits"].sum() == np.count_nonzero(truth["particle_id"])
    assert np.median(np.abs(particles["vz"])) < 20
    assert np.mean(np.diff(truth["particle_id"]) == 0) < 0.15  # the rows are not in the particles' order
