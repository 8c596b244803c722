"""Kernels as machine code for a GPU, through numba-cuda, or as plain Python in its simulator.

A kernel's source is the same for both devices. Here it is rebuilt with each kernel that it calls replaced by a
CUDA device function, and the few primitives that differ by their twins.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from gyrotrack.kernels import ordered, simd
from gyrotrack.kernels.gpu import dense
from gyrotrack.kernels.launch import SIMULATED, Array, Kernel, on_host

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 wants this alias, which NumPy 2.5 dropped
cuda: Any = import_module("numba.cuda")

SIMULATED_BLOCK = 8  # each is a Python thread
PAUSE_NS = 200  # between looks at an item that is not done; about one trip to the second-level cache

item: Kernel = None  # stands for the kernel in the two loops


def each(items: int, arguments: tuple) -> None:
    i = cuda.grid(1)
    if i < items:
        item(i, *arguments)


def in_order(items: int, queue: tuple) -> None:
    """See `ordered.launch_in_order`. `done` has a flag for each slot of the keys, and last a counter.

    Threads draw their items from the counter. So any item that one waits for has been drawn by a thread that is
    already running, and no wait lasts for ever.
    """
    starts, previous, done, arguments = queue
    i = np.int64(cuda.atomic.add(done, len(previous), 1))
    if i >= items:
        return
    for slot in range(starts[i], starts[i + 1]):
        if 0 <= previous[slot] < starts[i]:
            while cuda.atomic.add(done, previous[slot], 0) == 0:
                if not SIMULATED:
                    cuda.nanosleep(PAUSE_NS)
    cuda.threadfence()  # see what those items wrote
    item(i, *arguments)
    cuda.threadfence()  # and let later ones see what this wrote
    for slot in range(starts[i], starts[i + 1]):
        cuda.atomic.add(done, slot, 1)


def _atomic_max(array: Array, index: Any, value: Any) -> None:
    if value > array[index]:  # most values lose, and need no atomic step
        cuda.atomic.max(array, index, value)


def _simulated_multiply_add(sums: tuple, factor: float, weights: Array, offset: int) -> tuple:
    return tuple(np.array(sums, np.float32) + factor * weights[offset : offset + len(sums)])


_IN_PYTHON: dict[Any, Any] = {
    ordered.keep_max: _atomic_max,
    # A thread is a register of one lane.
    simd.splat: lambda value: value,
    simd.load: lambda array, offset, count: array.flat[offset],
    simd.lanes_below: lambda value, limit, count: np.int64(value < limit),
    simd.count_bits: lambda bits: bits & 1,
}
_TWINS = {own: twin if SIMULATED else cuda.jit(device=True)(twin) for own, twin in _IN_PYTHON.items()}
if SIMULATED:  # Python cannot call what is written in LLVM's language
    _TWINS[simd.stack_floats] = lambda count: np.zeros(count, np.float32)
    _TWINS[simd.stack_ints] = lambda count: np.zeros(count, np.int32)
    _TWINS[dense.multiply_add] = _simulated_multiply_add


def _rebuilt(function: Any, **names: Any) -> Callable[..., Any]:
    """A copy of a Python function that calls the GPU's versions of kernels, and sees these global `names`."""
    scope = _for_gpu(function.__globals__ | names, function.__code__.co_names)
    return FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)


def _for_gpu(scope: dict[str, Any], used: tuple[str, ...]) -> dict[str, Any]:
    """`scope` with the kernels among the `used` names replaced, also where they are reached as `module.kernel`."""
    scope = scope.copy()
    for name in used:
        value = scope.get(name)
        if name == "LANES":
            scope[name] = 1
        elif callable(value) and value in _TWINS:
            scope[name] = _TWINS[value]
        elif isinstance(value, numba.core.registry.CPUDispatcher):
            scope[name] = _device_function(value)
        elif isinstance(value, ModuleType) and value.__name__.startswith("gyrotrack."):
            scope[name] = ModuleType(value.__name__)
            vars(scope[name]).update(_for_gpu(vars(value), used))
    return scope


@cache
def _device_function(function: Kernel) -> Any:
    rebuilt = _rebuilt(function.py_func)
    return rebuilt if SIMULATED else cuda.jit(device=True, forceinline=True)(rebuilt)


def _loop_around(function: Kernel, loop: str) -> Callable[..., Any]:
    around = _rebuilt({"each": each, "in_order": in_order}[loop], item=function)
    around.__module__ = function.__module__  # so that a profile shows whose launch it is
    around.__qualname__ = function.__name__
    return around


def compile_for(
    function: Kernel, loop: str, arguments: Any, capability: tuple[int, int]
) -> tuple[bytes, bytes]:
    """The entry's name and the machine code, for `arguments` of that Numba type."""
    core = import_module("cuda.core")
    signature = numba.void(numba.int64, arguments)
    ptx, _ = cuda.compile_ptx(_loop_around(function, loop), signature, cc=capability)
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    options = core.LinkerOptions(arch="sm_{}{}".format(*capability))
    linked = core.Linker(core.ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin")
    return entry.encode(), bytes(linked.code)


def simulate(function: Kernel, loop: str, items: int, arguments: tuple) -> None:
    """Run the launch in Numba's CUDA simulator, where every index is checked and a debugger can stop."""
    arrays = on_host(arguments)

    def thread() -> None:
        # The simulator swaps this module's `cuda` for its own while a launch lasts, so the loop is copied now.
        with np.errstate(all="ignore"):  # as compiled code, which neither warns nor raises
            _loop_around(function, loop)(items, arrays)

    cuda.jit(thread)[-(-items // SIMULATED_BLOCK), SIMULATED_BLOCK]()
