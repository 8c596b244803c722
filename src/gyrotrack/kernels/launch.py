"""Loops written once, for one item, and run over all items on the CPU's threads or on a GPU.

A `kernel` is a function of numbers and arrays that Numba can compile for either device. `launch` runs one for
each item, on the device where its tensors are. Inside a kernel those tensors are arrays.
"""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType
from typing import Any, TypeAlias

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.kernels.cache import MachineCode, source_key
from gyrotrack.kernels.threads import parallel

Array: TypeAlias = Any  # a tensor outside kernels, an array inside
Kernel: TypeAlias = Any

GRAIN = 4096  # items that are worth waking a thread for
CUDA_BLOCK = 128
# Kernels allocate nothing, so reference counting (`_nrt`) would only slow their loops.
OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function` into its callers. It cannot be called from Python: see `launch` and `for_torch`.

    Its float literals become float32, since Numba would widen every expression that they touch.
    """
    code = function.__code__
    constants = tuple(np.float32(value) if type(value) is float else value for value in code.co_consts)
    function.__code__ = code.replace(co_consts=constants)
    return numba.njit(**OPTIONS, **_INLINED)(function)


@cache
def for_torch(function: Kernel) -> Callable[..., Any]:
    """A kernel without branches, as a function of tensors, with gradients."""
    plain = function.py_func
    called = {name: plain.__globals__.get(name) for name in plain.__code__.co_names}
    inner = {name: for_torch(value) for name, value in called.items() if hasattr(value, "py_func")}
    return FunctionType(plain.__code__, plain.__globals__ | inner | {"math": torch})


def bind(template: Callable[..., Any], function: Kernel) -> Callable[..., Any]:
    """A copy of `template` in which the global name `item` is `function`. Closures could not be cached."""
    bound = FunctionType(template.__code__, template.__globals__ | {"item": function})
    key = source_key(function.__module__, template.__module__)
    bound.__name__ = bound.__qualname__ = f"{template.__name__}_{function.__name__}_{key or id(function)}"
    return bound


@cache
def compiled(template: Callable[..., Any], function: Kernel) -> Callable[..., Any]:
    """`template` around `function`, for the CPU, cached on disk."""
    loop: Any = numba.njit(nogil=True, **OPTIONS)(bind(template, function))
    if source_key(function.__module__, template.__module__):
        loop._cache = MachineCode(f"{function.__module__}.{loop.__name__}")
    return loop


class _Announcer(event.Listener):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_start(self, _: event.Event) -> None:
        self.progress.say("compiling for this machine, which takes about a quarter of a minute")
        self.progress = SILENT

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation(progress: Progress) -> AbstractContextManager[Any]:
    """Explain the wait, if anything inside the block is not in the cache."""
    return event.install_listener("numba:compile", _Announcer(progress))


item: Kernel = None  # see `bind`


def _each(start: int, stop: int, arguments: tuple) -> None:
    for i in range(max(start, 0), stop):  # `max` tells the compiler that no index wraps round
        item(i, *arguments)


def _once(arguments: tuple) -> Any:
    return item(*arguments)


def has_cuda_kernels() -> bool:
    return find_spec("numba_cuda") is not None


if has_cuda_kernels():
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 wants this alias, which NumPy 2.5 dropped


@cache
def _cuda_kernel(function: Kernel) -> Any:
    cuda: Any = import_module("numba.cuda")

    def each(items: int, arguments: tuple) -> None:
        i = cuda.grid(1)
        if i < items:
            function(i, *arguments)

    return cuda.jit(each)


def _converted(value: Any, convert: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, tuple):
        parts = [_converted(part, convert) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return np.float32(value) if isinstance(value, float) else value


def on_host(value: Any) -> Any:
    """`value` with its tensors as NumPy arrays and its floats as float32, through any depth of tuples."""
    return _converted(value, lambda tensor: tensor.numpy(force=True))


def device_of(value: Any) -> torch.device:
    """The device of the first tensor in nested tuples."""
    return value.device if isinstance(value, Tensor) else device_of(value[0])


def is_fused(device: torch.device) -> bool:
    """Whether our own CPU loops may stand in for torch's: they have no gradients."""
    return device.type == "cpu" and not torch.is_grad_enabled()


def launch(function: Kernel, items: int, *arguments: Any, grain: int = GRAIN) -> None:
    """Call `function(i, *arguments)` for each i below `items`, in any order."""
    device = device_of(arguments)
    if device.type == "cpu":
        loop, arrays = compiled(_each, function), on_host(arguments)
        parallel(lambda start, stop: loop(start, stop, arrays), items, grain)
    elif items:
        from numba import cuda

        with torch.cuda.device(device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # small events cannot fill a GPU
            arrays = _converted(arguments, lambda tensor: cuda.as_cuda_array(tensor.detach(), sync=False))
            stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
            _cuda_kernel(function)[-(-items // CUDA_BLOCK), CUDA_BLOCK, stream](items, arrays)


def run(function: Kernel, *arguments: Any) -> Any:
    """Call a kernel that is serial by nature, on the CPU. Tensors that it writes must be there."""
    return compiled(_once, function)(on_host(arguments))


_NUMPY_TYPES = {torch.float32: np.float32, torch.int32: np.int32, torch.int64: np.int64, torch.bool: np.bool_}
HOST = torch.device("cpu")


def empty(shape: int | tuple[int, ...], dtype: torch.dtype, device: torch.device = HOST) -> Tensor:
    """Like `torch.empty`. NumPy asks the system for huge pages, which makes first writes several times faster."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, _NUMPY_TYPES[dtype]))
    return torch.empty(shape, dtype=dtype, device=device)
