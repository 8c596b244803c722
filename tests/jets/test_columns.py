"""The user's own columns as inputs, and particles' weights."""

import json
from functools import cache

import awkward as ak
import numpy as np
import pytest
from toy_jets import demo_jets, with_particles, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import TaggerSettings, columns, export_onnx
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.networks.fused.featurise import featurise

OWN = {"features": "part_time", "jet_features": "jet_charge", "particle_weight": "part_puppi"}


@cache
def toy_jets():
    """Three classes that no built-in feature tells apart. One has late particles, and one lacks a jet charge."""
    rng = np.random.default_rng(0)
    jets = demo_jets()[list(MOMENTA)]
    sizes = ak.to_numpy(ak.num(jets.part_px))
    labels = rng.integers(3, size=len(jets))
    own = {
        "part_time": ak.unflatten(5000 + 100 * rng.normal(2 * (labels == 1).repeat(sizes)), sizes),
        "part_puppi": ak.unflatten(rng.uniform(0.9, 1, sizes.sum()), sizes),
        "jet_charge": ak.mask(1e-3 * rng.normal(size=len(jets)), labels != 2),
        "kind": labels,
    }
    return ak.Array({name: jets[name] for name in MOMENTA} | own)


@cache
def own_tagger():
    settings = TaggerSettings.choose("quick", geometry="R8", seeds=1, steps=80, particle_id=False, **OWN)
    return Tagger.train(toy_jets(), toy_jets().kind, ["plain", "late", "unmeasured"], settings)


def features_of(jets, inputs):
    (batch,) = columns.read_jets(jet_sources(jets)[0], inputs)
    return featurise(batch, inputs).blocks.clouds().features.numpy()


def test_a_tagger_learns_from_columns_in_any_unit_and_from_what_is_missing(tmp_path):
    own_tagger().save(tmp_path / "model")
    scores = Tagger.load(tmp_path / "model").predict(toy_jets())
    assert np.mean(scores.argmax(1) == toy_jets().kind) > 0.95


def test_a_column_is_scaled_by_its_median_and_spread_and_follows_its_particles(monkeypatch):
    monkeypatch.setattr(columns, "SAMPLED_VALUES", 3000)
    jets = with_particles(toy_jets(), lambda branch: branch[:, ::-1])
    inputs = TaggerInputs().without_particle_id().with_columns(["part_time"], ["jet_charge"])
    inputs = columns.learn_columns(inputs, jet_sources(jets))
    time, charge = inputs.own_features.values()
    low, median, high = np.quantile(ak.flatten(jets.part_time).to_numpy(), [0.16, 0.5, 0.84])
    assert time.centre == pytest.approx(median, abs=10)
    assert 1 / time.factor == pytest.approx((high - low) / 2, rel=0.05)
    assert (time.may_be_missing, charge.may_be_missing) == (False, True)

    of_hardest = features_of(jets, inputs)[:, 0]
    hardest = ak.argmax(np.hypot(jets.part_px, jets.part_py), axis=1, keepdims=True)
    expected = 0.4 * np.arcsinh((jets.part_time[hardest][:, 0].to_numpy() - time.centre) * time.factor)
    np.testing.assert_allclose(of_hardest[:, -2], expected, atol=1e-4)
    is_missing = (jets.kind == 2).to_numpy()
    assert of_hardest[is_missing, -1].max() < of_hardest[~is_missing, -1].min() - 0.5


def test_a_weight_multiplies_the_four_momentum_and_zero_removes_the_particle():
    jets = toy_jets()[:20]
    weights = ak.where(ak.local_index(jets.part_px) % 5 == 1, 0, jets.part_puppi)
    plain = TaggerSettings.choose("quick", particle_id=False).inputs
    found = features_of(ak.with_field(jets, weights, "part_puppi"), plain.with_columns(weight="part_puppi"))
    by_hand = ak.Array({name: (weights * jets[name])[weights > 0] for name in MOMENTA})
    np.testing.assert_allclose(found, features_of(by_hand, plain), atol=1e-3)


def spoilt_jets():
    """Of 30 jets, 0 has a time of −999, 1 a missing time, 2 a jet charge in another unit, and 3 no weights."""
    rows = toy_jets()[:30].to_list()
    rows[0]["part_time"][3] = -999.0
    rows[1]["part_time"][0] = None
    rows[2]["jet_charge"] = 1.0
    rows[3]["part_puppi"] = [None] * len(rows[3]["part_px"])
    return ak.Array(rows)


def test_a_jet_with_a_value_unlike_any_in_training_gets_no_score():
    with pytest.warns(UserWarning, match="2 of 30 jets have a part_time that is missing or outside"):
        scores = own_tagger().predict(spoilt_jets())
    assert np.flatnonzero(np.isnan(scores[:, 0])).tolist() == [0, 1, 2, 3]
    forced, counts = own_tagger().predict_with_counts(spoilt_jets(), force=True)
    assert np.flatnonzero(np.isnan(forced[:, 0])).tolist() == [3]
    assert counts["jets_outside_column_jet_charge_range"] == 1


def test_the_commands_train_and_tag_with_columns_under_other_names(command, tmp_path):
    renamed = ak.with_field(ak.without_field(toy_jets(), "part_time"), toy_jets().part_time, "pf_t")
    file = written(renamed, tmp_path / "jets.parquet")
    model, scores = tmp_path / "model", tmp_path / "scores.parquet"
    options = "--label kind --no-particle-id --geometry R4 --seeds 1 --steps 40 --column part_time=pf_t"
    own = "--feature part_time --jet-feature jet_charge --particle-weight part_puppi"
    assert command("jets", "train", file, "-o", model, *options.split(), *own.split()).status == 0
    tag = ("jets", "tag", file, "-o", scores, "--model", model)
    assert "has no branch part_time" in command(*tag).err
    assert command(*tag, "--column", "part_time=pf_t").status == 0
    np.testing.assert_array_equal(
        ak.from_parquet(scores).score_1, Tagger.load(model).predict(toy_jets())[:, 1]
    )


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"features": "part_tiem"}, "no branch part_tiem; it has .*part_time"),
        ({"features": "jet_charge"}, "a list of numbers for each jet is expected"),
        ({"jet_features": "part_time"}, "has a list for each jet"),
        ({"jet_features": "label_QCD"}, "label_QCD is a label"),
        ({"jet_features": "kind"}, "kind is the label"),
        ({"jet_features": "nothing"}, "every value of nothing is missing"),
        ({"features": "log_pt"}, "log_pt is a feature already"),
    ],
)
def test_a_column_that_cannot_be_an_input_is_refused(own, message):
    jets = ak.with_field(toy_jets(), np.nan, "nothing")
    with pytest.raises(GyrotrackError, match=message):
        Tagger.train(jets, settings=TaggerSettings.choose(particle_id=False, **own), label="kind")


@pytest.mark.slow
def test_the_exported_graph_reads_them_in_the_same_way(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(own_tagger(), tmp_path / "own.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["branches"] == [*MOMENTA, "part_time", "part_puppi"]
    jets = ak.concatenate([spoilt_jets(), toy_jets()])
    filled = {name: ak.fill_none(jets[name], np.nan, axis=-1) for name in jets.fields}
    particles = [ak.fill_none(ak.pad_none(filled[name], 100), 0).to_numpy() for name in about["branches"]]
    by_jet = [filled[name].to_numpy() for name in about["jet_features"]]
    given = {"particles": np.stack(particles, -1), "jet_features": np.stack(by_jet, -1)}
    (found,) = session.run(None, {name: np.array(values, np.float32) for name, values in given.items()})
    np.testing.assert_allclose(found, own_tagger().predict_with_counts(jets).scores, atol=1e-4)
