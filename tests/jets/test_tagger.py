import copy

import awkward as ak
import numpy as np
import pytest
from toy_jets import demo_jets, plain_features, quick_tagger, with_particles, without_particle_id

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.io.jetclass import jet_sources, particles_of
from gyrotrack.io.jetclass_labels import read_labels
from gyrotrack.jets import TaggerSettings, score_jets
from gyrotrack.jets.features import MOMENTA
from gyrotrack.jets.fused.featurise import featurise

SHIPPED = ["top", "top-kin", "h4q", "h4q-kin"]


def clouds_of(jets, inputs):
    (batch,) = jet_sources(jets)[0].batches(
        inputs.branches, lambda batch: particles_of(batch, inputs.branches)
    )
    return featurise(batch, inputs)[0].clouds()


def auc(tagger, jets):
    labels = read_labels(jet_sources(jets)[0], tagger.classes)
    return score_jets(tagger.predict(jets), labels, tagger.classes)["auc"]


@pytest.mark.parametrize("particles", [1, 20, 500])
def test_features_follow_from_four_momenta_in_any_order(particles):
    inputs = TaggerSettings.choose("large", particles=particles).inputs
    jets = demo_jets()[:70]
    jets = with_particles(jets, lambda branch: branch[ak.argsort(jets.part_dphi)])
    clouds = clouds_of(jets, inputs)
    for jet, features, count in zip(jets.to_list(), clouds.features.numpy(), clouds.counts, strict=True):
        hardest_first = features[:count][np.argsort(-features[:count, 0])]
        np.testing.assert_allclose(hardest_first, plain_features(jet, inputs), atol=2e-5)
        assert not features[count:].any()


def test_wide_angles_are_right_too():
    phi = np.r_[0, np.linspace(-3.1, 3.1, 40)] + 3
    pt = np.r_[1000, np.geomspace(10, 1e-3, 40)]
    jet = dict(
        zip(MOMENTA, [pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(phi - 3.5), 30 * pt], strict=True)
    )
    inputs = TaggerSettings.choose("large", particle_id=False).inputs
    found = clouds_of(ak.Array([jet]), inputs).features[0]
    np.testing.assert_allclose(found, plain_features(jet, inputs), atol=2e-5)


def test_angles_are_those_of_jetclass(public_data):
    jets = ak.from_parquet(public_data / "jets" / "jetclass_sample.parquet")[:200]
    inputs = TaggerSettings.choose("paper", particles=200, particle_id=False).inputs
    features = clouds_of(jets, inputs).features
    for column, branch in ((2, "part_deta"), (3, "part_dphi")):
        assert np.median(np.abs(features[:, 0, column].numpy() - ak.to_numpy(jets[branch][:, 0]))) < 1e-3


def test_scores_depend_on_neither_labels_nor_other_jets_nor_order():
    tagger, jets = quick_tagger(), demo_jets()
    scores = tagger.predict(jets)
    np.testing.assert_allclose(scores.sum(1), 1, atol=1e-6)
    bare = with_particles(jets[tagger.card.inputs.branches], lambda branch: branch[:, ::-1])
    np.testing.assert_allclose(tagger.predict(bare[::-3]), scores[::-3], atol=1e-4)
    assert tagger.predict(jets[:0]).shape == (0, 2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30, 0.0])
def test_bad_particles_are_dropped_and_jets_without_others_keep_their_row(bad):
    tagger, jets = quick_tagger(), demo_jets()[:4][quick_tagger().card.inputs.branches]
    rows, scores = jets.to_list(), tagger.predict(jets)
    rows[0] = {name: [bad, *values] for name, values in rows[0].items()}
    rows[1] = {name: [bad] for name in rows[1]}
    rows[2] = {name: [] for name in rows[2]}
    scores[1:3] = np.nan
    np.testing.assert_allclose(tagger.predict(ak.Array(rows)), scores, atol=1e-6)


def test_a_missing_branch_is_named_with_a_model_that_works():
    with pytest.raises(GyrotrackError, match=r"no branch part_charge.*top-kin"):
        Tagger.load("top").predict(without_particle_id(demo_jets()))
    assert np.isfinite(Tagger.load("top-kin").predict(demo_jets()[list(MOMENTA)])).all()


def test_momenta_in_mev_are_refused():
    with pytest.raises(GyrotrackError, match="give momenta in GeV"):
        Tagger.load("top-kin").predict(with_particles(demo_jets(), lambda branch: 1000 * branch))


def test_saved_and_copied_taggers_give_the_same_scores(tmp_path):
    tagger = quick_tagger()
    tagger.save(tmp_path / "model")
    for twin in (Tagger.load(tmp_path / "model"), copy.deepcopy(tagger)):
        np.testing.assert_array_equal(twin.predict(demo_jets()), tagger.predict(demo_jets()))
    with pytest.raises(GyrotrackError, match="already exists"):
        tagger.save(tmp_path / "model")
    card = tmp_path / "model" / "model.json"
    card.write_text(card.read_text().replace("H3xS2", "H4xS2"))
    with pytest.raises(GyrotrackError, match="model: the weights do not fit"):
        Tagger.load(tmp_path / "model")


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_taggers_separate_simulated_jets(name):
    assert auc(Tagger.load(name), demo_jets()) > 0.95


def test_top_kin_carries_over_to_jetclass(public_data):
    assert auc(Tagger.load("top-kin"), public_data / "jets" / "jetclass_sample.parquet") >= 0.93
