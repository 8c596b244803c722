"""From overlapping candidates to one cluster for each point."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.segments import starts_of


class Candidates(NamedTuple):
    """Possible clusters, end to end on the CPU, with the chance that each is `real` (sets,).

    `member` (n,) is the chance that `point` (n,) belongs, given that its set is real. A point of -1 is no point.
    """

    starts: Array
    point: Array
    member: Array
    real: Array


def merge(parts: Sequence[Candidates]) -> Candidates:
    sizes, *rest = zip(*((part.starts.diff(), *part[1:]) for part in parts), strict=True)
    return Candidates(starts_of(torch.cat(sizes)), *map(torch.cat, rest))


@kernel
def _expect(sizes: Array, found: Candidates, cut: float) -> None:
    for c in range(len(sizes)):
        total = 0.0
        for i in range(found.starts[c], found.starts[c + 1]):
            total += found.member[i] if found.member[i] > cut and found.point[i] >= 0 else 0.0
        sizes[c] = total * found.real[c]


def expected_sizes(found: Candidates, member_cut: float) -> Tensor:
    """(sets,) how many points each candidate can expect to get right."""
    sizes = torch.empty(len(found.real))
    run(_expect, sizes, found, member_cut)
    return sizes


@kernel
def _greedy(
    labels: Array, chances: Array, order: Array, found: Candidates, cut: float, smallest: int
) -> None:
    for c in order:
        wanted = free = 0
        for i in range(found.starts[c], found.starts[c + 1]):
            if found.member[i] > cut and found.point[i] >= 0:
                wanted += 1
                free += labels[found.point[i]] == NOISE
        if free < smallest or 2 * free <= wanted:
            continue
        for i in range(found.starts[c], found.starts[c + 1]):
            point, chance = found.point[i], found.member[i] * found.real[c]
            if found.member[i] > cut and point >= 0 and chance > chances[point]:
                labels[point], chances[point] = c, chance


def assign(
    points: int, found: Candidates, member_cut: float, real_cut: float, smallest: int
) -> tuple[Tensor, Tensor]:
    """Each point's cluster (from 0, or `NOISE`) and its chance of belonging there, both (points,).

    Candidates are accepted by expected size while most of their points are free. A point that two accepted
    ones want goes to the likelier, and a cluster that ends below `smallest` points is dissolved.
    """
    order = expected_sizes(found, member_cut).argsort(descending=True, stable=True)
    labels, chances = torch.full((points,), NOISE), torch.zeros(points)
    run(_greedy, labels, chances, order[found.real[order] > real_cut], found, member_cut, smallest)
    labels += 1
    kept = torch.bincount(labels, minlength=1) >= smallest
    kept[0] = False
    labels = torch.where(kept, kept.cumsum(0) - 1, NOISE).index_select(0, labels)
    return labels, chances * (labels != NOISE)
