import json

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
from toy_jets import demo_jets, with_particles, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.jets import TaggerSettings, export_onnx, score_files, tag_files, train_tagger
from gyrotrack.jets.analysis.regression import score_estimates
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.settings import TaggerSchedule

SCHEDULE = TaggerSchedule(steps=300, batch=256, learning_rate=0.02)
SETTINGS = TaggerSettings(
    seeds=1, inputs=TaggerInputs(particles=1).without_particle_id(), schedule=SCHEDULE
).on("R8")


@pytest.fixture(scope="module")
def jets():
    """One particle each. `truth` is 100 ln pT, blurred by 5 below 400 GeV and by 20 above, and sometimes missing."""
    rng = np.random.default_rng(0)
    single = with_particles(demo_jets()[list(MOMENTA)], lambda branch: branch[:, :1])[
        rng.integers(300, size=5000)
    ]
    pt = 100 * 16 ** rng.random(len(single))
    factor = pt / np.asarray(np.hypot(single.part_px, single.part_py)[:, 0])
    single = with_particles(single, lambda branch: branch * factor)
    truth = ak.mask(rng.normal(100 * np.log(pt), np.where(pt < 400, 5, 20)), rng.random(len(pt)) > 0.1)
    fields = {"pt": pt, "truth": truth, "hard": pt > 400, "noise": rng.normal(size=len(pt))}
    return ak.Array({name: single[name] for name in MOMENTA} | fields)


@pytest.fixture(scope="module")
def regressor(jets):
    return train_tagger(jets, settings=SETTINGS, target="truth")


def test_figures_of_a_worked_example():
    estimates = np.array([1.0, 5, 9, 0])
    truth = np.array([0, 4, 8, np.nan])
    figures = score_estimates("m", estimates, np.full(4, 2.0), truth, np.array([1.0, 2, 1, 1]))
    found = [figures[f"m_{name}"] for name in ("bias", "resolution", "pull", "explained", "jets")]
    assert found == pytest.approx([1, 1, 0.5, 1 - 1 / 8, 3])


def test_a_target_alone_gets_its_value_and_each_jets_own_error(jets, regressor):
    assert regressor.columns == ["predicted_truth", "error_truth"]
    value, error = regressor.predict(jets, force=True).T
    pt = np.asarray(jets.pt)
    assert np.std(value - 100 * np.log(pt)) < 5
    assert [np.median(error[pt < 300]), np.median(error[pt > 550])] == pytest.approx([5, 20], rel=0.25)
    assert regressor.card.training["test"]["truth_pull"] == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(regressor.predict(jets[:3], force=True)[:, 0], value[:3], rtol=1e-5)


def test_scoring_a_saved_regressor_gives_the_figures_of_its_test_jets(jets, regressor, tmp_path):
    file = written(jets, tmp_path / "jets.parquet")
    regressor.save(tmp_path / "model")
    tag_files(tmp_path / "model", file, tmp_path / "answers.csv", force=True)
    figures = score_files(file, tmp_path / "answers.csv")
    expected = regressor.card.training["test"]
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_target_is_learned_beside_classes_and_fine_tuned(jets, regressor, command, tmp_path):
    file = written(jets, tmp_path / "jets.parquet")
    regressor.save(tmp_path / "parent")
    options = "--from", tmp_path / "parent", "--label", "hard", "--target", "truth", "--steps", 200, "--json"
    done = command("jets", "train", file, "-o", tmp_path / "model", *options)
    assert done.status == 0, done.err
    figures = json.loads(done.out)
    assert figures["auc"] > 0.95 and figures["truth_explained"] > 0.9
    assert Tagger.load(tmp_path / "model").card.targets == regressor.card.targets
    tag_files(tmp_path / "model", file, tmp_path / "answers.parquet", force=True)
    names = pq.read_schema(tmp_path / "answers.parquet").names[2:]
    assert names == ["score_0", "score_1", "predicted_truth", "error_truth"]
    scored = score_files(file, tmp_path / "answers.parquet")
    assert [scored["auc"], scored["truth_pull"]] == pytest.approx(
        [figures["auc"], figures["truth_pull"]], abs=1e-3
    )


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (SETTINGS, {"target": "noise"}, "noise is no better than its mean"),
        (SETTINGS, {"target": "hard", "select": "hard"}, "the same in all training jets"),
        (SETTINGS, {"target": "truth", "reweight": "pt"}, "name some beside the target"),
        (SETTINGS.on("R8", "H2"), {"target": "truth"}, "set the jet geometry to none"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(jets, settings, options, message):
    with pytest.raises(GyrotrackError, match=message):
        train_tagger(jets, settings=settings, **options)


@pytest.mark.slow
def test_a_regressor_is_scanned_reported_and_exported(jets, regressor, command, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = "--label", "hard", "--signal", 1, "--background", 0, "--target", "truth", "--no-particle-id"
    sizes = "--geometries", "R2", "--steps", 20, "--seeds", 1, "--workers", 1
    done = command(
        "jets", "scan", written(jets, tmp_path / "jets.parquet"), "-o", tmp_path / "scan", *options, *sizes
    )
    assert done.status == 0 and "truth_resolution" in (tmp_path / "scan/summary.csv").read_text(), done.err

    regressor.save(tmp_path / "model")
    done = command(
        "jets", "report", tmp_path / "jets.parquet", "--model", tmp_path / "model", "-o", tmp_path / "report"
    )
    assert done.status == 0, done.err
    assert "truth resolution" in (tmp_path / "report/index.html").read_text()

    export_onnx(regressor, tmp_path / "model.onnx", force=True)
    particles = np.stack([ak.to_numpy(jets[name][:50]) for name in MOMENTA], -1).astype(np.float32)
    (answers,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"particles": particles})
    np.testing.assert_allclose(answers, regressor.predict(jets[:50], force=True), rtol=1e-3)
