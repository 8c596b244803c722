"""Kernels in the library: calling them from C, and linking their code with it.

They are the very functions that Numba compiled for Python, which therefore compute the same bits. Numba's own
convention is to pass a place for the result, a place for an error, and then every field of every argument.
"""

import hashlib
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.native.program import NotExportable, Program, program
from gyrotrack.kernels.native.scalars import Scalar, code_of, kind_of, product
from gyrotrack.kernels.native.tensors import SymbolicTensor, lift, numpy_dtype
from gyrotrack.kernels.store import fetch, store

_HERE = Path(__file__).parent
_OF_SCALARS = {bool: types.boolean, int: types.int64, float: types.float32}  # as `on_host` leaves them
_FLOATS = {"float32": "float", "float64": "double"}
# Integers wrap and products are rounded, as in torch. The C is for the oldest CPUs: only the kernels need a newer.
_FLAGS = (
    "-std=gnu11",
    "-fPIC",
    "-fvisibility=hidden",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
)


def _numba_type(value: Any) -> Any:
    value = lift(value)
    if isinstance(value, SymbolicTensor):
        layout: Any = "C" if value.is_contiguous() else "F" if value.T.is_contiguous() else "A"
        return types.Array(numba.from_dtype(numpy_dtype(value.dtype)), value.ndim, layout)
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_numba_type(part) for part in value], type(value))
    if isinstance(value, np.generic) and not isinstance(value, float):
        return numba.typeof(value)
    if kind_of(value) not in _OF_SCALARS:
        raise NotExportable(f"a kernel is given a {type(value).__name__}")
    return _OF_SCALARS[kind_of(value)]  # type: ignore[index]


def _c_type(kind: Any) -> str:
    return "bool" if kind == types.boolean else _FLOATS.get(kind.name, f"{kind.name}_t")


def _fields(value: Any, kind: Any) -> Iterator[tuple[str, str]]:
    """The C type and the code of each."""
    if isinstance(kind, types.Array):
        tensor = lift(value)
        size = tensor.dtype.itemsize
        yield from [("void *", "0")] * 2  # its owners, in Numba and in Python
        yield from [
            ("int64_t", code_of(product(tensor.shape))),
            ("int64_t", str(size)),
            ("void *", tensor.pointer),
        ]
        yield from (("int64_t", code_of(length)) for length in tensor.shape)
        yield from (("int64_t", code_of(stride * size)) for stride in tensor.strides)
    elif isinstance(value, tuple):
        for pair in zip(value, kind.types, strict=True):
            yield from _fields(*pair)
    else:
        yield _c_type(kind), code_of(value)


def call_kernel(dispatcher: Any, *arguments: Any) -> Scalar | None:
    """It may return one number, or nothing."""
    signature = _numba_type(arguments)
    c_types, codes = zip(*_fields(arguments, signature), strict=True)
    kernels = program().kernels
    key = dispatcher, signature.types
    stem = re.sub("[0-9a-f]{12,}", "", dispatcher.__name__)  # for profilers: its name without the digests
    name, _ = kernels.setdefault(key, (f"kernel_{len(kernels)}{stem}".rstrip("_"), ", ".join(c_types)))
    returned = types.none
    if (
        dispatcher.py_func.__annotations__.get("return", Any) is not None
    ):  # the others are compiled when linking
        returned = _compiled(dispatcher, signature.types).signature.return_type
    result = program().variable("void *" if returned == types.none else _c_type(types.unliteral(returned)))
    program().emit(f"CALL({name}, &{result}, {', '.join(codes)});")
    if returned == types.none:
        return None
    kind = bool if returned == types.boolean else float if isinstance(returned, types.Float) else int
    return Scalar.holding(result, kind)


def _compiled(dispatcher: Any, signature: tuple) -> Any:
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def compile_backwards(written: Program) -> None:
    """Put the kernels into the cache, last first. A process that links the same program meets this one half way."""
    for (dispatcher, signature), (kernel, _) in reversed(written.kernels.items()):
        _object_code(dispatcher, signature, kernel)


def target_cpu() -> tuple[str, set[str]]:
    """The name of the CPU that Numba compiles for, and its features."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    return name, {feature[1:] for feature in features.split(",") if feature.startswith("+")}


def _object_code(dispatcher: Any, signature: tuple, name: str) -> bytes:
    """Numba's optimised function as `name`, at no fixed address, and without what lets Python call it."""
    compiled = _compiled(dispatcher, signature)
    module = compiled.library._get_module_for_linking().clone()
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    key = hashlib.sha256(module.as_bitcode()).hexdigest(), name, cpu, features
    if stored := fetch(key):
        return stored
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == compiled.fndesc.mangled_name:
            symbol.name = name
            symbol.linkage = "external"
            symbol.visibility = "hidden"
        elif not symbol.is_declaration and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, 3, "pic", "small")
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    store(key, code := machine.emit_object(module))
    return code


def link(
    written: Program,
    library: Path,
    header: Path,
    sources: Sequence[Path],
    macros: dict[str, str],
    compiler: Sequence[str],
) -> None:
    """Build a shared library of the program and these C `sources`. `header` has the codes that `runtime.h` names."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        objects = []
        declarations = [f"int {loop}{text.partition(' {')[0]};" for text, loop in written.loops.items()]
        for (dispatcher, signature), (kernel, parameters) in written.kernels.items():
            objects.append(f"{kernel}.o")
            (folder / objects[-1]).write_bytes(_object_code(dispatcher, signature, kernel))
            declarations.append(f"int {kernel}(void *, void **, {parameters});")
        (folder / "constants.bin").write_bytes(written.constants)
        (folder / "loops.c").write_text(
            "\n".join(f"int {loop}{text}" for text, loop in written.loops.items())
        )
        (folder / "calls.c").write_text("\n".join(declarations + written.functions))

        def run(*arguments: object) -> None:
            included = "-include", header.resolve(), "-include", _HERE / "runtime.h"
            command = [*compiler, *_FLAGS, *map(str, (*included, *arguments))]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise GyrotrackError(f"the C compiler {command[0]} failed: {done.stderr.strip()[-1000:]}")

        run("-O0", "-c", "calls.c")  # it is long and does little, so optimising it would only take time
        linking = "-shared", "-Wl,-z,defs,-z,noexecstack,-Bsymbolic", f"-Wl,-soname,{library.name}"
        inputs = (
            "loops.c",
            _HERE / "runtime.c",
            _HERE / "team.c",
            *(source.resolve() for source in sources),
            "calls.o",
            *objects,
        )
        defined = (f"-D{macro}={text}" for macro, text in macros.items())
        run("-O2", "-ftree-vectorize", *defined, *linking, *inputs, "-lm", "-o", library.resolve())
