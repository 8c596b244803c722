import base64
from html.parser import HTMLParser

import awkward as ak
import pytest
from toy_jets import QUICK, demo_jets, written

from gyrotrack import GyrotrackError
from gyrotrack.reports.page import report_folder

AWKWARD_NAME = "=<script>$\\nope$"


class Parts(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.images, self.text = set(), [], []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.images += [dict(attributes)["src"]] if tag == "img" else []

    def handle_data(self, data):
        self.text.append(data)


def test_a_report_holds_every_plot_and_keeps_names_as_text(command, tmp_path):
    jets = ak.with_field(demo_jets(), demo_jets().label_Tbqq, f"label_{AWKWARD_NAME}")
    jets = ak.without_field(jets, "label_Tbqq")
    file, scan, report = written(jets, tmp_path / "<b>.parquet"), tmp_path / "scan", tmp_path / "report"
    grid = "--signal", AWKWARD_NAME, "--geometries", "H", "--dimensions", "1,2", "--workers", 1
    assert command("jets", "scan", file, "-o", scan, *grid, *QUICK).status == 0
    assert f"\n'{AWKWARD_NAME}," in (scan / "summary.csv").read_text()
    assert command("jets", "report", scan, file, "-o", report).status == 0

    page, plots = Parts(report / "index.html"), sorted(report.glob("*.png"))
    assert [plot.stem.split("-")[0] for plot in plots] == [
        "accuracy",
        "corner",
        "corner",
        "delta",
        "learning",
        "roc",
        "roc",
        "sculpting",
    ]
    embedded = {base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in page.images}
    assert embedded == {plot.read_bytes() for plot in plots}
    assert not page.tags & {"script", "b", "link"} and AWKWARD_NAME in page.text
    assert f"'{AWKWARD_NAME}" not in page.text


def test_overwrite_replaces_a_report_and_nothing_else(tmp_path):
    for title in ("first", "second"):
        with report_folder(tmp_path / "report", title, overwrite=True):
            pass
    assert "second" in (tmp_path / "report" / "index.html").read_text()
    (tmp_path / "report" / "index.html").write_text("my own page")
    with (
        pytest.raises(GyrotrackError, match="is not as gyrotrack wrote it"),
        report_folder(tmp_path / "report", "", True),
    ):
        pass
