"""Where a job runs. This module is light, since `--help` imports it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.shards import Shard

T = TypeVar("T")


@dataclass(frozen=True)
class Execution:
    """Over `workers` local processes or the Dask cluster at `scheduler`, and all of the job or one `shard`."""

    workers: int | None = None
    shard: Shard | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise GyrotrackError(f"workers must be 1 or more, not {self.workers}")
        if self.workers and self.scheduler:
            raise GyrotrackError("give workers or a scheduler, not both")

    @classmethod
    def of(cls, workers: int | None, shard: str | None, scheduler: str | None) -> "Execution":
        """From a job's keywords, where a shard is written as in `"3/50"`."""
        return cls(workers, None if shard is None else Shard.parse(shard), scheduler)

    def keywords(self) -> dict[str, Any]:
        """The inverse of `of`."""
        shard = self.shard and f"{self.shard.number}/{self.shard.total}"
        return {"workers": self.workers, "shard": shard, "scheduler": self.scheduler}

    def share(self, tasks: Sequence[T]) -> Sequence[T]:
        """The tasks that fall to this run."""
        return self.shard.of(tasks) if self.shard else tasks

    def on(self, cores: int | None) -> "Execution":
        """For work that uses one core in each process: by default, as many workers as `cores`."""
        return self if self.workers or self.scheduler else Execution(cores, self.shard)

    def file(self, output: Path) -> Path:
        """Where this run's share of `output` goes."""
        return self.shard.file(output) if self.shard else output


HERE = Execution()
