"""A model on disk: `model.json` and `weights.safetensors` in one folder. Nothing is pickled.

A folder may hold several tasks, each with its own card, and each named as `FOLDER:TASK`. The names of a task's own
tensors begin with `TASK:`, and all tasks share the others.
"""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from safetensors import SafetensorError

from gyrotrack.core.digests import digest, file_digest
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.outputs import FolderKind, check_folder, output_folder
from gyrotrack.core.processes import is_rank_zero
from gyrotrack.core.settings import PRESETS

if TYPE_CHECKING:  # finding and naming a model needs no torch
    from torch import Tensor

FORMAT_VERSION = 2
CARD = "model.json"
WEIGHTS = "weights.safetensors"
TASK_NAME = re.compile(r"[\w.-]+")

C = TypeVar("C")


class _Header(msgspec.Struct, omit_defaults=True):
    """Only the version is required, so that a newer format, whatever its fields, is known as one."""

    format_version: int
    job: str = "another job"
    model: Any = None
    tasks: dict[str, Any] | None = None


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
    _write(folder, _Header(FORMAT_VERSION, job, card), tensors, overwrite, extras)


def save_tasks(
    folder: Path,
    job: str,
    cards: dict[str, Any],
    tensors: Mapping[str, dict[str, "Tensor"]],
    overwrite: bool = False,
) -> None:
    """`save_model` for several tasks, by name. A tensor that is the same memory in all of them is stored once."""
    first, *others = tensors.values()
    shared = {
        name: tensor
        for name, tensor in first.items()
        if all(name in own and own[name].is_set_to(tensor) for own in others)
    }
    own = {
        f"{task}:{name}": tensors[task][name]
        for task in tensors
        for name in tensors[task]
        if name not in shared
    }
    _write(folder, _Header(FORMAT_VERSION, job, tasks=cards), shared | own, overwrite)


def _write(
    folder: Path,
    header: _Header,
    tensors: dict[str, "Tensor"],
    overwrite: bool,
    extras: Mapping[str, bytes] | None = None,
) -> None:
    import safetensors.torch

    if not is_rank_zero():
        return
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with output_folder(folder, _kind(header.job), overwrite) as draft:
        (draft / CARD).write_bytes(msgspec.json.format(msgspec.json.encode(header)) + b"\n")
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(plain))
        for name, content in (extras or {}).items():
            (draft / name).write_bytes(content)


def split_task(model: str | Path) -> tuple[str | Path, str]:
    """`MODEL:TASK` as the model and `:TASK`. A folder that has such a name is itself, with an empty text."""
    name, colon, task = str(model).rpartition(":")
    if not (name and TASK_NAME.fullmatch(task)) or Path(model).is_dir():
        return model, ""
    return name if isinstance(model, str) else Path(name), colon + task


def model_folder(model: str | Path, job: str) -> Path:
    """A folder as it is, or the shipped model `presets/<job>/<model>` if a string names one."""
    model = split_task(model)[0]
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
    name = folder.name if folder.parent == (PRESETS / job).resolve() else str(folder)
    return name + split_task(model)[1]


def model_digest(folder: Path, name: str | Path = "") -> str:
    """Of both of a model's files, and of the task in its `name`, if there is one."""
    with error_context(folder, OSError):
        return digest(file_digest(folder / CARD), file_digest(folder / WEIGHTS), split_task(name)[1])


def _read_header(folder: Path, job: str) -> _Header:
    with error_context(folder / CARD, msgspec.MsgspecError, OSError):
        header = msgspec.json.decode((folder / CARD).read_bytes(), type=_Header)
        if header.format_version > FORMAT_VERSION:
            raise GyrotrackError(
                f"has format {header.format_version}, and this gyrotrack reads up to {FORMAT_VERSION}; upgrade it"
            )
        if header.job != job:
            raise GyrotrackError(f"is a model for {header.job}, not for {job}")
    return header


def task_models(model: str | Path, job: str) -> list[str]:
    """The name of each of a model's several tasks, or none if `model` means just one."""
    if split_task(model)[1]:
        return []
    folder = model_folder(model, job).absolute()
    return [f"{folder}:{task}" for task in _read_header(folder, job).tasks or ()]


def load_model(model: str | Path, job: str, card: type[C]) -> tuple[C, dict[str, "Tensor"]]:
    """The card and tensors of a folder or a shipped model, or of one of its tasks."""
    import safetensors.torch

    folder = model_folder(model, job)
    header = _read_header(folder, job)
    name, ending = split_task(model)
    cards = {f":{task}": own for task, own in (header.tasks or {}).items()} or {"": header.model}
    if ending not in cards:
        problem = "has no such task" if ending else "has several tasks"
        raise GyrotrackError(f"{model}: {problem}; use {', '.join(f'{name}{known}' for known in cards)}")
    with error_context(folder / CARD, msgspec.MsgspecError):
        parsed = msgspec.convert(cards[ending], card)
    with error_context(folder / WEIGHTS, SafetensorError, OSError):
        tensors = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    if ending:  # the other tasks' tensors keep their prefixes, so that nothing reads them
        tensors = {key.removeprefix(f"{ending[1:]}:"): tensor for key, tensor in tensors.items()}
    return parsed, tensors
