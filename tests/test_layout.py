"""The shape of the source: small folders, one meaning for each class name, and what may import what."""

import ast
import re
import sys
import tomllib
from collections import Counter, defaultdict
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
PACKAGE = PROJECT / "src/gyrotrack"
MAX_MODULES = 15  # in one folder

INFERENCE = """
import sys
import awkward as ak
import numpy as np
from gyrotrack import Clusterer, Tagger, Tracker, Vertexer
from release import questions

tracker = Tracker.load("fast", "cpu")
xyz, _ = questions.hits_for("fast")
Vertexer.load(device="cpu").find(tracker.fit(xyz, tracker.find(xyz)))
Tagger.load("top", "cpu").predict(ak.from_parquet(questions.STORED / "inputs/jets.parquet"))
Clusterer.load("decays", "cpu").find(np.load(questions.STORED / "inputs/clouds.npz")["decays"])
print(*(name for name in sys.modules if name.startswith("gyrotrack")))
"""


@pytest.fixture(scope="module")
def modules():
    return {file.relative_to(PACKAGE): ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}


def test_no_folder_is_crowded(modules):
    counts = Counter(str(file.parent) for file in modules if not file.name.startswith("__"))
    assert {folder: count for folder, count in counts.items() if count > MAX_MODULES} == {}


def test_no_class_name_stands_twice(modules):
    homes = defaultdict(list)
    for file, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(str(file))
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_every_module_says_what_it_is_for(modules):
    silent = [str(file) for file, tree in modules.items() if not ast.get_docstring(tree)]
    assert set(silent) <= {"__main__.py"}


def test_every_library_that_is_imported_is_declared(modules):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name, extra in project["optional-dependencies"].items() if name != "dev" for line in extra
    ]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"] + extras}
    imported = set()
    for node in (node for tree in modules.values() for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    libraries = imported - {"gyrotrack", *sys.stdlib_module_names}
    installed = packages_distributions()  # an extra that is not installed cannot be checked
    assert {name for name in libraries & installed.keys() if not declared & set(installed[name])} == set()


def test_loading_and_running_a_model_imports_no_training(python):
    done = python(INFERENCE)
    assert done.returncode == 0, done.stderr
    imported = done.stdout.split()
    assert "gyrotrack.tracking.tracker" in imported
    assert [name for name in imported if {"training", "adaptation"} & set(name.split("."))] == []
