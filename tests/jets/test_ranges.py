"""A tagger answers for jets like those it was trained on, and for no others unless it is forced."""

from functools import partial

import awkward as ak
import msgspec
import numpy as np
import pytest
import torch
from toy_jets import UNSUITED, demo_jets, hardest, with_other_d0_sign, with_particles, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.io.jets import BATCH_JETS, jet_sources
from gyrotrack.jets import embed_jets
from gyrotrack.jets.batch_figures import BATCH_RULES
from gyrotrack.jets.export.standalone import StandaloneBatchCheck, StandaloneTagger
from gyrotrack.jets.features import IMPACT, MOMENTA
from gyrotrack.jets.ranges import FIGURES, JET_FIGURES, RangeCheck, check_training_jets, measure_ranges

SHIPPED = ["top", "top-kin", "h4q", "h4q-kin", "jetclass", "jetclass-kin"]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def figures_of(tagger, jets):
    ((batch, _),) = tagger.describe(jet_sources(jets)[0], force=True)
    return batch.figures


def without_ranges(tagger):
    """As a folder of format 1 is."""
    return Tagger(msgspec.structs.replace(tagger.card, ranges={}), tagger.network.weights(0))


def test_the_figures_are_what_their_names_say():
    jets = demo_jets()[:100]
    jets = jets[ak.num(jets.part_px) <= 56]  # all of whose particles enter the network
    px, py, pz, energy = (ak.values_astype(jets[name], float) for name in MOMENTA)
    total_px, total_py, total_pz, total_energy = (ak.sum(each, axis=1) for each in (px, py, pz, energy))
    pt = np.hypot(total_px, total_py)
    delta_eta = np.arcsinh(pz / np.hypot(px, py)) - np.arcsinh(total_pz / pt)
    delta_phi = np.arctan2(py, px) - np.arctan2(total_py, total_px)
    leading = hardest(24, jets)
    is_prompt = (abs(leading.part_d0val) < 2 * leading.part_d0err) & (
        abs(leading.part_dzval) < 2 * leading.part_dzerr
    )
    expected = {
        "pt": pt,
        "eta": abs(np.arcsinh(total_pz / pt)),
        "mass": np.sqrt(total_energy**2 - pt**2 - total_pz**2) / pt,
        "particles": ak.num(px),
        "copies": 0 * pt,
        "mass_shell": total_energy / ak.sum(np.sqrt(px**2 + py**2 + pz**2), axis=1) - 1,
        "particle_id": 1 + ak.mean(abs(jets.part_charge), axis=1),
        "track_error": ak.min(jets.part_d0err[jets.part_d0err > 0], axis=1),
        "track_dz": np.where(
            ak.sum(abs(jets.part_charge), axis=1) > 4,
            ak.min(abs(jets.part_dzval[jets.part_dzerr > 0]), axis=1),
            np.nan,
        ),
        "radius": ak.max(np.sqrt(2 * (np.cosh(delta_eta) - np.cos(delta_phi))), axis=1),
        "softest": ak.min(np.hypot(px, py), axis=1),
        "prompt_tracks": ak.sum(is_prompt, axis=1) / ak.sum(leading.part_d0err > 0, axis=1),
    }
    for name, found in zip(FIGURES, figures_of(Tagger.load("jetclass"), jets).T, strict=True):
        np.testing.assert_allclose(found, ak.to_numpy(expected[name]), rtol=1e-4, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("name", SHIPPED)
def test_simulated_jets_are_all_scored(name):
    assert np.isfinite(Tagger.load(name).predict(demo_jets())).all()


@pytest.mark.parametrize("name", ["top-kin", "h4q-kin", "jetclass-kin"])
def test_jetclass_jets_are_all_scored_also_class_by_class(public_data, name):
    tagger = Tagger.load(name)
    jets = ak.from_parquet(public_data / "jets" / "jetclass_sample.parquet")
    for label in [field for field in jets.fields if field.startswith("label_")]:
        assert np.isfinite(tagger.predict(jets[jets[label] == 1][list(MOMENTA)])).all()


def test_jetclass_ii_jets_are_scored_over_their_wide_range_of_pt(public_data):
    file = public_data / "jets" / "JetClassII_example.parquet"
    jets = ak.from_parquet(file)
    pt = ak.to_numpy(np.hypot(ak.sum(jets.part_px, axis=1), ak.sum(jets.part_py, axis=1)))
    scores, counts = Tagger.load("jetclass").predict_with_counts(file)
    assert pt.min() < 250 and pt.max() > 1500
    assert np.isfinite(scores).all() and counts["jets_outside_range"] == 0


@pytest.mark.parametrize("case", UNSUITED)
def test_unsuited_jets_get_nan_and_are_counted_under_their_cause(case):
    cause, change = UNSUITED[case]
    tagger = Tagger.load("jetclass")
    jets = change(demo_jets()[:60])
    with pytest.warns(UserWarning, match=FIGURES[cause].advice[:14]):
        assert np.isnan(tagger.predict(jets)).all()
    forced, counts = tagger.predict_with_counts(jets, force=True)
    assert counts["jets_outside_range"] + counts["jets_without_particles"] == counts["jets"] == 60
    assert np.isfinite(forced[:, 0]).sum() == counts["jets_outside_range"] >= 20


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("in_mev", [27, 33])
def test_jets_in_mev_among_others_lose_their_scores_and_the_others_keep_theirs(in_mev, has_ranges):
    tagger = Tagger.load("top-kin") if has_ranges else without_ranges(Tagger.load("top-kin"))
    jets = demo_jets()[:60][list(MOMENTA)]
    expected = tagger.predict(jets)
    expected[:in_mev] = np.nan
    mixed = ak.concatenate([with_particles(jets[:in_mev], lambda values: 1000 * values), jets[in_mev:]])
    with pytest.warns(UserWarning, match=f"{in_mev} of 60 jets have a pT in GeV outside"):
        np.testing.assert_allclose(tagger.predict(mixed), expected, atol=1e-6)


@pytest.mark.parametrize("factor", [400, 0.003])
def test_jets_from_either_end_of_a_wide_range_are_an_error_in_another_unit(factor):
    jets = with_particles(demo_jets()[:60][list(MOMENTA)], lambda values: factor * values)
    with pytest.raises(GyrotrackError, match="give momenta in GeV"):
        Tagger.load("top-kin").predict(jets)


def test_the_last_few_jets_of_a_file_share_the_verdict_on_its_radius():
    narrow = UNSUITED["R = 0.4"][1](demo_jets()[list(MOMENTA)])
    jets = narrow[np.arange(BATCH_JETS + 5) % len(narrow)]
    _, counts = Tagger.load("top-kin").predict_with_counts(jets)
    assert counts["jets_outside_radius_range"] == BATCH_JETS + 5


def test_a_few_ordinary_jets_are_not_refused_for_being_narrow():
    tagger = Tagger.load("top-kin")
    narrowest = np.argsort(figures_of(tagger, demo_jets()[:200])[:, list(FIGURES).index("radius")])[:14]
    assert np.isfinite(tagger.predict(demo_jets()[narrowest])).all()


BATCH_FAULTS = {case: cause for case, (cause, _) in UNSUITED.items() if cause in BATCH_RULES}


@pytest.mark.parametrize("case", BATCH_FAULTS)
def test_an_event_loop_is_refused_once_its_jets_show_a_fault_and_answered_again_without_it(case):
    tagger = Tagger.load("jetclass")
    jets = UNSUITED[case][1](demo_jets()[:24])
    counts = [tagger.predict_with_counts(jets[first : first + 2]).counts for first in range(0, 24, 2)]
    assert sum(each[f"jets_outside_{BATCH_FAULTS[case]}_range"] for each in counts[8:]) == 8
    tagger.predict_with_counts(demo_jets()[30:60])  # these push most of the others out
    assert np.isfinite(tagger.predict(demo_jets()[60:90])).all()


@pytest.mark.parametrize("case", BATCH_FAULTS)
def test_one_call_of_sixteen_jets_shows_a_fault(case):
    scores, _ = Tagger.load("jetclass").predict_with_counts(UNSUITED[case][1](demo_jets()[:16]))
    assert np.isnan(scores).all()


def test_an_event_loop_over_ordinary_jets_is_answered_even_if_it_repeats_a_narrow_one():
    tagger = Tagger.load("top-kin")
    jets = demo_jets()[:100][list(MOMENTA)]
    narrowest = figures_of(tagger, jets)[:, list(FIGURES).index("radius")].argmin()
    for row in [*[narrowest] * 40, *range(100)]:
        assert np.isfinite(tagger.predict(jets[row : row + 1])).all()


@pytest.mark.parametrize("name", ["qg", "qg-kin"])
def test_the_quark_gluon_taggers_take_narrow_jets_and_refuse_wide_ones(name):
    tagger = Tagger.load(name)
    jets = demo_jets()[demo_jets().label_QCD]
    narrow = UNSUITED["R = 0.4"][1](jets)
    gluon = tagger.predict(narrow)[:, tagger.classes.index("gluon")]
    assert np.corrcoef(gluon, ak.num(narrow.part_px))[0, 1] > 0.7
    assert tagger.predict_with_counts(jets).counts["jets_outside_radius_range"] == len(jets)


def test_no_point_lies_on_the_clamp_at_a_rim():
    tagger = Tagger.load("jetclass")
    points = embed_jets(tagger, demo_jets()[:40])
    for level, product in (("part", tagger.network.product), ("jet", tagger.network.jet_product)):
        axes = range(sum(product.signature.dimensions))
        coordinates = torch.tensor(np.stack([ak.ravel(points[f"{level}_x{i}"]).to_numpy() for i in axes], 1))
        for space, own in zip(product, product.split(coordinates), strict=True):
            assert (-space.curvature.item() * own.square().sum(1)).max() < 0.99**2


@pytest.mark.parametrize("name", [*SHIPPED, "qg", "qg-kin"])
def test_fifty_particles_of_one_mev_change_no_score(name):
    tagger = Tagger.load(name)
    jets = demo_jets()[:60][tagger.card.inputs.branches]
    predict = partial(tagger.predict, force=True)
    soft = jets[ak.Array(np.zeros((60, 50), int).tolist())]  # copies of each jet's first particle
    scale = 1e-3 / np.hypot(soft.part_px, soft.part_py)
    for branch in MOMENTA:
        soft[branch] = soft[branch] * scale
    both = ak.Array({branch: ak.concatenate([soft[branch], jets[branch]], 1) for branch in jets.fields})
    np.testing.assert_allclose(predict(both), predict(jets), atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("label", ["QCD", "H4q", "Tbqq"])
def test_no_sample_of_one_class_is_refused_whatever_its_size(label):
    tagger = Tagger.load("jetclass")
    figures = figures_of(tagger, demo_jets()[demo_jets()[f"label_{label}"]])
    rng = np.random.default_rng(0)
    for size in rng.integers(1, 101, 500):
        assert not RangeCheck(tagger.card.ranges)(rng.permutation(figures)[:size]).any()


def test_d0_with_the_other_sign_is_scored_and_nearly_all_jets_keep_their_class():
    tagger = Tagger.load("jetclass")
    usual, other = (tagger.predict(jets).argmax(1) for jets in (demo_jets(), with_other_d0_sign(demo_jets())))
    assert np.mean(usual == other) > 0.95


def test_the_command_refuses_and_scores_the_same_jets_as_python(command, tmp_path):
    tagger = Tagger.load("top-kin")
    jets = demo_jets()[list(MOMENTA)][np.arange(BATCH_JETS) % 300]
    jets = ak.concatenate([jets, hardest(20, jets[:200])])
    file = written(jets, tmp_path / "jets.parquet")
    done = command("jets", "tag", file, "--model", "top-kin", "-o", tmp_path / "scores.parquet")
    assert "not only the hardest" in done.out + done.err
    scores, counts = tagger.predict_with_counts(jets)
    assert counts["jets_without_scores"] == counts["jets_outside_softest_range"] == 200
    np.testing.assert_array_equal(
        ak.to_numpy(ak.from_parquet(tmp_path / "scores.parquet").score_QCD), scores[:, 0]
    )


@pytest.mark.parametrize("case", ["ordinary", "6 TeV", *list(UNSUITED)[-4:]])
def test_the_exported_modules_see_the_same_figures(case):
    tagger = Tagger.load("jetclass")
    inputs, ranges = tagger.card.inputs, tagger.card.ranges
    jets = demo_jets()[:60] if case == "ordinary" else UNSUITED[case][1](demo_jets()[:60])
    columns = [ak.fill_none(ak.pad_none(jets[name], 300), 0) for name in inputs.branches]
    particles = torch.tensor(np.stack([ak.to_numpy(each) for each in columns], -1)).float().flip(1)
    figures = figures_of(tagger, jets)
    check = StandaloneBatchCheck(inputs, ranges)
    in_python = RangeCheck(ranges)
    outside = in_python(figures)
    np.testing.assert_allclose(check.figures(particles), in_python.sampled, atol=1e-3)
    assert check(particles).item() == outside[JET_FIGURES:].any()
    by_jet = StandaloneTagger(tagger.network, inputs, ranges, {})(particles[:8])[:, -1]
    np.testing.assert_array_equal(by_jet, outside[:JET_FIGURES, :8].any(0))


def test_a_model_without_ranges_still_scores_other_jets_and_counts_them():
    tagger = Tagger.load("top-kin")
    soft = UNSUITED["60 GeV"][1](demo_jets())
    with pytest.warns(UserWarning, match="300 of 300 jets have a pT"):
        scores = without_ranges(tagger).predict(soft)
    np.testing.assert_array_equal(scores, tagger.predict(soft, force=True))


def test_ranges_follow_the_training_jets():
    tagger = Tagger.load("top-kin")
    jets = UNSUITED["R = 0.4"][1](UNSUITED["60 GeV"][1](demo_jets()))
    ranges = measure_ranges(figures_of(tagger, jets), tagger.card.inputs)
    card = msgspec.structs.replace(tagger.card, ranges=ranges)
    other = Tagger(card, tagger.network.weights(0))
    assert np.isfinite(other.predict(jets)).all()
    _, counts = other.predict_with_counts(demo_jets())
    assert counts["jets_outside_pt_range"] == counts["jets_outside_radius_range"] == 300


def test_jets_that_cannot_be_are_not_trained_on():
    tagger = Tagger.load("top-kin")
    check_training_jets(figures_of(tagger, demo_jets()))
    with pytest.raises(GyrotrackError, match=r"300 of 300 jets have a pT above.*in GeV"):
        check_training_jets(figures_of(tagger, with_particles(demo_jets(), lambda values: 1000 * values)))
    with pytest.raises(GyrotrackError, match="most jets have a pT below 2 GeV"):
        check_training_jets(figures_of(tagger, with_particles(demo_jets(), lambda values: values / 1000)))
    with pytest.raises(GyrotrackError, match="less energy than momentum"):
        check_training_jets(figures_of(tagger, UNSUITED["energy first"][1](demo_jets())))


@pytest.mark.parametrize("mark", [np.nan, None, -1.0, -999.0, np.inf])
def test_impact_parameters_that_neutral_particles_lack_change_no_score(mark):
    tagger = Tagger.load("jetclass")
    jets = marked = demo_jets()[:40]
    for name in IMPACT:
        values = ak.mask(jets[name], jets.part_charge != 0)
        marked = ak.with_field(marked, values if mark is None else ak.fill_none(values, mark), name)
    np.testing.assert_array_equal(tagger.predict(marked), tagger.predict(jets))


def test_a_model_without_ranges_does_not_score_jets_that_lack_all_impact_parameters():
    jets = UNSUITED["no impact parameters"][1](demo_jets()[:40])
    scores, _ = without_ranges(Tagger.load("jetclass")).predict_with_counts(jets)
    assert np.isnan(scores).all()


def test_a_jet_is_not_scored_without_the_particles_that_miss_a_value():
    jets = demo_jets()[:40]
    jets = ak.with_field(jets, ak.mask(jets.part_charge, jets.part_charge != 0), "part_charge")
    with pytest.warns(UserWarning, match="40 of 40 jets .* with a missing value .* top-kin"):
        assert np.isnan(Tagger.load("top").predict(jets)).all()
