"""What the processes of a distributed training send each other. In a process that is alone, nothing is sent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gyrotrack.core.processes import is_rank_zero, world_size


def barrier() -> None:
    """Wait until every rank is here."""
    if world_size() > 1:
        dist.all_reduce(torch.zeros(1))  # on the CPU: torch's own barrier has to guess at a GPU


@contextmanager
def rank_zero_first() -> Iterator[None]:
    """Rank 0 runs the block before the others do, so that they find what it has stored."""
    if not is_rank_zero():
        barrier()
    yield
    if is_rank_zero():
        barrier()


@torch.no_grad()
def broadcast(tensors: Sequence[Tensor]) -> None:
    """Overwrite `tensors`, of any types and devices, with rank 0's, in one message."""
    if world_size() == 1:
        return
    pieces = [tensor.cpu().contiguous().view(-1).view(torch.uint8) for tensor in tensors]
    message = torch.cat(pieces)
    dist.broadcast(message, src=0)
    if not is_rank_zero():
        for tensor, piece in zip(tensors, message.split([len(piece) for piece in pieces]), strict=True):
            tensor.copy_(piece.clone().view(tensor.dtype).view_as(tensor))  # the clone aligns the bytes


def average_gradients(parameters: Sequence[nn.Parameter], loss: Tensor | None, busy_ranks: int) -> Tensor:
    """Replace each gradient by its mean over the first `busy_ranks`, and return their mean loss (copies,).

    The other ranks had no step left to take, and pass no `loss`. A parameter that no rank used gets no gradient,
    so that the optimiser leaves it alone, as it does in one process.
    """
    copies = torch.tensor(0 if loss is None else loss.numel())
    if busy_ranks < world_size():  # an idle rank has to be told the loss's shape
        broadcast([copies])
    if loss is None:
        loss = parameters[0].new_zeros(int(copies))
    used = parameters[0].new_tensor([parameter.grad is not None for parameter in parameters])
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    # All goes in one message, since for networks this small the time is in the number of messages.
    pieces = [used, loss.to(used.dtype), *gradients]
    message = torch.cat([piece.flatten() for piece in pieces])
    dist.all_reduce(message)
    used, mean_loss, *means = (message / busy_ranks).split([piece.numel() for piece in pieces])
    for parameter, mean, share in zip(parameters, means, used.tolist(), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(mean.view_as(parameter)) if share else None
    return mean_loss
