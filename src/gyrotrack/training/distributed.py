"""One training on several processes or GPUs of one machine.

Every process runs the same trainer on the same data. They part only in `loop.fit`, where each takes other batches,
and only rank 0, the caller's own process, writes anything.
"""

import multiprocessing
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import as_rank, become_worker
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.kernels.threads import use_threads

R = TypeVar("R")

TIMEOUT = timedelta(days=7)  # the others wait while rank 0 validates; a death is seen at once regardless
LOOPBACK_NAMES = ("lo", "lo0")  # Linux's, and that of macOS and the BSDs


@dataclass(frozen=True)
class _World:
    """What every rank needs in order to join the others."""

    devices: list[torch.device]  # one for each rank
    threads: int  # of each rank
    interface: str
    rendezvous: Path  # a file, since torch's usual server would listen on every interface


def run_distributed(
    train: Callable[..., R],
    processes: int,
    device: str,
    threads: int | None = None,
    progress: Progress = SILENT,
) -> R:
    """Run a training on several processes, which average their gradients.

    Parameters
    ----------
    train
        Called as `train(device=..., progress=...)` here and in `processes` - 1 others. It must pickle.
    processes
        The world size. With 1, `train` is simply called.
    device
        On GPUs each process takes one, counting from this.
    threads
        For all the processes together; by default, every core that this process may use.
    progress
        Only rank 0 reports to it.

    Returns
    -------
    What `train` returned in this process, which is rank 0.

    Example
    -------
    >>> run_distributed(partial(train_tagger, "jets.parquet", output="tagger"), 2, "cpu")
    """
    if processes == 1:
        with use_threads(threads):
            return train(device=device, progress=progress)
    devices = _devices(pick_device(device), processes)
    threads_each = max(1, (threads or allowed_cores()) // processes)
    workers: list[tuple[BaseProcess, Connection]] = []
    with TemporaryDirectory() as scratch:
        world = _World(devices, threads_each, loopback_interface(), Path(scratch, "rendezvous"))
        try:
            for rank in range(1, processes):
                workers.append(_start_worker(train, rank, world))
            for _, pipe in workers:
                pipe.recv()  # a worker that cannot start is seen here, and not waited for in the rendezvous
            with _joined(0, world):
                return train(device=str(devices[0]), progress=progress)
        except (RuntimeError, EOFError) as error:
            if cause := _failure(workers):
                message = f"a training process failed: {cause}; run this again to resume"
                raise GyrotrackError(message) from error
            raise
        finally:
            for worker, _ in workers:
                worker.kill()
                worker.join()


def loopback_interface() -> str:
    """The name of the network interface that no other machine can reach."""
    names = [name for _, name in socket.if_nameindex()]
    for name in LOOPBACK_NAMES:
        if name in names:
            return name
    raise GyrotrackError(
        f"training on several processes needs a loopback interface, {' or '.join(LOOPBACK_NAMES)}, and this "
        f"machine has {', '.join(names) or 'none'}; use --processes 1, or processes=1"
    )


def _devices(first: torch.device, processes: int) -> list[torch.device]:
    if first.type != "cuda":
        return [first] * processes
    start = first.index or 0
    if start + processes > torch.cuda.device_count():
        raise GyrotrackError(
            f"--processes {processes}, or processes={processes}, needs a GPU for each from {first} on, "
            f"and there are {torch.cuda.device_count()}"
        )
    return [torch.device("cuda", start + rank) for rank in range(processes)]


def _start_worker(train: Callable[..., Any], rank: int, world: _World) -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    our_end, its_end = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(train, rank, world, its_end))
    worker.start()
    its_end.close()
    return worker, our_end


def _work(train: Callable[..., Any], rank: int, world: _World, pipe: Connection) -> None:
    """The life of every rank but 0. It prints nothing: rank 0 reports its error, unless it has one of its own."""
    become_worker(None)
    pipe.send("ready")
    try:
        with _joined(rank, world):
            train(device=str(world.devices[rank]), progress=SILENT)
    except (Exception, KeyboardInterrupt) as error:
        pipe.send(f"{type(error).__name__}: {error}")
        os._exit(1)


def _failure(workers: list[tuple[BaseProcess, Connection]]) -> str | None:
    """Why the first worker that has failed did so."""
    for worker, pipe in workers:
        if pipe.poll(1):
            cause = "it was killed"
            with suppress(EOFError):
                cause = pipe.recv()
            worker.join()
            if worker.exitcode:
                return cause
    return None


@contextmanager
def _joined(rank: int, world: _World) -> Iterator[None]:
    """Be `rank` of torch's process group inside the block."""
    device = world.devices[rank]
    size = len(world.devices)
    on_gpu = device.type == "cuda"
    variables = {
        "GLOO_SOCKET_IFNAME": world.interface,
        "NCCL_SOCKET_IFNAME": world.interface,
        "OMP_NUM_THREADS": str(world.threads),
    }
    with _environment(variables), torch.cuda.device(device if on_gpu else -1):
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
            store=dist.FileStore(str(world.rendezvous), size),
            rank=rank,
            world_size=size,
            timeout=TIMEOUT,
        )
        try:
            with use_threads(world.threads), as_rank(rank, size):
                yield
        finally:
            dist.destroy_process_group()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
