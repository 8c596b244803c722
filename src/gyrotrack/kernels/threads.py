"""Ranges of items over a pool of threads. The work is compiled code that has let go of the interpreter lock."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from gyrotrack.core.devices import allowed_cores

CHUNKS_PER_THREAD = 4  # items differ in cost, so threads take chunks as they finish the last
_local = threading.local()


def thread_count() -> int:
    """How many threads `parallel` would use if it were called here."""
    return getattr(_local, "count", None) or allowed_cores()


@contextmanager
def use_threads(count: int | None, torch_count: int | None = None) -> Iterator[None]:
    """Within the block, `parallel` uses `count` threads, and torch `torch_count` (by default as many).

    Both hold for the calling thread alone.
    """
    before = getattr(_local, "count", None)
    _local.count = count or thread_count()
    try:
        with _limit_torch(torch_count or _local.count):
            yield
    finally:
        _local.count = before


def _limit_torch(count: int) -> AbstractContextManager[Any]:
    """OpenMP keeps a count for each thread, whereas `torch.set_num_threads` would reach the whole process."""
    torch.get_num_threads()  # its first call on a thread sets that thread's count, which must not come after ours
    return _openmp().limit(limits=count)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, because threads do not survive a fork."""
    return ThreadPoolExecutor(workers, "gyrotrack", initializer=_become_worker)


def _become_worker() -> None:
    torch.set_grad_enabled(False)
    _limit_torch(1)


def parallel(work: Callable[[int, int], object], items: int, grain: int, even: bool = False) -> None:
    """Call `work(start, stop)` on chunks that cover `range(items)`, each a multiple of `grain`.

    With `even`, each chunk is one grain. Inside `work`, further calls run on the calling thread.
    """
    threads = thread_count()
    size = grain
    if items and not even:
        size *= -(-items // (grain * threads * CHUNKS_PER_THREAD))
    starts = iter(range(0, items, size))

    def take_chunks() -> None:
        _local.count = 1
        for start in starts:
            work(start, min(start + size, items))

    other_threads = min(threads - 1, (items - 1) // size)
    others = [_pool(threads - 1, os.getpid()).submit(take_chunks) for _ in range(other_threads)]
    before = getattr(_local, "count", None)
    try:
        take_chunks()
    finally:
        _local.count = before
        if others:
            wait(others)
    for other in others:
        other.result()
