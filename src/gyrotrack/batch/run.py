"""Running a job to its tables: resuming, sharding, and going on past bad files and refused events."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from gyrotrack.batch.destination import Destination
from gyrotrack.batch.execution import HERE
from gyrotrack.batch.job import TableJob, TaskSummary
from gyrotrack.batch.parts import Part
from gyrotrack.batch.records import Finished, job_digest, job_provenance, task_fingerprint
from gyrotrack.batch.runner import Failure, attempt, run_tasks
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import claim_event
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.formats.archives import File
from gyrotrack.io.table.provenance import Provenance

MOST_REFUSALS_SHOWN = 10  # an unsuitable model refuses every event, for the same reason


def run_job(
    job: TableJob, tasks: Sequence[Any], destination: Destination, progress: Progress, usual_workers: int = 1
) -> dict[str, int]:
    """Write the job's tables for `tasks`, which are files or plain values, and return its totals.

    If files fail or events are refused, the rest are written under another name, and an error is raised.
    """
    if job.model:
        job.model.load()  # so that a bad model or device is refused once, and not by every task
    with error_context(f"cannot write {destination.files[0]}", OSError, ours=False), job.watching(progress):
        return _Run(job, tasks, destination, progress, usual_workers).finish()


class _Run:
    def __init__(
        self, job: TableJob, tasks: Sequence[Any], destination: Destination, progress: Progress, workers: int
    ) -> None:
        self.job = job
        self.tasks = len(tasks)
        self.destination = destination
        self.progress = progress
        self.execution = destination.execution
        self.workers = self.execution.workers or workers
        self.key = job_digest(job), job.model and job.model.device  # what every part depends on
        self.parts = [self._part(*placed) for placed in self.execution.share(list(enumerate(tasks)))]
        # A lone task that runs here has nothing to resume, so it writes the tables itself, with no part.
        self.direct = len(tasks) == len(self.parts) == 1 and replace(self.execution, workers=None) == HERE
        self.failures: list[str] = []  # a message for each task that has failed so far
        self.refusals: list[str] = []  # and for each event that was refused
        # A shard that has failed leaves this file. Its inputs may then differ from what the other shards saw.
        self.failed_before = destination.unfinished.place_for("failed").with_suffix(".mark")
        self.provenance = job_provenance(job, tasks, self.execution.shard, self.failed_before.exists())

    def _part(self, position: int, task: Any) -> Part:
        if self.execution.scheduler and isinstance(task, File):
            task = task.absolute()
        key = self.key, self.job.depends_on(position), task_fingerprint(task)
        return Part(task, position, self.destination.unfinished.place_for(key))

    def finish(self) -> dict[str, int]:
        finished = self._write_directly() if self.direct else self._make_parts()
        problem = self._problem(finished)
        if not self.direct:
            self._join(finished)
        if problem:
            rest = self.destination.publish_incomplete(self._provenance(finished))
            raise self._error(
                f"{problem}, so {rest}; mend or leave out the bad ones, and a second run does only what is missing"
            )
        self.destination.publish(self._provenance(finished))
        return dict.fromkeys(self.job.counted, 0) | _totals(finished)

    def _provenance(self, finished: Sequence[Finished]) -> Provenance:
        inputs = [record for each in finished if (record := each.record)]
        incomplete = len(finished) < len(self.parts) or any(each.summary.refused for each in finished)
        return msgspec.structs.replace(self.provenance, inputs=inputs, incomplete=incomplete)

    def _write_directly(self) -> list[Finished]:
        (part,) = self.parts
        finished: list[Finished] = []
        with ExitStack() as writers:
            appends = [
                writers.enter_context(self._writer(table, finished)) for table in range(len(self.job.schemas))
            ]
            summary = self.job.write(part.read(self.job), appends, self.progress)
            finished.append(Finished(part, summary, self.tasks))
        self._report_refusals(summary)
        return finished

    def _writer(self, table: int, finished: Sequence[Finished]) -> Any:
        staged, schema = self.destination.staged(table), self.job.schemas[table]
        return self.job.writer(staged, schema, lambda: self._provenance(finished).metadata())

    def _join(self, finished: Sequence[Finished]) -> None:
        for table in range(len(self.job.schemas)):
            with self._writer(table, finished) as append:
                for each in self.progress.track(finished, "writing"):
                    for rows in each.part.rows(table, each.shift):
                        append(rows)

    def _make_parts(self) -> list[Finished]:
        """Those that succeed. The others are named as they fail."""
        finished = []
        sources: dict[int, str] = {}
        with closing(self._outcomes()) as outcomes:
            for part, outcome in zip(self.parts, outcomes, strict=True):
                if isinstance(outcome, TaskSummary):
                    outcome = attempt(partial(_claim_events, sources, outcome), part)
                if isinstance(outcome, TaskSummary):
                    finished.append(Finished(part, outcome, self.tasks))
                    self._report_refusals(outcome)
                    continue
                self._note_failure()
                if len(self.parts) == 1:
                    raise GyrotrackError(outcome.message)
                self.progress.say(f"error: {outcome.message}")
                self.failures.append(outcome.message)
        return finished

    def _outcomes(self) -> Generator[TaskSummary | Failure, None, None]:
        done = [part.summary(self.job) for part in self.parts]
        waiting = [part for part, summary in zip(self.parts, done, strict=True) if summary is None]
        if len(waiting) < len(done):
            self.progress.say(f"resuming: {len(done) - len(waiting)} of {len(done)} {self.job.unit} are done")
        if self.execution.scheduler or min(self.workers, len(waiting)) > 1:
            work = partial(Part.make, job=self.job)
            made = run_tasks(work, waiting, self.execution, self.workers, self.progress)
        else:
            made = self._make_here(waiting)
        coming = iter(self.progress.track(made, self.job.unit, len(waiting)))
        yield from (summary or next(coming) for summary in done)
        next(coming, None)  # which ends the bar and the workers

    def _make_here(self, parts: Sequence[Part]) -> Iterator[TaskSummary | Failure]:
        inputs = self.job.read_tasks([(part.task, part.position) for part in parts])
        for part, items in zip(parts, inputs, strict=False):
            yield attempt(partial(Part.make, job=self.job, items=items, progress=self.progress), part)

    def _report_refusals(self, summary: TaskSummary) -> None:
        """As they come, so that a long job with the wrong model can be stopped. A job's only event ends it."""
        if summary.refused:
            self._note_failure()
            if len(self.parts) == len(summary.events) == 1:
                raise GyrotrackError(summary.refused[0])
        for message in summary.refused[: max(MOST_REFUSALS_SHOWN - len(self.refusals), 0)]:
            self.progress.say(f"error: {message}")
        self.refusals += summary.refused

    def _problem(self, finished: Sequence[Finished]) -> str:
        """Sum up what is missing, if anything is. Raise if nothing is left."""
        answered = _totals(finished)["events"]
        counts = []
        if self.failures:
            counts.append(f"{len(self.failures)} of {len(self.parts)} {self.job.unit} failed")
        if self.refusals:
            counts.append(f"{len(self.refusals)} of {len(self.refusals) + answered} events were refused")
        problem = " and ".join(counts)
        if problem and (not finished or (self.refusals and not answered)):
            raise self._error(problem)
        return problem

    def _error(self, problem: str) -> GyrotrackError:
        """A caller who does not listen to the progress still learns a cause."""
        return GyrotrackError(
            f"{problem}. The first: {(self.failures + self.refusals)[0]}"
            if self.progress is SILENT
            else problem
        )

    def _note_failure(self) -> None:
        """So that a shard's inputs may be mended without the other shards being run again."""
        if self.execution.shard:
            self.failed_before.parent.mkdir(exist_ok=True)
            self.failed_before.touch()


def _claim_events(sources: dict[int, str], summary: TaskSummary, part: Part) -> TaskSummary:
    numbers = [number + summary.shift(part.position) for number in summary.events]
    for number in sorted(numbers, key=lambda number: number not in sources):  # a refused file claims nothing
        claim_event(sources, number, str(part))
    return summary


def _totals(finished: Sequence[Finished]) -> Counter[str]:
    totals = Counter[str]()
    for each in finished:
        totals.update(each.summary.totals)
    return totals
