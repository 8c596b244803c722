"""Teaching one round, each stage on what the stages before it let through."""

from collections.abc import Callable, Sequence
from statistics import fmean

from torch import Tensor

from gyrotrack.kernels.segments import owners
from gyrotrack.nn.mlp import Features
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.finding.doublets import doublet_features
from gyrotrack.tracking.finding.micrographs import HIT
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.finding.triplets import triplet_features
from gyrotrack.tracking.settings import RoundSettings, TrackerSettings
from gyrotrack.tracking.search import unsettled
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.filters import train_filter
from gyrotrack.tracking.training.gates import train_gate
from gyrotrack.tracking.training.gnn import train_gnn
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.roads import train_road
from gyrotrack.tracking.training.scorers import micrographs_at, targets, train_scorer
from gyrotrack.tracking.training.voxels import cut_rings, link_rings
from gyrotrack.training.loop import seeded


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


def train_round(stage: Round, context: StageContext, held_out: Sequence[LabelledHits]) -> None:
    """Train the round's networks, from wherever they stand, and report each stage on the `held_out` events."""
    settings, links, named = stage.settings, stage.links, context.named

    def report(name: str, candidates: Callable[[LabelledHits], tuple[int, float]]) -> None:
        if not held_out:
            return
        counts, ceilings = zip(*map(candidates, held_out), strict=True)
        context.progress.say(f"  {name:<18}{fmean(counts):>12,.0f} per event, ceiling {fmean(ceilings):.4f}")

    def doublets(event: LabelledHits) -> tuple[LabelledHits, Tensor, Features]:
        hit_table, pairs = stage.pairs(event.hit_table)
        return event.on(hit_table), pairs[:2], doublet_features(hit_table.hits, pairs, links.log_odds)

    def triplets(event: LabelledHits) -> tuple[LabelledHits, Tensor, Features]:
        hit_table, pairs = stage.pairs(event.hit_table)
        kept = stage.doublets(hit_table, pairs)
        joins = stage.joins(hit_table, kept)
        return event.on(hit_table), joins[:3], triplet_features(hit_table.hits, joins, kept.logit)

    def kept_doublets(event: LabelledHits) -> tuple[int, float]:
        hit_table, pairs = stage.pairs(event.hit_table)
        return _count(event.on(hit_table), stage.doublets(hit_table, pairs).pairs[:2])

    def kept_triplets(event: LabelledHits) -> tuple[int, float]:
        hit_table, pairs = stage.pairs(event.hit_table)
        kept = stage.doublets(hit_table, pairs)
        return _count(
            event.on(hit_table), stage.triplets(hit_table, kept, stage.joins(hit_table, kept)).members[:3]
        )

    report("hits", lambda event: (event.hit_table.size, float(event.weight.sum())))
    report("voxel pairs", lambda event: _count(*doublets(event)[:2]))
    train_filter(stage.doublet_filter, doublets, settings.doublet_price, named("doublet filter"))
    report("doublets", kept_doublets)
    train_gate(stage, named("gates"))
    report("gated triplets", lambda event: _count(*triplets(event)[:2]))
    train_filter(stage.triplet_filter, triplets, settings.triplet_price, named("triplet filter"))
    report("triplets", kept_triplets)
    train_gnn(stage, named("GNN"))
    train_road(stage, named("roads"))
    report("micro-graphs", lambda event: _covered(stage, event))
    for trial in range(settings.trials):
        train_scorer(stage, trial, named(f"Set Transformer {trial + 1}"))


def left_after(stage: Round, event: LabelledHits, settings: TrackerSettings) -> LabelledHits:
    """What is left of an event for the next round."""
    hit_table, verdicts = stage(event.hit_table)
    return event.on(unsettled(hit_table, verdicts, settings.assignment))


def _count(event: LabelledHits, hits: Tensor) -> tuple[int, float]:
    return hits.shape[1], event.ceiling(hits)


def _covered(stage: Round, event: LabelledHits) -> tuple[int, float]:
    event, graphs = micrographs_at(stage, event, 0)
    member, verdicts = targets(event, graphs)
    found = graphs.tokens[HIT, member * verdicts[owners(graphs.starts), 0] > 0]
    return len(verdicts), float(event.weight[found.unique()].sum())


teach_round = train_round
after = left_after
