"""Muon (Jordan et al. 2024): a layer's step is its averaged gradient, with all its singular values made about equal.

A few directions dominate a layer's gradient, and the others then learn too. Torch's own Muon takes one matrix at a
time, which for small networks costs about as much as their gradients; here those of one shape go together.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan's polynomial, which takes a singular value to about 1
ITERATIONS = 5
ADAM_SIZE = 0.2  # the rms of AdamW's steps, so that one learning rate serves both (arXiv:2502.16982)
NARROWEST = 5  # a matrix with fewer rows or columns is a network's output, and has few directions to even out


def orthogonalised(matrices: Tensor) -> Tensor:
    """(k, rows, columns) with the same singular vectors, and singular values between about 0.7 and 1.2."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Muon(torch.optim.AdamW):
    """Muon for the matrices among the `parameters`, and AdamW for the rest."""

    def __init__(self, parameters: Iterable[nn.Parameter], weight_decay: float) -> None:
        super().__init__(parameters, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        parameters = group["params"]
        matrices = defaultdict(list)
        rest = []
        for weight in parameters:
            if weight.grad is not None and weight.dim() == 2 and min(weight.shape) >= NARROWEST:
                matrices[weight.shape].append(weight)
            else:
                rest.append(weight)

        for shape, weights in matrices.items():
            steps = orthogonalised(torch.stack([self._averaged_gradient(weight) for weight in weights]))
            steps = ADAM_SIZE * max(shape) ** 0.5 * steps + group["weight_decay"] * torch.stack(weights)
            torch._foreach_sub_(weights, list(group["lr"] * steps))

        group["params"] = rest
        super().step()
        group["params"] = parameters

    def _averaged_gradient(self, weight: Any) -> Tensor:
        """With Nesterov's momentum."""
        state = self.state[weight]
        if not state:
            state["step"] = torch.zeros(())  # unused, but AdamW looks for it in a checkpoint
            state["exp_avg"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
