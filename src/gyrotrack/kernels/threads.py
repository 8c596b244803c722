"""Ranges of items over a pool of threads. The work is compiled code that has let go of the interpreter lock."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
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
    torch_before = _set_torch_threads(torch_count or _local.count)
    try:
        yield
    finally:
        _local.count = before
        _set_torch_threads(torch_before)


def _set_torch_threads(count: int) -> int:
    """For the calling thread, through OpenMP: `torch.set_num_threads` would reach the whole process.

    Returns the count that it had.
    """
    before = torch.get_num_threads()  # its first call on a thread sets the count, so it must come before ours
    if count != before:
        for library in _openmp_libraries():
            library.set_num_threads(count)
    return before


@cache
def _openmp_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, because threads do not survive a fork."""
    return ThreadPoolExecutor(workers, "gyrotrack", initializer=_become_worker)


def _become_worker() -> None:
    torch.set_grad_enabled(False)
    _set_torch_threads(1)


def parallel(work: Callable[[int, int], object], items: int, grain: int, even: bool = False) -> None:
    """Call `work(start, stop)` on chunks that cover `range(items)`, each a multiple of `grain`.

    With `even`, each chunk is one grain. If there are several, further calls inside `work` run on the calling thread.
    """
    if 0 < items <= grain:
        work(0, items)
        return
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
