"""From labelled events in memory to a tracker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import Unfinished
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.following.settings import FollowerSettings
from gyrotrack.tracking.settings import MIN_EVENTS, TrackerSettings
from gyrotrack.tracking.tracker import POSITION, Tracker, TrackerCard
from gyrotrack.tracking.training.checks import check_points, check_validation, validate, why_not_layered
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, change_settings
from gyrotrack.tracking.training.fine_tuning import rounds_to_tune
from gyrotrack.tracking.training.following.events import add_general_pass, survey_events
from gyrotrack.tracking.training.following.survey import DetectorSurvey
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.layered import EventSplit, layered_detector, train_layered
from gyrotrack.tracking.training.samples import TrainingEvent, first_events
from gyrotrack.tracking.trajectories.calibration import FoundEvent
from gyrotrack.tracking.trajectories.learning import learn_trajectories

REFERENCE_HITS = 300_000  # enough for the guard's figures to a percent
REFERENCE_EVENTS = 30  # and for their scatter, where there are no layers
OPEN_SHARE = 0.25  # of an event's hits, about, that layered rounds leave to the general pass
MOST_HITS_WITHOUT_ROUNDS = 3000  # in a usual event. Rounds are there for speed, which matters beyond that
# What the general pass must add to the rounds' validation score to be worth its time.
LEAST_GAIN = 0.002


@plain_torch()
@torch.no_grad()
def train(
    events: list[TrainingEvent],
    settings: TrackerSettings,
    *,
    inputs: Sequence[str],
    seed: int,
    device: str,
    force: bool,
    progress: Progress,
    work: Unfinished | None = None,
    start: Tracker | None = None,
) -> Tracker:
    """The survey, layered rounds where they suit, the general pass, and then the guard's reference.

    `events` is emptied, to free its memory.
    """
    if len(events) < MIN_EVENTS:
        raise GyrotrackError(
            f"{len(events)} events have weighted particles; training needs {MIN_EVENTS} or more"
        )
    if start and settings.training.keep_rounds:
        settings = structs.replace(settings, rounds=start.card.settings.rounds)
    trained = rounds_to_tune(start, settings, inputs, seed) if start else []
    events[:] = [events[i] for i in np.random.default_rng(seed).permutation(len(events))]
    if len(events) >= settings.training.max_events:
        del events[settings.training.max_events :]
        progress.say(f"using {len(events)} events, the preset's training.max_events")
    split = EventSplit.of(len(events), settings.training, new_voxels=not start)
    held_out = events[split.held_out]
    training = events[split.held_out.stop :]
    progress.say(f"{len(training)} events for training, {len(held_out)} held out")

    surveyed = survey_events(training, settings.detector, inputs)
    if not force:
        check_points(surveyed)
    detector, search = _choose_search(training, settings, surveyed, start, torch.device(device))
    for line in (*surveyed.lines, search):
        progress.say(line)
    record: dict[str, Any] = {"seed": seed, "events": len(training), "detector": [*surveyed.lines, search]}
    if start:
        record["started_from"] = start.card.training
        settings = structs.replace(settings, rounds=settings.rounds[: len(trained)])
    is_layered = len(detector.layers.place) > 0
    if not is_layered:
        settings = structs.replace(settings, rounds=(), general=settings.general or FollowerSettings())
    elif settings.general and not settings.general.after_rounds:
        settings = structs.replace(settings, general=None)

    general = settings.general
    for_general = first_events(training, int(general.max_hits / OPEN_SHARE)) if general else []
    for_reference = first_events(
        held_out + training[::-1], REFERENCE_HITS, 1 if is_layered else REFERENCE_EVENTS
    )
    del training
    tracker = Tracker(TrackerCard(settings, record, (*POSITION, *inputs)), detector, [])
    context = StageContext("", (), settings.training, seed, work, progress)
    if start and is_layered and settings.training.keep_rounds:
        tracker = replace(start.without_reference(), card=tracker.card, rounds=trained, follower=None)
        change_settings(tracker, training=start.card.settings.training)  # which are those of its rounds
        record["beam_mm"] = start.card.training.get("beam_mm", 0.0)
    elif is_layered:
        record["beam_mm"] = settings.training.variation.beam_mm
        figures = train_layered(tracker, trained, events, split, force, context)
    events.clear()
    if general:
        figures = _add_general(tracker, for_general, held_out, surveyed, start, force, context)
    elif start and settings.training.keep_rounds:
        figures = validate(tracker, held_out, progress)

    if not is_layered:
        record["detector"] += _add_trajectories(tracker, for_general, held_out, progress)

    tracker.card = structs.replace(tracker.card, training=record | {"validation": figures})
    with suppress(GyrotrackError):  # a model that was kept by force may find no track to describe
        return tracker.with_reference(event.hits for event in for_reference)
    return tracker


def _add_trajectories(
    tracker: Tracker, events: Sequence[TrainingEvent], held_out: Sequence[TrainingEvent], progress: Progress
) -> list[str]:
    """Gives a tracker without layers its fit, and returns what that concluded."""
    found = [
        FoundEvent(hits.xyz, tracker.find(hits.xyz, hits.extra, force=True), truth.particle_id)
        for hits, truth, _ in first_events(held_out, REFERENCE_HITS)
    ]
    tracker.trajectories = learn_trajectories(events, progress, found, tracker.card.settings.detector)
    lines = tracker.trajectories.describe() if tracker.trajectories else []
    for line in lines:
        progress.say(line)
    return lines


def _choose_search(
    events: Sequence[TrainingEvent],
    settings: TrackerSettings,
    surveyed: DetectorSurvey,
    start: Tracker | None,
    device: torch.device,
) -> tuple[Detector, str]:
    """The detector, with no layers unless rounds are to search them, and a sentence that says why."""
    if start:
        return start.detector, "the search is that of the model to start from"
    layered = settings.detector.layered
    cause: str | None = "the preset says so"
    usual_hits = np.mean([len(event.hits.xyz) for event in events])
    if (
        layered is None
        and settings.general
        and settings.general.after_rounds
        and usual_hits < MOST_HITS_WITHOUT_ROUNDS
    ):
        cause = f"in events of {usual_hits:,.0f} hits it is quick enough, and the more accurate"
    elif settings.rounds and layered is not False:
        try:
            detector = layered_detector(events, device)
            labelled = (LabelledHits.of(hits, truth, detector, 0.0) for hits, truth, _ in events)
            cause = None if layered else why_not_layered(surveyed.found, labelled)
        except GyrotrackError as error:
            if layered:
                raise
            cause = str(error)
        if cause is None:
            return (
                detector,
                "the hits lie on cylinders and discs around the beam, which layered rounds search",
            )
    extra = [event.hits.extra for event in events if event.hits.extra is not None]
    detector = Detector.aligned(Layers.none(), np.concatenate(extra) if extra else None)
    return detector, f"the general pass searches alone, with no layered rounds: {cause}"


def _add_general(
    tracker: Tracker,
    events: Sequence[TrainingEvent],
    held_out: Sequence[TrainingEvent],
    surveyed: DetectorSurvey,
    start: Tracker | None,
    force: bool,
    context: StageContext,
) -> dict[str, Any]:
    """Returns the tracker's validation figures. After layered rounds, the pass stays only if it helps."""
    progress = context.progress
    without = validate(tracker, held_out, progress) if tracker.rounds else None
    figures = None
    ceilings: dict[str, float] = {}
    if without is None or without["score"] < 1 - 2 * LEAST_GAIN:
        progress.say("the general pass")
        earlier = start.follower if start else None
        try:
            ceilings = add_general_pass(
                tracker, events, held_out, surveyed, earlier, replace(context, name="general")
            )
            figures = validate(tracker, held_out, progress)
        except NothingToLearn as stage:
            if without is None:
                raise GyrotrackError(f"{stage} sees no true candidate; training needs more events") from None
    if without is not None and (figures is None or figures["score"] < without["score"] + LEAST_GAIN):
        progress.say("the rounds leave too little for a general pass, so the model has none")
        tracker.follower = None
        change_settings(tracker, general=None)
        figures = without
    assert figures is not None
    if not force:
        check_validation(figures, {} if tracker.rounds else ceilings, is_layered=bool(tracker.rounds))
    return figures
