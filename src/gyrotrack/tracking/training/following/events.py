"""Giving a tracker its general pass: as its whole search, or for the hits that its layered rounds leave open."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from gyrotrack.core.events import NOISE, FurtherOwners, Hits, Truth
from gyrotrack.tracking.following.general import GeneralPass
from gyrotrack.tracking.following.settings import DetectorSettings, ForwardingSettings
from gyrotrack.tracking.passes import open_rows
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.survey import DetectorSurvey, survey
from gyrotrack.tracking.training.following.train import train_general_pass
from gyrotrack.tracking.training.samples import TrainingEvent, first_events

SURVEY_HITS = 400_000  # enough for the symmetries to a few percent
HELD_OUT_HITS = 150_000


def survey_events(
    events: Sequence[TrainingEvent], given: DetectorSettings, inputs: Sequence[str]
) -> DetectorSurvey:
    paths = [TruePaths.of(hits, truth) for hits, truth, _ in first_events(events, SURVEY_HITS, fewest=4)]
    return survey(TruePaths.joined(paths), given, tuple(inputs))


def add_general_pass(
    tracker: Tracker,
    events: Sequence[TrainingEvent],
    held_out: Sequence[TrainingEvent],
    surveyed: DetectorSurvey,
    earlier: GeneralPass | None,
    context: StageContext,
) -> dict[str, float]:
    """Returns the share of the true steps that each of its filters keeps. It goes on from an `earlier` pass."""
    settings = tracker.card.settings.general
    assert settings is not None

    def paths_of(some: Sequence[TrainingEvent], most_hits: int) -> list[TruePaths]:
        found = []
        hits = 0
        for event in context.progress.track(some, "tracing particles"):
            found.append(TruePaths.of(*(_left_open(tracker, event) if tracker.rounds else event[:2])))
            hits += len(found[-1].xyz)
            if hits >= most_hits:
                break
        return found

    training = paths_of(events, settings.max_hits)
    if tracker.rounds:  # what they leave is too hard for the quick search
        settings = structs.replace(settings, forwarding=ForwardingSettings(tried=False))
    voxels = tracker.card.settings.detector.voxels
    tracker.follower, ceilings = train_general_pass(
        training, paths_of(held_out, HELD_OUT_HITS), surveyed.frame, settings, voxels, earlier, context
    )
    return ceilings


def _left_open(tracker: Tracker, event: TrainingEvent) -> tuple[Hits, Truth]:
    """The hits that the rounds leave open. Those of a particle that is mostly found already count as noise."""
    hits, truth, _ = event
    is_open, xyz = open_rows(tracker, hits.xyz, hits.extra)
    particle = np.unique(truth.particle_id, return_inverse=True)[1]
    is_wanted = 2 * np.bincount(particle, is_open) > np.bincount(particle)
    particle_id = np.where(is_wanted[particle], truth.particle_id, NOISE)[is_open]
    hit_id = hits.hit_id[is_open]
    shared = truth.shared
    if shared is not None:
        is_kept = np.isin(shared.hit_id, hit_id) & np.isin(shared.particle_id, particle_id)
        shared = FurtherOwners(shared.hit_id[is_kept], shared.particle_id[is_kept])
    return (
        replace(
            hits, hit_id=hit_id, xyz=xyz[is_open], extra=None if hits.extra is None else hits.extra[is_open]
        ),
        replace(truth, hit_id=hit_id, particle_id=particle_id, weight=truth.weight[is_open], shared=shared),
    )
