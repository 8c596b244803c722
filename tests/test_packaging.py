"""The package as a user installs it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
import torch

from gyrotrack.core import errors
from gyrotrack.core.settings import PRESETS
from gyrotrack.tracking.demo import EVENT

PROJECT = Path(__file__).parents[1]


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
    assert (
        extra in tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    )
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


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """An environment with nothing but the same torch."""
    folder = tmp_path_factory.mktemp("clean")
    venv.create(folder, with_pip=True)
    subprocess.run(
        [folder / "bin/pip", "install", "-q", f"torch=={torch.__version__.split('+')[0]}"], check=True
    )
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_from_another_folder(clean, wheel, tmp_path, source):
    """The wheel's install cannot be written to, even by root: a file stands wherever a cache would go."""
    if source == "git" and not (PROJECT / ".git").exists():
        pytest.skip("this is not a git checkout")
    pip, given = [clean / "bin/pip", "-q"], wheel if source == "wheel" else f"git+{PROJECT.as_uri()}"
    subprocess.run([*pip, "install", "--no-compile", given], check=True)
    (package,) = clean.glob("lib/*/site-packages/gyrotrack")
    for module in package.rglob("__init__.py") if source == "wheel" else ():
        module.with_name("__pycache__").touch()
    before = set(package.rglob("*"))
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    try:
        done = subprocess.run([clean / "bin/gyrotrack", "demo", "-o", "demo"], **options)
        assert done.returncode == 0, done.stderr
        assert float(re.search(r"score +(\S+)", done.stdout)[1]) > 0.95
        assert list(tmp_path.glob("demo/**/*.html"))
        assert source == "git" or set(package.rglob("*")) == before
        refused = subprocess.run([clean / "bin/gyrotrack", "tracks", "simulate", "-o", "events"], **options)
        assert f"gyrotrack[simulate] @ {'git+' * (source == 'git')}file://" in refused.stderr
    finally:
        shutil.rmtree(package)
        shutil.rmtree(next(package.parent.glob("gyrotrack-*.dist-info")))
