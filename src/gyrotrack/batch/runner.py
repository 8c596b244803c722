"""Independent tasks in this process, over local processes or on a Dask cluster. One that fails stops no other."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from gyrotrack.batch.execution import Execution
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.processes import process_pool

T = TypeVar("T")
R = TypeVar("R")

ATTEMPTS = 3  # a task that kills this many workers is itself the cause
CONNECT_SECONDS = 30
_ALONE = threading.Lock()  # Pythia, ACTS and torch's thread count each belong to the whole process


@dataclass(frozen=True)
class Failure:
    """Why a task has no result, in one line that names it."""

    message: str


def run_tasks(
    work: Callable[[T], R], tasks: Sequence[T], spread: Execution, usual_workers: int = 1
) -> Iterator[R | Failure]:
    """The result of each task, in order. `str(task)` names it, and a killed worker's task is done again.

    `work` and the tasks travel to other processes, so they must pickle, and hold absolute paths for a cluster.
    An `OSError`, such as a full disk, ends the whole run. Choose the tasks with `spread.share` first.
    """
    guarded = partial(attempt, work)
    if spread.scheduler and tasks:
        return _on_cluster(partial(_alone, guarded), tasks, spread.scheduler)
    workers = min(spread.workers or usual_workers, len(tasks))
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
    start, idle = (
        partial(process_pool, 1, max(1, allowed_cores() // workers)),
        SimpleQueue[ProcessPoolExecutor](),
    )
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


def _alone(work: Callable[[T], R], task: T) -> R:
    with _ALONE:
        return work(task)


def _on_cluster(work: Callable[[T], R], tasks: Sequence[T], address: str) -> Iterator[R | Failure]:
    require_extra("dask", "distributed")
    from distributed import Client, KilledWorker
    from distributed.client import CancelledError

    with error_context(f"no Dask scheduler answers at {address}", OSError, ValueError):
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    with (
        client,
        error_context(
            f"the Dask scheduler at {address} dropped the job; run it again to resume", CancelledError
        ),
    ):
        # Dask looks inside its arguments, so each task travels inside a function.
        futures = [client.submit(partial(work, task), pure=False) for task in tasks]
        for task, future in zip(tasks, futures, strict=True):
            try:
                yield future.result()
            except KilledWorker:
                yield _died(task)
            future.release()
