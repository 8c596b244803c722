"""A model as a job carries it: by name and digest, to be loaded once in each process."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from gyrotrack.batch.execution import Execution
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import CARD, WEIGHTS, model_folder

M = TypeVar("M")


@dataclass(frozen=True)
class Model(Generic[M]):
    """What `loader(name, *options)` gives for `job`, while its files have this `digest`."""

    job: str
    loader: Callable[..., M]
    name: str
    options: tuple[Any, ...]
    digest: str

    @classmethod
    def named(
        cls, job: str, loader: Callable[..., M], name: str, spread: Execution, *options: Any
    ) -> "Model[M]":
        if spread.scheduler and model_folder(name, job) == Path(name):
            name = str(Path(name).absolute())
        return cls(job, loader, name, options, _digest(name, job))

    def load(self) -> M:
        return _loaded(self)


def _digest(name: str, job: str) -> str:
    folder = model_folder(name, job)
    with error_context(folder, OSError):
        return hashlib.sha256(b"".join((folder / file).read_bytes() for file in (CARD, WEIGHTS))).hexdigest()


@lru_cache(1)
def _loaded(model: Model) -> Any:
    loaded = model.loader(model.name, *model.options)
    if _digest(model.name, model.job) != model.digest:
        raise GyrotrackError(f"{model.name}: is no longer the model that this job began with")
    return loaded
