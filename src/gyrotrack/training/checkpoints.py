"""Unfinished work: a folder beside the destination, reused only by the same job."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from gyrotrack.core.atomic import atomic
from gyrotrack.core.ranks import is_rank_zero, world_size


def digest(arrays: Iterable[np.ndarray | None]) -> str:
    """Stands for a job's data in its `Workspace`."""
    made = hashlib.sha256()
    for array in arrays:
        made.update(b"" if array is None else np.ascontiguousarray(array).data)
    return made.hexdigest()


class Workspace:
    """`<destination>.unfinished/<digest of the job>/`, so that other inputs or settings start afresh."""

    def __init__(self, destination: Path, job: object) -> None:
        destination = destination.resolve()
        name = hashlib.sha256(
            msgspec.json.encode(job if world_size() == 1 else (job, world_size()))
        ).hexdigest()[:16]
        self.folder = destination.with_name(f"{destination.name}.unfinished") / name

    def checkpoint(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def discard(self) -> None:
        """Call once the destination is written."""
        if not is_rank_zero():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.folder.parent.is_dir() and not any(self.folder.parent.iterdir()):
            self.folder.parent.rmdir()


def save_checkpoint(file: Path, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Store the weights and the optimiser's moments after `step` steps."""
    tensors = {f"model/{name}": value for name, value in _plain(model).state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with atomic(file) as draft:
        draft.write_bytes(safetensors.torch.save(tensors | {"step": torch.tensor(step)}))


def load_checkpoint(file: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Restore what `save_checkpoint` stored, and return its step."""
    tensors = safetensors.torch.load(file.read_bytes())
    step = int(tensors.pop("step"))
    weights: dict[str, Tensor] = {}
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        owner, name = key.split("/", 1)
        if owner == "model":
            weights[name] = value
        else:
            index, name = name.split("/")
            state.setdefault(int(index), {})[name] = value
    _plain(model).load_state_dict(weights)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return step


def _plain(model: nn.Module) -> nn.Module:
    """Without the wrapper of `torch.compile`, which would rename every weight."""
    return getattr(model, "_orig_mod", model)
