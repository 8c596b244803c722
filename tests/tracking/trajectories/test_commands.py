"""From labelled hits in a dipole to fits and a report, through the commands."""

import numpy as np
import pandas as pd
import pytest

from gyrotrack import (
    GyrotrackError,
    TrackDetails,
    Tracker,
    find_tracks,
    report_tracks,
    simulate_toy,
    train_tracker,
)
from gyrotrack.reports import page

PRESET = """
[general]
filters = { steps = 120, batch = 512, learning_rate = 0.02 }
gnn = { steps = 80, batch = 512, learning_rate = 0.01 }
scorers = { steps = 100, batch = 256, learning_rate = 0.01 }
forwarding.tried = false
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dipole")
    (folder / "preset.toml").write_text(PRESET)
    simulate_toy("dipole", folder / "train.parquet", 20, seed=1)
    simulate_toy("dipole", folder / "hits.parquet", 10, seed=2)
    train_tracker(folder / "train.parquet", folder / "model", preset=folder / "preset.toml", force=True)
    find_tracks(folder / "model", folder / "hits.parquet", folder / "tracks.parquet", fit=True, force=True)
    return folder


def test_finding_and_fitting_give_one_table_of_a_dipoles_parameters(command, folder, tmp_path):
    done = command(
        "tracks", "fit", folder / "hits.parquet", folder / "tracks.parquet", "-o", tmp_path / "fits.parquet"
    )
    assert done.status == 0, done.err
    fits = pd.read_parquet(tmp_path / "fits.parquet")
    (with_finding,) = set(folder.glob("tracks?*.parquet"))
    pd.testing.assert_frame_equal(fits, pd.read_parquet(with_finding))
    assert list(fits) == ["event_id", *Tracker.load(folder / "model").fit_columns()]
    assert fits["p"].median() == pytest.approx(8.6, rel=0.15)
    assert fits["probability"].median() > 0.9

    done = command("tracks", "vertices", tmp_path / "fits.parquet", "-o", tmp_path / "vertices.csv")
    assert "lines or a dipole's" in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("option", "cause"), [("--details", "cylinders and discs"), ("--colliderml", "solenoid")]
)
def test_what_needs_a_solenoid_says_so(command, folder, tmp_path, option, cause):
    inputs = folder / "hits.parquet", folder / "tracks.parquet"
    named = [tmp_path / "lists.parquet"] * (option == "--colliderml")
    done = command("tracks", "fit", *inputs, "-o", tmp_path / "fits.csv", option, *named)
    assert done.status == 1 and cause in " ".join(done.err.split())
    assert not list(tmp_path.iterdir())


def test_hits_in_another_unit_and_labels_of_other_hits_are_refused(folder):
    tracker, hits = (
        Tracker.load(folder / "model"),
        pd.read_parquet(folder / "hits.parquet").query("event_id == 0"),
    )
    labels = hits["particle_id"].to_numpy() - 1
    assert np.median(tracker.fit(hits, labels)["probability"]) > 0.9
    with pytest.raises(GyrotrackError, match="seem to be in cm"):
        tracker.fit(hits[["x", "y", "z"]] / 10, labels)
    with pytest.raises(GyrotrackError, match="belong to these hits"):
        tracker.fit(hits, np.roll(labels, 1))
    with pytest.raises(GyrotrackError, match="cylinders and discs"):
        TrackDetails(tracker, hits, labels)


def test_the_report_suits_the_dipole(folder, tmp_path, monkeypatch):
    plots = {}
    monkeypatch.setattr(page.Page, "plot", lambda self, name, figure, dpi: plots.update({name: figure}))
    html = report_tracks(folder / "hits.parquet", folder / "tracks.parquet", tmp_path / "report").read_text()
    assert "along y, from z = 1000 to 2000 mm" in html
    assert {
        "efficiency-slope-x",
        "efficiency-p",
        "bias-p-by-p",
        "bias-tx-by-p",
        "pull-qop",
        "tracks-tx",
    } <= set(plots)
    assert not [name for name in plots if name.endswith(("-pt", "-eta", "-d0"))]
    assert [axes.get_ylabel() for axes in plots["event"].axes] == ["$x$ [mm]", "$y$ [mm]"]
    table = pd.read_csv(tmp_path / "report/histograms.csv")
    assert table.query("histogram == 'bias-p-by-p'")["value"].abs().max() < 0.01
