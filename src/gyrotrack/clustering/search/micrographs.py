"""Micro-graphs: each walk's pivots, with the points that might belong to their cluster."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.search.walks import CutGraph
from gyrotrack.kernels.segments import group, owners, spans, starts_of

PIVOT_STRENGTH = 2  # above any mean probability, so that a set never loses a pivot
SET_STRIDE = 4  # above any strength, so that one sort orders by set first


class PivotedMicrographs(NamedTuple):
    """Sets end to end: each member's `point` (members,), and the `probability` (members, pivots) of its edge to
    each pivot, which is 0 for none. `pivots` (sets, pivots) are rows among the members.
    """

    starts: Tensor
    point: Tensor
    probability: Tensor
    pivots: Tensor

    def to(self, device: torch.device) -> "PivotedMicrographs":
        return PivotedMicrographs(*(part.to(device) for part in self))


def micrographs(
    graph: CutGraph, pivots: Tensor, max_members: int, component: Tensor | None = None
) -> PivotedMicrographs:
    """The (sets, k) `pivots` with their neighbours, or with all of their `component` (n,) if that is given.

    A set keeps the `max_members` whose edges to its pivots are likeliest.
    """
    sets, pivots_in_set = pivots.shape

    # A link joins a pivot, given by its slot in `pivots.flatten()`, to itself or to a neighbour.
    pivot_points = pivots.flatten()
    edge, edge_starts = spans(graph.starts[pivot_points], graph.starts.diff()[pivot_points])
    link_slot = torch.cat([torch.arange(len(pivot_points)), owners(edge_starts)])
    link_point = torch.cat([pivot_points, graph.neighbour.index_select(0, edge)])
    link_probability = torch.cat([torch.ones(len(pivot_points)), graph.probability.index_select(0, edge)])

    # A member is a distinct pair of a set and a point, with the key set × points + point.
    keys = link_slot // pivots_in_set * graph.points + link_point
    if component is not None:
        keys = torch.cat([keys, _component_keys(component, pivots[:, 0])])
    member_key, member_of_key = map(torch.from_numpy, np.unique(keys.numpy(), return_inverse=True))
    probability = torch.zeros(len(member_key), pivots_in_set)
    probability[member_of_key[: len(link_slot)], link_slot % pivots_in_set] = link_probability
    pivot_rows = member_of_key[: len(pivot_points)]

    owner = member_key // graph.points
    sizes = torch.bincount(owner, minlength=sets)
    strength = probability.mean(1).index_fill(0, pivot_rows, PIVOT_STRENGTH)
    strongest_first = (SET_STRIDE * owner - strength.double()).argsort(stable=True)
    rank_in_set = torch.arange(len(owner)) - starts_of(sizes)[owner]
    kept = strongest_first[rank_in_set < max_members]
    new_row = torch.empty_like(member_key).index_copy(0, kept, torch.arange(len(kept)))
    return PivotedMicrographs(
        starts=starts_of(sizes.clamp(max=max_members)),
        point=member_key[kept] % graph.points,
        probability=probability[kept],
        pivots=new_row[pivot_rows].view(sets, pivots_in_set),
    )


def _component_keys(component: Tensor, seeds: Tensor) -> Tensor:
    """The member keys of every point that shares a component with a set's seed."""
    points = len(component)
    by_component, component_starts = group(component.int(), points)
    own = component[seeds]
    rows, set_starts = spans(component_starts[own], component_starts.diff()[own])
    return owners(set_starts).long() * points + by_component[rows]
