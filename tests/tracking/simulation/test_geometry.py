import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from gyrotrack import Conditions, GyrotrackError
from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import read_table
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.simulation.field import (
    COIL_CENTRE_MM,
    COIL_LENGTH_MM,
    COIL_RADIUS_MM,
    solenoid_field,
    solenoid_grid,
)
from gyrotrack.tracking.simulation.geometry import matter
from gyrotrack.tracking.simulation.geometry.apparatus import Apparatus
from gyrotrack.tracking.simulation.geometry.setup import (
    DipoleField,
    MappedField,
    SensorSetup,
    Setup,
    SolenoidField,
    TubeSetup,
    load_setup,
)
from gyrotrack.tracking.simulation.geometry.stepper import FieldMap
from gyrotrack.tracking.simulation.geometry.tables import (
    CENTRE,
    HALF_SIZES,
    IDS,
    U_AXIS,
    V_AXIS,
    read_modules,
)
from gyrotrack.tracking.simulation.particles import pack_id, select, vectors
from gyrotrack.tracking.simulation.samples import simulate_event

EMPTY = (SensorSetup(radiation_lengths=0),)
PER_TESLA = 0.299792458e-3
AXES = (*CENTRE, *U_AXIS, *V_AXIS, *HALF_SIZES)


def modules_of(centres, rotations, sizes):
    count = len(centres)
    values = np.column_stack([centres, rotations[:, :, 0], rotations[:, :, 1], np.tile(sizes, (count, 1))])
    ids = dict(zip(IDS, (np.ones(count, int), 1 + np.arange(count), np.ones(count, int)), strict=True))
    return (
        ids | dict(zip(AXES, values.T, strict=True)) | dict.fromkeys(("pitch_u", "pitch_v"), -np.ones(count))
    )


def planes(z, half_mm=500.0):
    return modules_of(np.outer(z, [0, 0, 1]), np.tile(np.eye(3), (len(z), 1, 1)), [half_mm] * 3)


def muons(momenta, start=(0, 0, 0)):
    count = len(momenta)
    q = np.where(np.arange(count) % 2, 1.0, -1.0)
    motion = np.column_stack([np.tile(start, (count, 1)), momenta]).astype(float)
    table = {"particle_id": pack_id(pv=1, part=1 + np.arange(count)), "particle_type": -13 * q.astype(int)}
    table |= dict(zip(("vx", "vy", "vz", "px", "py", "pz"), motion.T, strict=True))
    return table | {"m": np.full(count, 0.10566), "q": q}


def crossings_of(apparatus, particles, rng):
    """Those of the particles themselves, by particle and along its flight."""
    crossings, _ = apparatus.propagate(particles, rng)
    crossings["row"] = rows_of(crossings["particle_id"], particles["particle_id"])
    crossings = select(crossings, crossings["row"] >= 0)
    return select(crossings, np.lexsort((crossings["index"], crossings["row"])))


def test_crossings_of_trapezoids_at_any_angle_are_those_of_exact_helices():
    rng = np.random.default_rng(0)
    rotations = Rotation.random(150, rng).as_matrix()
    centres = rng.uniform(-300, 300, (150, 3))
    modules = modules_of(centres, rotations, [25, 50, 40])
    momenta = rng.normal(0, 0.1, (60, 3))
    momenta[:, 2] = np.copysign(0.05 + abs(momenta[:, 2]), momenta[:, 2])
    particles = muons(momenta)
    crossings = crossings_of(Apparatus(modules, Setup(sensors=EMPTY), 3.0), particles, rng)

    z = np.linspace(0, 400, 8001)
    for row, (px, py, pz) in enumerate(momenta):
        turn = -PER_TESLA * 3 * particles["q"][row] / abs(pz)  # per mm of z
        xy = (px + 1j * py) / abs(pz) * np.expm1(1j * turn * z) / (1j * turn)
        helix = np.stack([xy.real, xy.imag, np.sign(pz) * z], 1)
        w = helix @ rotations[:, :, 2].T - (centres * rotations[:, :, 2]).sum(1)
        step, module = np.nonzero(np.diff(w < 0, axis=0))
        share = w[step, module] / (w[step, module] - w[step + 1, module])
        point = helix[step] + share[:, None] * (helix[step + 1] - helix[step])
        u, v, _ = np.einsum("ni,nij->jn", point - centres[module], rotations[module])
        inside = (abs(v) < 40) & (abs(u) < 37.5 + 12.5 * v / 40)
        own = select(crossings, crossings["row"] == row)
        assert own["module"].tolist() == module[inside].tolist()
        assert vectors(own, "tx", "ty", "tz") == pytest.approx(point[inside], abs=0.02)
    assert len(crossings["row"]) > 30


def test_a_solenoids_fringe_bends_as_the_equation_of_motion_says():
    setup = Setup(field=SolenoidField(COIL_RADIUS_MM, COIL_LENGTH_MM), sensors=EMPTY)
    momentum = np.array([0.5, 0.2, 2.0])
    particles = muons(momentum[None])
    found = crossings_of(Apparatus(planes([3000.0], 1000), setup, 2.0), particles, np.random.default_rng(0))

    def motion(z, state):
        r = np.hypot(*state[:2]) + 1e-9
        radial, axial = (part[0] for part in solenoid_field(np.array([r]), np.array([z])))
        slopes = state[2:] / state[4]
        return [*slopes[:2], *(-PER_TESLA * np.cross(slopes, [*(radial * state[:2] / r), axial]))]

    end = solve_ivp(motion, (0, 3000), [0, 0, *momentum], rtol=1e-7, atol=1e-9).y[:, -1]
    assert vectors(found, "tx", "ty")[0] == pytest.approx(end[:2], abs=0.2)
    assert vectors(found, "tpx", "tpy", "tpz")[0] == pytest.approx(end[2:], abs=3e-4)


def test_a_dipole_and_its_map_kick_by_the_fields_integral(tmp_path):
    x, y, z = (grid.ravel() for grid in np.meshgrid([-600.0, 600], [-600.0, 600], np.arange(250.0, 751, 250)))
    rows = np.random.default_rng(0).permutation(len(x))
    table = {"x": x, "y": y, "z": z, "bx": 0 * x, "by": np.where(z == 500, 3.0, 0), "bz": 0 * x}
    write_table(tmp_path / "map.csv", select(table, rows))
    for field in (DipoleField((250, 750)), MappedField(str(tmp_path / "map.csv"))):
        apparatus = Apparatus(planes([100.0, 1000]), Setup(field=field, sensors=EMPTY), 1.5)
        found = crossings_of(apparatus, muons([[0, 0, 5], [0, 0, 2]]), np.random.default_rng(0))
        assert found["tpx"] == pytest.approx(PER_TESLA * 750 * np.array([0, 1, 0, -1]), rel=1e-3, abs=1e-9)


def test_muons_scatter_by_highlands_angle_and_lose_what_is_tabulated():
    setup = Setup(sensors=(SensorSetup(radiation_lengths=0.04),))
    found = crossings_of(
        Apparatus(planes([10.0, 20], 50), setup, 0.0),
        muons(np.tile([0, 0, 1], (8000, 1))),
        np.random.default_rng(0),
    )
    after = vectors(select(found, found["module"] == 1), "tpx", "tpy", "tpz")
    assert after[:, :2].std() == pytest.approx(0.0136 * 0.2 * (1 + 0.038 * np.log(0.04)), rel=0.03)
    # The Particle Data Group's table has 1.80 MeV cm² / g for silicon at 1 GeV, and 21.82 g / cm² in X₀.
    assert 1 - np.linalg.norm(after, axis=1).mean() == pytest.approx(1.80e-3 * 21.82 * 0.04, rel=0.06)


@pytest.mark.parametrize(
    ("pdg", "rate"), [(matter.PHOTON, 7 / 9), (matter.PION, matter.INELASTIC), (-matter.ELECTRON, 0)]
)
def test_material_ends_particles_at_their_rate_and_makes_no_energy(pdg, rate):
    count = 20_000
    ahead = np.tile([0.0, 0, 1], (count, 1))
    particles = matter.particles_of(np.full(count, pdg), np.full(count, 5.0), ahead, np.arange(count))
    made = matter.cross(particles, np.full(count, 0.1), np.random.default_rng(1))
    assert np.mean(particles["p"] == 0) == pytest.approx(-np.expm1(-0.1 * rate), abs=0.005)
    momenta = [np.bincount(new["parent"], new["p"] * (new["pdg"] != matter.PROTON), count) for new in made]
    assert (sum(momenta) + particles["p"]).max() < 5.001
    if not rate:
        assert particles["p"].mean() == pytest.approx(5 * np.exp(-0.1), rel=0.01)


def test_a_decays_muon_leaves_a_massless_neutrino():
    ahead = np.tile([0.6, 0, 0.8], (50, 1))
    kaons = matter.particles_of(np.full(50, -matter.KAON), np.linspace(0.1, 9, 50), ahead, np.arange(50))
    muon = matter.decay(kaons, np.arange(50), np.random.default_rng(0))
    missing = kaons["p"][:, None] * ahead - muon["p"][:, None] * muon["direction"]
    energy = np.hypot(kaons["p"], kaons["m"]) - np.hypot(muon["p"], muon["m"])
    assert np.linalg.norm(missing, axis=1) == pytest.approx(energy) and (muon["q"] == -1).all()


def test_a_thick_tube_stops_only_what_reaches_it():
    setup = Setup(sensors=EMPTY, tubes=(TubeSetup(50, 25, half_length_mm=100),))
    particles = muons([[1, 0, 1], [0.4, 0, 1]])
    found = crossings_of(Apparatus(planes([200.0]), setup, 0.0), particles, np.random.default_rng(0))
    assert found["row"].tolist() == [1]


@pytest.fixture
def telescope(tmp_path):
    write_table(tmp_path / "planes.csv", planes(np.arange(1, 7) * 100.0, 10))
    (tmp_path / "beam.toml").write_text(
        """
        noise_share = 0.2
        outlier_share = 0
        beam = { width_mm = 2 }
        gun = { particles = 400, types = [13] }
        sensors = [
            { sigma_u_mm = 0.004, radiation_lengths = 0.001 },
            { layers = [5], strip_mm = inf, shift_mm = [0, 1, 0] },
            { layers = [6], separation_mm = 0.2 },
        ]
        """
    )
    return {"geometry": tmp_path / "planes.csv", "setup": tmp_path / "beam.toml"}


def test_sensors_measure_as_their_setup_says(telescope):
    tables = simulate_event(Conditions(field_tesla=0, beam_length_mm=0, **telescope), 0)
    hits = tables["hits"] | tables["truth"]
    pixels, strips, merging = (select(hits, hits["layer_id"] == layer) for layer in (1, 5, 6))
    assert (pixels["x"] - pixels["tx"]).std() == pytest.approx(0.004, rel=0.1)
    assert (pixels["y"] - pixels["ty"]).std() == pytest.approx(0.05 / 12**0.5, rel=0.1)
    assert strips["y"] == pytest.approx(1) and abs(strips["x"] - strips["tx"]).max() < 0.02
    assert len(set(merging["x"])) < 0.8 * len(merging["x"]) and len(set(pixels["x"])) == len(pixels["x"])
    assert np.mean(hits["particle_id"] == 0) == pytest.approx(0.2, abs=0.03)
    assert tables["particles"]["nhits"].sum() == np.count_nonzero(hits["particle_id"])
    assert len(set(tables["particles"]["particle_id"])) == len(tables["particles"]["q"])


def test_the_command_repeats_itself_and_sees_a_changed_file(telescope, command, tmp_path):
    def simulated(name):
        options = (
            "--geometry",
            telescope["geometry"],
            "--setup",
            telescope["setup"],
            "--field",
            0,
            "--threads",
            1,
        )
        assert command("tracks", "simulate", "-o", tmp_path / name, "--beam-length", 0, *options).status == 0
        return read_table(tmp_path / name / "event000000000-hits.csv", {"z": float})["z"]

    assert np.array_equal(simulated("a"), simulated("b"))
    write_table(telescope["geometry"], planes(np.arange(1, 7) * 50.0, 10))
    assert simulated("c").max() == 300


def test_the_three_layouts_give_the_same_modules(tmp_path):
    rotations = Rotation.random(2, np.random.default_rng(0)).as_matrix()
    expected = modules_of([[1.0, 2, 3], [4, 5, 6]], rotations, [3.0, 3, 5])
    expected["module_maxhu"][1] = 4
    write_table(tmp_path / "trackml.csv", expected)

    corner = vectors(expected, *CENTRE) - [rotations[0] @ [3, 5, 0], [0, 0, 0]]  # the rectangle's origin
    bounds = np.array([[0.0, 0, 6, 10], [3, 4, 5, 0]])
    acts = {name: expected[name] for name in (*IDS, *U_AXIS, *V_AXIS)} | {"bounds_type": np.array([6, 7])}
    acts |= dict(zip(CENTRE, corner.T, strict=True)) | {f"bound_param{i}": bounds[:, i] for i in range(4)}
    with_passive = select(acts, [1, 0, 0]) | {"module_id": np.array([1, 0, 1])}
    write_table(tmp_path / "acts.csv.gz", with_passive)

    ids = ({"volume": 1, "layer": 1, "sensitive": 1}, 1 << 56 | 2 << 36 | 1 << 8)
    surfaces = [
        {
            "geo_id": ids[i],
            "bounds": {"type": shape, "values": bounds[i].tolist()},
            "transform": {"rotation": rotations[i].ravel().tolist(), "translation": corner[i].tolist()},
        }
        for i, shape in enumerate(("RectangleBounds", "TrapezoidBounds"))
    ]
    passive = {"geo_id": {"volume": 1}, "bounds": {"type": "CylinderBounds"}, "transform": None}
    (tmp_path / "acts.json").write_text(json.dumps({"entries": [{"value": s} for s in (passive, *surfaces)]}))
    for name in ("trackml.csv", "acts.csv.gz", "acts.json"):
        assert vectors(read_modules(tmp_path / name), *IDS, *AXES) == pytest.approx(
            vectors(expected, *IDS, *AXES)
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer_id": [1, 1]}, "module 1 of layer 1 in volume 1 is listed more than once"),
        ({"module_hv": [5.0, 0]}, "layer 2 in volume 1 has no area"),
        ({"rot_xv": [0.5, 0]}, "not unit vectors at right angles"),
        ({"cz": [1e9, 0]}, "beyond 1 km"),
        ({"module_hv": None}, "lacks the modules' sizes"),
        ({"cx": None}, "cx"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, change, cause):
    table = {
        name: np.array(column) for name, column in (planes([1.0, 2]) | change).items() if column is not None
    }
    write_table(tmp_path / "bad.csv", table)
    with pytest.raises(GyrotrackError, match=f"bad.csv.*{cause}"):
        read_modules(tmp_path / "bad.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sensors = [{ volumes = [4] }]", "volume 4, where the geometry has no modules"),
        ("gun = { types = [3122] }", "no type 3122"),
        ("field = { kind = 'dipole', z_mm = [2, 1] }", "z_mm must rise"),
        ("field = { kind = 'map', file = 'none.csv' }", "none.csv"),
        ("noise_share = nan", "noise_share"),
    ],
)
def test_a_bad_setup_is_refused_before_any_event(telescope, command, tmp_path, text, cause):
    telescope["setup"].write_text(text)
    options = ("--geometry", telescope["geometry"], "--setup", telescope["setup"])
    result = command("tracks", "simulate", "-o", tmp_path / "events", *options)
    assert result.status == 1 and cause in result.err and not (tmp_path / "events").exists()


def test_the_open_data_detectors_setup_suits_its_table(public_data):
    modules = read_modules(public_data / "odd/detectors.csv.gz")
    assert len(modules["cx"]) == 18_824
    assert {volume for sensor in load_setup("odd").sensors for volume in sensor.volumes} == {
        *modules["volume_id"]
    }


@pytest.mark.slow
def test_acts_own_files_and_its_fatras_agree_with_ours(tmp_path):
    acts = pytest.importorskip("acts")
    from gyrotrack.tracking.simulation.fatras import FIELD_AXES_MM, QUIET, Fatras, _sequence

    fatras = Fatras()
    sequence = _sequence(str(tmp_path))
    options = {"level": QUIET, "outputDir": str(tmp_path), "writePerEvent": False, "writeSensitive": True}
    options |= {"trackingGeometry": fatras._geometry, "outputPrecision": 12}
    sequence.addWriter(acts.examples.json.JsonSurfacesWriter(**options))
    sequence.addWriter(acts.examples.CsvTrackingGeometryWriter(**options))
    sequence.run()
    modules = read_modules(tmp_path / "detectors.csv")
    assert (
        np.abs(vectors(read_modules(tmp_path / "detector.csv"), *AXES) - vectors(modules, *AXES)).max() < 1e-4
    )

    # At 10 TeV nothing scatters or bends, and at 3 GeV the bend is a hundred times the scattering.
    rng = np.random.default_rng(0)
    setup = Setup(field=SolenoidField(COIL_RADIUS_MM, COIL_LENGTH_MM), sensors=EMPTY)
    apparatus = Apparatus(modules, setup, 2.0)
    axes = [axis - centre for axis, centre in zip(FIELD_AXES_MM, COIL_CENTRE_MM, strict=True)]
    values = solenoid_grid(axes, 2.0, COIL_RADIUS_MM, COIL_LENGTH_MM)
    apparatus.field = FieldMap(values, np.array([axis[0] for axis in FIELD_AXES_MM]), np.full(3, 100.0))
    for pt, least_shared, within_mm in ((1e4, 0.99, 0.002), (3.0, 0.95, 0.5)):
        phi, eta = rng.uniform(-3, 3, (2, 500))
        particles = muons(pt * np.stack([np.cos(phi), np.sin(phi), np.sinh(eta)], 1))
        ours = crossings_of(apparatus, particles, rng)
        theirs, _ = fatras.propagate(particles, 1)
        module = rows_of(theirs["geometry_id"], fatras.modules["geometry_id"])
        keys = rows_of(theirs["particle_id"], particles["particle_id"]) << 20 | module
        _, here, there = np.intersect1d(ours["row"] << 20 | ours["module"], keys, return_indices=True)
        assert len(here) > least_shared * max(len(keys), len(ours["row"]))
        apart = vectors(ours, "tx", "ty", "tz")[here] - vectors(theirs, "tx", "ty", "tz")[there]
        assert np.median(np.linalg.norm(apart, axis=1)) < within_mm
