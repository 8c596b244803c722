"""Torch's global modes, set to their defaults while our code runs and left as they were found."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_lock = threading.Lock()
_restore = ExitStack()
_users = 0  # blocks that are open, in all threads


@contextmanager
def plain_torch() -> Iterator[None]:
    """Run a block, or as `@plain_torch()` a function, as if the caller had set none of torch's modes.

    Gradients are on inside it. Every public call that loads, trains or applies a model goes through here.
    """
    with ExitStack() as stack:
        stack.enter_context(_process_defaults())
        stack.enter_context(torch.inference_mode(False))
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def _process_defaults() -> Iterator[None]:
    """These modes belong to all threads, so the first block to open sets them and the last restores them."""
    global _users
    with _lock:
        if not _users:
            _set_process_defaults()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


def _set_process_defaults() -> None:
    if (dtype := torch.get_default_dtype()) != torch.float32:
        _restore.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
    for matmul in (torch.backends.mkldnn.matmul, torch.backends.cuda.matmul):  # type: ignore[attr-defined]
        if matmul.fp32_precision not in ("none", "ieee"):
            _restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
    if torch.are_deterministic_algorithms_enabled():  # it refuses scatters that our networks need on a GPU
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        _restore.callback(torch.use_deterministic_algorithms, True, warn_only=warn_only)
        torch.use_deterministic_algorithms(False)
