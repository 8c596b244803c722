import awkward as ak
import numpy as np
import pytest

from gyrotrack import GyrotrackError
from gyrotrack.io.jet_layouts import CLASSES
from gyrotrack.jets import simulate_jets
from gyrotrack.jets.simulation.collisions import PROCESSES
from gyrotrack.jets.simulation.conditions import JetConditions
from gyrotrack.jets.simulation.detector import GEV_PER_MM, impact_parameters
from gyrotrack.jets.simulation.particles import ParticleArrays
from gyrotrack.jets.simulation.samples import simulate_piece

pytest.importorskip("pythia8mc")
pytest.importorskip("fastjet")

# A jet holds its resonance's visible products, so its mass is near theirs, less what neutrinos take.
MEDIAN_MASS_GEV = {
    "QCD": (25, 90),
    **dict.fromkeys(["Hbb", "Hcc", "Hgg", "H4q"], (110, 135)),
    "Hqql": (75, 115),
    "Zqq": (82, 102),
    "Wqq": (72, 90),
    "Tbqq": (155, 190),
    "Tbl": (90, 150),
    "quark": (25, 90),
    "gluon": (50, 120),
}


@pytest.fixture(scope="module")
def jets(tmp_path_factory):
    file = tmp_path_factory.mktemp("simulated") / "jets.parquet"
    simulate_jets(file, list(PROCESSES), 40, seed=1, workers=1)
    return ak.from_parquet(file)


@pytest.mark.parametrize("name", PROCESSES)
def test_each_class_has_its_mass_and_its_leptons(jets, name):
    own = jets[jets[f"label_{name}"]]
    mass = np.sqrt(np.abs(own.jet_energy**2 - (own.jet_pt * np.cosh(own.jet_eta)) ** 2))
    low, high = MEDIAN_MASS_GEV[name]
    assert len(own) == 40 and low < np.median(mass) < high
    hard_lepton = (own.part_isElectron + own.part_isMuon > 0) & (np.hypot(own.part_px, own.part_py) > 30)
    assert (ak.mean(ak.any(hard_lepton, axis=1)) > 0.6) == (name in ("Hqql", "Tbl"))


def test_jets_follow_jetclasss_selection_and_conventions(jets):
    assert ak.all((jets.jet_pt >= 500) & (jets.jet_pt <= 1000) & (abs(jets.jet_eta) < 2))
    np.testing.assert_allclose(ak.sum(jets.part_energy, axis=1), jets.jet_energy, rtol=1e-5)
    assert ak.all(sum(jets[name] for name in jets.fields if name.startswith("part_is")) == 1)
    eta = np.arcsinh(jets.part_pz / np.hypot(jets.part_px, jets.part_py))
    assert ak.max(abs((eta - jets.jet_eta) * np.sign(jets.jet_eta) - jets.part_deta)) < 1e-5


def test_b_jets_have_displaced_tracks_and_neutral_particles_have_no_impact_parameters(jets):
    displaced = ak.sum((abs(jets.part_d0val) > 3 * jets.part_d0err) & (abs(jets.part_d0val) < 2), axis=1)
    bottom, charm, light = (ak.mean(displaced[jets[f"label_{name}"]]) for name in ("Hbb", "Hcc", "QCD"))
    assert bottom > 4 and bottom > charm > light
    assert ak.all((jets.part_dzerr > 0) == (jets.part_charge != 0))
    tracked = (jets.part_charge != 0) & jets.label_QCD
    pulls = ak.flatten(jets.part_d0val[tracked] / jets.part_d0err[tracked])
    assert np.median(abs(pulls)) == pytest.approx(0.6745, rel=0.35)


def test_impact_parameters_are_where_a_helix_is_closest_to_the_beam():
    vertex, pt, eta, phi = np.array([30.0, 20.0, 5.0]), 0.8, 0.7, 0.4
    for charge in (-1, 1):
        track = ParticleArrays(
            *np.array([[0, pt, eta, phi, 0, charge, 211]]).T, vertex[None], np.zeros((1, 4))
        )
        flight, radius = np.linspace(-100, 0, 100_001), charge * pt / GEV_PER_MM
        heading = phi - flight / radius  # a positive track turns clockwise in a field along z
        x, y = (
            vertex[0] - radius * (np.sin(heading) - np.sin(phi)),
            vertex[1] + radius * (np.cos(heading) - np.cos(phi)),
        )
        at = np.hypot(x, y).argmin()
        expected = (
            x[at] * np.sin(heading[at]) - y[at] * np.cos(heading[at]),
            vertex[2] + flight[at] * np.sinh(eta),
        )
        np.testing.assert_allclose(impact_parameters(track)[0], expected, atol=1e-3)


def test_multiplicity_is_near_jetclasss(jets, public_data):
    real = ak.from_parquet(public_data / "jets" / "jetclass_sample.parquet")
    ratios = [
        ak.mean(jets.jet_nparticles[jets[f"label_{n}"]]) / ak.mean(ak.num(real.part_px[real[f"label_{n}"]]))
        for n in CLASSES
    ]
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)


def test_the_seed_alone_decides_the_jets(command, tmp_path):
    def simulated(name, seed, workers):
        options = "--classes", "QCD,H4q", "--jets", 3, "--seed", seed, "--workers", workers
        assert command("jets", "simulate", "-o", tmp_path / name, *options).status == 0
        return (tmp_path / name).read_bytes()

    assert simulated("a.parquet", 1, 1) == simulated("b.parquet", 1, 2) != simulated("c.parquet", 2, 1)


def test_gluon_jets_have_more_particles_than_quark_jets(jets):
    quark, gluon = (ak.mean(jets.jet_nparticles[jets[f"label_{name}"]]) for name in ("quark", "gluon"))
    assert 1.2 < gluon / quark < 9 / 4


def test_a_wide_range_is_filled_and_a_jet_keeps_to_its_radius():
    jets = ak.from_arrow(simulate_piece(JetConditions(200, 3000, radius=0.4), ("gluon", 100, 1, 0)))
    assert np.histogram(ak.to_numpy(jets.jet_pt), [200, 400, 800, 1600, 3000])[0].min() >= 5
    assert np.median(ak.max(np.hypot(jets.part_deta, jets.part_dphi), axis=1).tolist()) == pytest.approx(
        0.36, abs=0.05
    )


@pytest.mark.slow
def test_pileup_adds_neutral_particles_and_no_tracks():
    plain, busy = (
        ak.from_arrow(simulate_piece(JetConditions(pileup=mean), ("Wqq", 300, 1, 0))) for mean in (0, 50)
    )
    tracks = [ak.mean(ak.sum(each.part_charge != 0, axis=1)) for each in (plain, busy)]
    neutrals = [ak.mean(ak.sum(each.part_charge == 0, axis=1)) for each in (plain, busy)]
    assert tracks[1] == pytest.approx(tracks[0], rel=0.1) and neutrals[1] > neutrals[0] + 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_pt": 2000}, "a pT from 2000 to 1000"),
        ({"max_pt": np.nan}, "a pT from"),
        ({"radius": 1.5}, "radius must be"),
        ({"pileup": -1}, "pile-up must be"),
        pytest.param({"min_pt": 50, "max_pt": 90}, "holds a whole Tbqq", marks=pytest.mark.slow),
    ],
)
def test_conditions_that_cannot_be_simulated_are_refused(tmp_path, options, message):
    with pytest.raises(GyrotrackError, match=message):
        simulate_jets(tmp_path / "jets.parquet", ["Tbqq"], 200, workers=1, **options)


def test_an_unknown_class_is_refused(tmp_path):
    with pytest.raises(GyrotrackError, match="choose from QCD, Hbb"):
        simulate_jets(tmp_path / "jets.parquet", ["top"], 1)
