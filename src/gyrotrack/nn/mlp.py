"""The multilayer perceptron that every tracking network is built from."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.kernels import dense
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import Kernel, device_of, empty, is_fused


class Features(NamedTuple):
    """A table that is not made until it is needed: row i is `kernel(i, *arguments)`, and then `beside[i]`."""

    kernel: Kernel
    rows: int
    width: int
    arguments: tuple[Any, ...]
    beside: Tensor | None = None

    def table(self) -> Tensor:
        """(rows, all columns)."""
        made = tabulate(self.kernel, self.rows, self.width, *self.arguments).T
        return made if self.beside is None else torch.cat([made, self.beside], 1).contiguous()


class MLP(nn.Module):
    """Linear layers of these `widths`, with ReLU between. With `residual`, it adds its first input."""

    def __init__(self, *widths: int, residual: bool = False) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.shift, self.scale = nn.Buffer(torch.zeros(widths[0])), nn.Buffer(torch.ones(widths[0]))
        self.outputs, self.residual = widths[-1], residual
        self._packed: dense.Packed | None = None
        self.register_load_state_dict_post_hook(_forget_packed)

    @property
    def is_standardised(self) -> bool:
        return bool(self.shift.any())

    def standardise(self, sample: Tensor) -> None:
        """Scale inputs like `sample` (n, inputs) to mean 0 and spread 1, whatever the detector's size."""
        if self.is_standardised:  # a trained network's weights are made for its scaling
            return
        self.shift.copy_(sample.mean(0))
        self.scale.copy_(1 / (sample.std(0, correction=0) + 0.01))
        self._packed = None

    def _weights(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's matrix and bias, with the input scaling folded into the first."""
        (matrix, bias), *rest = ((layer.weight, layer.bias) for layer in self.layers)
        return [(matrix * self.scale, bias - matrix @ (self.shift * self.scale)), *rest]

    def forward(self, first: Tensor | Features, *more: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        """(n, outputs) from inputs side by side: (n, w) tables, or (table, rows) pairs with n int32 rows."""
        if isinstance(first, Features):
            if is_fused(device_of(first.arguments)) and first.beside is None:
                out = empty((first.rows, self.outputs), torch.float32)
                dense.apply_to_features(self._pack(), first.kernel, first.arguments, out)
                return out
            first = first.table()
        parts = [part if isinstance(part, tuple) else (part, None) for part in (first, *more)]
        if is_fused(first.device):
            out = empty((len(first), self.outputs), torch.float32)
            dense.apply_to_rows(self._pack(), parts, self.residual, out)
            return out
        self._packed = None  # the weights may be about to change
        x = (
            torch.cat([t if rows is None else t.index_select(0, rows) for t, rows in parts], 1)
            if more
            else first
        )
        for depth, (matrix, bias) in enumerate(self._weights()):
            x = nn.functional.linear(x.relu() if depth else x, matrix, bias)
        return x + first if self.residual else x

    def _pack(self) -> dense.Packed:
        if self._packed is None:
            self._packed = dense.pack(self._weights())
        return self._packed


def _forget_packed(module: MLP, _: object) -> None:
    module._packed = None
