"""Worker processes, this one's rank among those of a distributed training, and reading ahead on a thread."""

import multiprocessing
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

A = TypeVar("A")

_places = [(0, 1)]  # rank and world size; the last holds


def rank() -> int:
    """This process's number in a distributed training, and 0 outside one."""
    return _places[-1][0]


def world_size() -> int:
    """How many processes share this training."""
    return _places[-1][1]


def is_rank_zero() -> bool:
    """Only rank 0 writes anything."""
    return rank() == 0


@contextmanager
def as_rank(rank: int, world_size: int) -> Iterator[None]:
    _places.append((rank, world_size))
    try:
        yield
    finally:
        _places.pop()


def process_pool(workers: int, cores: int | None = None) -> ProcessPoolExecutor:
    """Fresh processes that each use at most `cores`, and end when this one does, however it is killed."""
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), become_worker, (cores,))


def become_worker(cores: int | None) -> None:
    if cores:
        os.environ["OMP_NUM_THREADS"] = str(cores)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def ahead(items: Iterable[A]) -> Iterator[A]:
    """`items`, none of which is None, each made on another thread while the last is used. The first starts now."""
    reader = ThreadPoolExecutor(1)
    coming = iter(items)

    def follow(future: Future[A | None]) -> Iterator[A]:
        try:
            while (item := future.result()) is not None:
                future = reader.submit(next, coming, None)
                yield item
        finally:
            # The garbage collector may close this on any thread, at a moment when joining one would deadlock.
            reader.shutdown(wait=False)

    return follow(reader.submit(next, coming, None))
