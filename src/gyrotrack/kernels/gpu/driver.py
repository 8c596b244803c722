"""Launching kernels on an NVIDIA GPU.

An event takes about a hundred launches, and most of them run for a few microseconds. So the arguments go to the
driver directly, as one packed buffer: Numba's own launcher takes a millisecond to convert as many tensors. Compiled
kernels are kept on disk, and a process that finds them all there never imports the compiler.
"""

import ctypes
import struct
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.cache import describe, source_key
from gyrotrack.kernels.launch import SIMULATED, Kernel
from gyrotrack.kernels.store import fetch, store

COMPILER = "gyrotrack.kernels.gpu.compiler"
THREADS_PER_BLOCK = 128

launches: Counter[str] = Counter()  # by kernel, since this process began; the benchmark reads it


class _Loaded(NamedTuple):
    handle: Any
    pack: Callable[..., bytes]


def launch(function: Kernel, items: int, arguments: tuple, device: torch.device, loop: str = "each") -> None:
    """Queue a thread for each item on torch's current stream. `loop` names one of the compiler's loops."""
    if not items:
        return
    launches[function.__name__] += 1
    if SIMULATED:
        import_module(COMPILER).simulate(function, loop, items, arguments)
        return
    driver = _driver()
    words = [items]
    kinds = _flatten(arguments, words)
    handle, pack = _load(function, loop, kinds, device.index)
    parameters = pack(*words)
    size = ctypes.c_size_t(len(parameters))
    extra = (ctypes.c_void_p * 5)(
        driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT,
        ctypes.cast(parameters, ctypes.c_void_p),  # type: ignore[arg-type]
        driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
        ctypes.addressof(size),
        driver.CU_LAUNCH_PARAM_END_AS_INT,
    )
    grid = (-(-items // THREADS_PER_BLOCK), 1, 1, THREADS_PER_BLOCK, 1, 1)
    stream = torch._C._cuda_getCurrentRawStream(device.index)
    _checked(driver.cuCtxPushCurrent(_context(device.index)))
    try:
        _checked(driver.cuLaunchKernel(handle, *grid, 0, stream, 0, ctypes.addressof(extra)))
    finally:
        driver.cuCtxPopCurrent()


def _flatten(values: tuple, words: list) -> tuple:
    """Append `values` to `words` as Numba's kernels take them, and return what decides their types."""
    kinds: list[Any] = [type(values)]
    for value in values:
        if isinstance(value, Tensor):
            if not value.is_cuda:
                raise RuntimeError("a kernel was given tensors on both the CPU and a GPU")
            size = value.element_size()
            shape = value.shape
            words += (0, 0, value.numel(), size, value.data_ptr(), *shape)  # the zeros stand for its owner
            for stride in value.stride():
                words.append(stride * size)
            kinds.append((value.dtype, len(shape), value.is_contiguous()))
        elif isinstance(value, tuple):
            kinds.append(_flatten(value, words))
        else:
            words.append(value)
            kinds.append(type(value))
    return tuple(kinds)


def _numba_type(kind: Any) -> tuple[Any, str]:
    """The Numba type of one of `_flatten`'s kinds, and the `struct` format of its words."""
    if not isinstance(kind, tuple):
        scalar = np.dtype(np.float32 if kind is float else kind)
        return numba.from_dtype(scalar), scalar.char
    if isinstance(kind[0], torch.dtype):
        dtype, dimensions, contiguous = kind
        element = numba.from_dtype(torch.empty(0, dtype=dtype).numpy().dtype)
        return numba.types.Array(element, dimensions, "C" if contiguous else "A"), "q" * (5 + 2 * dimensions)
    members = [_numba_type(member) for member in kind[1:]]
    named = kind[0] if hasattr(kind[0], "_fields") else None
    together = numba.types.BaseTuple.from_types([member for member, _ in members], named)
    return together, "".join(layout for _, layout in members)


@cache
def _load(function: Kernel, loop: str, kinds: tuple, device: int) -> _Loaded:
    arguments, layout = _numba_type(kinds)
    capability = torch.cuda.get_device_capability(device)
    source = source_key(function.__module__, COMPILER)
    names = function.__module__, function.__name__, loop
    key = source, names, describe(arguments), capability, version("numba-cuda")
    stored = fetch(key) if source else None
    if stored is None:
        stored = b"\0".join(import_module(COMPILER).compile_for(function, loop, arguments, capability))
        if source:
            store(key, stored)
    entry, machine_code = stored.split(b"\0", 1)
    driver = _driver()
    (library,) = _checked(driver.cuLibraryLoadData(machine_code, [], [], 0, [], [], 0))
    (handle,) = _checked(driver.cuLibraryGetKernel(library, entry))
    return _Loaded(driver.CUfunction(int(handle)), struct.Struct("q" + layout).pack)


@cache
def _driver() -> Any:
    return import_module("cuda.bindings.driver")


@cache
def _context(device: int) -> Any:
    """The device's primary context, which is the one that torch uses."""
    (handle,) = _checked(_driver().cuDeviceGet(device))
    return _checked(_driver().cuDevicePrimaryCtxRetain(handle))[0]


def _checked(result: tuple) -> tuple:
    if result[0]:
        raise RuntimeError(f"the CUDA driver answered {result[0]!r}")
    return result[1:]
