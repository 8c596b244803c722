"""Running a job to its tables: resuming, sharding, and going on past bad files."""

import secrets
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from gyrotrack.batch.execution import Execution
from gyrotrack.batch.parts import Job, Part, Summary
from gyrotrack.batch.runner import Failure, attempt, run_tasks
from gyrotrack.batch.workspace import Unfinished, digest
from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import claim_event
from gyrotrack.core.processes import ahead
from gyrotrack.core.progress import Progress
from gyrotrack.io.discovery import check_output, companions
from gyrotrack.io.formats.archives import File, stamp
from gyrotrack.io.table.shards import marked, receipt


class Run:
    """A job's `tasks`, which are files or plain values, and its `outputs`. Making one checks that they are free."""

    def __init__(
        self, tasks: Sequence[Any], outputs: Sequence[Path], spread: Execution, overwrite: bool
    ) -> None:
        self.files = [task for task in tasks if isinstance(task, File)]
        self.tasks: Sequence[Any] = (spread.scheduler and [file.absolute() for file in self.files]) or tasks
        self.wholes, self.spread, self.overwrite = outputs, spread, overwrite
        self.outputs = [spread.file(output) for output in outputs]
        first = self.outputs[0].resolve()
        self.unfinished = Unfinished(first.with_name(f"{first.name}.unfinished"))
        self._staging = self.unfinished.folder / f"{secrets.token_hex(4)}.partial"
        self._check()

    def _check(self) -> None:
        for output in {*self.wholes, *self.outputs}:
            check_output(output, self.files, self.overwrite or self.unfinished.note(output) is not None)

    def finish(self, job: Job, progress: Progress, usual_workers: int = 1) -> dict[str, int]:
        """Write the outputs and return the totals. If some tasks fail, write the rest under another name and raise."""
        parts = [self._part(job, *placed) for placed in self.spread.share(list(enumerate(self.tasks)))]
        self.unfinished.sweep()
        try:
            with error_context(f"cannot write {self.outputs[0]}", OSError, ours=False):
                totals = self._finish(job, parts, progress, usual_workers)
        except BaseException:
            if not any(self.unfinished.folder.glob("*.json")):
                self.unfinished.discard()
            raise
        self.unfinished.discard()
        return totals

    def _finish(self, job: Job, parts: list[Part], progress: Progress, usual_workers: int) -> dict[str, int]:
        if len(self.tasks) == len(parts) == len(self.outputs) == 1 and not self.spread.scheduler:
            with job.writer(self._staging / self.outputs[0].name, job.schemas[0]) as append:
                summary = job.write(ahead(job.read(self.tasks[0])), [append], progress)
            self._publish(job)
            return summary.totals

        good, sources = [], dict[int, str]()
        outcomes = self._outcomes(job, parts, progress, usual_workers)
        with closing(outcomes):
            for part, outcome in zip(parts, outcomes, strict=True):
                if isinstance(outcome, Summary):
                    outcome = attempt(partial(_claim, sources, outcome), part)
                if isinstance(outcome, Summary):
                    good.append((part, outcome))
                elif len(parts) == 1:
                    raise GyrotrackError(outcome.message)
                else:
                    progress.say(f"error: {outcome.message}")
        failed = f"{len(parts) - len(good)} of {len(parts)} {job.unit} failed"
        if parts and not good:
            raise GyrotrackError(failed)
        for number, (output, schema) in enumerate(zip(self.outputs, job.schemas, strict=True)):
            with job.writer(self._staging / output.name, schema) as append:
                for part, summary in progress.track(good, "writing"):
                    for table in part.tables(number, summary.stride):
                        append(table)
        if len(good) < len(parts):
            for output in self.outputs:
                self.unfinished.publish(self._staging / output.name, marked(output, ".incomplete"))
            raise GyrotrackError(
                f"{failed}, so the rest are in {marked(self.outputs[0], '.incomplete')}; "
                "mend or leave out those above and run this again, which will not repeat what is done"
            )
        self._publish(job)
        totals = Counter[str]()
        for _, summary in good:
            totals.update(summary.totals)
        return dict(totals)

    def _part(self, job: Job, position: int, task: Any) -> Part:
        version: object = task
        with suppress(OSError):  # reading it will say what is wrong
            version = [stamp(file) for file in (task, *companions(task))] if self.files else task
        return Part(task, position, self.unfinished.folder / digest(job.key, version))

    def _outcomes(
        self, job: Job, parts: list[Part], progress: Progress, usual_workers: int
    ) -> Generator[Summary | Failure, None, None]:
        done = [part.summary() for part in parts]
        waiting = [part for part, summary in zip(parts, done, strict=True) if summary is None]
        if len(waiting) < len(parts):
            progress.say(f"resuming: {len(parts) - len(waiting)} of {len(parts)} {job.unit} are done")
        if self.spread.scheduler or min(self.spread.workers or usual_workers, len(waiting)) > 1:
            made = run_tasks(partial(_make, job), waiting, self.spread, usual_workers)
        else:
            made = _make_here(job, waiting, progress)
        coming = iter(progress.track(made, job.unit, len(waiting)))
        yield from (summary or next(coming) for summary in done)
        next(coming, None)

    def _publish(self, job: Job) -> None:
        """The first output goes last, so that where it stands, all do."""
        self._check()
        for whole, output in reversed(list(zip(self.wholes, self.outputs, strict=True))):
            if self.spread.shard:
                for outdated in (whole, output):
                    outdated.unlink(missing_ok=True)
                with atomic(receipt(output)) as draft:
                    draft.write_text(digest(job.key, [file.name for file in self.files] or self.tasks))
            if self.unfinished.note(earlier := marked(output, ".incomplete")) is not None:
                earlier.unlink()
            self.unfinished.publish(self._staging / output.name, output)


def _claim(sources: dict[int, str], summary: Summary, part: Part) -> Summary:
    numbers = [number + part.position * summary.stride for number in summary.events]
    for number in sorted(numbers, key=lambda number: number not in sources):  # a refused file claims nothing
        claim_event(sources, number, str(part))
    return summary


def _make(job: Job, part: Part) -> Summary:
    return part.make(job, ahead(job.read(part.task)))


def _make_here(job: Job, parts: Sequence[Part], progress: Progress) -> Iterator[Summary | Failure]:
    """Each task's input is read while the one before it is worked on."""
    inputs: Iterator[Iterable[Any]] = (ahead(job.read(part.task)) for part in parts)
    coming = next(inputs, ())
    for part in parts:
        items, coming = coming, next(inputs, ())
        yield attempt(partial(Part.make, job=job, items=items, progress=progress), part)
