"""The multilayer perceptron that every tracking network is built from."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.kernels import dense
from gyrotrack.kernels.blocks import around, tabulate
from gyrotrack.kernels.gpu import dense as gpu_dense
from gyrotrack.kernels.launch import Array, Kernel, device_of, empty, is_fused, kernel, on_gpu
from gyrotrack.kernels.series import logistic, map_values

SMALLEST_DEVIATION = 0.01  # keeps a feature that is constant in training from being scaled without bound

item: Kernel = None  # see `bind`
then: Kernel = None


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
        if self.beside is None:
            return made
        return torch.cat([made, self.beside], 1).contiguous()


def sigmoid(logit: Tensor) -> Tensor:
    """Torch's own rounds a tensor's last few values differently, which would tie a result to its batch."""
    if not is_fused(logit.device):
        return nn.functional.logsigmoid(logit).exp()
    return map_values(logistic, logit)


@kernel
def _only_output(values: tuple, outputs: tuple) -> tuple:
    return (outputs[0],)


def _after_outputs(i: int, outputs: Array, arguments: tuple) -> tuple:
    return then(item(i, *arguments), outputs[i])


class MLP(nn.Module):
    """Linear layers of these `widths`, with ReLU between. With `residual`, it adds its first input.

    With gradients it runs on torch's layers. Without, one kernel makes the inputs and applies all the layers.
    """

    def __init__(self, *widths: int, residual: bool = False) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.shift = nn.Buffer(torch.zeros(widths[0]))
        self.scale = nn.Buffer(torch.ones(widths[0]))
        self.outputs = widths[-1]
        self.widest = max(widths)
        self.residual = residual
        self._packed: dict[torch.device, dense.PackedLayers] = {}
        self._packed_changes = 0
        self._trained = list(self.parameters())  # walking the modules would take longer than a small launch

    @property
    def is_standardised(self) -> bool:
        return bool(self.shift.any())

    def standardise(self, sample: Tensor) -> None:
        """Scale inputs like `sample` (n, inputs) to mean 0 and deviation 1, whatever the detector's size."""
        if self.is_standardised:  # a trained network's weights are made for its scaling
            return
        self.shift.copy_(sample.mean(0))
        self.scale.copy_(1 / (sample.std(0, correction=0) + SMALLEST_DEVIATION))
        self._packed.clear()

    def forward(self, first: Tensor | Features, *more: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        """(n, outputs) from inputs side by side: (n, w) tables, or (table, rows) pairs with n int32 rows."""
        device = device_of(first.arguments) if isinstance(first, Features) else first.device
        loops = self._fused_loops(device)
        if isinstance(first, Features):
            if loops is dense and first.beside is None and self.outputs == 1:
                return self.followed_by(_only_output, 1, first).T
            if loops and first.beside is None:
                out = empty((first.rows, self.outputs), torch.float32, device)
                loops.apply_to_features(self._packed[device], first.kernel, first.arguments, out)
                return out
            first = first.table()
        parts = [part if isinstance(part, tuple) else (part, None) for part in (first, *more)]
        if loops:
            out = empty((len(first), self.outputs), torch.float32, device)
            loops.apply_to_rows(self._packed[device], parts, self.residual, out)
            return out
        self._packed.clear()  # the weights may be about to change
        x = first
        if more:
            x = torch.cat(
                [table if rows is None else table.index_select(0, rows) for table, rows in parts], 1
            )
        for depth, (matrix, bias) in enumerate(self._weights()):
            x = nn.functional.linear(x.relu() if depth else x, matrix, bias)
        return x + first if self.residual else x

    def followed_by(self, last: Kernel, width: int, features: Features) -> Tensor:
        """(width, n) floats: the kernel `last(values, outputs)` of each row, without a table of the outputs.

        `values` are all that the features' kernel returns, which may go on past the network's inputs.
        """
        device = device_of(features.arguments)
        if self._fused_loops(device) is not dense:
            both = around(_after_outputs, features.kernel, last)
            return tabulate(both, features.rows, width, self(features), features.arguments)
        out = empty((width, features.rows), torch.float32)
        dense.apply_in_columns(self._packed[device], features.kernel, features.arguments, last, out)
        return out

    def _weights(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's matrix and bias, with the input scaling folded into the first."""
        (matrix, bias), *rest = ((layer.weight, layer.bias) for layer in self.layers)
        return [(matrix * self.scale, bias - matrix @ (self.shift * self.scale)), *rest]

    def _fused_loops(self, device: torch.device) -> Any:
        """The module of kernels that serves this device, with the weights packed for it; or None for torch."""
        if not is_fused(device) or (on_gpu(device) and self.widest > gpu_dense.MAX_WIDTH):
            return None
        loops: Any = gpu_dense if on_gpu(device) else dense
        changes = sum(parameter._version for parameter in self._trained)  # torch counts each one in place
        if changes != self._packed_changes:
            self._packed.clear()
            self._packed_changes = changes
        if device not in self._packed:
            self._packed[device] = loops.pack(self._weights(), device)
        return loops
