"""Labels, weights, cuts and reweighting from the user's own columns, and the jets that a figure leaves out."""

import json
import shutil

import awkward as ak
import numpy as np
import pytest
import torch
from release.questions import STORED
from scipy import stats
from toy_jets import Log, demo_jets, quick_tagger, with_particles, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import TaggerSettings, score_files, tag_files, train_tagger
from gyrotrack.jets.analysis.reweighting import equalise_spectra, spectrum_auc
from gyrotrack.jets.analysis.training_jets import TaggerPast
from gyrotrack.jets.analysis.truth import JetTruth
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.settings import Split, TaggerSchedule
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.sample import TRAINING
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer
from gyrotrack.jets.training.training_set import TrainingSet

KINEMATIC = TaggerInputs(particles=8).without_particle_id()
SETTINGS = TaggerSettings(seeds=1, inputs=KINEMATIC, schedule=TaggerSchedule(steps=100, batch=256)).on("R4")


def with_fields(jets, **fields):
    return ak.Array({name: jets[name] for name in jets.fields if not name.startswith("label_")} | fields)


def own_jets():
    """The demo's, with `kind` 0 for QCD, 6 for top and 25 for the Higgs, and with weights of either sign."""
    jets = demo_jets()
    kind = np.asarray(6 * jets.label_Tbqq + 25 * jets.label_H4q)
    names = np.where(kind == 0, "dijet", np.where(kind == 6, "top", "higgs")).tolist()
    weight = np.random.default_rng(0).normal(1, 0.8, len(jets))
    return with_fields(jets, kind=kind, name=names, is_top=kind == 6, w=weight)


def jet_pt(jets):
    return np.asarray(np.hypot(ak.sum(jets.part_px, 1), ak.sum(jets.part_py, 1)))


@pytest.fixture(scope="module")
def two_spectra():
    """The same QCD jets in two classes, scaled to a falling and a rising spectrum, which `w` makes flat."""
    rng = np.random.default_rng(0)
    pool = with_particles(demo_jets()[demo_jets().label_QCD][list(MOMENTA)], lambda branch: branch[:, :8])
    jets = pool[rng.integers(len(pool), size=12_000)]
    label = np.arange(len(jets)) % 2
    position = stats.truncexpon(3, scale=1 / 3).rvs(len(jets), rng)
    factor = 400 * 3 ** np.where(label, 1 - position, position) / jet_pt(jets)
    return with_fields(with_particles(jets, lambda branch: branch * factor), y=label, w=np.exp(3 * position))


@pytest.mark.parametrize(
    ("label", "classes", "names", "kinds"),
    [
        ("kind", "QCD=0,heavy=6,heavy=25", ["QCD", "heavy"], [[0], [6, 25]]),
        ("KIND", {"top": 6, "QCD": [0]}, ["top", "QCD"], [[6], [0]]),
        ("kind", None, ["0", "6", "25"], [[0], [6], [25]]),
        ("name", "QCD=dijet,top", ["QCD", "top"], [[0], [6]]),
        ("is_top", "rest=false,top=1", ["rest", "top"], [[0, 25], [6]]),
    ],
)
def test_any_column_gives_labels(label, classes, names, kinds):
    sources = jet_sources(own_jets())
    truth, named = JetTruth.parse(classes, label)
    assert (named or truth.classes_in(sources)) == names
    expected = np.select([np.isin(own_jets().kind.to_numpy(), own) for own in kinds], range(len(kinds)), -1)
    np.testing.assert_array_equal(truth.read(sources, names).labels, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "QCD=0,top=6"}, "--label"),
        ({"label": "flavour"}, "has no column flavour; found .*kind"),
        ({"label": "part_px"}, "a list for each jet"),
        ({"label": "w"}, "over 200 values"),
        ({"label": "kind", "classes": "QCD,top"}, "give each class its number"),
        ({"label": "kind", "classes": "QCD=0,top=0"}, "share a value"),
        ({"label": "kind", "classes": "QCD=0,top=1"}, "0 jets of class top .* values of kind are 0, 6, 25"),
        ({"label": "kind", "weight": "lumi"}, "has no column lumi"),
        ({"label": "kind", "weight": "name"}, "column name"),
        ({"label": "kind", "weight": "gappy"}, "1 jets have no finite gappy"),
        ({"label": "kind", "weight": "negative"}, "weights of the 0 jets sum to -"),
        ({"label": "kind", "select": "pt > 5000"}, "the cut is pt > 5000"),
        ({"label": "kind", "select": "ptt > 500"}, "has no column ptt"),
        ({"label": "kind", "reweight": "kind"}, "do not overlap"),
    ],
)
def test_columns_that_cannot_be_used_are_refused(options, message):
    jets = with_fields(own_jets(), gappy=[None, *[1.0] * 299], negative=-np.ones(300))
    with pytest.raises(GyrotrackError, match=message):
        train_tagger(jets, settings=SETTINGS, **options)


def test_jets_are_drawn_and_signed_so_that_a_batch_has_the_weighted_mean(tmp_path):
    truth, classes = JetTruth.parse("QCD=0,top=6", "kind", "w")
    files = LabelledFiles(jet_sources(own_jets()), truth)
    sample = gather_sample(files, classes, KINEMATIC, Split(), tmp_path / "sample")
    buffer = ShuffleBuffer(TrainingSet(sample, classes), 100_000, 0, torch.device("cpu"))
    buffer.draw(0, torch.Generator().manual_seed(0))
    found = buffer.loss_weights.double().numpy()
    shares = np.bincount(buffer.rows, found, len(buffer.jets)) / 50_000
    weights = [sample.facts(name, TRAINING).weight for name in classes]
    np.testing.assert_allclose(shares, np.concatenate([own / own.sum() for own in weights]), atol=0.003)
    assert (shares < 0).any()


def test_reweighting_gives_all_classes_one_joint_spectrum():
    rng = np.random.default_rng(0)
    labels = np.arange(60_000) % 3
    spectra = rng.normal(0.5 * labels[:, None] * [1, -1], 1)
    given = rng.normal(1, 0.6, len(labels))
    weights = equalise_spectra(spectra, labels, given)
    np.testing.assert_allclose(np.bincount(labels, weights), np.bincount(labels, given))
    for values in (*spectra.T, spectra[:, 0] - spectra[:, 1]):
        assert spectrum_auc(values, labels, given) > 0.65
        assert spectrum_auc(values, labels, weights) == pytest.approx(0.5, abs=0.02)


def test_one_spectrums_auc_is_that_of_two_gaussians():
    labels = np.repeat([0, 1], 20_000)
    values = np.random.default_rng(0).normal(labels)
    assert spectrum_auc(values, labels, np.ones(len(labels))) == pytest.approx(
        stats.norm.cdf(0.5**0.5), abs=0.01
    )


@pytest.mark.parametrize("options", [{}, {"reweight": "pt"}, {"weight": "w"}])
def test_a_difference_in_pt_alone_is_named_and_weights_remove_it(two_spectra, options):
    log = Log()
    tagger = train_tagger(two_spectra, settings=SETTINGS, label="y", progress=log, **options)
    auc = tagger.card.training["test"]["auc"]
    said = " ".join(log.lines)
    if options:
        assert auc == pytest.approx(0.5, abs=0.04)  # two deviations on these test jets
        assert "no better than chance" in said and "alone separate" not in said
    else:
        assert auc > 0.8 and "pT spectra of 0, 1 alone separate them" in said


def test_train_score_and_report_agree_on_the_test_jets(command, tmp_path):
    file = written(own_jets(), tmp_path / "jets.parquet")
    columns = "--weight", "w", "--select", "pt < 900 && abs(eta) < 1.8", "--reweight", "pt"
    classes = "--label", "kind", "--classes", "top=6,light=0", "--background", "light"
    model = tmp_path / "model"
    trained = command(
        "jets", "train", file, "-o", model, *classes, *columns, "--steps", 20, "--seeds", 1, "--json"
    )
    assert trained.status == 0, trained.err
    expected = json.loads(trained.out)
    del expected["jets_of_other_classes"]

    # The same jets in another order, and under another name.
    other = written(own_jets()[::-1], tmp_path / "other.parquet")
    scores = tmp_path / "scores.csv"
    assert command("jets", "tag", other, "-o", scores, "--model", model, "--force").status == 0
    figures = json.loads(command("jets", "score", other, scores, *columns, "--json").out)
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    counts = [count for name, count in figures.items() if name.startswith("jets")]
    assert sum(counts) == 300 and figures["jets_not_selected"] >= np.sum(jet_pt(own_jets()) >= 900) > 0

    done = command("jets", "report", other, "-o", tmp_path / "report", "--model", model, *columns, "--force")
    assert done.status == 0, done.err
    page = (tmp_path / "report/index.html").read_text()
    assert (
        f"<td>{expected['auc']:.4g}</td>" in page and f"<td>{figures['jets_seen_in_training']}</td>" in page
    )


def test_a_scan_takes_the_same_columns(command, tmp_path):
    file = written(own_jets(), tmp_path / "jets.parquet")
    options = (
        file,
        "--label",
        "kind",
        "--weight",
        "w",
        "--reweight",
        "pt",
        "--steps",
        20,
        "--seeds",
        1,
        "--force",
    )
    options += "--signal", "top", "--classes", "QCD=0,top=6,higgs=25"
    assert command("jets", "train", *options, "-o", tmp_path / "model", "--geometry", "R2").status == 0
    assert command("jets", "scan", *options, "-o", tmp_path / "scan", "--geometries", "R2").status == 0
    alone, scanned = (Tagger.load(tmp_path / name).card for name in ("model", "scan/models/top-R2"))
    assert alone.training["test"] == scanned.training["test"]


def test_scoring_needs_the_tagger_whose_jets_it_must_leave_out(tmp_path):
    file = written(demo_jets(), tmp_path / "jets.parquet")
    scores = tmp_path / "scores.parquet"
    quick_tagger().save(tmp_path / "model")
    tag_files(tmp_path / "model", file, scores, force=True)
    expected = score_files(file, scores)
    assert expected["jets"] == quick_tagger().card.training["test"]["jets"]

    moved = shutil.move(tmp_path / "model", tmp_path / "moved")
    for model in (None, "top"):
        with pytest.raises(GyrotrackError, match=r"its tagger is not in .*--all-jets"):
            score_files(file, scores, model=model)
    assert (
        score_files(file, scores, model=moved) == score_files(file, scores, model=quick_tagger()) == expected
    )
    assert score_files(file, scores, all_jets=True)["jets"] == 200


def test_the_test_jets_of_a_format_1_model_are_found_again(tmp_path):
    sources = jet_sources(shutil.copy(DEMO_JETS, tmp_path / "jets.parquet"))  # what it was trained on
    past = TaggerPast.read(STORED / "models/own-mlp")
    tagger = Tagger.load(STORED / "models/own-mlp")
    labels = JetTruth().read(sources, tagger.classes).labels
    unseen = ~past.has_seen(sources)
    accuracy = np.mean(tagger.predict(sources).argmax(1)[unseen] == labels[unseen])
    assert (unseen.sum(), accuracy) == pytest.approx(
        (past.record["test"]["jets"], past.record["test"]["accuracy"])
    )
