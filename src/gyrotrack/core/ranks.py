"""This process's place in a distributed training. Only rank 0 writes anything."""

from collections.abc import Iterator
from contextlib import contextmanager

_places = [(0, 1)]  # rank and world size; the last holds


def rank() -> int:
    return _places[-1][0]


def world_size() -> int:
    """How many processes share this training."""
    return _places[-1][1]


def is_rank_zero() -> bool:
    return rank() == 0


@contextmanager
def as_rank(rank: int, world_size: int) -> Iterator[None]:
    _places.append((rank, world_size))
    try:
        yield
    finally:
        _places.pop()
