"""From a model and unlabelled events to a better model, or the same one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import Hits
from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.outputs import check_file
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.discovery import Paths, as_paths, find_files, listed_paths
from gyrotrack.io.events import XYZ, EventFile, EventRows
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import read_hits
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table.writers import write_table
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.adaptation.alignment import first_events
from gyrotrack.tracking.adaptation.check import DecoyCheck
from gyrotrack.tracking.adaptation.module_boxes import NamedModules
from gyrotrack.tracking.adaptation.steps import Adaptation
from gyrotrack.tracking.settings import TrackerTrainingSettings
from gyrotrack.tracking.tracker import JOB, Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.fine_tuning import gentler, shorter
from gyrotrack.tracking.training.fit import usual_curvature
from gyrotrack.tracking.weights import to_tensors

MAX_HITS = 6_000_000  # of the events that are read: about 50 at pile-up 200
HELD_OUT_SHARE = 0.25
HELD_OUT_HITS = 400_000  # more would not make the check surer than its smallest gain needs
CONSTANTS_ENDING = "-modules.csv"
FIELD_TOLERANCE = 0.08  # tracks that bend this much more or less than in training may be in another field
MIN_ON_TRACKS = 0.85  # of the share of hits on tracks in training; three times the material still leaves 0.9


@plain_torch()
def adapt_tracker(
    data: Paths,
    folder: str | Path,
    model: str | Path = "accurate",
    *,
    field_tesla: float | None = None,
    modules: str | Sequence[str] = (),
    train: bool = True,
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
        `fast`, `accurate`, `thorough`, `odd`, or a folder.
    field_tesla
        The central field along z, if it is not that of the model's training.
    modules
        The columns that together name a hit's module, as a list or with commas. Each module is then aligned, and
        its constants are written to `<folder>-modules.csv`.
    train
        Without, the search's networks stay as they are: the model is only aligned, and its errors calibrated.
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
    id_columns = modules.replace(",", " ").split() if isinstance(modules, str) else list(modules)
    constants_file = Path(f"{folder.resolve()}{CONSTANTS_ENDING}")
    if id_columns:
        check_file(constants_file, overwrite, files)
        if tracker.fitter is None:
            raise GyrotrackError(
                f"{model}: has no fit, which aligning modules needs; train it on more events"
            )
    listed = listed_paths(paths)
    rng = np.random.default_rng(seed)
    events, ids = _read(files, tracker, id_columns, names, rng, progress)
    if len(events) < 2:
        raise GyrotrackError(f"{listed}: adapting needs 2 events or more, one of them for the check")
    all_events = events
    held_out = first_events(events[: max(round(HELD_OUT_SHARE * len(events)), 1)], HELD_OUT_HITS)
    events = events[len(held_out) :]

    job = (tracker.card, seed, device, id_columns, train, _arrays(tracker, all_events))
    with unfinished_work(folder, job) as work, torch.no_grad(), use_threads(threads), error_context(listed):
        # This refuses only another detector or unit, which no adapting can mend.
        tracker.without_reference().find(events[0].xyz, events[0].extra, force=force)
        named = None
        if id_columns:
            xyz = np.concatenate([hits.xyz for hits in all_events])
            named = NamedModules.of(xyz, ids, tracker.detector.layers)
        context = StageContext("adapting", (), _gentler(tracker.card.settings.training), seed, work, progress)
        adaptation = Adaptation(tracker, events, DecoyCheck(tracker, held_out, rng), context)
        before = adaptation.figures.explained
        progress.say(
            f"{len(events)} events to learn from, {len(held_out)} held out; the check is {before:.4f}"
        )
        adaptation.align(named.modules if named else None)
        if train:
            adaptation.train(loosenings)
        adapted = _finished(adaptation, held_out, force)
        _compare_bending(adapted, events, field_tesla is not None, progress)

        check = [before, adaptation.figures.explained]
        record = {"seed": seed, "events": len(events), "check": check, "kept": adaptation.kept}
        history = {"adaptations": [*adapted.card.training.get("adaptations", ()), record]}
        adapted = replace(
            adapted, card=structs.replace(adapted.card, training=adapted.card.training | history)
        )
        adapted.save(folder, overwrite)
        if named:
            write_table(constants_file, named.constants(adapted.detector))
            progress.say(f"{constants_file}: constants of {len(named.hits):,} modules written")
        work.discard()
    return adapted


def _read(
    files: Sequence[File],
    tracker: Tracker,
    id_columns: Sequence[str],
    names: Names,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[list[Hits], dict[str, np.ndarray]]:
    """The events that have hits, from files in random order, up to `MAX_HITS`; and all their hits' ids."""

    def each_event() -> Iterator[tuple[Hits, EventRows | None]]:
        for position in progress.track(rng.permutation(len(files)).tolist(), "reading"):
            file = files[position]
            rows: Iterable[EventRows | None] = repeat(None)
            if id_columns:  # read apart, since a float cannot hold a 64-bit id
                types = dict.fromkeys(id_columns, int)
                rows = EventFile(file, [*types, *XYZ], names).events(types, position=position)
            yield from zip(read_hits(file, tracker.extra_inputs, names, position), rows, strict=False)

    events = []
    ids = []
    hits = 0
    for event, of_modules in each_event():
        if len(event.xyz):
            events.append(event)
        if of_modules:
            ids.append(of_modules.rows)
        hits += len(event.xyz)
        if hits > MAX_HITS and len(events) > 1:
            break
    return events, {name: np.concatenate([each[name] for each in ids]) for name in id_columns if ids}


def _arrays(tracker: Tracker, events: Sequence[Hits]) -> list[np.ndarray | None]:
    """All numbers that decide the result, by which a killed run's work is recognised."""
    weights = to_tensors(tracker.detector, tracker.rounds, tracker.fitter).values()
    inputs = [array for hits in events for array in (hits.xyz, hits.extra)]
    return [*inputs, *(tensor.numpy(force=True) for tensor in weights)]


def _gentler(settings: TrackerTrainingSettings) -> TrackerTrainingSettings:
    detector = shorter(settings.detector, rate_share=1.0)  # the shifts start from nothing
    return structs.replace(gentler(settings), detector=detector, errors=shorter(settings.errors))


def _finished(adaptation: Adaptation, held_out: Sequence[Hits], force: bool) -> Tracker:
    """The best tracker, with its errors and its reference made anew.

    A new reference makes the model accept such events, so it is given only if they are now tracked well.
    """
    old_reference = adaptation.best.card.reference
    still_refused = _refuses(adaptation.best, held_out)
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


def _refuses(tracker: Tracker, events: Sequence[Hits]) -> bool:
    """Whether the tracker refuses to find the tracks of half of the events or more."""
    refused = 0
    for hits in events:
        try:
            tracker.find(hits.xyz, hits.extra)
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
