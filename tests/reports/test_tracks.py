import os
import shutil
from html import escape
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from gyrotrack import GyrotrackError, ScoringRules, Tracker
from gyrotrack.core.progress import SILENT
from gyrotrack.io.names import AS_GIVEN
from gyrotrack.io.table.reading import read_table
from gyrotrack.io.table.writers import write_table
from gyrotrack.reports import page
from gyrotrack.reports.tracks import event_display
from gyrotrack.reports.tracks.report import report_tracks
from gyrotrack.tracking.evaluation.survey import survey_tracks
from gyrotrack.tracking.jobs import find_tracks
from gyrotrack.tracking.toys.events import toy_events

NASTY = "<img src=x onerror=document.title=1>$x^{&\"'"
RADII_MM = np.array([32, 72, 116, 172, 260, 360.0])  # TrackML's barrel


def helices(count=120):
    """A table of hits with their particles, in 2 T, and a result in which the last 20 particles are lost."""
    rng = np.random.default_rng(0)
    q, phi, slope = rng.choice((-1.0, 1.0), count), rng.uniform(-3, 3, count), rng.uniform(-0.9, 0.9, count)
    q, phi, slope, number = (np.repeat(c, 6) for c in (q, phi, slope, np.arange(1, count + 1)))
    r, k, pt = np.tile(RADII_MM, count), -q * 0.6e-3 / 2, 2.0
    half = np.arcsin(k * r / 2)
    hits = {"x": r * np.cos(phi + half), "y": r * np.sin(phi + half), "z": slope * 2 * half / k}
    hits |= {"particle_id": number, "px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pt * slope, "q": q}
    ids = {"hit_id": np.arange(1, 6 * count + 1)}
    track = np.where(number > count - 20, 0, 7 * number)
    return ids | hits | dict.fromkeys(("vx", "vy", "vz"), 0 * r), ids | {"track_id": track}


@pytest.fixture
def files(tmp_path):
    paths = tmp_path / f"{NASTY}.csv", tmp_path / "result.csv"
    for path, table in zip(paths, helices(), strict=True):
        write_table(path, table)
    return paths


@pytest.fixture
def plots(monkeypatch):
    """The figures by name, without the seconds that drawing them takes."""
    made = {}
    monkeypatch.setattr(page.Page, "plot", lambda self, name, figure, dpi: made.update({name: figure}))
    return made


def surveyed(hits, result, truth=(), tracker=None):
    usual = {"field_tesla": None, "shown_event": None, "names": AS_GIVEN, "force": False, "progress": SILENT}
    return survey_tracks([hits], result, truth, (), tracker=tracker, rules=ScoringRules(), **usual)


def test_the_command_writes_one_offline_page_in_which_names_stay_text(command, files, tmp_path):
    write_table(files[0], {name: helices()[0][name] for name in "xyz"})
    done = command("tracks", "report", *files, "-o", tmp_path / "report", "--no-fit")
    assert done.status == 0, done.err
    html, tags = (tmp_path / "report/index.html").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(dict(attributes))
    parser.feed(html)
    assert NASTY not in html and escape(NASTY) in html and "No truth" in html
    assert all(tag.get("src", "data:").startswith("data:") and "href" not in tag for tag in tags)
    names = {file.stem for file in (tmp_path / "report").iterdir()}
    assert names == {".gyrotrack-report", "index", "histograms", "event", "tracks-hits", "tracks-per-event"}
    assert "already exists" in command("tracks", "report", *files, "-o", tmp_path / "report").err


def test_full_truth_gives_every_kind_of_plot_and_the_right_efficiency(files, tmp_path, plots):
    html = report_tracks(*files, tmp_path / "report", "fast").read_text()
    assert "83.33%" in html and "The charge is right for 100.00%" in html
    wanted = {"score", "hit-multiplicity", "efficiency-eta", "fakes-hits", "bias-pt-by-pt", "pull-qop"}
    assert wanted <= set(plots)
    assert plots["efficiency-pt"].axes[0].containers[0][0].get_ydata() == pytest.approx([100 * 100 / 120])
    assert plots["resolution-pt-by-pt"].axes[0].containers[0][0].get_ydata()[0] < 2
    table = pd.read_csv(tmp_path / "report/histograms.csv")
    assert set(table["histogram"]) >= set(plots) - {"event", "track-multiplicity"}
    assert table.query("histogram == 'efficiency-pt'")["value"].dropna().tolist() == pytest.approx(
        [100 / 120]
    )


def test_categories_get_their_own_rows_and_points(files, tmp_path, plots):
    rules = ScoringRules(purity=0.7, select="particle_id > 60", categories={"a<b>$x^{": "particle_id <= 110"})
    html = report_tracks(*files, tmp_path / "report", None, rules=rules).read_text()
    assert "<td>a&lt;b&gt;$x^{</td><td>50</td><td>80.00 ± " in html
    points = [each[0].get_ydata()[0] for each in plots["efficiency-pt"].axes[0].containers]
    assert points == pytest.approx([100 * 40 / 60, 100 * 40 / 50])


def test_the_fit_is_by_the_model_and_in_the_field_that_the_result_records(files, tmp_path, plots):
    find_tracks("fast", files[0], result := tmp_path / "found.csv", field_tesla=-2, force=True)
    html = report_tracks(files[0], result, tmp_path / "report").read_text()
    assert "fitted by the model fast in a field of -2 T" in html and "The charge is right for 0.00%" in html
    other = helices()[0]
    write_table(tmp_path / "other.csv", other | {"z": -other["z"]})
    with pytest.raises(GyrotrackError, match="other points"):
        report_tracks(tmp_path / "other.csv", result, tmp_path / "second")


def test_overwrite_leaves_the_users_own_pictures_even_in_a_report_without_a_record(tmp_path):
    folder = tmp_path / "report"
    with page.report_folder(folder, "old", False) as old:
        old.plot("ours", Figure((1, 1)))
    (folder / ".gyrotrack-report.json").unlink()
    (folder / "theirs.png").write_bytes(b"a picture")
    with page.report_folder(folder, "new", True):
        pass
    assert {file.name for file in folder.glob("[!.]*")} == {"index.html", "theirs.png"}


def test_partial_labels_give_no_fake_rates_and_say_so_on_each_plot(files, tmp_path, plots):
    hits = helices()[0]
    inner = np.hypot(hits["x"], hits["y"]) < 200
    write_table(tmp_path / "labels.csv", {name: hits[name][inner] for name in ("hit_id", "particle_id")})
    html = report_tracks(*files, tmp_path / "report", None, truth=tmp_path / "labels.csv").read_text()
    assert "66.7% of hits" in html and "<th>fake rate" not in html
    judged = [name for name in plots if not name.startswith(("tracks", "event"))]
    assert "partial-efficiency-eta" in judged
    assert not [name for name in judged if "fakes" in name or "multiplicity" in name]
    assert all("labelled hits only" in plots[name].axes[0].get_title("right") for name in judged)


def test_labels_go_to_their_own_event_whatever_the_order(tmp_path):
    hits, result = helices()
    for name, table, numbers in (
        ("hits", hits, (3, 4, 5)),
        ("result", result, (5, 3, 4)),
        ("labels", hits, (5, 3)),
    ):
        columns = {column: np.tile(values, len(numbers)) for column, values in table.items()}
        write_table(tmp_path / f"{name}.csv", columns | {"event_id": np.repeat(numbers, len(hits["x"]))})
    survey = surveyed(tmp_path / "hits.csv", tmp_path / "result.csv", [tmp_path / "labels.csv"])
    (sample,) = survey.samples
    assert len(survey.tracks.tracks) == 3 and sample.counts.complete
    assert [tally.found for tally in sample.counts.tallies] == [100, 100]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ({"hit_id": [9999], "particle_id": [1]}, {}, "labels hit 9999"),
        ({"event_id": [1, 2], "hit_id": [1, 1], "particle_id": [1, 1]}, {}, "labels none of the events"),
        ({"hit_id": [1], "particle_id": [1]}, {"event": 8}, "no hits in event 8"),
    ],
)
def test_inputs_that_do_not_belong_together_leave_no_report(files, tmp_path, labels, options, message):
    write_table(tmp_path / "labels.csv", labels)
    with pytest.raises(GyrotrackError, match=message):
        report_tracks(*files, tmp_path / "report", None, truth=tmp_path / "labels.csv", **options)
    assert not list(tmp_path.glob("*report*"))


@pytest.mark.parametrize(
    ("toy", "wanted", "labels"),
    [
        ("telescope", {"efficiency-slope-y", "efficiency-vx"}, ["$x$ [mm]", "$y$ [mm]"]),
        ("tpc", {"efficiency-pt", "efficiency-eta"}, ["$y$ [mm]", ""]),
    ],
)
def test_bins_and_pictures_suit_the_detector_even_without_a_fit(tmp_path, plots, toy, wanted, labels):
    hits = toy_events(toy, 6)
    write_table(tmp_path / "hits.parquet", hits)
    result = {name: hits[name] for name in ("event_id", "hit_id")} | {"track_id": hits["particle_id"]}
    write_table(tmp_path / "result.parquet", result)
    report_tracks(tmp_path / "hits.parquet", tmp_path / "result.parquet", tmp_path / "report", None)
    assert {name for name in plots if name.endswith(("-slope-y", "-vx", "-pt", "-eta"))} == wanted
    assert [axes.get_ylabel() for axes in plots["event"].axes] == labels
    table = pd.read_csv(tmp_path / "report/histograms.csv").query("histogram == 'tracks-hits'")
    assert table["entries"].sum() == len(np.unique(hits["particle_id"])) - 1  # loopers too


def test_a_result_with_no_tracks_still_gets_its_page(files, tmp_path, plots):
    write_table(files[1], helices()[1] | {"track_id": np.zeros(720, int)})
    assert "0.00%" in report_tracks(*files, tmp_path / "report", "fast").read_text()
    assert plots["efficiency-pt"].axes[0].containers[0][0].get_ydata() == [0]


def test_lines_run_outwards_under_the_results_ids_and_are_thinned_by_whole_tracks(files, monkeypatch):
    shuffled = np.random.default_rng(0).permutation(720)
    write_table(files[0], {name: helices()[0][name][shuffled] for name in ("hit_id", "x", "y", "z")})
    event = surveyed(*files, tracker=Tracker.load("fast", "cpu")).shown
    monkeypatch.setattr(event_display, "MAX_POINTS", 250)
    for lines in event_display.track_lines(event):
        radii = np.hypot(*lines.points.T[:2]).reshape(-1, 8)
        np.testing.assert_allclose(radii, np.broadcast_to([0, *RADII_MM, np.nan], radii.shape), atol=0.5)
        assert len(lines.points) <= 250 and not np.any(lines.about[:, 0] % 7)
    assert " of " in lines.name


@pytest.mark.slow
def test_a_whole_event_works_in_a_browser(public_data, tmp_path):
    if not (browser := shutil.which("chromium")) or not (driver := shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    types = {"hit_id": int} | dict.fromkeys("xyz", float)
    hits, result = tmp_path / f"{NASTY}.parquet", tmp_path / "result.csv"
    write_table(hits, read_table(public_data / "trackml/full/event000021000-hits.csv.gz", types))
    find_tracks("fast", hits, result)
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    flags = "headless enable-unsafe-swiftshader window-size=700,1000 no-first-run disable-quic disable-sync"
    flags += " disable-background-networking disable-component-update" + " no-sandbox" * (os.geteuid() == 0)
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        window.set_script_timeout(120)
        window.get(report_tracks(hits, result, tmp_path / "report", "fast").as_uri())
        run, display = window.execute_script, "document.getElementById('event')"
        assert window.title == "Tracks" and NASTY in run("return document.body.innerText")
        assert run("return performance.getEntriesByType('resource').length") == 0
        assert run("return [...document.images].every(image => image.naturalWidth > 0)")
        assert run(f"return {display}.data.length") <= 9

        def picture():
            return run(f"return {display}._fullLayout.scene._scene.toImage('png')")

        before = picture()
        assert len(before) > 200_000  # an empty scene compresses to almost nothing
        window.find_elements("class name", "updatemenu-button")[1].click()
        assert run(f"return {display}.layout.scene.camera.eye.y") == 0
        assert picture() != before
        assert window.get_log("browser") == []
