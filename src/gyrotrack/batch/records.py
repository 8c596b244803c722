"""What a run records: of each task, for resuming it, and of the whole job, in the result.

Resuming goes by a file's path, size and times, which change with any edit. A result goes by its content,
which stays the same when it is copied or moved.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec

from gyrotrack.batch.job import TableJob, TaskSummary
from gyrotrack.batch.parts import Part
from gyrotrack.core.digests import digest, package_version
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.experiments.siblings import companions
from gyrotrack.io.formats.archives import DAMAGE, File, fingerprint
from gyrotrack.io.identity import content_id
from gyrotrack.io.table.provenance import MOST_EVENT_SUMS, InputRecord, Provenance, ShardRecord
from gyrotrack.io.table.shards import Shard

SHARE_DIGITS = 12  # each of N shards lists N digests, so they are kept short


@dataclass
class Finished:
    """A task that is done, which is one of so many `tasks` in all the job's shards."""

    part: Part
    summary: TaskSummary
    tasks: int

    @property
    def shift(self) -> int:
        return self.summary.shift(self.part.position)

    @cached_property
    def record(self) -> InputRecord | None:
        """None for a task that read nothing."""
        task, position = self.part.task, self.part.position
        spot_sums = {number + self.shift: found for number, found in self.summary.spot_sums.items()}
        if isinstance(task, File):
            kept = islice(self.summary.event_sums.items(), max(MOST_EVENT_SUMS // self.tasks, 1))
            event_sums = {number + self.shift: found for number, found in kept}
            return InputRecord(position, _printable(task.name), content_id(task), spot_sums, event_sums)
        return InputRecord(position, _printable(str(task)), "", spot_sums) if spot_sums else None


def job_digest(job: TableJob) -> str:
    """Of all that decides the rows, other than the tasks."""
    columns = [schema.names for schema in job.schemas]
    return digest(package_version(), job.command, job.model and job.model.digest, job.identity, columns)


def job_provenance(job: TableJob, tasks: Sequence[Any], shard: Shard | None, mended: bool) -> Provenance:
    """All but the inputs, which are added as they are finished. A shard is `mended` if it failed before."""
    shares = [_share_digest(each.of(tasks)) for each in shard.siblings()] if shard else []
    return Provenance(
        command=job.command,
        version=package_version(),
        job=job_digest(job),
        model=job.model.record if job.model else None,
        settings=msgspec.to_builtins(job.settings),
        field_tesla=job.field_tesla,
        shard=ShardRecord(shares, mended) if shard else None,
    )


def task_fingerprint(task: Any) -> object:
    """Changes whenever the task's input does."""
    if not isinstance(task, File):
        return task
    with suppress(GyrotrackError, *DAMAGE):  # reading it will say what is wrong
        return ascii([fingerprint(file) for file in (task, *companions(task))])
    return ascii(task)


def _share_digest(tasks: Sequence[Any]) -> str:
    return digest(list(map(_content, tasks)))[:SHARE_DIGITS]


def _content(task: Any) -> object:
    if not isinstance(task, File):
        return task
    with suppress(GyrotrackError, *DAMAGE):
        return content_id(task)
    return None


def _printable(name: str) -> str:
    """A file's name need not be UTF-8, and JSON must."""
    return name.encode(errors="replace").decode()
