"""Teaching the triplet GNN, on tiles of events that are about a batch in size."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.tracking.finding.gnn import TripletGraph, renumber
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.finding.triplets import node_features
from gyrotrack.tracking.helix import PHI, R, Z
from gyrotrack.tracking.training.context import NothingToLearn, StageContext

MAX_WEDGES = 4  # narrower wedges in azimuth would cut most slow tracks
TRUE_BONUS = 0.25  # added to a true triplet's worth: on its own it would leave worthless particles unlearned
NODES_PER_SAMPLE = 4  # the graphs may hold this many times `samples`, since they cannot be thinned


def _tiles(hits: Tensor, members: Tensor, batch: int) -> Iterator[Tensor]:
    """Rows of triplets that are near in azimuth and in dip, so that few neighbours and rivals are parted."""
    tiles = max(1, round(members.shape[1] / batch))
    wedges = min(tiles, MAX_WEDGES)
    slope = torch.atan2(hits[Z, members[2]] - hits[Z, members[0]], hits[R, members[2]] - hits[R, members[0]])
    for wedge in hits[PHI, members[1]].argsort(stable=True).tensor_split(wedges):
        yield from wedge[slope[wedge].argsort(stable=True)].tensor_split(tiles // wedges)


def train_gnn(stage: Round, context: StageContext) -> None:
    tiles, schedule, nodes = [], context.settings.gnn, 0
    for event, _ in context.each_event():
        hit_table, pairs = stage.pairs(event.hit_table)
        event, doublets = event.on(hit_table), stage.doublets(hit_table, pairs)
        triplets = stage.triplets(hit_table, doublets, stage.joins(hit_table, doublets))
        x, members = node_features(hit_table.hits, triplets, doublets.logit).table(), triplets.members
        true = event.is_true(members[:3])
        weight = torch.where(true, TRUE_BONUS + event.worth[members[:3]].mean(0), 1.0)
        for rows in _tiles(hit_table.hits, members, schedule.batch) if len(x) else ():
            hits, hit_count = renumber(members[:3, rows].contiguous(), hit_table.size)
            used, used_count = renumber(members[3:, rows].contiguous(), len(doublets.logit))
            tiles.append(
                (x[rows], TripletGraph(hits, used, hit_count, used_count), true[rows].float(), weight[rows])
            )
        if (nodes := nodes + len(x)) > NODES_PER_SAMPLE * context.settings.samples:
            break
    if not any(tile[2].any() for tile in tiles):
        raise NothingToLearn(context.name)
    stage.gnn.encode.standardise(torch.cat([tile[0][::16] for tile in tiles]))
    order = np.random.default_rng(context.seed).integers(len(tiles), size=schedule.steps)
    mean_size = nodes / len(tiles)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        x, graph, true, weight = tiles[order[step]]
        return (
            binary_cross_entropy_with_logits(stage.gnn(x, graph), true, weight, reduction="sum") / mean_size
        )

    context.fit(stage.gnn, loss, schedule)
