import numpy as np
import pytest
from scipy.stats import poisson

from gyrotrack import GyrotrackError
from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import read_table
from gyrotrack.tracking.simulation.collisions import MAX_COLLISIONS, MAX_PILEUP
from gyrotrack.tracking.simulation.field import COIL_CENTRE_MM, COIL_LENGTH_MM, COIL_RADIUS_MM, solenoid_field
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
    import acts

    from gyrotrack.tracking.simulation.fatras import Fatras

    field = Fatras().field
    cache = field.makeCache(acts.MagneticFieldContext())
    for point in np.random.default_rng(0).uniform(-1, 1, (20, 3)) * [600, 600, 2900]:
        x, y, z = point - COIL_CENTRE_MM
        r = np.hypot(x, y)
        (radial,), (axial,) = solenoid_field(np.array([r]), np.array([z]))
        read = field.getField(acts.Vector3(*point), cache)
        tesla = [read[axis] / acts.UnitConstants.T for axis in range(3)]
        assert tesla == pytest.approx([radial * x / r, radial * y / r, axial], abs=0.01)


def pixel_barrel_steps(hits, truth):
    """|η|, the turn in θ in mrad at 1 GeV, and the loss in MeV, from each pixel barrel layer to the next."""
    rows = np.flatnonzero((hits["volume_id"] == 8) & (truth["particle_id"] > 0))
    rows = rows[np.lexsort((hits["layer_id"][rows], truth["particle_id"][rows]))]
    pt, pz = np.hypot(truth["tpx"], truth["tpy"])[rows], truth["tpz"][rows]
    p = np.hypot(pt, pz)
    kept = (
        (np.diff(truth["particle_id"][rows]) == 0) & (np.diff(hits["layer_id"][rows]) == 2) & (pt[1:] > 0.3)
    )
    kinks = 1e3 * p[1:] * np.diff(np.arctan2(pt, pz))
    return np.abs(np.arcsinh(pz / pt))[1:][kept], kinks[kept], -1e3 * np.diff(p)[kept]


@pytest.mark.slow
def test_the_material_acts_as_in_a_public_event(simulators, public_data):
    stem = public_data / "trackml/thinned/event000000001"
    hits = read_table(stem.with_name(f"{stem.name}-hits.csv.gz"), {"volume_id": int, "layer_id": int})
    types = {"particle_id": int} | dict.fromkeys(("tpx", "tpy", "tpz"), float)
    public = pixel_barrel_steps(hits, read_table(stem.with_name(f"{stem.name}-truth.csv.gz"), types))
    event = simulate_event(Conditions(pileup=20), 0)
    ours = pixel_barrel_steps(event["hits"], event["truth"])
    for low, high in ((0, 1), (1.5, 3)):
        figures = []
        for eta, kinks, losses in (ours, public):
            chosen = (eta > low) & (eta < high)
            figures.append([np.quantile(np.abs(kinks[chosen]), 0.85), np.median(losses[chosen])])
        assert figures[0] == pytest.approx(figures[1], rel=0.2)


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
