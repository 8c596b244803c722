"""From labelled events to a model folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import check_destination
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import Layers, learn_layers
from gyrotrack.tracking.settings import TrackerSettings
from gyrotrack.tracking.tracker import JOB, POSITION, Tracker, TrackerCard, tracking_device
from gyrotrack.tracking.training.context import NothingToLearn, StageContext
from gyrotrack.tracking.training.fit import learn_fit
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.rounds import left_after, new_round, train_round
from gyrotrack.tracking.training.samples import TrainingEvent, read_training_events
from gyrotrack.training.checkpoints import Workspace, digest

LAYER_HITS = 500_000  # enough to show every layer's edges
FIT_HITS = 3_000_000  # enough for every layer's material


def train_tracker(
    data: Iterable[str | Path],
    folder: str | Path,
    preset: str | Path = "accurate",
    *,
    inputs: Sequence[str] = (),
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Tracker:
    """Train on the labelled events in `data` (files, folders, zips) and write the model to `folder`.

    `inputs` names more columns for the networks to see. Events with particles' momenta teach the fit too.
    After a kill, the same call carries on from its checkpoints in `<folder>.unfinished`.
    """
    settings, folder, place = load_preset(JOB, preset, TrackerSettings), Path(folder), tracking_device(device)
    check_destination(folder, overwrite)
    events = read_training_events(
        map(Path, data), inputs, names, settings.training.max_events, seed, progress
    )
    held = min(max(round(settings.training.validation_share * len(events)), 1), len(events) - 2)
    for_voxels = min(max(round(settings.training.voxel_share * len(events)), 1), len(events) - held - 1)
    record = {"seed": seed, "voxel_events": for_voxels, "network_events": len(events) - held - for_voxels}
    progress.say(
        f"{for_voxels} events for the voxels, {record['network_events']} for the networks, {held} held out"
    )
    workspace = Workspace(
        folder, (settings, seed, place.type, digest(a for event in events for a in event.arrays()))
    )

    card = TrackerCard(settings, record, (*POSITION, *inputs))
    with torch.no_grad(), use_threads(threads):
        tracker = Tracker(card, _detector(events[held:], place), [], threads=threads)
        layers, floor = tracker.detector.layers, settings.training.worth_floor
        progress.say(f"{len(layers.place)} layers, of which {int(layers.barrel.sum())} are cylinders")
        labelled = [
            _labelled(event, tracker.detector, floor) for event in progress.track(events, "placing hits")
        ]
        for_fit = _with_particles(events[held:])
        del events[held:]
        for number, round_settings in enumerate(settings.rounds, 1):
            if tracker.rounds:
                left = progress.track(labelled, "removing whole tracks")
                labelled = [left_after(tracker.rounds[-1], event, settings) for event in left]
            context = StageContext(
                f"round {number}", labelled[held + for_voxels :], settings.training, seed, workspace, progress
            )
            progress.say(context.name)
            try:
                stage = new_round(round_settings, tracker.detector, context, labelled[held:][:for_voxels])
                train_round(stage, context, labelled[:held])
            except NothingToLearn as name:
                if not tracker.rounds:
                    raise GyrotrackError(
                        f"{name} sees no true candidate; training needs more events"
                    ) from None
                progress.say(f"{name} sees no true candidate, so the model ends with round {number - 1}")
                break
            tracker.rounds.append(stage)
            figures = _validate(tracker, events)
            progress.say(f"  validation score {figures['score']:.4f}, fake rate {figures['fake_rate']:.4f}")
        tracker.fitter = learn_fit(
            tracker, for_fit, StageContext("fit", (), settings.training, seed, workspace, progress)
        )
    kept = replace(settings, rounds=settings.rounds[: len(tracker.rounds)])
    tracker.card = replace(card, settings=kept, training=record | {"validation": figures})
    tracker.save(folder, overwrite)
    workspace.discard()
    return tracker


def _with_particles(events: Sequence[TrainingEvent]) -> list[TrainingEvent]:
    known = [event for event in events if event.particles]
    return known[: 1 + np.searchsorted(np.cumsum([len(event.hits.xyz) for event in known]), FIT_HITS)]


def _detector(events: Sequence[TrainingEvent], device: torch.device) -> Detector:
    stride = 1 + sum(len(event.hits.xyz) for event in events) // LAYER_HITS
    x, y, z = np.concatenate([hits.xyz[truth.particle_id > 0][::stride] for hits, truth, _ in events]).T
    extra = [event.hits.extra[::stride] for event in events if event.hits.extra is not None]
    with error_context(events[0].hits.source):
        layers = Layers(*(field.to(device) for field in learn_layers(np.hypot(x, y), z)))
    return Detector.aligned(layers, np.concatenate(extra) if extra else None)


def _labelled(event: TrainingEvent, detector: Detector, worth_floor: float) -> LabelledHits:
    with error_context(event.hits.source):
        return LabelledHits.of(event.hits, event.truth, detector, worth_floor)


def _validate(tracker: Tracker, events: Sequence[TrainingEvent]) -> dict[str, float | int]:
    return summarise(
        [
            tally(truth.particle_id, truth.weight, tracker.find(hits.xyz, hits.extra))
            for hits, truth, _ in events
        ]
    )
