"""Kernels' machine code in the `store`, under a digest of all the source that it comes from.

Numba's own cache would not do: it watches one source file, and its index is not safe against concurrent writers.
"""

import hashlib
import pickle
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from gyrotrack.kernels.store import PACKAGE, fetch, store


def source_file(module: str | None) -> Path | None:
    """The file of a module or package of gyrotrack, or None for anything else, such as code typed in."""
    package, *parts = (module or "").split(".")
    if package != "gyrotrack":
        return None
    place = PACKAGE.joinpath(*parts)
    return next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _imported(module: str) -> frozenset[str]:
    """The modules of gyrotrack that `module` may import itself.

    Whatever the form of an import, its names stand in the module's bytecode, which is far quicker to read than
    the source is to parse. `from a import b` may mean the module `a.b`, so each such pair is tried too.
    """
    code = SourceFileLoader(module, str(source_file(module))).get_code(module)
    names = set(_names(code)) if code else set()
    found = {name for name in names if source_file(name)}
    for package in list(found):
        file = source_file(package)
        if file and file.name == "__init__.py":
            found |= {f"{package}.{name}" for name in names & {each.stem for each in file.parent.iterdir()}}
    return frozenset(name for name in found if source_file(name))


def dependencies(*modules: str) -> set[str]:
    """`modules`, and all of gyrotrack that they import, directly or not."""
    found: set[str] = set()
    waiting = set(modules)
    while waiting:
        found |= waiting
        waiting = {name for module in waiting for name in _imported(module)} - found
    return found


@cache
def source_key(*modules: str) -> str | None:
    """A digest of all the source that `modules` depend on, or None if one of them is not ours to follow."""
    if not all(map(source_file, modules)):
        return None
    files = filter(None, map(source_file, sorted(dependencies(*modules))))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def describe(kind: Any) -> object:
    """A Numba type as plain values. Its own name leaves out a named tuple's fields, which decide its layout."""
    if hasattr(kind, "types"):
        return getattr(kind, "fields", None), [describe(member) for member in kind.types]
    return str(kind)


class MachineCode(caching.NullCache):
    """Stands in for Numba's cache of one function for the CPU. `name` holds the digest of its source."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _key(self, signature: tuple, codegen: Any) -> object:
        options = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT", "DEBUGINFO_DEFAULT")]
        return self.name, [describe(kind) for kind in signature], codegen.magic_tuple(), options

    def load_overload(self, signature: tuple, context: Any) -> Any:
        stored = fetch(self._key(signature, context.codegen()))
        # Numba has no other form for compiled code. These bytes are our own, and their checksum has been seen.
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored)) if stored else None

    def save_overload(self, signature: tuple, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            store(self._key(signature, result.codegen), serialize.dumps(result._reduce()))
