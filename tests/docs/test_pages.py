"""The manual's examples run as they stand, page by page and in order, on small stand-ins for the files they name.

A block that needs a cluster, hours or data that we lack comes after a comment `<!-- not run: why -->`.
"""

import re
import runpy
import shlex
import string
from importlib.util import find_spec
from pathlib import Path

import pytest

import gyrotrack
from gyrotrack import jets
from gyrotrack.cli.main import GROUPS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
INPUTS = ("jets.parquet", "clouds.parquet", "week", "run7.root")
LARGEST = {"--events": 6, "--pileup": 5, "--jets": 120}


def examples(page):
    found = BLOCK.findall(page.read_text())
    return [(kind, code) for skipped, kind, code in found if kind in ("sh", "python") and not skipped]


def command_lines(code):
    variables = dict(re.findall(r"^(\w+)=(\S+)", code, re.MULTILINE))
    lines = string.Template(code.replace("\\\n", "")).safe_substitute(variables).splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True)) and "=" not in words[0]]


def smaller(words):
    """The command, asking for no more than `LARGEST`, and content with what a few steps can learn."""
    words = list(words)
    if words[1:2] in (["train"], ["train-tasks"], ["train-vertices"]):
        words.append("--force")
    if words[:2] == ["tracks", "simulate"] and "--pileup" not in words:
        words += ["--pileup", LARGEST["--pileup"]]
    for option, largest in LARGEST.items():
        if option in words:
            value = words.index(option) + 1
            words[value] = str(min(int(words[value]), largest))
    return words


@pytest.mark.examples
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, stand_ins, command):
    simulates_events = "-o events " in page.read_text()
    variables = stand_ins(INPUTS if simulates_events else (*INPUTS, "events"))
    for kind, code in examples(page):
        if kind == "python":
            exec(code, variables)
            continue
        for program, *words in command_lines(code):
            assert program == "gyrotrack"
            done = command(*smaller(words))
            assert done.status == 0, f"{shlex.join(words)}: {done.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_in_an_example_exists(page, command):
    blocks = [code for _, kind, code in BLOCK.findall(page.read_text()) if kind == "sh"]
    for words in (words[1:] for code in blocks for words in command_lines(code) if words[0] == "gyrotrack"):
        depth = 2 if words[0] in GROUPS else 1
        done = command(*words[:depth], "--help")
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


def test_every_page_and_picture_is_linked_from_another_page():
    text = "".join(page.read_text() for page in PAGES)
    linked = {Path(path).name for path in re.findall(r"\]\(([^)#]+)", text)}
    assert {file.name for file in [*PAGES[1:], *ROOT.glob("docs/images/*")]} - linked == set()


def test_the_figures_of_the_trackers_stages_can_still_be_drawn():
    drawn = dict(runpy.run_path(ROOT / "docs/draw_stages.py")["figures"]())
    assert list(drawn) == re.findall(r"images/(\S+)\)", (ROOT / "docs/how-it-works.md").read_text())


def test_every_module_that_the_page_on_the_papers_names_exists():
    rows = [line.split(" | ") for line in (ROOT / "docs/papers.md").read_text().splitlines() if " | " in line]
    modules = [name for row in rows for name in re.findall(r"`(.+?)`", row[1])]
    assert modules
    assert [name for name in modules if not find_spec(f"gyrotrack.{name}")] == []
