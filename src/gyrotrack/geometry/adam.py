"""Riemannian Adam (Bécigneul and Ganea 2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.optimizer import ParamsT

from gyrotrack.geometry import stereographic
from gyrotrack.geometry.spaces import Space, curved_spaces_of
from gyrotrack.geometry.stereographic import dot


class RiemannianAdam(torch.optim.Optimizer):
    """Adam whose steps move the coordinates of `Points` along geodesics, and all other parameters straight.

    Parameters
    ----------
    model
        A module; or, as for torch's optimisers, parameters or groups of them with options of their own.
    lr
        The learning rate. If it is a tensor, a CUDA graph can hold the step.
    betas, eps
        As for `torch.optim.Adam`.
    weight_decay
        This times a parameter is added to its gradient, as in geoopt.

    Example
    -------
    >>> layer = ManifoldLinear(Space(-1.0), 3, 2)
    >>> optimizer = RiemannianAdam(layer.parameters(), lr=1e-2)
    >>> layer(0.1 * torch.randn(8, 3)).sum().backward()
    >>> optimizer.step()
    """

    def __init__(
        self,
        model: nn.Module | ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.spaces: dict[Tensor, Space] = {}  # of the parameters that are points
        self.move: Callable[..., None] = _move
        # With `fused`, torch puts the step counts on the parameters' device when it loads a state.
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "fused": True}
        super().__init__(model.parameters() if isinstance(model, nn.Module) else model, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self.spaces |= curved_spaces_of(self.param_groups[-1]["params"])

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
            options = {name: group[name] for name in ("lr", "eps", "weight_decay")}
            options["beta1"], options["beta2"] = group["betas"]
            if flat := [parameter for parameter in live if parameter not in self.spaces]:
                grads, means, squares, steps = self._state_of(flat)
                adam(
                    flat,
                    grads,
                    means,
                    squares,
                    [],
                    steps,
                    fused=True,
                    amsgrad=False,
                    maximize=False,
                    **options,
                )
            if curved := [parameter for parameter in live if parameter in self.spaces]:
                curvatures = [self.spaces[points].curvature for points in curved]
                self.move(curved, *self._state_of(curved), curvatures, **options)
        return loss

    def _state_of(self, parameters: list[Tensor]) -> list[list[Any]]:
        """The gradients, first moments, second moments and step counts. A point has a single second moment."""
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter].update(
                    exp_avg=torch.zeros_like(parameter),
                    exp_avg_sq=torch.zeros_like(
                        parameter[..., :1] if parameter in self.spaces else parameter
                    ),
                    step=torch.zeros((), dtype=torch.float32, device=parameter.device),
                )
        states = [self.state[parameter] for parameter in parameters]
        kept = [[state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step")]
        return [[parameter.grad for parameter in parameters], *kept]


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
    """Update every point in place.

    This is Adam with the gradient and its square taken in the metric at the point, a step by the exponential map,
    and the mean gradient carried along. To keep the operations few, all points are the rows of one table: padding
    them with zeros to one width changes nothing.
    """

    def table(tensors: list[Tensor]) -> Tensor:
        width = max(tensor.shape[-1] for tensor in tensors)
        padded = [nn.functional.pad(tensor, (0, width - tensor.shape[-1])) for tensor in tensors]
        return torch.cat([tensor.reshape(-1, width) for tensor in padded])

    def column(values: list[Tensor]) -> Tensor:
        """A value for each point."""
        pairs = zip(values, squares, strict=True)
        return torch.cat([value.expand_as(square).reshape(-1, 1) for value, square in pairs])

    def write(targets: list[Tensor], result: Tensor) -> None:
        rows = [square.numel() for square in squares]
        for target, part in zip(targets, result.split(rows), strict=True):
            target.copy_(part[:, : target.shape[-1]].view_as(target))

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
    write(points, moved)
    write(means, stereographic.transport(x, moved, mean, k))
    write(squares, square)
