"""From labelled events to a model folder."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from gyrotrack.clustering.score import summarise, tally
from gyrotrack.core.errors import GyrotrackError, blame
from gyrotrack.core.events import Hits, Truth
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.core.threads import use_threads
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_labelled
from gyrotrack.tracking.layers import Layers, learn_layers
from gyrotrack.tracking.learning.labelled import Labelled
from gyrotrack.tracking.learning.lesson import Lesson, NothingToLearn
from gyrotrack.tracking.learning.rounds import teach_round
from gyrotrack.tracking.rounds import Round
from gyrotrack.tracking.settings import TrackerSettings
from gyrotrack.tracking.tracker import JOB, Card, Tracker, tracking_device, unsettled
from gyrotrack.training.checkpoints import Workspace
from gyrotrack.training.folders import check_destination

MIN_EVENTS = 3  # one each for the voxels, the networks and validation
LAYER_HITS = 500_000  # enough to show every layer's edges

Event = tuple[Hits, Truth]


def train_tracker(
    data: Iterable[str | Path],
    folder: str | Path,
    preset: str | Path = "accurate",
    *,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Tracker:
    """Train on the labelled events in `data` (files, folders, zips) and write the model to `folder`.

    After a kill, the same call carries on from its checkpoints in `<folder>.unfinished`.
    """
    settings, folder, place = load_preset(JOB, preset, TrackerSettings), Path(folder), tracking_device(device)
    check_destination(folder, overwrite)
    events = _read([Path(path) for path in data], settings.training.max_events, seed, progress)
    held = min(max(round(settings.training.validation_share * len(events)), 1), len(events) - 2)
    for_voxels = min(max(round(settings.training.voxel_share * len(events)), 1), len(events) - held - 1)
    record = {"seed": seed, "voxel_events": for_voxels, "network_events": len(events) - held - for_voxels}
    progress.say(
        f"{for_voxels} events for the voxels, {record['network_events']} for the networks, {held} held out"
    )
    workspace = Workspace(folder, (settings, seed, place.type, _digest(events)))

    rounds: list[Round] = []
    with torch.no_grad(), use_threads(threads):
        layers = Layers(*(field.to(place) for field in _layers(events[held:])))
        progress.say(f"{len(layers.place)} layers, of which {int(layers.barrel.sum())} are cylinders")
        labelled = [_labelled(event, layers) for event in progress.track(events, "placing hits")]
        del events[held:]
        for number, round_settings in enumerate(settings.rounds, 1):
            if rounds:
                left = progress.track(labelled, "removing whole tracks")
                labelled = [_after(rounds[-1], event, settings) for event in left]
            lesson = Lesson(
                f"round {number}", labelled[held + for_voxels :], settings.training, seed, workspace, progress
            )
            try:
                rounds.append(
                    teach_round(round_settings, layers, lesson, labelled[held:][:for_voxels], labelled[:held])
                )
            except NothingToLearn as stage:
                if not rounds:
                    raise GyrotrackError(
                        f"{stage} sees no true candidate; training needs more events"
                    ) from None
                progress.say(f"{stage} sees no true candidate, so the model ends with round {number - 1}")
                break
            figures = _validate(Tracker(Card(settings, {}), rounds), events)
            progress.say(f"  validation score {figures['score']:.4f}, fake rate {figures['fake_rate']:.4f}")
    card = Card(replace(settings, rounds=settings.rounds[: len(rounds)]), record | {"validation": figures})
    tracker = Tracker(card, rounds, threads)
    tracker.save(folder, overwrite)
    workspace.discard()
    return tracker


def _read(data: Sequence[Path], most: int, seed: int, progress: Progress) -> list[Event]:
    """Up to `most` events that have particles, shuffled, since folders may be ordered by pile-up."""
    files, rng = find_files(data, "hits"), np.random.default_rng(seed)
    shuffled = progress.track([files[i] for i in rng.permutation(len(files))], "reading")
    usable = (
        e
        for e in chain.from_iterable(map(read_labelled, shuffled))
        if e[1].weight[e[1].particle_id > 0].any()
    )
    events = list(islice(usable, most))
    if len(events) < MIN_EVENTS:
        names = ", ".join(map(str, data[:3]))
        raise GyrotrackError(
            f"{names}: {len(events)} events have weighted particles; training needs {MIN_EVENTS} or more"
        )
    if len(events) == most:
        progress.say(f"using {most} events, the preset's training.max_events")
    return [events[i] for i in rng.permutation(len(events))]


def _digest(events: Sequence[Event]) -> str:
    digest = hashlib.sha256()
    for hits, truth in events:
        for array in (hits.xyz, truth.particle_id, truth.weight):
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _layers(events: Sequence[Event]) -> Layers:
    stride = 1 + sum(len(hits.xyz) for hits, _ in events) // LAYER_HITS
    x, y, z = np.concatenate([hits.xyz[truth.particle_id > 0][::stride] for hits, truth in events]).T
    with blame(events[0][0].source):
        return learn_layers(np.hypot(x, y), z)


def _labelled(event: Event, layers: Layers) -> Labelled:
    with blame(event[0].source):
        return Labelled.of(*event, layers)


def _after(stage: Round, event: Labelled, settings: TrackerSettings) -> Labelled:
    pool, verdicts = stage(event.pool)
    return event.on(unsettled(pool, verdicts, settings.assignment))


def _validate(tracker: Tracker, events: Sequence[Event]) -> dict[str, float | int]:
    return summarise(
        [tally(truth.particle_id, truth.weight, tracker.find(hits.xyz)) for hits, truth in events]
    )
