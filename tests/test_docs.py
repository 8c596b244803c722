"""The manual's examples run as they stand, page by page and in order, on small stand-ins for the files they name.

A block that needs a cluster, hours or data that we lack comes after a comment `<!-- not run: why -->`.
"""

import re
import runpy
import shlex
import shutil
import string
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from toy_clouds import rays

import gyrotrack
from gyrotrack import jets
from gyrotrack.io.hits import read_hits
from gyrotrack.tracking.demo import EVENT
from gyrotrack.training import loop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
SMALLER = {"--events": 6, "--pileup": 5, "--jets": 120}
STEPS = 25


def examples(page):
    found = BLOCK.findall(page.read_text())
    return [(kind, code) for skipped, kind, code in found if kind in ("sh", "python") and not skipped]


def command_lines(code):
    variables = dict(re.findall(r"^(\w+)=(\S+)", code, re.MULTILINE))
    lines = string.Template(code.replace("\\\n", "")).safe_substitute(variables).splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True)) and "=" not in words[0]]


def smaller(words):
    words = (
        [*words, "--pileup", "200"]
        if words[:2] == ["tracks", "simulate"] and "--pileup" not in words
        else words
    )
    return [
        min(int(w), SMALLER[last]) if last in SMALLER else w
        for last, w in zip(["", *words], words, strict=False)
    ]


@pytest.fixture(scope="module")
def jet_file(tmp_path_factory):
    pytest.importorskip("pythia8mc")
    file = tmp_path_factory.mktemp("jets") / "jets.parquet"
    jets.simulate_jets(file, ["QCD", "H4q", "Tbqq"], 200, workers=1)
    return file


@pytest.fixture
def stand_ins(tmp_path, monkeypatch, jet_file):
    """Makes the files that examples name, cuts each training to a few steps, and returns their variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that scans stay in this process
    monkeypatch.setattr(loop, "range", lambda a, b, c: range(a, b, max(c, b // STEPS)), raising=False)
    (hits,) = read_hits(EVENT)
    shutil.copy(jet_file, "jets.parquet")
    Path("week").mkdir()
    shutil.copy(EVENT, "week/event1.parquet")
    with uproot.recreate("run7.root") as file:
        file["hits"] = dict(zip(("hit_x", "hit_y", "hit_z"), hits.xyz.T / 10, strict=True)) | {
            "evt": 0 * hits.hit_id
        }
    clouds, labels = zip(*(rays(np.random.default_rng(seed)) for seed in range(12)), strict=True)
    given = {"xyz": hits.xyz, "jets": ak.from_parquet(jet_file), "tracker": gyrotrack.Tracker.load("fast")}
    return given | {
        "clouds": list(clouds),
        "labels": list(labels),
        "truths": list(labels),
        "points": clouds[0],
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, stand_ins, command):
    for kind, code in examples(page):
        if kind == "python":
            exec(code, stand_ins)
        for program, *words in command_lines(code) if kind == "sh" else ():
            assert program == "gyrotrack"
            done = command(*smaller(words))
            assert done.status == 0, f"{shlex.join(words)}: {done.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_in_an_example_exists(page, command):
    blocks = [code for _, kind, code in BLOCK.findall(page.read_text()) if kind == "sh"]
    for words in (words[1:] for code in blocks for words in command_lines(code) if words[0] == "gyrotrack"):
        done = command(*words[: 1 if words[0] in ("demo", "merge") else 2], "--help")
        assert done.status == 0
        assert {word for word in words if word.startswith("--")} <= set(re.findall(r"--[\w-]+", done.out))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_references_are_current():
    written = runpy.run_path(ROOT / "docs/write_commands.py")["page"]()
    assert (ROOT / "docs/commands.md").read_text().strip() == written, "run make docs"
    reference = (ROOT / "docs/python.md").read_text()
    assert [name for name in (*gyrotrack.__all__, *jets.__all__) if f"`{name}" not in reference] == []
