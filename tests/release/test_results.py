"""Results and scans that release 0.1.0 wrote are still read, whole."""

import json

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from release.questions import STORED, model

from gyrotrack import Tagger

INPUTS = STORED / "inputs"
RESULTS = STORED / "results"
CORRECTED = {"accuracy_error"}  # the release's was √8 standard errors


@pytest.mark.parametrize("suffix", ["csv", "parquet", "root"])
@pytest.mark.parametrize(
    ("job", "truth", "result"),
    [("tracks", "toy", "tracks"), ("jets", "jets", "scores"), ("clusters", "rays", "clusters")],
)
def test_a_result_scores_the_same(command, job, truth, result, suffix):
    done = command(job, "score", INPUTS / f"{truth}.parquet", RESULTS / f"{result}.{suffix}", "--json")
    assert done.status == 0, done.err
    figures = json.loads(done.out)
    expected = json.loads((RESULTS / "figures.json").read_text())[result]
    names = expected.keys() - CORRECTED
    assert {name: figures[name] for name in names} == pytest.approx({name: expected[name] for name in names})


def test_stored_tracks_are_fitted_to_the_stored_fits(command, tmp_path):
    given = INPUTS / "toy.parquet", RESULTS / "tracks.csv", "--model", model("own-tracker")
    done = command("tracks", "fit", *given, "-o", tmp_path / "fits.parquet")
    assert done.status == 0, done.err
    fits = pq.read_table(tmp_path / "fits.parquet")
    expected = pq.read_table(RESULTS / "fits.parquet")
    assert set(expected.column_names) <= set(fits.column_names)
    for column in ("event_id", "track_id", "hits", "charge"):
        assert_array_equal(fits[column], expected[column])
    assert_allclose(fits["pt"], expected["pt"], rtol=2e-4)


def test_stored_fits_are_given_vertices(command, tmp_path):
    done = command("tracks", "vertices", RESULTS / "fits.parquet", "-o", tmp_path / "vertices.csv")
    assert done.status == 0, done.err
    found = pyarrow.csv.read_csv(tmp_path / "vertices.csv")
    expected = pyarrow.csv.read_csv(RESULTS / "vertices.csv")
    assert set(expected.column_names) <= set(found.column_names)
    for column in ("event_id", "track_id"):
        assert_array_equal(found[column], expected[column])
    assert np.unique(found["vertex_id"]).size > 0.8 * np.unique(expected["vertex_id"]).size


def test_a_scan_is_reported_and_its_models_load(command, tmp_path):
    done = command("jets", "report", RESULTS / "scan", "-o", tmp_path / "report")
    assert done.status == 0, done.err
    page = (tmp_path / "report/index.html").read_text()
    for geometry in ("R2", "H2"):
        assert geometry in page
        assert Tagger.load(RESULTS / f"scan/models/Tbqq-{geometry}").classes == ["QCD", "Tbqq"]
