"""Every public call has a docstring with its parameters, its result and an example, and the example runs.

The public calls are the names in each `__all__`, and the methods and other functions that docs/python.md lists.
"""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import gyrotrack
from gyrotrack import geometry, jets

REFERENCE = Path(__file__).parents[2] / "docs/python.md"
PACKAGES = (gyrotrack, jets, geometry)
FILES = ("events", "tracks.csv", "tracks-fits.csv", "jets.parquet", "clouds.parquet")


def listed_calls():
    """The calls in the first column of the reference's tables, each under the heading of its module."""
    module = None
    for line in REFERENCE.read_text().splitlines():
        if heading := re.fullmatch(r"## `([\w.]+)`", line):
            module = heading[1]
        elif line.startswith("| `"):
            for name in re.findall(r"`(\w[\w.]*)\(", line.split(" | ")[0]):
                yield f"{module}.{name}"


EXPORTED = [f"{package.__name__}.{name}" for package in PACKAGES for name in package.__all__]
CALLS = sorted({*EXPORTED, *listed_calls()} - {"gyrotrack.geometry", "gyrotrack.GyrotrackError"})


def sections(docstring):
    """The text under each underlined heading."""
    _, *parts = re.split(r"^(\w+)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return {title.removesuffix("s"): text for title, text in zip(parts[::2], parts[1::2], strict=True)}


def is_loaded(target):
    """Models come from `load`, so their constructors are not public."""
    return inspect.isclass(target) and hasattr(target, "load")


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_explains_its_parameters_and_result_and_shows_an_example(name):
    target = pkgutil.resolve_name(name)
    docstring = inspect.cleandoc(target.__doc__ or "")
    assert ">>> " in docstring, "it has no example"
    if is_loaded(target):
        return
    found = sections(docstring)
    signature = inspect.signature(target)
    explained = re.findall(r"\w+", found.get("Parameter", "") + found.get("Attribute", ""))
    assert set(signature.parameters) - {"self", *explained} == set(), "these parameters are not explained"
    if not inspect.isclass(target) and signature.return_annotation not in (None, "None"):
        assert "Return" in found or "Yield" in found, "its result is not explained"


@pytest.mark.examples
@pytest.mark.parametrize("name", CALLS)
def test_the_example_of_a_public_call_runs(name, stand_ins):
    target = pkgutil.resolve_name(name)
    public = {path.rpartition(".")[2]: pkgutil.resolve_name(path) for path in EXPORTED}
    variables = public | vars(inspect.getmodule(target)) | stand_ins(FILES)
    for example in doctest.DocTestParser().get_examples(target.__doc__):
        if not example.options.get(doctest.SKIP):
            exec(example.source, variables)
