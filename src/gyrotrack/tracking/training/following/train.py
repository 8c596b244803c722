"""From labelled events to a general pass."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import cast

import torch
from msgspec import structs

from gyrotrack.core.errors import error_context
from gyrotrack.kernels.segments import TooDense
from gyrotrack.tracking.following.follower import Follower, LearnedCuts
from gyrotrack.tracking.following.forwarding.forwarder import Forwarder
from gyrotrack.tracking.following.frame import Frame
from gyrotrack.tracking.following.general import GeneralPass
from gyrotrack.tracking.following.seeding.seeds import FIRST_END
from gyrotrack.tracking.following.settings import FollowerSettings
from gyrotrack.tracking.following.storage import follower_from, follower_tensors
from gyrotrack.tracking.training.context import NothingToLearn, StageContext
from gyrotrack.tracking.training.following.building import train_builders
from gyrotrack.tracking.training.following.cuts import merit_per_particle
from gyrotrack.tracking.training.following.forwarding import new_forwarder, train_forwarder
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.samples import LabelledBatch, StageBatches
from gyrotrack.tracking.training.following.seeding import (
    train_doublets,
    train_gates,
    train_gnn,
    train_triplets,
)
from gyrotrack.tracking.training.following.voxels import grow_tree, learn_links, voxel_boxes, voxel_count
from gyrotrack.training.loop import seeded

LEAST_GAIN = 0.002  # in merit for each particle, that is worth the graph search's tenfold time
SOME_EVENTS = 20
FEW_HITS = 6  # of a usual particle in a pixel detector, for which the presets' prices were chosen
MOST_SPARE = 10.0
HITS_PER_BATCH = 20_000
FIRST_BATCHES = 10  # enough for the first gates and filter, which only guide the second
MAX_EVENTS_PER_BATCH = 256
WIDEST = LearnedCuts(
    doublet=-math.inf,
    gate=0.0,
    triplet=-math.inf,
    branch=0.0,
    join=0.6,
    remerges=1,
    near_join=0.4,
    far_join=0.15,
    near_member=0.2,
    member=0.5,
    real=0.5,
)


def train_general_pass(
    training: Sequence[TruePaths],
    held_out: Sequence[TruePaths],
    frame: Frame,
    settings: FollowerSettings,
    voxels: int | None,
    earlier: GeneralPass | None,
    context: StageContext,
) -> tuple[GeneralPass, dict[str, float]]:
    """The trained pass, and the share of the held-out events' true steps that each of its filters keeps, if it has any.

    The quick search is tried first, and the graph search must beat it. An `earlier` pass keeps its kind.
    """
    if not any(len(event.steps()) for event in training):
        raise NothingToLearn("the general pass")

    def batches_for(search: GeneralPass, name: str) -> StageBatches:
        own = context.named(name) if name else context
        return StageBatches(list(_batches(search, training)), list(_batches(search, held_out)), own)

    def judged(search: GeneralPass, batches: StageBatches, name: str) -> float:
        merit = merit_per_particle(search, batches)
        context.progress.say(
            f"  the {name} search finds {merit:.2%} of the particles, net of its ghosts and clones"
        )
        return merit

    quick = None
    if isinstance(earlier, Forwarder):
        quick = deepcopy(earlier)
    elif earlier is None and settings.forwarding.tried:
        quick = new_forwarder(training, frame, settings.forwarding, voxels, context.seed)
    if quick is not None:
        batches = batches_for(quick, "forwarding")
        try:
            train_forwarder(quick, batches, settings)
            quick_merit = judged(quick, batches, "quick")
        except (TooDense, NothingToLearn):
            if earlier is not None:
                raise
            context.progress.say("  the quick search does not suit these events")
            quick = None
        if quick is not None and (earlier is not None or quick_merit >= settings.forwarding.enough):
            return quick, {}

    follower = _start_follower(training, frame, settings, voxels, earlier, context.seed)
    batches = batches_for(follower, "")
    ceilings = _train_follower(follower, batches)
    if quick is not None and judged(follower, batches, "graph") < quick_merit + LEAST_GAIN:
        context.progress.say("  the quick search is kept")
        return quick, {}
    return follower, ceilings


def _start_follower(
    training: Sequence[TruePaths],
    frame: Frame,
    settings: FollowerSettings,
    voxels: int | None,
    earlier: GeneralPass | None,
    seed: int,
) -> Follower:
    spare = _spare(training)
    settings = _with_higher_prices(settings, spare)
    if earlier is None:
        follower = _new_follower(training, frame, settings, voxels, seed)
    else:
        with error_context(
            "the preset's networks differ in size from the model's to start from", RuntimeError
        ):
            follower = cast(Follower, follower_from(follower_tensors(earlier), settings, len(frame.centre)))
    # A long track has a doubtful twig at every crossing, so its branches must be surer.
    follower.cuts = WIDEST._replace(branch=math.log(2 * spare - 1))
    return follower


def _train_follower(follower: Follower, batches: StageBatches) -> dict[str, float]:
    train_doublets(follower, batches.named("doublets"))
    some = StageBatches(batches.training[:FIRST_BATCHES], batches.held_out[:1], batches.context)
    train_gates(follower, some.named("first gates"), is_first=True)
    train_triplets(follower, some.named("first triplets"), is_first=True)
    train_gates(follower, batches.named("gates"), is_first=False)
    train_triplets(follower, batches.named("triplets"), is_first=False)
    ceilings = _ceilings(follower, batches)
    train_gnn(follower, batches.named("GNN"))
    train_builders(follower, batches)
    return ceilings


def _spare(events: Sequence[TruePaths]) -> float:
    """How many times as long a usual particle is as the presets' prices assume, or 1."""
    return min(max(TruePaths.joined(events[:SOME_EVENTS]).usual_size() / FEW_HITS, 1.0), MOST_SPARE)


def _with_higher_prices(settings: FollowerSettings, spare: float) -> FollowerSettings:
    """A long particle can spare some of its steps, which the joins bridge. The powers were chosen on a TPC."""
    return structs.replace(
        settings,
        voxel_price=settings.voxel_price * spare**1.5,
        doublet_price=settings.doublet_price * spare**1.5,
        triplet_price=settings.triplet_price * spare,
        gate_efficiency=max(1 - (1 - settings.gate_efficiency) * spare, 0.5),
    )


def _new_follower(
    events: Sequence[TruePaths], frame: Frame, settings: FollowerSettings, voxels: int | None, seed: int
) -> Follower:
    """With its voxels learned, and its networks not yet."""
    paths = TruePaths.joined(events)
    hits = frame.place(paths.xyz, paths.extra)
    steps = paths.steps()
    tree = grow_tree(hits[:3].T.numpy(), voxels or voxel_count(hits.shape[1], len(events)))
    links = learn_links(hits, steps, len(events), tree, frame.traits, settings)
    with seeded(seed):
        follower = Follower(settings, frame, tree, links, WIDEST)
    follower.boxes.copy_(voxel_boxes(hits, tree))
    return follower


def _batches(search: GeneralPass, events: Sequence[TruePaths]) -> Iterator[LabelledBatch]:
    waiting: list[TruePaths] = []
    for number, event in enumerate(events, 1):
        waiting.append(event)
        is_full = (
            sum(len(each.xyz) for each in waiting) >= HITS_PER_BATCH or len(waiting) == MAX_EVENTS_PER_BATCH
        )
        if is_full or number == len(events):
            paths = TruePaths.joined(waiting)
            batch = search.voxelise(paths.xyz, paths.extra, paths.event, len(waiting))
            yield LabelledBatch(batch, paths.reordered(batch.point))
            waiting = []


def _ceilings(follower: Follower, batches: StageBatches) -> dict[str, float]:
    """Says how many candidates each stage makes, and returns the share of the true steps that are among them."""
    batch, paths = batches.held_out[0]
    pairs = follower.pairs(batch)
    doublets = follower.doublets(batch, pairs)
    steps = max(len(paths.steps()), 1)
    shares = {}

    def report(stage: str, count: int, covered: int) -> None:
        shares[stage] = covered / steps
        batches.context.progress.say(
            f"  {stage}: {count / batch.size:.1f} for each hit, with {shares[stage]:.2%} of the true steps"
        )

    for stage, hits in {"voxel pairs": pairs, "doublets": doublets.hit.view(-1, 2)}.items():
        report(stage, len(hits), int(paths.is_path(hits).sum()))
    gated = follower.gated(batch, doublets)
    for stage, triplets in {"gated triplets": gated, "triplets": follower.triplets(batch, doublets)}.items():
        true = triplets[paths.is_path(triplets[:, :FIRST_END])]
        report(stage, len(triplets), len(torch.unique(true[:, FIRST_END:] >> 1)))
    return shares
