"""A model as a job carries it: by folder and digest, to be loaded once in each process."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from gyrotrack.core.digests import file_digest
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import WEIGHTS, model_digest, model_folder, model_origin, split_task
from gyrotrack.io.table.provenance import ModelRecord

M = TypeVar("M")


@dataclass(frozen=True)
class JobModel(Generic[M]):
    """What `kind.load(name, device, threads)` gives while the files in `folder` have this `digest`.

    A model that was `given` in memory is used as it is in this process, and loaded from `folder` in others.
    """

    kind: Any
    name: str | Path
    folder: Path
    digest: str
    record: ModelRecord
    device: str
    threads: int | None
    given: M | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls, model: Any, kind: type[M], job: str, device: str, threads: int | None, scratch: Path
    ) -> "JobModel[M]":
        """From a name, a folder or a loaded model. That is saved below `scratch`, where workers can find it."""
        if isinstance(model, str | os.PathLike):
            name = model if isinstance(model, str) else Path(model)
            folder = model_folder(name, job).absolute()
            return cls(
                kind, name, folder, model_digest(folder, name), model_record(name, job), device, threads
            )
        if not isinstance(model, kind):
            raise GyrotrackError(
                f"the model must be a name, a folder or a {kind.__name__}, not a {type(model).__name__}"
            )
        folder = scratch / "model"
        model.save(folder)  # type: ignore[attr-defined]
        record = ModelRecord(None, file_digest(folder / WEIGHTS))
        if origin := getattr(model, "origin", None):
            with suppress(GyrotrackError):  # its folder is gone
                record = model_record(origin, job)
        return cls(kind, folder, folder, model_digest(folder), record, device, threads, model)

    def load(self) -> M:
        return _loaded(self) if self.given is None else self.given

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"given": None, "name": Path(f"{self.folder}{split_task(self.name)[1]}")}


def model_record(model: str | Path, job: str) -> ModelRecord:
    """How a result names a shipped model or a folder."""
    weights = model_folder(model, job) / WEIGHTS
    with error_context(weights, OSError):
        return ModelRecord(model_origin(model, job), file_digest(weights))


@lru_cache(1)
def _loaded(model: JobModel) -> Any:
    loaded = model.kind.load(model.name, model.device, model.threads)
    if model_digest(model.folder, model.name) != model.digest:
        raise GyrotrackError(f"{model.folder}: is no longer the model that this job began with")
    return loaded
