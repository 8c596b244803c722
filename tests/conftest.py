import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from gyrotrack.cli.main import main

# Otherwise each model that a test loads would be compiled, and what a test patches would depend on the cache.
os.environ["GYROTRACK_COMPILED_PASS"] = "0"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA GPU")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public TrackML and JetClass samples, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public samples are not beside this checkout")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def simulated_event():
    """Event 0 of `tracks simulate --pileup 8 --seed 4242`. The demo's has a centred coil and other material."""
    return Path(__file__).parent / "tracking/simulated.parquet"


@pytest.fixture
def command(capsys):
    """Run `gyrotrack ...` through its real entry point."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def python():
    """Run code in a new process, where it can import the tests' own modules."""

    def run(code, *arguments, **options):
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        command, environment = (
            [sys.executable, "-c", code, *map(str, arguments)],
            os.environ | {"PYTHONPATH": path},
        )
        return subprocess.run(command, capture_output=True, text=True, env=environment, **options)

    return run
