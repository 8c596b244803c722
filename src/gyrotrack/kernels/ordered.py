"""Loops whose items share data. The CPU runs them one after another; a GPU gets the same result in parallel.

There are two kinds. In a *scatter*, items only raise shared values with `keep_max`, so their order is of no
consequence, and a GPU makes each step atomic. In an *ordered* loop the order matters, but only between items that
touch the same thing, such as two track candidates that want one hit. Each GPU thread then waits for just those
earlier items.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, Kernel, device_of, gpu, kernel, launch, on_gpu

Touches = Callable[[], tuple[Tensor, Tensor]]


@kernel
def keep_max(array: Array, index: Any, value: Any) -> None:
    """Raise `array[index]` to `value`, which has the array's type. Only for kernels under `launch_scatter`."""
    array[index] = max(array[index], value)


def launch_scatter(function: Kernel, items: int, *arguments: Any) -> None:
    """`launch` for a kernel whose items write to shared places, through `keep_max` alone."""
    launch(function, items, *arguments, grain=max(items, 1))


def launch_in_order(function: Kernel, items: int, *arguments: Any, touches: Touches) -> None:
    """Call `function(i, *arguments)` for each i below `items`, with the result of doing so in rising order.

    Only a GPU calls `touches`, for the `starts` (items + 1,) and integer `keys` of what each item reads or writes.
    Items with no key in common must be independent. A negative key stands for nothing.
    """
    device = device_of(arguments)
    if not on_gpu(device):
        launch(function, items, *arguments, grain=max(items, 1))
    elif items:
        starts, keys = touches()
        previous = torch.empty(len(keys), dtype=torch.int32, device=device)
        launch(_link_to_previous, len(keys), previous, *keys.sort(stable=True))
        done = torch.zeros(len(keys) + 1, dtype=torch.int32, device=device)
        gpu().launch(function, items, (starts, previous, done, arguments), device, loop="in_order")


def evenly(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The `touches` of items that have k keys each, from the (items, k) table of them."""
    starts = torch.arange(0, keys.numel() + 1, keys.shape[1], dtype=torch.int32, device=keys.device)
    return starts, keys.flatten()


@kernel
def _link_to_previous(j: int, previous: Array, sorted_keys: Array, slots: Array) -> None:
    """For each slot of the keys, the last slot before it that has the same key, or -1."""
    previous[slots[j]] = -1
    if j > 0 and sorted_keys[j] >= 0 and sorted_keys[j] == sorted_keys[j - 1]:
        previous[slots[j]] = slots[j - 1]
