import copy
from contextlib import contextmanager
from importlib.util import find_spec

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from toy_jets import demo_jets, plain_features, quick_tagger, with_particles, without_particle_id

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import jet_sources, particles_of
from gyrotrack.jets import TaggerSettings, embed_jets, score_jets
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.jets.features import MOMENTA
from gyrotrack.jets.few_jets import few_plain_jets
from gyrotrack.jets.networks.fused.featurise import featurise

SHIPPED = ["top", "top-kin", "h4q", "h4q-kin", "jetclass", "jetclass-kin"]


def clouds_of(jets, inputs):
    (batch,) = jet_sources(jets)[0].batches(
        inputs.branches, lambda batch: particles_of(batch, inputs.branches)
    )
    return featurise(batch, inputs)[0].clouds()


def auc(tagger, jets):
    labels = read_labels(jet_sources(jets)[0], tagger.classes)
    return score_jets(tagger.predict(jets), labels, tagger.classes)["auc"]


@pytest.mark.parametrize("particles", [1, 20, 500])
@pytest.mark.parametrize("preset", ["large", "jetclass"])
def test_features_follow_from_four_momenta_in_any_order(particles, preset):
    inputs = TaggerSettings.choose(preset, particles=particles).inputs
    jets = demo_jets()[:70]
    jets = with_particles(jets, lambda branch: branch[ak.argsort(jets.part_py)])
    clouds = clouds_of(jets, inputs)
    for jet, features, count in zip(jets.to_list(), clouds.features.numpy(), clouds.counts, strict=True):
        np.testing.assert_allclose(features[:count], plain_features(jet, inputs), atol=5e-5)
        assert not features[count:].any()


@pytest.mark.parametrize("particles", [1, 3, 32])
def test_prongs_are_the_particles_of_highest_kt_to_the_prongs_before_them(particles):
    inputs = TaggerSettings.choose("quick", particles=particles, prongs=True).inputs
    names = list(inputs.features)
    clouds = clouds_of(demo_jets()[:70], inputs)
    for features, count in zip(clouds.features.double().numpy(), clouds.counts, strict=True):
        plain = dict(
            zip(names, (features[:count] / inputs.scaling[:, 1] + inputs.scaling[:, 0]).T, strict=True)
        )
        position = plain["delta_eta"] + 1j * plain["delta_phi"]
        prongs = [0]
        for number in (2, 3, 4):
            kt = np.exp(plain["log_pt"]) * abs(position[:, None] - position[prongs]).min(1)
            prongs.append(kt.argmax())
            angle = np.hypot(abs(position[:, None] - position[prongs]).min(1), 0.005)
            np.testing.assert_allclose(
                plain[f"log_prong_angle_{number}"], 0.4 * np.log(angle) + 1.1, atol=1e-4
            )
            np.testing.assert_allclose(
                plain[f"log_prong_kt_{number}"], 0.4 * np.log(kt.max() + 0.1) - 0.4, atol=1e-4
            )


def test_wide_angles_are_right_too():
    phi = np.r_[0, np.linspace(-3.1, 3.1, 40)] + 3
    pt = np.r_[1000, np.geomspace(10, 0.11, 40)]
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
    with pytest.warns(UserWarning, match="2 of 4 jets have no usable particles"):
        np.testing.assert_allclose(tagger.predict(ak.Array(rows)), scores, atol=1e-6)


def test_tables_in_memory_give_the_scores_of_the_file():
    tagger, table = quick_tagger(), pq.read_table(DEMO_JETS)
    branches = tagger.card.inputs.branches
    padded = {name: ak.to_numpy(ak.fill_none(ak.pad_none(demo_jets()[name], 150), 0)) for name in branches}
    tensors = {name: torch.tensor(values) for name, values in padded.items()}
    frames = [table.to_pandas()] if find_spec("pandas") else []
    for jets in (table, table.to_batches()[0], demo_jets(), padded, tensors, *frames):
        np.testing.assert_allclose(tagger.predict(jets), tagger.predict(DEMO_JETS), atol=1e-6)


@contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["top", "jetclass"])
@pytest.mark.parametrize(
    "mode",
    [torch.inference_mode, default_float64, lambda: torch.autocast("cpu"), lambda: torch.device("meta")],
    ids=["inference", "float64", "autocast", "device"],
)
def test_torchs_modes_change_no_score(name, mode):
    jets = demo_jets()[:70]
    outside = Tagger.load(name, "cpu", 2)
    with mode():
        inside = Tagger.load(name, threads=1)
        found = [outside.predict(jets), inside.predict(jets)]
    for scores in found:
        np.testing.assert_array_equal(scores, inside.predict(jets))


def test_a_device_or_threads_that_cannot_be_are_refused():
    with pytest.raises(GyrotrackError, match="cuda:99"):
        Tagger.load("top", "cuda:99")
    with pytest.raises(GyrotrackError, match="threads must be 1 or more"):
        Tagger.load("top", threads=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["top", "jetclass"])
def test_a_gpu_gives_the_cpus_scores_and_embedding(name, tmp_path):
    tagger, on_gpu = Tagger.load(name, "cpu"), Tagger.load(name, "cuda")
    assert on_gpu.network.device.type == "cuda"
    np.testing.assert_allclose(on_gpu.predict(DEMO_JETS), tagger.predict(DEMO_JETS), atol=2e-3)
    assert embed_jets(on_gpu, demo_jets()[:5]).to_list() == embed_jets(tagger, demo_jets()[:5]).to_list()
    on_gpu.save(tmp_path / "model")
    np.testing.assert_array_equal(
        Tagger.load(tmp_path / "model").predict(DEMO_JETS), tagger.predict(DEMO_JETS)
    )


def test_labels_as_names_indices_or_columns_train_the_same_tagger():
    jets = demo_jets()[demo_jets().label_H4q == 0]
    is_top = np.asarray(jets.label_Tbqq) == 1
    padded = np.stack([ak.to_numpy(ak.fill_none(ak.pad_none(jets[name], 100), 0)) for name in MOMENTA], -1)
    settings = TaggerSettings.choose("quick", geometry="R2", seeds=1, steps=5, particle_id=False)
    classes = ["QCD", "Tbqq"]
    expected = Tagger.train(jets, None, classes, settings, force=True).predict(jets)
    for arguments in ((padded, is_top, classes), (jets, np.where(is_top, "Tbqq", "QCD").tolist(), None)):
        tagger = Tagger.train(*arguments, settings, force=True)
        assert tagger.classes == classes
        np.testing.assert_array_equal(tagger.predict(jets), expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(299), "299 labels for 300 jets"),
        (np.arange(300) % 3, "from 0 to 1"),
        (np.full(300, np.nan), "names or whole numbers"),
        (np.zeros((300, 2)), "one for each jet"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, message):
    with pytest.raises(GyrotrackError, match=message):
        Tagger.train(demo_jets(), labels, ["a", "b"])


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


@pytest.mark.parametrize(("name", "least"), [("top-kin", 0.93), ("jetclass-kin", 0.85)])
def test_kinematic_taggers_carry_over_to_jetclass(public_data, name, least):
    assert auc(Tagger.load(name), public_data / "jets" / "jetclass_sample.parquet") >= least


def in_every_container(jets, branches):
    slots = int(ak.max(ak.num(jets.part_px))) + 2
    padded = {name: np.array(ak.fill_none(ak.pad_none(jets[name], slots), 0).to_list()) for name in branches}
    table = ak.to_arrow_table(jets, extensionarray=False)
    bare = [np.stack(list(padded.values()), -1)] if len(branches) == len(MOMENTA) else []
    picked = ak.to_packed(jets[::-1])[np.arange(len(jets))[::-1]]
    return [
        jets,
        picked,
        padded,
        table,
        pa.concat_tables([table, table]).combine_chunks()[len(jets) :],
        *bare,
    ]


@pytest.mark.parametrize("name", ["top", "top-kin", "jetclass"])
@pytest.mark.parametrize("rows", [slice(7, 8), slice(3, 8), slice(100, 164)], ids=str)
def test_a_few_jets_take_the_short_way_to_the_same_scores(name, rows):
    tagger = Tagger.load(name)
    expected = tagger.predict(DEMO_JETS)[rows]
    for jets in in_every_container(demo_jets()[rows], tagger.card.inputs.branches):
        assert few_plain_jets(jets, tagger.card.inputs) is not None
        np.testing.assert_allclose(tagger.predict(jets), expected, atol=1e-4)


def test_a_lone_jet_of_any_size_gets_the_score_that_it_has_among_others():
    tagger = quick_tagger("H3xR2", particles=80)
    sizes = ak.num(demo_jets().part_px).to_numpy()
    expected = tagger.predict(demo_jets(), force=True)
    for jet in (sizes.argmin(), sizes.argmax(), *np.flatnonzero(abs(sizes - 64) <= 1)):
        np.testing.assert_allclose(
            tagger.predict(demo_jets()[jet : jet + 1], True)[0], expected[jet], atol=1e-5
        )


def test_the_short_way_refuses_what_the_reader_refuses():
    tagger = Tagger.load("top-kin")
    jet = {name: np.array(demo_jets()[name][:1].to_list()) for name in MOMENTA}
    assert np.isnan(tagger.predict_with_counts(np.zeros((1, 5, 4))).scores).all()
    masked = jet | {"part_energy": np.ma.masked_greater(jet["part_energy"], 10)}
    assert np.isnan(tagger.predict_with_counts(masked).scores).all()
    for bad in (
        jet | {"part_py": jet["part_py"][:, :3]},
        {name: 1000 * values for name, values in jet.items()},
    ):
        with pytest.raises(GyrotrackError):
            tagger.predict(bad)
