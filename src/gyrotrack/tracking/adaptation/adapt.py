"""From a model and unlabelled events to a better model, or the same one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import Hits
from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.discovery import Paths, as_paths, find_files, listed_paths
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import read_hits
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.adaptation.check import DecoyCheck
from gyrotrack.tracking.adaptation.steps import Adaptation
from gyrotrack.tracking.settings import TrackerTrainingSettings
from gyrotrack.tracking.tracker import JOB, Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.fine_tuning import STEP_SHARE, gentler
from gyrotrack.tracking.training.fit import usual_curvature
from gyrotrack.tracking.weights import to_tensors

MAX_HITS = 4_000_000  # of the events that are read: about 32 at pile-up 200
HELD_OUT_SHARE = 0.25
FIELD_TOLERANCE = 0.08  # tracks that bend this much more or less than in training may be in another field
MIN_ON_TRACKS = 0.85  # of the share of hits on tracks in training; three times the material still leaves 0.9


@plain_torch()
def adapt_tracker(
    data: Paths,
    folder: str | Path,
    model: str | Path = "accurate",
    *,
    field_tesla: float | None = None,
    loosenings: int = 2,
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
) -> Tracker:
    """Align a model and train it further on events without labels. After a kill, the same call carries on.

    A step is kept only if a label-free check on held-out events shows more tracks and no more fakes.

    Parameters
    ----------
    data
        Files or folders of two or more events. Their labels, if any, are not read.
    folder
        Where the adapted model is written.
    model
        `fast`, `accurate`, `thorough`, or a folder.
    field_tesla
        The central field along z, if it is not that of the model's training.
    loosenings
        How often the model may be made to search wider and slower, if training helps.
    names
        Other names or units of the columns.
    seed
        Of all random choices.
    device
        `auto`, `cpu` or `cuda`.
    threads
        How many cores it may use; by default, all that are allowed.
    overwrite
        Replace an earlier model in `folder`.
    force
        Write the model even if it still does not suit the events.
    progress
        What is told of each step.

    Returns
    -------
    The adapted tracker. Its `card.training["adaptations"][-1]` records the steps that were kept.

    Example
    -------
    >>> adapted = gyrotrack.adapt_tracker("events", "adapted", "fast", loosenings=0)
    """
    folder = Path(folder)
    paths = as_paths(data)
    files = find_files(paths, "hits")
    check_model_output(folder, JOB, overwrite, [*paths, *files, model])
    tracker = Tracker.load(model, device, threads)
    with error_context(model):
        tracker.require_layers("adapting without labels")
        if field_tesla is not None:
            tracker.require_fit(field_tesla).tesla.fill_(field_tesla)
    listed = listed_paths(paths)
    rng = np.random.default_rng(seed)
    events = _read(files, tracker, names, rng, progress)
    if len(events) < 2:
        raise GyrotrackError(f"{listed}: adapting needs 2 events or more, one of them for the check")
    held_out = events[: max(round(HELD_OUT_SHARE * len(events)), 1)]
    events = events[len(held_out) :]

    job = (tracker.card, seed, device, _arrays(tracker, [*held_out, *events]))
    with unfinished_work(folder, job) as work, torch.no_grad(), use_threads(threads), error_context(listed):
        # This refuses only another detector or unit, which no adapting can mend.
        tracker.without_reference().find(events[0].xyz, events[0].extra, force=force)
        context = StageContext("adapting", (), _gentler(tracker.card.settings.training), seed, work, progress)
        adaptation = Adaptation(tracker, events, DecoyCheck(tracker, held_out, rng), context)
        before = adaptation.figures.explained
        progress.say(
            f"{len(events)} events to learn from, {len(held_out)} held out; the check is {before:.4f}"
        )
        adaptation.run(loosenings)
        adapted = _finished(adaptation, held_out, force)
        _compare_bending(adapted, events, field_tesla is not None, progress)

        check = [before, adaptation.figures.explained]
        record = {"seed": seed, "events": len(events), "check": check, "kept": adaptation.kept}
        history = {"adaptations": [*adapted.card.training.get("adaptations", ()), record]}
        adapted = replace(
            adapted, card=structs.replace(adapted.card, training=adapted.card.training | history)
        )
        adapted.save(folder, overwrite)
        work.discard()
    return adapted


def _read(
    files: Sequence[File], tracker: Tracker, names: Names, rng: np.random.Generator, progress: Progress
) -> list[Hits]:
    """The events that have hits, from files in random order, up to `MAX_HITS`."""
    events = []
    hits = 0
    for position in progress.track(rng.permutation(len(files)).tolist(), "reading"):
        for event in read_hits(files[position], tracker.extra_inputs, names, position):
            if len(event.xyz):
                events.append(event)
            hits += len(event.xyz)
            if hits > MAX_HITS and len(events) > 1:
                return events
    return events


def _arrays(tracker: Tracker, events: Sequence[Hits]) -> list[np.ndarray | None]:
    """All numbers that decide the result, by which a killed run's work is recognised."""
    weights = to_tensors(tracker.detector, tracker.rounds, tracker.fitter).values()
    inputs = [array for hits in events for array in (hits.xyz, hits.extra)]
    return [*inputs, *(tensor.numpy(force=True) for tensor in weights)]


def _gentler(settings: TrackerTrainingSettings) -> TrackerTrainingSettings:
    steps = max(round(STEP_SHARE * settings.detector.steps), 1)  # at the full rate: shifts start from nothing
    return structs.replace(gentler(settings), detector=structs.replace(settings.detector, steps=steps))


def _finished(adaptation: Adaptation, held_out: Sequence[Hits], force: bool) -> Tracker:
    """The best tracker, with its errors and its reference made anew wherever the old ones no longer hold.

    A new reference makes the model accept such events, so it is given only if they are now tracked well.
    A refusal by the fit alone only means that its errors must be learned again.
    """
    old_reference = adaptation.best.card.reference
    still_refused = _refuses(adaptation.best, held_out, fit=False)
    if not adaptation.kept and not _refuses(adaptation.best, held_out, fit=True):
        return adaptation.best
    adaptation.relearn_errors()
    adapted = adaptation.best.with_reference(held_out)
    if still_refused and old_reference and adapted.card.reference and not force:
        on_tracks = adapted.card.reference.on_tracks
        if not adaptation.kept or on_tracks < MIN_ON_TRACKS * old_reference.on_tracks:
            raise GyrotrackError(
                f"adapting did not make the model suit these events: {on_tracks:.0%} of their hits are on tracks, "
                f"against {old_reference.on_tracks:.0%} in training. Train a model on a simulation that is more like "
                "them, or keep this one with --force (force=True)"
            )
    return adapted


def _refuses(tracker: Tracker, events: Sequence[Hits], fit: bool) -> bool:
    """Whether the tracker refuses to find, or also to `fit`, the tracks of half of the events or more."""
    refused = 0
    for hits in events:
        try:
            labels = tracker.find(hits.xyz, hits.extra)
            if fit and tracker.fitter and tracker.fitter.measures_momenta:
                tracker.fit(hits.xyz, labels)
        except GyrotrackError:
            refused += 1
    return 2 * refused >= len(events)


def _compare_bending(tracker: Tracker, events: Sequence[Hits], field_given: bool, progress: Progress) -> None:
    """Hits alone cannot measure a field, and a fit in the wrong one would give wrong momenta without a sign."""
    if tracker.fitter is None:
        return
    tracks = []
    for hits in events:
        _, _, ordered = tracker.ordered_hits(hits.xyz, tracker.find(hits.xyz, hits.extra, force=True))
        tracks.append(ordered)
    curvature = usual_curvature(tracks)
    change = curvature / float(tracker.fitter.usual_curvature) - 1
    if field_given and math.isfinite(curvature):
        tracker.fitter.usual_curvature.fill_(curvature)
    elif abs(change) > FIELD_TOLERANCE:
        progress.say(
            f"tracks bend {change:+.0%} against training's, so the adapted model will not fit them; "
            "adapt again with --field (field_tesla=)"
        )
        tracker.fitter.forget_field()
