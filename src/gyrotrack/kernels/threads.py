"""Ranges of items over a pool of threads. The work is compiled code that has let go of the interpreter lock."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch
from numba.core import entrypoints

from gyrotrack.core.devices import allowed_cores

CHUNKS_PER_THREAD = 4  # items differ in cost, so threads take chunks as they finish the last
_local = threading.local()


@contextmanager
def use_threads(count: int | None, torch_count: int | None = None) -> Iterator[None]:
    """Within the block, `parallel` uses `count` threads, and torch `torch_count` (by default as many)."""
    before = getattr(_local, "count", None), torch.get_num_threads()
    _local.count = count or before[0] or allowed_cores()
    torch.set_num_threads(torch_count or _local.count)
    try:
        yield
    finally:
        _local.count = before[0]
        torch.set_num_threads(before[1])


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, because threads do not survive a fork."""
    entrypoints.init_all()  # Numba would do this on first use with no lock, which breaks other threads' compiling
    return ThreadPoolExecutor(workers, "gyrotrack", initializer=torch.set_grad_enabled, initargs=(False,))


def parallel(work: Callable[[int, int], object], items: int, grain: int, even: bool = False) -> None:
    """Call `work(start, stop)` on chunks that cover `range(items)`, each a multiple of `grain`.

    With `even`, each chunk is one grain. Inside `work`, further calls run on the calling thread.
    """
    outer = getattr(_local, "count", None)
    threads = outer or allowed_cores()
    size = grain if even or not items else grain * -(-items // (grain * threads * CHUNKS_PER_THREAD))
    starts = iter(range(0, items, size))

    def drain() -> None:
        _local.count = 1
        for start in starts:
            work(start, min(start + size, items))

    helpers = [
        _pool(threads - 1, os.getpid()).submit(drain) for _ in range(min(threads - 1, (items - 1) // size))
    ]
    try:
        drain()
    finally:
        _local.count = outer
        wait(helpers)
    for helper in helpers:
        helper.result()
