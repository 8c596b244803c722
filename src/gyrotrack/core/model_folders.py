"""A model on disk: `model.json` and `weights.safetensors` in one folder. Nothing is pickled."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from safetensors import SafetensorError

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.outputs import FolderKind, check_folder, output_folder
from gyrotrack.core.processes import is_rank_zero
from gyrotrack.core.settings import PRESETS

if TYPE_CHECKING:  # finding and naming a model needs no torch
    from torch import Tensor

FORMAT_VERSION = 2
CARD = "model.json"
WEIGHTS = "weights.safetensors"

C = TypeVar("C")


class _Header(msgspec.Struct):
    """Only the version is required, so that a newer format, whatever its fields, is known as one."""

    format_version: int
    job: str = "another job"
    model: Any = None


def model_files(folder: Path, job: str) -> list[Path]:
    """The two files of a model for `job`, or none if `folder` holds no such model."""
    try:
        header = msgspec.json.decode((folder / CARD).read_bytes(), type=_Header)
    except (OSError, msgspec.MsgspecError):
        return []
    return [folder / CARD, folder / WEIGHTS] if header.job == job else []


def _kind(job: str) -> FolderKind:
    return FolderKind(f"{job} model", (CARD, WEIGHTS), partial(model_files, job=job))


def check_model_output(folder: Path, job: str, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any training, a `folder` that `save_model` would refuse or that is one of `inputs`."""
    check_folder(folder, _kind(job), overwrite, inputs)


def save_model(
    folder: Path,
    job: str,
    card: Any,
    tensors: dict[str, "Tensor"],
    overwrite: bool = False,
    extras: Mapping[str, bytes] | None = None,
) -> None:
    """Write a model of `job` whole or not at all. `card` is a struct: settings, inputs, how it was trained.

    With `overwrite` it replaces an earlier model of the same job, and leaves all else in the folder.
    `extras` are further files of the model's, by name.
    """
    import safetensors.torch

    if not is_rank_zero():
        return
    header = msgspec.json.encode(_Header(FORMAT_VERSION, job, card))
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with output_folder(folder, _kind(job), overwrite) as draft:
        (draft / CARD).write_bytes(msgspec.json.format(header) + b"\n")
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(plain))
        for name, content in (extras or {}).items():
            (draft / name).write_bytes(content)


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


def model_origin(model: str | Path, job: str) -> str:
    """The name by which a result finds this model again: a shipped model's, or else its absolute folder."""
    folder = model_folder(model, job).resolve()
    return folder.name if folder.parent == (PRESETS / job).resolve() else str(folder)


def load_model(model: str | Path, job: str, card: type[C]) -> tuple[C, dict[str, "Tensor"]]:
    """The card and tensors of a folder or a shipped model."""
    import safetensors.torch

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
