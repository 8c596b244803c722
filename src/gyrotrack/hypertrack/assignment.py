"""From overlapping candidates to one cluster for each point."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.core.events import NOISE
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.ordered import launch_in_order
from gyrotrack.kernels.segments import spans, starts_of

CANDIDATES_PER_THREAD = 4096


class Candidates(NamedTuple):
    """Possible clusters, end to end from `starts` (sets + 1,), with the probability that each is `real` (sets,).

    `member` (n,) is the probability that `point` (n,) belongs, given that its set is real. A point of -1 is a hole.
    """

    starts: Array
    point: Array
    member: Array
    real: Array


def merge(parts: Sequence[Candidates]) -> Candidates:
    if len(parts) == 1:
        return parts[0]
    return Candidates(
        starts_of(torch.cat([part.starts.diff() for part in parts])),
        torch.cat([part.point for part in parts]),
        torch.cat([part.member for part in parts]),
        torch.cat([part.real for part in parts]),
    )


def expected_sizes(found: Candidates, member_cut: float) -> Tensor:
    """(sets,) how many points each candidate can expect to get right."""
    sizes = empty(len(found.real), torch.float32, found.real.device)
    launch(_expected_size, len(sizes), sizes, found, member_cut, grain=CANDIDATES_PER_THREAD)
    return sizes


@kernel
def _expected_size(c: int, sizes: Array, found: Candidates, member_cut: float) -> None:
    total = 0.0
    for i in range(found.starts[c], found.starts[c + 1]):
        if _is_member(found, i, member_cut):
            total += found.member[i]
    sizes[c] = total * found.real[c]


@kernel
def _is_member(found: Candidates, i: int, member_cut: float) -> bool:
    return found.member[i] > member_cut and found.point[i] >= 0


def assign(
    points: int, found: Candidates, member_cut: float, real_cut: float, smallest: int
) -> tuple[Tensor, Tensor]:
    """Each point's cluster (from 0, or `NOISE`) and its probability of belonging there, both (points,).

    This is the ambiguity resolution. Candidates are accepted by expected size while most of their points are free.
    A point that two accepted ones want goes to the likelier, and a cluster that ends below `smallest` points is
    dissolved. Clusters are numbered in the order of the candidates.
    """
    device = found.real.device
    order = expected_sizes(found, member_cut).argsort(descending=True, stable=True)
    winner = torch.full((points,), NOISE, device=device)
    probability = torch.zeros(points, device=device)

    def points_wanted() -> tuple[Tensor, Tensor]:
        sizes = found.starts.diff().index_select(0, order)
        rows, starts = spans(found.starts.index_select(0, order), sizes, len(found.point))
        return starts, torch.where(found.member > member_cut, found.point, -1).index_select(0, rows)

    cuts = member_cut, real_cut, smallest
    launch_in_order(_accept, len(order), winner, probability, order, found, *cuts, touches=points_wanted)

    sizes = torch.zeros(len(order) + 1, dtype=torch.int32, device=device)  # noise has the first place
    sizes.scatter_add_(0, winner + 1, torch.ones_like(winner, dtype=torch.int32))
    labels = keep_clusters(winner, sizes[1:] >= max(smallest, 1))
    return labels, probability.masked_fill_(labels == NOISE, 0)


def keep_clusters(labels: Tensor, is_kept: Tensor) -> Tensor:
    """The (n,) `labels` renumbered without gaps, and `NOISE` for the clusters (c,) that are not kept."""
    new_label = is_kept.cumsum(0).masked_fill_(~is_kept, 0)
    return torch.nn.functional.pad(new_label, (1, 0)).index_select(0, labels + 1).sub_(1)


@kernel
def _accept(
    rank: int,
    winner: Array,
    probability: Array,
    order: Array,
    found: Candidates,
    member_cut: float,
    real_cut: float,
    smallest: int,
) -> None:
    c = order[rank]
    if not found.real[c] > real_cut:
        return
    wanted = 0
    free = 0
    for i in range(found.starts[c], found.starts[c + 1]):
        if _is_member(found, i, member_cut):
            wanted += 1
            free += winner[found.point[i]] == NOISE
    if free < smallest or 2 * free <= wanted:
        return
    for i in range(found.starts[c], found.starts[c + 1]):
        point = found.point[i]
        belongs = found.member[i] * found.real[c]
        if _is_member(found, i, member_cut) and belongs > probability[point]:
            winner[point] = c
            probability[point] = belongs
