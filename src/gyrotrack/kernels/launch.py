"""Loops written once, for one item, and run over all items on the CPU's threads or on a GPU.

A `kernel` is a function of numbers and arrays that Numba can compile for either device. `launch` runs one for
each item, on the device where its tensors are. Inside a kernel those tensors are arrays. `docs/kernels.md` has a
worked example.
"""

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
from gyrotrack.kernels.cache import MachineCode, source_file, source_key
from gyrotrack.kernels.threads import parallel

Array: TypeAlias = Any  # a tensor outside kernels, an array inside
Kernel: TypeAlias = Any

float32: Any = np.float32  # for kernels, where a float is this and a type checker need not tell them apart
HOST = torch.device("cpu")
GRAIN = 4096  # items that are worth waking a thread for
# With NUMBA_ENABLE_CUDASIM=1, tensors on the CPU take the GPU's path, and its kernels run as plain Python.
SIMULATED = bool(numba.config.ENABLE_CUDASIM)  # type: ignore[attr-defined]
OPTIONS: dict[str, Any] = {
    # All of fast maths but the approximate reciprocals and roots. A loop's vectorised body would use those and its
    # scalar tail would not, so an item's result would depend on its place in the batch.
    "fastmath": {"nnan", "ninf", "nsz", "contract", "reassoc"},
    "error_model": "numpy",  # a division by zero gives inf, and does not raise
    "_nrt": False,  # kernels allocate nothing, so reference counting would only slow their loops
    "no_cfunc_wrapper": True,
}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
_PLAIN = {np.ndarray, int, bool}
_NUMPY_TYPES = {torch.float32: np.float32, torch.int32: np.int32, torch.int64: np.int64, torch.bool: np.bool_}

item: Kernel = None  # stands for the kernel in the loops below: see `bind`


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function` into its callers. It cannot be called from Python: see `launch`, `run` and `for_torch`.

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


def launch(function: Kernel, items: int, *arguments: Any, grain: int = GRAIN) -> None:
    """Call `function(i, *arguments)` for each i below `items`, in any order and at the same time.

    No item may write what another reads or writes: see `kernels.ordered` for those that do. A CPU thread takes
    `grain` items at least.
    """
    device = device_of(arguments)
    if on_gpu(device):
        gpu().launch(function, items, arguments, device)
        return
    loop = compiled(_each, function)
    arrays = on_host(arguments)
    parallel(lambda start, stop: loop(start, stop, arrays), items, grain)


def run(function: Kernel, *arguments: Any) -> Any:
    """Call a kernel once, on the CPU, and return its result. Tensors that it writes must be there."""
    return compiled(_once, function)(on_host(arguments))


def _each(start: int, stop: int, arguments: tuple) -> None:
    for i in range(max(start, 0), stop):  # `max` tells the compiler that no index wraps round
        item(i, *arguments)


def _once(arguments: tuple) -> Any:
    return item(*arguments)


def bind(loop: Callable[..., Any], function: Kernel, then: Kernel = None) -> Callable[..., Any]:
    """A copy of `loop` in which the global name `item` is `function`, and `then` a second kernel, if any.

    Its name holds a digest of their source.
    """
    bound = FunctionType(loop.__code__, loop.__globals__ | {"item": function, "then": then})
    parts = [part for part in (loop, function, then) if part]
    key = source_key(*(part.__module__ for part in parts))
    names = "_".join(part.__name__ for part in parts)
    bound.__name__ = bound.__qualname__ = f"{names}_{key or f'{id(function)}_{id(then)}'}"
    bound.__annotations__ = (function.py_func if loop is _once else loop).__annotations__
    if key is None:
        bound.__module__ = "__main__"  # so that no cache takes it for one of ours
    return bound


@cache
def compiled(loop: Callable[..., Any], function: Kernel, then: Kernel = None) -> Callable[..., Any]:
    """`loop` around `function`, for the CPU. Our own kernels are cached on disk."""
    dispatcher: Any = numba.njit(nogil=True, **OPTIONS)(bind(loop, function, then))
    # This hook imports every package that extends Numba, which takes longer than loading all our kernels, and is
    # not safe while another thread compiles. Compiling does it anyway, under Numba's lock.
    dispatcher._compilation_chain_init_hook = lambda: None
    if source_file(dispatcher.__module__):
        dispatcher._cache = MachineCode(f"{function.__module__}.{dispatcher.__name__}")
    return dispatcher


class _Announcer(event.Listener):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_start(self, _: event.Event) -> None:
        self.progress.say("compiling for this machine, which takes up to half a minute")
        self.progress = SILENT

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation(progress: Progress) -> AbstractContextManager[Any]:
    """Explain the wait, if anything inside the block is not in the cache."""
    return event.install_listener("numba:compile", _Announcer(progress))


@cache
def gpu() -> Any:
    """The module `kernels.gpu.driver`, which needs the `cuda` extra."""
    return import_module("gyrotrack.kernels.gpu.driver")


@cache
def has_cuda_kernels() -> bool:
    return find_spec("numba_cuda") is not None


def on_gpu(device: torch.device) -> bool:
    """Whether kernels on this device's tensors run as a GPU runs them."""
    return SIMULATED or device.type != "cpu"


def is_fused(device: torch.device) -> bool:
    """Whether our own kernels may stand in for torch's layers: they have no gradients."""
    return not torch.is_grad_enabled() and (device.type == "cpu" or has_cuda_kernels())


def device_of(value: Any) -> torch.device:
    """The device of the first tensor in nested tuples."""
    return value.device if isinstance(value, Tensor) else device_of(value[0])


def on_host(value: Any) -> Any:
    """`value` with its tensors as NumPy arrays and its floats as float32, through any depth of tuples."""
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, tuple):
        parts = [part if type(part) in _PLAIN else on_host(part) for part in value]
        return tuple.__new__(type(value), parts)  # a named tuple stays one
    return np.float32(value) if isinstance(value, float) else value


def empty(shape: int | tuple[int, ...], dtype: torch.dtype, device: torch.device = HOST) -> Tensor:
    """Like `torch.empty`. NumPy asks the system for huge pages, which makes first writes several times faster."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, _NUMPY_TYPES[dtype]))
    return torch.empty(shape, dtype=dtype, device=device)
