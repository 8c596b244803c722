"""Training one round, each stage on what the stages before it let through."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from gyrotrack.kernels.segments import owners
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.finding.doublets import doublet_features
from gyrotrack.tracking.finding.micrographs import HIT
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.finding.triplets import triplet_features
from gyrotrack.tracking.search import unsettled
from gyrotrack.tracking.settings import RoundSettings, TrackerSettings
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.fine_tuning import pull_back_seeding
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.networks.filters import FilterInput, train_filter
from gyrotrack.tracking.training.networks.gates import train_gate
from gyrotrack.tracking.training.networks.gnn import train_gnn
from gyrotrack.tracking.training.networks.roads import train_road
from gyrotrack.tracking.training.networks.scorers import REAL, micrographs_at, targets, train_scorer
from gyrotrack.tracking.training.voxels import cut_rings, link_rings
from gyrotrack.training.loop import seeded


class StageYield(NamedTuple):
    """How many candidates of an event leave a stage, and the share of its score that the true ones cover."""

    candidates: int
    ceiling: float


def new_round(
    settings: RoundSettings, detector: Detector, context: StageContext, events: Sequence[LabelledHits]
) -> Round:
    """The voxels learn from other `events` than the networks, which would otherwise trust them too much."""
    cells = cut_rings(events, detector.layers, settings.cells)
    links = link_rings(
        context.progress.track(events, f"{context.name} voxels"), detector.layers, cells, settings
    )
    with seeded(context.seed):
        return Round(settings, detector, cells, links)


def train_round(
    round_: Round, context: StageContext, held_out: Sequence[LabelledHits], is_tuned: bool = False
) -> dict[str, float]:
    """Train the round's networks, from wherever they stand. Returns each stage's ceiling on the `held_out` events."""
    old_weights = copy.deepcopy(round_.state_dict())
    settings = round_.settings
    named = replace(context, held_out=held_out).named
    ceilings = {}

    def report(stage: str, measure: Callable[[Round, LabelledHits], StageYield]) -> None:
        if held_out:
            yields = [measure(round_, event) for event in held_out]
            count = fmean(each.candidates for each in yields)
            ceilings[stage] = fmean(each.ceiling for each in yields)
            context.progress.say(f"  {stage:<18}{count:>12,.0f} per event, ceiling {ceilings[stage]:.4f}")

    report("hits", _hits)
    report("voxel pairs", _voxel_pairs)
    train_filter(
        round_.doublet_filter, partial(_pairs, round_), settings.doublet_price, named("doublet filter")
    )
    report("doublets", _doublets)
    train_gate(round_, named("gates"))
    report("gated triplets", _gated_triplets)
    train_filter(
        round_.triplet_filter, partial(_joins, round_), settings.triplet_price, named("triplet filter")
    )
    report("triplets", _triplets)
    train_gnn(round_, named("GNN"))
    if is_tuned:
        pull_back_seeding(round_, old_weights)
    train_road(round_, named("roads"))
    report("micro-graphs", _micrographs)
    for trial in range(settings.trials):
        train_scorer(round_, trial, named(f"Set Transformer {trial + 1}"))
    return ceilings


def left_after(round_: Round, event: LabelledHits, settings: TrackerSettings) -> LabelledHits:
    """What is left of an event for the next round."""
    hit_table, scored = round_(event.hit_table)
    return event.on(unsettled(hit_table, scored, settings.assignment))


def sparse_enough(events: Sequence[LabelledHits], settings: RoundSettings) -> list[LabelledHits]:
    """Those that the round would search."""
    return [event for event in events if event.hit_table.size <= (settings.max_hits or math.inf)]


def _pairs(round_: Round, event: LabelledHits) -> FilterInput:
    hit_table, pairs = round_.pairs(event.hit_table)
    features = doublet_features(hit_table.hits, pairs, round_.links.log_odds)
    return FilterInput(event.on(hit_table), pairs[:2], features)


def _joins(round_: Round, event: LabelledHits) -> FilterInput:
    hit_table, pairs = round_.pairs(event.hit_table)
    doublets = round_.doublets(hit_table, pairs)
    joins = round_.joins(hit_table, doublets)
    return FilterInput(
        event.on(hit_table), joins[:3], triplet_features(hit_table.hits, joins, doublets.logit)
    )


def _hits(round_: Round, event: LabelledHits) -> StageYield:
    return StageYield(event.hit_table.size, float(event.score_share.sum()))


def _voxel_pairs(round_: Round, event: LabelledHits) -> StageYield:
    event, hits, _ = _pairs(round_, event)
    return StageYield(hits.shape[1], event.ceiling(hits))


def _doublets(round_: Round, event: LabelledHits) -> StageYield:
    hit_table, pairs = round_.pairs(event.hit_table)
    hits = round_.doublets(hit_table, pairs).pairs[:2]
    return StageYield(hits.shape[1], event.on(hit_table).ceiling(hits))


def _gated_triplets(round_: Round, event: LabelledHits) -> StageYield:
    event, hits, _ = _joins(round_, event)
    return StageYield(hits.shape[1], event.ceiling(hits))


def _triplets(round_: Round, event: LabelledHits) -> StageYield:
    hit_table, pairs = round_.pairs(event.hit_table)
    doublets = round_.doublets(hit_table, pairs)
    hits = round_.triplets(hit_table, doublets, round_.joins(hit_table, doublets)).members[:3]
    return StageYield(hits.shape[1], event.on(hit_table).ceiling(hits))


def _micrographs(round_: Round, event: LabelledHits) -> StageYield:
    event, graphs = micrographs_at(round_, event, 0)
    member, of_sets = targets(event, graphs)
    found = graphs.tokens[HIT, member * of_sets[owners(graphs.starts), REAL] > 0]
    return StageYield(len(of_sets), float(event.score_share[found.unique()].sum()))
