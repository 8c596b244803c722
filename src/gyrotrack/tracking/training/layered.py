"""Training the parts of a tracker that need layers: its rounds, and its Kalman fit."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import Layers, learn_layers
from gyrotrack.tracking.detector.strips import StripHits, learn_strips
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.settings import TrackerTrainingSettings
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.checks import check_validation, validate
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, change_settings
from gyrotrack.tracking.training.fine_tuning import gentler
from gyrotrack.tracking.training.fit import learn_fit
from gyrotrack.tracking.training.labelled import LabelledHits, sensor_gap_mm
from gyrotrack.tracking.training.rounds import left_after, new_round, sparse_enough, train_round
from gyrotrack.tracking.training.samples import TrainingEvent, first_events
from gyrotrack.tracking.training.variation import varied, with_cropped

LAYER_HITS = 500_000  # enough to show every layer's edges
FIT_HITS = 3_000_000  # enough for every layer's material
# What a later round, or the fit's cut on fakes, may cost in validation score. More is no longer chance.
ROUND_TOLERANCE = 0.002
FIT_CUT_TOLERANCE = 0.01
TRIPLET_POWER = 1.5  # see `_lower_prices`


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


def train_layered(
    tracker: Tracker,
    trained: Sequence[Round],
    events: list[TrainingEvent],
    split: EventSplit,
    force: bool,
    context: StageContext,
) -> dict[str, Any]:
    """Give the tracker its rounds, new or from the `trained` ones, and its fit. Returns its validation figures.

    `events` is emptied, to free its memory.
    """
    settings = tracker.card.settings.training
    progress = context.progress
    layers = tracker.detector.layers
    progress.say(
        f"{len(events[split.voxels])} events for the voxels, {len(events[split.networks])} for the networks"
    )
    progress.say(f"{len(layers.place)} layers, of which {int(layers.barrel.sum())} are cylinders")

    # The fit learns from the events as they are, and the search from their varied forms.
    training = events[split.held_out.stop :]
    for_fit = first_events([event for event in training if event.particles] or training, FIT_HITS)
    _set_sensor_gap(tracker, first_events(training, LAYER_HITS))
    _lower_prices(tracker, round(fmean(len(event.hits.xyz) for event in training)), progress)
    del training
    rng = np.random.default_rng(context.seed)
    labelled = []
    for number in progress.track(range(len(events)), "placing hits"):
        hits, truth, _ = events[number] = varied(events[number], tracker.detector, settings.variation, rng)
        labelled.append(LabelledHits.of(hits, truth, tracker.detector, settings.worth_floor))
    validation = events[split.held_out]
    events.clear()

    if trained:
        context = replace(context, settings=gentler(settings))
    figures, ceilings = _train_rounds(tracker, trained, labelled, split, validation, context)
    if not force and not tracker.card.settings.general:
        check_validation(figures, ceilings, is_layered=True)
    return _add_fit(tracker, for_fit, validation, figures, replace(context, name="fit"))


def _set_sensor_gap(tracker: Tracker, events: Sequence[TrainingEvent]) -> None:
    """In the rounds whose settings give none."""
    labelled = (LabelledHits.of(hits, truth, tracker.detector, 0.0) for hits, truth, _ in events)
    gap_mm = sensor_gap_mm(labelled, tracker.detector.layers)
    rounds = (
        structs.replace(each, sensor_gap_mm=gap_mm) if each.sensor_gap_mm is None else each
        for each in tracker.card.settings.rounds
    )
    change_settings(tracker, rounds=tuple(rounds))


def _lower_prices(tracker: Tracker, usual_hits: int, progress: Progress) -> None:
    """In a more crowded event every candidate is less likely to be true, so the same prices would drop true ones.

    A pair's odds fall as the number of hits rises. A triplet's fall faster, since each of its pairs has more rivals.
    """
    settings = tracker.card.settings
    crowding = usual_hits / settings.training.priced_hits
    if crowding <= 1:
        return
    progress.say(f"events have {crowding:.2f} times the hits that the prices are for, so these are lowered")
    rounds = (
        structs.replace(
            each,
            voxel_price=each.voxel_price / crowding,
            doublet_price=each.doublet_price / crowding,
            gate_price=each.gate_price / crowding**TRIPLET_POWER,
            triplet_price=each.triplet_price / crowding**TRIPLET_POWER,
        )
        for each in settings.rounds
    )
    training = structs.replace(settings.training, priced_hits=usual_hits)
    change_settings(tracker, rounds=tuple(rounds), training=training)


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
    parts = [labelled[part] for part in split]
    labelled.clear()
    parts[-1] = list(with_cropped(parts[-1], tracker.detector.layers, settings.training.variation))
    for number, round_settings in enumerate(settings.rounds, 1):
        if tracker.rounds:
            for part in parts:
                left = progress.track(part, "removing whole tracks")
                part[:] = sparse_enough(
                    [left_after(tracker.rounds[-1], each, settings) for each in left], round_settings
                )
        held_out, for_voxels, for_networks = parts
        context = replace(context, name=f"round {number}", events=for_networks)
        progress.say(context.name)
        try:
            if not for_networks or not (trained or for_voxels):
                raise NothingToLearn(f"round {number}, for which every event has too many hits,")
            if trained:
                round_ = trained[number - 1]
                round_.settings = round_settings
            else:
                round_ = new_round(round_settings, tracker.detector, context, for_voxels)
            ceilings.append(train_round(round_, context, held_out, is_tuned=bool(trained)))
        except NothingToLearn as stage:
            if not tracker.rounds:
                raise GyrotrackError(f"{stage} sees no true candidate; training needs more events") from None
            progress.say(f"{stage} sees no true candidate, so the model ends with round {number - 1}")
            break
        tracker.rounds.append(round_)
        figures.append(validate(tracker, validation, progress))

    scores = np.array([each["score"] for each in figures])
    kept = 1 + int(np.flatnonzero(scores >= scores.max() - ROUND_TOLERANCE)[-1])
    if kept < len(tracker.rounds):
        progress.say(f"later rounds lower the validation score, so the model ends with round {kept}")
        del tracker.rounds[kept:]
    change_settings(tracker, rounds=settings.rounds[:kept])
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
    with_cut = validate(tracker, validation, context.progress)
    if with_cut["score"] >= figures["score"] - FIT_CUT_TOLERANCE:
        return with_cut
    context.progress.say("the fit takes real tracks for fakes, so the model drops none by it")
    change_settings(tracker, assignment=structs.replace(cuts, fitted_real=0.0))
    return figures


def layered_detector(events: Sequence[TrainingEvent], device: torch.device) -> Detector:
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
