"""Independent tasks in this process, over local processes or on a Dask cluster. One that fails stops no other."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from gyrotrack.batch.execution import Execution
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.processes import process_pool
from gyrotrack.core.progress import SILENT, Progress

T = TypeVar("T")
R = TypeVar("R")

ATTEMPTS = 3  # a task that kills this many workers is itself the cause
CONNECT_SECONDS = 30
POLL_SECONDS = 5  # between looks at whether a cluster that gives no result has any workers
_ONE_TASK = threading.Lock()  # Pythia, ACTS and torch's thread count each belong to the whole process


@dataclass(frozen=True)
class Failure:
    """Why a task has no result, in one line that names it."""

    message: str


def run_tasks(
    work: Callable[[T], R],
    tasks: Sequence[T],
    execution: Execution,
    usual_workers: int = 1,
    progress: Progress = SILENT,
) -> Iterator[R | Failure]:
    """The result of each task, in order. `str(task)` names it, and a killed worker's task is done again.

    `work` and the tasks travel to other processes, so they must pickle, and hold absolute paths for a cluster.
    An `OSError`, such as a full disk, ends the whole run. Choose the tasks with `execution.share` first.
    """
    guarded = partial(attempt, work)
    if execution.scheduler and tasks:
        return _on_cluster(partial(_one_at_a_time, guarded), tasks, execution.scheduler, progress)
    workers = min(execution.workers or usual_workers, len(tasks))
    return _on_processes(guarded, tasks, workers) if workers > 1 else map(guarded, tasks)


def attempt(work: Callable[[T], R], task: T) -> R | Failure:
    """`work(task)`, or why it could not be done."""
    try:
        return work(task)
    except GyrotrackError as error:
        return Failure(str(error))
    except OSError:
        raise
    except Exception as error:
        return Failure(f"{task}: {type(error).__name__}: {' '.join(str(error).split())}")


def _died(task: object) -> Failure:
    return Failure(f"{task}: its worker died each time that it was tried; it may need more memory")


def _on_processes(work: Callable[[T], R], tasks: Sequence[T], workers: int) -> Iterator[R | Failure]:
    """Each process is a pool of its own, since a death breaks a whole pool and would hide whose task it was."""
    start = partial(process_pool, 1, max(1, allowed_cores() // workers))
    idle = SimpleQueue[ProcessPoolExecutor]()
    for _ in range(workers):
        idle.put(start())

    def supervise(task: T) -> R | Failure:
        pool = idle.get()
        try:
            for _ in range(ATTEMPTS):
                try:
                    return pool.submit(work, task).result()
                except BrokenProcessPool:
                    pool = start()
            _check_workers_start(pool)
            return _died(task)
        finally:
            idle.put(pool)

    with ThreadPoolExecutor(workers) as supervisors:
        try:
            yield from supervisors.map(supervise, tasks)
        finally:
            supervisors.shutdown(cancel_futures=True)
            for _ in range(workers):
                idle.get().shutdown()


def _check_workers_start(pool: ProcessPoolExecutor) -> None:
    """A task is not to blame if its worker dies with nothing to do."""
    try:
        pool.submit(int).result()
    except BrokenProcessPool:
        raise GyrotrackError(
            'worker processes die as they start; in a script, put the call under if __name__ == "__main__", '
            "or ask for one worker"
        ) from None


def _one_at_a_time(work: Callable[[T], R], task: T) -> R:
    with _ONE_TASK:
        return work(task)


def _on_cluster(
    work: Callable[[T], R], tasks: Sequence[T], address: str, progress: Progress
) -> Iterator[R | Failure]:
    require_extra("dask", "distributed")
    from distributed import Client, KilledWorker
    from distributed.client import CancelledError

    def submit(place: int) -> Any:
        # Dask looks inside its arguments, so each task travels inside a function. Tasks that run in
        # their order read an earlier result from start to end.
        return client.submit(partial(work, tasks[place]), pure=False, priority=-place)

    def outcome(future: Any) -> Any:
        """Its result, or the error for a dead worker. Dask would compute a result that it still held again."""
        try:
            return _result(future, client, progress)
        except KilledWorker as death:
            return death
        finally:
            future.release()

    with error_context(f"no Dask scheduler answers at {address}", OSError, ValueError):
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    dropped = f"the Dask scheduler at {address} dropped the job; run it again to resume"
    with client, error_context(dropped, CancelledError, ours=False):
        futures = list(map(submit, range(len(tasks))))
        for place, future in enumerate(futures):
            if isinstance(result := outcome(future), KilledWorker):
                rest = dict(enumerate([result, *map(outcome, futures[place + 1 :])], place))
                break
            yield result
        else:
            return

        # Dask counts a death against every task in that worker's queue, so the blamed are tried alone, latest
        # first. If all the others pass, the earliest is the cause, and need not kill more workers to show it.
        blamed = [place for place, result in rest.items() if isinstance(result, KilledWorker)]
        for place in reversed(blamed[1:]):
            rest[place] = outcome(submit(place))
        if any(isinstance(rest[place], KilledWorker) for place in blamed[1:]):
            rest[blamed[0]] = outcome(submit(blamed[0]))
        for place, result in rest.items():
            yield _died(tasks[place]) if isinstance(result, KilledWorker) else result


def _result(future: Any, client: Any, progress: Progress) -> Any:
    """A batch system may take hours to start workers, so their lack is no error."""
    said = False
    while True:
        try:
            return future.result(timeout=POLL_SECONDS)
        except TimeoutError:
            if future.status == "error":  # the task's own
                raise
            if not said and not client.nthreads():
                progress.say(f"waiting for workers: the scheduler at {client.scheduler.address} has none")
                said = True
