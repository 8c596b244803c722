"""From labelled events in memory to a tracker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import Unfinished
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import Layers, learn_layers
from gyrotrack.tracking.detector.strips import StripHits, learn_strips
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.settings import MIN_EVENTS, TrackerSettings, TrackerTrainingSettings
from gyrotrack.tracking.tracker import POSITION, Tracker, TrackerCard
from gyrotrack.tracking.training.checks import check_reach, check_validation
from gyrotrack.tracking.training.context import NothingToLearn, StageContext
from gyrotrack.tracking.training.fine_tuning import gentler, rounds_to_tune
from gyrotrack.tracking.training.fit import learn_fit
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.rounds import left_after, new_round, train_round
from gyrotrack.tracking.training.samples import TrainingEvent
from gyrotrack.tracking.training.variation import varied

LAYER_HITS = 500_000  # enough to show every layer's edges
FIT_HITS = 3_000_000  # enough for every layer's material
REFERENCE_HITS = 300_000  # enough for the guard's figures to a percent
# What a later round, or the fit's cut on fakes, may cost in validation score. More is no longer chance.
ROUND_TOLERANCE = 0.002
FIT_CUT_TOLERANCE = 0.01


class EventSplit(NamedTuple):
    """Which of the shuffled events serve what."""

    held_out: slice
    voxels: slice
    networks: slice

    @classmethod
    def of(cls, events: int, settings: TrackerTrainingSettings, new_voxels: bool = True) -> "EventSplit":
        held_out = min(max(round(settings.validation_share * events), 1), events - 2)
        voxels = min(max(round(settings.voxel_share * events), 1), events - held_out - 1) if new_voxels else 0
        return cls(slice(0, held_out), slice(held_out, held_out + voxels), slice(held_out + voxels, events))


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
    """The layers, the rounds, the fit, and then the guard's reference. `events` is emptied, to free its memory."""
    if len(events) < MIN_EVENTS:
        raise GyrotrackError(
            f"{len(events)} events have weighted particles; training needs {MIN_EVENTS} or more"
        )
    trained = rounds_to_tune(start, settings, inputs) if start else []
    rng = np.random.default_rng(seed)
    events[:] = [events[i] for i in rng.permutation(len(events))]
    if len(events) >= settings.training.max_events:
        del events[settings.training.max_events :]
        progress.say(f"using {len(events)} events, the preset's training.max_events")
    split = EventSplit.of(len(events), settings.training, new_voxels=not start)
    for_training = slice(split.held_out.stop, None)
    for_validation, for_voxels, for_networks = (len(events[part]) for part in split)
    progress.say(
        f"{for_voxels} events for the voxels, {for_networks} for the networks, {for_validation} held out"
    )
    record: dict[str, Any] = {"seed": seed, "voxel_events": for_voxels, "network_events": for_networks}
    record["beam_mm"] = settings.training.variation.beam_mm
    if start:
        record["started_from"] = start.card.training
        settings = structs.replace(settings, rounds=settings.rounds[: len(trained)])

    detector = start.detector if start else _detector(events[for_training], torch.device(device))
    progress.say(
        f"{len(detector.layers.place)} layers, of which {int(detector.layers.barrel.sum())} are cylinders"
    )
    label = partial(LabelledHits.of, detector=detector, weight_floor=settings.training.worth_floor)
    if not force:
        check_reach(label(hits, truth) for hits, truth, _ in events)

    # The fit and the guard learn from the events as they are, and the search from their varied forms.
    for_fit = _first(
        [event for event in events[for_training] if event.particles] or events[for_training], FIT_HITS
    )
    for_reference = _first(events[split.held_out] + events[split.networks], REFERENCE_HITS)
    labelled = []
    for number in progress.track(range(len(events)), "placing hits"):
        events[number] = varied(events[number], detector, settings.training.variation, rng)
        labelled.append(label(events[number].hits, events[number].truth))
    validation = events[split.held_out]
    events.clear()

    tracker = Tracker(TrackerCard(settings, record, (*POSITION, *inputs)), detector, [])
    context = StageContext(
        "", (), gentler(settings.training) if start else settings.training, seed, work, progress
    )
    figures, ceilings = _train_rounds(tracker, trained, labelled, split, validation, context)
    if not force:
        check_validation(figures, ceilings)
    figures = _add_fit(tracker, for_fit, validation, figures, replace(context, name="fit"))
    tracker.card = structs.replace(tracker.card, training=record | {"validation": figures})
    with suppress(GyrotrackError):  # a model that was kept by force may find no track to describe
        return tracker.with_reference(event.hits for event in for_reference)
    return tracker


def _train_rounds(
    tracker: Tracker,
    trained: Sequence[Round],
    labelled: list[LabelledHits],
    split: EventSplit,
    validation: Sequence[TrainingEvent],
    context: StageContext,
) -> tuple[dict[str, Any], dict[str, float]]:
    """Give the tracker its rounds, up to the last that helps. Returns its figures, and the first round's ceilings."""
    settings = tracker.card.settings
    progress = context.progress
    figures = []
    ceilings = []
    for number, round_settings in enumerate(settings.rounds, 1):
        if tracker.rounds:
            left = progress.track(labelled, "removing whole tracks")
            labelled[:] = [left_after(tracker.rounds[-1], event, settings) for event in left]
        context = replace(context, name=f"round {number}", events=labelled[split.networks])
        progress.say(context.name)
        try:
            if trained:
                round_ = trained[number - 1]
            else:
                round_ = new_round(round_settings, tracker.detector, context, labelled[split.voxels])
            ceilings.append(train_round(round_, context, labelled[split.held_out]))
        except NothingToLearn as stage:
            if not tracker.rounds:
                raise GyrotrackError(f"{stage} sees no true candidate; training needs more events") from None
            progress.say(f"{stage} sees no true candidate, so the model ends with round {number - 1}")
            break
        tracker.rounds.append(round_)
        figures.append(_validate(tracker, validation, progress))

    scores = np.array([each["score"] for each in figures])
    kept = 1 + int(np.flatnonzero(scores >= scores.max() - ROUND_TOLERANCE)[-1])
    if kept < len(tracker.rounds):
        progress.say(f"later rounds lower the validation score, so the model ends with round {kept}")
        del tracker.rounds[kept:]
    _change_settings(tracker, rounds=settings.rounds[:kept])
    return figures[kept - 1], ceilings[0]


def _add_fit(
    tracker: Tracker,
    events: Sequence[TrainingEvent],
    validation: Sequence[TrainingEvent],
    figures: dict[str, Any],
    context: StageContext,
) -> dict[str, Any]:
    """Give the tracker its fit. Returns its `figures` anew, since `find` may drop tracks by the fit."""
    tracker.fitter = learn_fit(tracker, events, context)
    cuts = tracker.card.settings.assignment
    if tracker.fitter is None or not cuts.fitted_real:
        return figures
    with_cut = _validate(tracker, validation, context.progress)
    if with_cut["score"] >= figures["score"] - FIT_CUT_TOLERANCE:
        return with_cut
    context.progress.say("the fit takes real tracks for fakes, so the model drops none by it")
    _change_settings(tracker, assignment=structs.replace(cuts, fitted_real=0.0))
    return figures


def _change_settings(tracker: Tracker, **changes: object) -> None:
    tracker.card = structs.replace(tracker.card, settings=structs.replace(tracker.card.settings, **changes))


def _first(events: list[TrainingEvent], hits: int) -> list[TrainingEvent]:
    """As many as it takes to have so many hits."""
    return events[: 1 + np.searchsorted(np.cumsum([len(event.hits.xyz) for event in events]), hits)]


def _detector(events: Sequence[TrainingEvent], device: torch.device) -> Detector:
    """The layers are learned from particles' hits alone, since noise may lie anywhere."""
    stride = 1 + sum(len(event.hits.xyz) for event in events) // LAYER_HITS
    xyz = np.concatenate([hits.xyz[truth.particle_id > 0][::stride] for hits, truth, _ in events])
    # Long strips report their middles, which leaves gaps that their true crossings fill.
    on_strips = StripHits.of(event[:2] for event in events)
    x, y, z = np.concatenate([xyz, on_strips.true_xyz[::stride]]).T
    layers = Layers(*(field.to(device) for field in learn_layers(np.hypot(x, y), z)))
    extra = [event.hits.extra[::stride] for event in events if event.hits.extra is not None]
    detector = Detector.aligned(layers, np.concatenate(extra) if extra else None)
    return detector._replace(strips=learn_strips(on_strips, xyz, stride, layers))


def _validate(tracker: Tracker, events: Sequence[TrainingEvent], progress: Progress) -> dict[str, Any]:
    tallies = []
    for hits, truth, _ in events:
        tallies.append(tally(truth.particle_id, truth.weight, tracker.find(hits.xyz, hits.extra, force=True)))
    figures = summarise(tallies)
    progress.say(f"  validation score {figures['score']:.4f}, fake rate {figures['fake_rate']:.4f}")
    return figures
