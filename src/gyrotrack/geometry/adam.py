"""Riemannian Adam (Bécigneul and Ganea 2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from gyrotrack.geometry import stereographic
from gyrotrack.geometry.spaces import Points
from gyrotrack.geometry.stereographic import dot


class RiemannianAdam(torch.optim.Optimizer):
    """Adam for a whole `model`: its `Points` follow geodesics, and all other parameters straight lines.

    Weight decay is added to the gradient, as in geoopt. With a tensor `lr`, a CUDA graph can hold the step.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "fused": True}
        super().__init__(model.parameters(), defaults)
        curved = [part for part in model.modules() if isinstance(part, Points) and not part.space.flat]
        self.spaces = {points.coordinates: points.space for points in curved}
        self.move: Callable[..., None] = _move

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"spaces": self.spaces, "move": _move}

    def compile(self) -> None:
        """Fuse the points' update with `torch.compile`, as `nn.Module.compile` does for a model."""
        self.move = torch.compile(_move, dynamic=False)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            live = [parameter for parameter in group["params"] if parameter.grad is not None]
            (beta1, beta2), shared = (
                group["betas"],
                {key: group[key] for key in ("lr", "eps", "weight_decay")},
            )
            if flat := [parameter for parameter in live if parameter not in self.spaces]:
                grads, means, squares, steps = self._gather(flat)
                options: dict[str, Any] = {"fused": True, "amsgrad": False, "maximize": False}
                adam(flat, grads, means, squares, [], steps, beta1=beta1, beta2=beta2, **shared, **options)
            if curved := [parameter for parameter in live if parameter in self.spaces]:
                curvatures = [self.spaces[points].curvature for points in curved]
                self.move(curved, *self._gather(curved), curvatures, beta1, beta2, **shared)
        return loss

    def _gather(self, parameters: list[Tensor]) -> list[list[Any]]:
        """The gradients, first moments, second moments and step counts."""
        for p in parameters:
            if not self.state[p]:
                square = torch.zeros_like(p[..., :1] if p in self.spaces else p)
                step = torch.zeros((), dtype=torch.float32, device=p.device)
                self.state[p].update(exp_avg=torch.zeros_like(p), exp_avg_sq=square, step=step)
        moments = [[self.state[p][name] for p in parameters] for name in ("exp_avg", "exp_avg_sq", "step")]
        return [[p.grad for p in parameters], *moments]


def _move(
    points: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    curvatures: list[Tensor],
    beta1: float,
    beta2: float,
    lr: float | Tensor,
    eps: float,
    weight_decay: float,
) -> None:
    """Update every point in place. They are the rows of one table, since trailing zeros change nothing."""

    def table(tensors: list[Tensor]) -> Tensor:
        width = max(tensor.shape[-1] for tensor in tensors)
        return torch.cat([nn.functional.pad(t, (0, width - t.shape[-1])).view(-1, width) for t in tensors])

    def column(values: list[Tensor]) -> Tensor:
        return torch.cat([v.expand_as(s).reshape(-1, 1) for v, s in zip(values, squares, strict=True)])

    torch._foreach_add_(steps, 1)
    k = column(curvatures)
    step = column(steps).to(k.dtype)
    x = stereographic.project(table(points), k)  # the curvature has just moved, and the rim with it
    metric = stereographic.conformal_factor(x, k) ** 2
    gradient = (table(grads) + weight_decay * x) / metric
    mean = beta1 * table(means) + (1 - beta1) * gradient
    square = beta2 * column(squares) + (1 - beta2) * metric * dot(gradient, gradient)
    direction = mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + eps)
    moved = stereographic.exp(x, -lr * direction, k)

    rows = [s.numel() for s in squares]
    for targets, result in (
        (points, moved),
        (means, stereographic.transport(x, moved, mean, k)),
        (squares, square),
    ):
        for target, part in zip(targets, result.split(rows), strict=True):
            target.copy_(part[:, : target.shape[-1]].view_as(target))
