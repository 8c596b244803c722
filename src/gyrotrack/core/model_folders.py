"""A model on disk: `model.json` and `weights.safetensors` in one folder. Nothing is pickled."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from gyrotrack.core.atomic import atomic, refuse_existing, remove_drafts
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.ranks import is_rank_zero
from gyrotrack.core.settings import PRESETS

FORMAT_VERSION = 2
CARD, WEIGHTS = "model.json", "weights.safetensors"

C = TypeVar("C")


class _Header(msgspec.Struct):
    format_version: int
    job: str = (
        "another job"  # these have defaults so that a newer format, whatever its fields, is known as one
    )
    model: Any = None


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a destination that is taken. Even `overwrite` replaces nothing but a model."""
    if not overwrite:
        refuse_existing(folder)
    elif folder.is_file() or {file.name for file in folder.glob("*")} - {CARD, WEIGHTS}:
        raise GyrotrackError(f"{folder}: holds something other than a model; choose another name")


def save_model(
    folder: Path, job: str, card: Any, tensors: dict[str, Tensor], overwrite: bool = False
) -> None:
    """Write a model of `job` whole or not at all. `card` is a struct: settings, inputs, how it was trained."""
    if not is_rank_zero():
        return
    check_destination(folder, overwrite)
    with atomic(folder, replace_folder=overwrite) as draft:
        draft.mkdir()
        header = msgspec.json.encode(_Header(FORMAT_VERSION, job, card))
        (draft / CARD).write_bytes(msgspec.json.format(header) + b"\n")
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(plain))
    remove_drafts(folder)


def model_folder(model: str | Path, job: str) -> Path:
    """A folder as it is, or the shipped model `presets/<job>/<model>` if a string names one."""
    shipped = {file.parent.name: file.parent for file in sorted((PRESETS / job).glob(f"*/{CARD}"))}
    folder = shipped.get(model, Path(model)) if isinstance(model, str) else model
    if (Path(model) / CARD).is_file() and not folder.samefile(model):
        raise GyrotrackError(
            f"{model}: is both a shipped model and a folder here; write ./{model} or {folder}"
        )
    if not (folder / CARD).is_file():
        raise GyrotrackError(
            f"{model}: no such model; use {', '.join(shipped)} or a folder with {CARD} in it"
        )
    return folder


def load_model(model: str | Path, job: str, card: type[C]) -> tuple[C, dict[str, Tensor]]:
    """The card and tensors of a folder or a shipped model."""
    folder = model_folder(model, job)
    with error_context(folder / CARD, msgspec.MsgspecError, OSError):
        header = msgspec.json.decode((folder / CARD).read_bytes(), type=_Header)
        if header.format_version > FORMAT_VERSION:
            raise GyrotrackError(
                f"has format {header.format_version}, and this gyrotrack reads up to {FORMAT_VERSION}; upgrade it"
            )
        if header.job != job:
            raise GyrotrackError(f"is a model for {header.job}, not for {job}")
        parsed = msgspec.convert(header.model, card)
    with error_context(folder / WEIGHTS, SafetensorError, OSError):
        return parsed, safetensors.torch.load((folder / WEIGHTS).read_bytes())
