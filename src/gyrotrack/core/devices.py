"""Which device, and how many cores."""

import os
from typing import TYPE_CHECKING

from gyrotrack.core.errors import GyrotrackError

if TYPE_CHECKING:
    import torch


def allowed_cores() -> int:
    """The cores that this process may use: its affinity, capped by OMP_NUM_THREADS as batch systems set it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(cap)) if cap.isdigit() and int(cap) > 0 else cores


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise GyrotrackError(f"threads must be 1 or more, not {threads}")


def pick_device(name: "str | torch.device") -> "torch.device":
    """`cpu`, `cuda`, `cuda:N`, or `auto` for the fastest device on which this code has been measured."""
    import torch

    if name == "auto":
        name = "cpu"  # until `make gpu-check` has shown a job to be right and faster on a GPU
    known = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        known += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if str(name) not in known:
        raise GyrotrackError(f"device {name} is not available here; use auto or {', '.join(known)}")
    return torch.device(name)
