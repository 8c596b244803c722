"""Tables of integers whose length is known only once they are filled."""

from typing import Any

import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, Kernel, empty, kernel, run
from gyrotrack.kernels.segments import TooDense

MAX_ROWS = 50_000_000  # with their features and scores, about 3 GB


def collect(function: Kernel, width: int, guess: int, what: str, *arguments: Any) -> Tensor:
    """The (n, width) rows that `function(table, *arguments)` writes with `add_row`. It returns their number.

    If there are more than the `guess`, it runs a second time, so it must leave its arguments as it found them.
    """
    table = empty((min(guess, MAX_ROWS), width), torch.int32)
    count = run(function, table, *arguments)
    if count > MAX_ROWS:
        raise TooDense(f"is too dense: it makes over {MAX_ROWS:,} {what}, which is the limit")
    if count > len(table):
        table = empty((count, width), torch.int32)
        run(function, table, *arguments)
    return table[:count]


@kernel
def add_row(table: Array, count: int, row: tuple) -> int:
    """Write the row if there is room, and count it in any case."""
    if count < len(table):
        for k in range(len(row)):
            table[count, k] = row[k]
    return count + 1
