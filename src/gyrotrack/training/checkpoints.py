"""A training's state in one safetensors file, from which it resumes. `core.unfinished` says where the file goes."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import error_context


def save_checkpoint(
    file: Path,
    step: int,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loop_state: dict[str, Tensor] | None = None,
) -> None:
    """Store the weights, the optimiser's moments and the state of the loop and its hooks, after `step` steps."""
    tensors = {f"model/{name}": value for name, value in _uncompiled(model).state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
    tensors |= {f"loop/{name}": value for name, value in (loop_state or {}).items()}
    # Cloned, because safetensors refuses tensors that share memory.
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with atomic(file) as draft:
        draft.write_bytes(safetensors.torch.save(tensors | {"step": torch.tensor(step)}))


def load_checkpoint(
    file: Path,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loop_state: dict[str, Tensor] | None = None,
) -> int:
    """Restore in place what `save_checkpoint` stored, and return its step."""
    with error_context(f"{file} (delete it to start afresh)", safetensors.SafetensorError):
        tensors = safetensors.torch.load(file.read_bytes())
    moments: dict[int, dict[str, Tensor]] = {}
    for key, value in _under("optimizer/", tensors).items():
        index, name = key.split("/")
        moments.setdefault(int(index), {})[name] = value
    _uncompiled(model).load_state_dict(_under("model/", tensors))
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    for name, tensor in (loop_state or {}).items():
        tensor.copy_(tensors[f"loop/{name}"])
    return int(tensors["step"])


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _uncompiled(model: nn.Module) -> nn.Module:
    """Without the wrapper of `torch.compile`, which would rename every weight."""
    return getattr(model, "_orig_mod", model)
