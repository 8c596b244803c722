"""The benchmarks take too long to run here, but each must still load."""

import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
MODULES = [module.name for module in pkgutil.iter_modules([str(PROJECT / "benchmarks")])]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)


@pytest.mark.parametrize("name", MODULES)
def test_a_benchmark_finds_what_it_imports_and_each_job_has_help(name, capsys):
    try:
        module = import_module(f"benchmarks.{name}")
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] in ("gyrotrack", "benchmarks"):
            raise
        pytest.skip(f"{error.name} is not installed")
    if name in import_module("benchmarks.__main__").JOBS:
        with pytest.raises(SystemExit):
            module.main(["--help"])
        assert f"python -m benchmarks {name}" in capsys.readouterr().out
