"""The cache never serves stale code, and is only ever a convenience."""

import ast
import os
import shutil

import pytest

from gyrotrack.kernels import cache, store

MODULES = sorted(
    ".".join(file.relative_to(cache.PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in cache.PACKAGE.rglob("*.py")
)
ASK = """
import sys
from numba.core import event
from gyrotrack.kernels.launch import run
from gyrotrack.user import plus_value
with event.install_recorder("numba:run_pass") as passes:
    print(run(plus_value, 10), "compiled" if passes.buffer else "loaded")
assert passes.buffer or "awkward" not in sys.modules, "loading ran Numba's extensions"
"""


def imported_by(module):
    """By the syntax tree, which the cache does not use."""
    for node in ast.walk(ast.parse(cache.source_file(module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "the cache follows absolute imports only"
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_key_covers_every_import_of_every_module():
    for module in MODULES:
        assert set(imported_by(module)) & set(MODULES) <= cache.dependencies(module), module


def test_no_kernel_seems_to_depend_on_the_whole_package():
    """One bare name `gyrotrack` on its way does that, and each command then spends half a second on the key."""
    for module in MODULES:
        if "@kernel" in cache.source_file(module).read_text():
            assert "gyrotrack" not in cache.dependencies(module), module


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"?", lambda data: b""])
def test_a_damaged_entry_is_a_missing_one(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    store.store("key", b"machine code")
    assert (store.fetch("key"), store.fetch("other key")) == (b"machine code", None)
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert store.fetch("key") is None


def test_with_nowhere_to_write_nothing_is_kept_and_nothing_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    store.store("key", b"machine code")
    assert store.fetch("key") is None


def test_a_kernel_is_compiled_once_and_again_when_a_module_that_it_imports_changes(
    tmp_path, monkeypatch, python
):
    copy = tmp_path / "gyrotrack"
    shutil.copytree(cache.PACKAGE, copy, ignore=shutil.ignore_patterns("presets", "__pycache__"))
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.fspath(tmp_path / "cache"))
    (copy / "constant.py").write_text("VALUE = 1\n")
    (copy / "user.py").write_text(
        "from gyrotrack import constant\n"
        "from gyrotrack.kernels.launch import kernel\n"
        "plus_value = kernel(lambda x: x + constant.VALUE)\n"
    )

    def ask():
        done = python(ASK)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert ask() == ["11", "compiled"]
    assert ask() == ["11", "loaded"]
    (copy / "constant.py").write_text("VALUE = 22\n")
    assert ask() == ["32", "compiled"]
