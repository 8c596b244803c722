"""One training on several processes or GPUs of one machine.

Every process runs the same trainer on the same data. They part only in `loop.fit`, where each takes other batches,
and only the first, the leader, writes anything.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as group

from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import become_worker
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.ranks import as_rank, is_rank_zero
from gyrotrack.kernels.threads import use_threads

if TYPE_CHECKING:
    from lightning_fabric import Fabric

R = TypeVar("R")

PATIENCE = timedelta(days=7)  # the others wait while the leader validates; a death is seen at once regardless
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_joined: list["Fabric"] = []


@contextmanager
def rank_zero_first() -> Iterator[None]:
    """The leader runs the block before the others do, so that they find what it has stored."""
    if not is_rank_zero():
        _joined[0].barrier()
    yield
    if _joined and is_rank_zero():
        _joined[0].barrier()


def fabric_for(device: torch.device) -> "Fabric":
    """The team's, or one for this process alone."""
    return _joined[0] if _joined else _fabric(device.type, [device.index or 0], 0)


def run_distributed(
    train: Callable[..., R],
    processes: int,
    device: str,
    threads: int | None = None,
    progress: Progress = SILENT,
) -> R:
    """`train(device=..., progress=...)` here and in `processes` - 1 others, which share the `threads`.

    `train` must pickle. On GPUs each process takes one, counting from `device`.
    """
    if processes == 1:
        with use_threads(threads):
            return train(device=device, progress=progress)
    first, cores = pick_device(device), max(1, (threads or allowed_cores()) // processes)
    indices = [(first.index or 0) + rank for rank in range(processes)]
    if first.type == "cuda" and indices[-1] >= (found := torch.cuda.device_count()):
        raise GyrotrackError(
            f"--processes {processes} needs a GPU for each from {first} on, and there are {found}"
        )
    context, helpers = multiprocessing.get_context("spawn"), []
    with TemporaryDirectory() as scratch:
        shared = first.type, indices, Path(scratch, "meeting"), cores
        try:
            for rank in range(1, processes):
                ours, theirs = context.Pipe(duplex=False)
                helpers.append((context.Process(target=_help, args=(train, rank, shared, theirs)), ours))
                helpers[-1][0].start()
                theirs.close()
            for _, line in helpers:
                line.recv()
            with _team(0, *shared) as place:
                return train(device=place, progress=progress)
        except (RuntimeError, EOFError) as error:
            for helper, line in helpers:
                if line.poll(1):
                    cause = "it was killed"
                    with suppress(EOFError):
                        cause = line.recv()
                    helper.join()
                    if helper.exitcode:
                        raise GyrotrackError(
                            f"a training process failed: {cause}; run this again to resume"
                        ) from error
            raise
        finally:
            for helper, _ in helpers:
                helper.kill()
                helper.join()


def _help(train: Callable[..., Any], rank: int, shared: tuple, line: Connection) -> None:
    become_worker(None)
    line.send("ready")
    try:
        with _team(rank, *shared) as place:
            train(device=place, progress=SILENT)
    except (
        Exception,
        KeyboardInterrupt,
    ) as error:  # the leader tells of it, unless it has finished or failed too
        line.send(f"{type(error).__name__}: {error}")
        os._exit(1)


@contextmanager
def _team(rank: int, kind: str, indices: list[int], meeting: Path, cores: int) -> Iterator[str]:
    """The processes meet in a file, since torch's usual server would listen on every interface."""
    before = dict(os.environ)
    os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK, OMP_NUM_THREADS=str(cores))
    store = group.FileStore(str(meeting), len(indices))
    backend = "nccl" if kind == "cuda" else "gloo"
    group.init_process_group(backend, store=store, rank=rank, world_size=len(indices), timeout=PATIENCE)
    try:
        _joined.append(fabric := _fabric(kind, indices, rank))
        fabric.launch()
        with use_threads(cores), as_rank(rank, len(indices)):
            yield str(fabric.device)
    finally:
        _joined.clear()
        group.destroy_process_group()
        os.environ.clear()
        os.environ.update(before)


def _fabric(kind: str, indices: list[int], rank: int) -> "Fabric":
    from lightning_fabric import Fabric  # takes seconds, and inference imports this module
    from lightning_fabric.plugins.environments import LightningEnvironment

    class Started(LightningEnvironment):
        """Ours are the only processes, whatever Slurm's or MPI's variables say."""

        creates_processes_externally = True

        def local_rank(self) -> int:
            return rank

        def node_rank(self) -> int:
            return 0

    strategy, devices = "ddp" if len(indices) > 1 else "auto", indices if kind == "cuda" else len(indices)
    return Fabric(accelerator=kind, strategy=strategy, devices=devices, plugins=[Started()])
