"""Training the triplet GNN. A whole event's graph is too large for a step, so it is cut into tiles."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.tracking.finding.gnn import TripletGraph, triplet_graph
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.finding.triplets import node_features
from gyrotrack.tracking.helix import PHI, R, Z
from gyrotrack.tracking.training.context import NothingToLearn, StageContext
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.training.loop import draw_rows

MAX_WEDGES = 4  # narrower wedges in azimuth would cut most slow tracks
TRUE_BONUS = 0.25  # on a true triplet's weight, so that particles which the score ignores are learned
NODES_PER_SAMPLE = 4  # the graphs may hold this many times `samples`, since they cannot be thinned
SCALING_STRIDE = 16  # one node in this many shows the features' means and deviations well enough


class Tile(NamedTuple):
    """A part of an event's triplet graph, of about a batch in size."""

    features: Tensor
    graph: TripletGraph
    is_true: Tensor
    weight: Tensor


def train_gnn(round_: Round, context: StageContext) -> None:
    def loss(tiles: Sequence[Tile], step: int, generator: torch.Generator) -> Tensor:
        tile = tiles[int(draw_rows(len(tiles), 1, generator))]
        logit = round_.gnn(tile.features, tile.graph)
        return (
            binary_cross_entropy_with_logits(logit, tile.is_true, tile.weight, reduction="sum") / mean_nodes
        )

    schedule = context.settings.gnn
    most_nodes = NODES_PER_SAMPLE * context.settings.samples
    training = _tiles_of_events(round_, context.each_event(), schedule.batch, most_nodes)
    if not any(tile.is_true.any() for tile in training):
        raise NothingToLearn(context.name)
    held_out = _tiles_of_events(round_, context.held_out, schedule.batch, context.settings.samples)
    mean_nodes = fmean(len(tile.weight) for tile in training)
    round_.gnn.encode.standardise(torch.cat([tile.features[::SCALING_STRIDE] for tile in training]))
    context.fit_best(round_.gnn, loss, training, held_out or None, schedule)


def _tiles_of_events(
    round_: Round, events: Iterable[LabelledHits], batch: int, most_nodes: int
) -> list[Tile]:
    tiles = []
    nodes = 0
    for unordered in events:
        hit_table, pairs = round_.pairs(unordered.hit_table)
        event = unordered.on(hit_table)
        doublets = round_.doublets(hit_table, pairs)
        triplets = round_.triplets(hit_table, doublets, round_.joins(hit_table, doublets))
        features = node_features(hit_table.hits, triplets, doublets.logit).table()
        hits = triplets.members[:3]
        is_true = event.is_true(hits)
        weight = torch.where(is_true, TRUE_BONUS + event.weight[hits].mean(0), 1.0)
        for rows in _neighbourhoods(hit_table.hits, hits, batch):
            graph = triplet_graph(triplets.members[:, rows].contiguous(), hit_table.size, len(doublets.logit))
            tiles.append(Tile(features[rows], graph, is_true[rows].float(), weight[rows]))
        nodes += len(features)
        if nodes > most_nodes:
            break
    return tiles


def _neighbourhoods(table: Tensor, hits: Tensor, batch: int) -> Iterator[Tensor]:
    """Rows of triplets (3, t) that are near in azimuth and in dip, so that few neighbours and competitors part."""
    inner, middle, outer = hits
    if not len(middle):
        return
    tiles = max(1, round(len(middle) / batch))
    wedges = min(tiles, MAX_WEDGES)
    dip = torch.atan2(table[Z, outer] - table[Z, inner], table[R, outer] - table[R, inner])
    for wedge in table[PHI, middle].argsort(stable=True).tensor_split(wedges):
        yield from wedge[dip[wedge].argsort(stable=True)].tensor_split(tiles // wedges)
