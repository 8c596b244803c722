"""The package as a user installs it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from toy_files import FLAT, NESTED, save

from gyrotrack.core import errors
from gyrotrack.core.settings import PRESETS
from gyrotrack.tracking.demo import EVENT

PROJECT = Path(__file__).parents[1]
DECLARED = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    return next(folder.iterdir())


def test_the_wheel_holds_every_preset_and_no_cache(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    presets = {
        f"gyrotrack/{file.relative_to(PRESETS.parent)}" for file in PRESETS.rglob("*") if file.is_file()
    }
    assert presets | {"gyrotrack/py.typed"} <= names
    assert not [name for name in names if "__pycache__" in name]


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("simulate", ["tracks", "simulate", "-o", "events"]),
        ("simulate", ["jets", "simulate", "-o", "jets.parquet"]),
        ("simulate", ["clusters", "simulate", "decays", "-o", "decays.csv"]),
        ("export", ["jets", "export", "top", "-o", "top.onnx"]),
        ("dask", ["tracks", "find", EVENT, "-o", "out.csv", "--model", "fast", "--scheduler", "unused"]),
    ],
)
def test_a_missing_extra_names_its_install_command(command, tmp_path, monkeypatch, extra, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    done = command(*arguments)
    assert done.status == 1
    assert re.search(rf"-m pip install .*\[{extra}\]", done.err)
    assert extra in DECLARED["optional-dependencies"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("record", "wanted"),
    [
        ('{"url": "file:///src/a%20b", "dir_info": {"editable": true}}', "--editable '/src/a b[dask]'"),
        ('{"url": "file:///g.whl", "archive_info": {}}', "'gyrotrack[dask] @ file:///g.whl'"),
        (
            '{"url": "file:///g", "vcs_info": {"vcs": "git", "commit_id": "ab"}}',
            "'gyrotrack[dask] @ git+file:///g@ab'",
        ),
        (None, "'.[dask]' in the gyrotrack folder"),
    ],
)
def test_the_install_command_goes_back_to_where_the_package_came_from(record, wanted):
    assert errors.install_command("dask", record).endswith(f"-m pip install {wanted}")


@pytest.fixture
def clean(tmp_path_factory):
    """An environment with nothing but this one's torch, which is linked since it can take gigabytes."""
    folder = tmp_path_factory.mktemp("clean")
    venv.create(folder, with_pip=True)
    (site_packages,) = folder.glob("lib/*/site-packages")
    installed = distribution("torch")
    for name in {file.parts[0] for file in installed.files} - {".."}:
        (site_packages / name).symlink_to(installed.locate_file(name))
    yield folder
    shutil.rmtree(folder)


def run(*command, cwd, **variables):
    """As a user with no settings of their own would."""
    environment = {"PATH": os.defpath, "HOME": str(cwd), "CUDA_VISIBLE_DEVICES": ""} | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def install(environment, *requirements):
    without_checkout = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [environment / "bin/pip", "install", "--quiet", "--no-compile", *requirements]
    subprocess.run(command, check=True, env=without_checkout)


def assert_demo_runs(environment, folder):
    done = run(environment / "bin/gyrotrack", "demo", "-o", "demo", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"score +(\S+)", done.stdout)[1]) > 0.95
    assert len(list(folder.glob("demo/*/index.html"))) == 2  # the reports on tracks and on jets


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_from_another_folder(clean, wheel, tmp_path, source):
    """The wheel's install cannot be written to, even by root: a file stands wherever a cache would go."""
    if source == "git" and not (PROJECT / ".git").exists():
        pytest.skip("this is not a git checkout")
    install(clean, wheel if source == "wheel" else f"git+{PROJECT.as_uri()}")
    (package,) = clean.glob("lib/*/site-packages/gyrotrack")
    if source == "wheel":
        for module in package.rglob("__init__.py"):
            module.with_name("__pycache__").touch()
    before = set(package.rglob("*"))
    assert_demo_runs(clean, tmp_path)
    assert source == "git" or set(package.rglob("*")) == before
    refused = run(clean / "bin/gyrotrack", "tracks", "simulate", "-o", "events", cwd=tmp_path)
    scheme = "git+file" if source == "git" else "file"
    assert f"gyrotrack[simulate] @ {scheme}://" in refused.stderr


def lowest_versions(*extras):
    """A pin to each requirement's lower bound, but for torch."""
    requirements = DECLARED["dependencies"] + [
        requirement for extra in extras for requirement in DECLARED["optional-dependencies"][extra]
    ]
    bounds = [re.match(r"([\w-]+)[>=]=([\d.*]+)", requirement).groups() for requirement in requirements]
    return [f"{name}=={version}" for name, version in bounds if name != "torch"]


def test_every_requirement_has_a_lower_bound():
    assert {"numba==0.62", "pyacts==48.1.*"} < set(lowest_versions("dask", "export", "simulate"))


READ_EVERY_FILE = """
from pathlib import Path
import numpy as np
from gyrotrack.io.hits import read_hits

for file in sorted(Path("hits").iterdir()):
    xyz = np.concatenate([event.xyz for event in read_hits(file)])
    np.testing.assert_allclose(xyz, np.load("xyz.npy"), err_msg=file.name)
    print(file.name)
"""


FIND_ON_DASK = """
from distributed import LocalCluster
import gyrotrack

with LocalCluster(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None) as cluster:
    gyrotrack.find_tracks("fast", "events", "on-dask.csv", scheduler=cluster.scheduler_address)
"""


def write_every_format(folder):
    """The same two events in each container, written by today's libraries."""
    sizes = [5, 7]
    xyz = np.random.default_rng(0).integers(100, 999, (sum(sizes), 3)) / 4
    np.save(folder / "xyz.npy", xyz)
    columns = dict(zip("xyz", xyz.T.copy(), strict=True))
    (folder / "hits").mkdir()
    for name in FLAT:
        save(folder / "hits", name, {"event_id": np.repeat([0, 1], sizes)} | columns)
    for name in NESTED:
        save(folder / "hits", name, {axis: ak.unflatten(column, sizes) for axis, column in columns.items()})


@pytest.mark.slow
@pytest.mark.skipif(
    sys.version_info >= (3, 12), reason="the oldest libraries have wheels for the oldest Python"
)
def test_the_lowest_declared_versions_work(clean, wheel, tmp_path):
    install(
        clean, wheel, *lowest_versions("dask", "export", "simulate", "tensorboard"), "pytest", "hypothesis"
    )
    python = clean / "bin/python"
    assert_demo_runs(clean, tmp_path)

    write_every_format(tmp_path)
    done = run(python, "-c", READ_EVERY_FILE, cwd=tmp_path)
    assert done.stdout.split() == sorted([*FLAT, *NESTED]), done.stderr

    for line in (
        "jets export top -o top.onnx",
        "jets simulate -o jets.parquet --classes QCD,Tbqq --jets 150",
        "jets train jets.parquet -o tagger --signal Tbqq --steps 200 --seeds 2 --tensorboard curves",
        "jets tag jets.parquet -o scores.root --model tagger",
        "jets score jets.parquet scores.root",
        "tracks simulate -o events --pileup 5",
        "tracks find events -o tracks.root --fit",
        "tracks find --help",
    ):
        done = run(clean / "bin/gyrotrack", *line.split(), cwd=tmp_path)
        assert done.returncode == 0, f"{line}: {done.stderr}"

    done = run(python, "-c", FIND_ON_DASK, cwd=tmp_path)
    assert (tmp_path / "on-dask.csv").exists(), done.stderr

    done = run(python, "-m", "pytest", "-p", "no:cacheprovider", PROJECT / "tests/release", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
