"""From a model and unlabelled events to a better model, or the same one."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import Hits
from gyrotrack.core.model_folders import check_destination
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import COLUMNS, read_hits
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.adaptation.alignment import realigned, with_errors_relearned
from gyrotrack.tracking.adaptation.check import Check
from gyrotrack.tracking.adaptation.self_training import loosened, retrained
from gyrotrack.tracking.fit.fitter import MIN_TESLA
from gyrotrack.tracking.settings import TrainingSettings
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import Lesson, NothingToLearn
from gyrotrack.tracking.training.fit import usual_curvature
from gyrotrack.tracking.weights import to_tensors
from gyrotrack.training.checkpoints import Workspace, digest

ALIGNMENTS, TRAININGS = 4, 2  # at most; each starts from the tracks that the last one let be found
MOST_HITS = 4_000_000  # of the events that are read: about 32 at pile-up 200
HELD_SHARE = 0.25
MIN_GAIN = 0.002  # in the check, which the choice of decoys moves by about a quarter of this
STEP_SHARE, RATE_SHARE = 0.3, 0.4  # of training's, in each pass
FIELD_TOLERANCE = 0.08  # tracks that bend this much more or less than in training may be in another field


def adapt_tracker(
    data: Iterable[str | Path],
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
    progress: Progress = SILENT,
) -> Tracker:
    """Align `model` and train it further on the events in `data`, whose labels are never read.

    If that training helps, it may be loosened, to search wider and slower. Each step is kept only if it
    improves a label-free check on held-out events. `card.training["adaptations"][-1]` of the result has the record.
    """
    folder, paths = Path(folder), [Path(path) for path in data]
    check_destination(folder, overwrite)
    tracker = Tracker.load(model, device, threads)
    names.check([*COLUMNS, *tracker.extra_inputs])
    if field_tesla is not None and not MIN_TESLA <= abs(field_tesla) < np.inf:
        raise GyrotrackError(f"a field of {field_tesla} T measures no momentum; leave it out")
    rng = np.random.default_rng(seed)
    events = _read(paths, tracker, names, rng, progress)
    held = max(round(HELD_SHARE * len(events)), 1)
    weights = to_tensors(tracker.detector, tracker.rounds, tracker.fitter).values()
    given = [*(a for hits in events for a in (hits.xyz, hits.extra)), *(t.numpy(force=True) for t in weights)]
    workspace = Workspace(folder, (tracker.card, seed, field_tesla, device, digest(given)))
    lesson = Lesson("adapting", (), _gentler(tracker.card.settings.training), seed, workspace, progress)

    with torch.no_grad(), use_threads(threads), error_context(", ".join(map(str, paths[:3]))):
        if tracker.fitter and field_tesla is not None:
            tracker.fitter.tesla.fill_(field_tesla)
        search, events = _Search(tracker, Check(tracker, events[:held], rng), lesson), events[held:]
        before = search.figure
        progress.say(f"{len(events)} events to learn from, {held} held out; the check is {before:.4f}")
        search.repeat("alignment", ALIGNMENTS, lambda best, lesson: realigned(best, events, lesson))
        if search.repeat("training", TRAININGS, lambda best, lesson: retrained(best, events, lesson)):
            search.repeat("loosening", loosenings, lambda best, _: loosened(best))
        tracker = search.best
        if search.kept and tracker.fitter:
            tracker = with_errors_relearned(tracker, events, lesson.named("errors"))
        _compare_bending(tracker, events, field_tesla is not None, progress)
    record = {"seed": seed, "events": len(events), "check": [before, search.figure], "kept": search.kept}
    history = {"adaptations": [*tracker.card.training.get("adaptations", ()), record]}
    tracker = replace(tracker, card=structs.replace(tracker.card, training=tracker.card.training | history))
    tracker.save(folder, overwrite)
    workspace.discard()
    return tracker


class _Search:
    """The best tracker so far, its figure in the check, and the steps that led to it."""

    def __init__(self, tracker: Tracker, check: Check, lesson: Lesson) -> None:
        self.best, self.figure, self.check, self.lesson = tracker, check(tracker), check, lesson
        self.kept: list[str] = []

    def repeat(self, name: str, most: int, step: Callable[[Tracker, Lesson], Tracker]) -> bool:
        """Take the step for as long as it helps, and say whether it ever did."""
        for number in range(1, most + 1):
            try:
                candidate = step(self.best, self.lesson.named(f"{name} {number}"))
            except NothingToLearn:
                break
            figure = self.check(candidate)
            better = figure > self.figure + MIN_GAIN
            self.lesson.progress.say(
                f"{name}: the check is {figure:.4f}, so it is {'kept' if better else 'dropped'}"
            )
            if not better:
                break
            self.best, self.figure, self.kept = candidate, figure, [*self.kept, name]
        return name in self.kept


def _read(
    paths: Sequence[Path], tracker: Tracker, names: Names, rng: np.random.Generator, progress: Progress
) -> list[Hits]:
    files, events, hits = find_files(paths, "hits"), list[Hits](), 0
    for i in progress.track(rng.permutation(len(files)).tolist(), "reading"):
        for event in read_hits(files[i], tracker.extra_inputs, names, i):
            events += [event] if len(event.xyz) else []
            hits += len(event.xyz)
            if hits > MOST_HITS and len(events) > 1:
                return events
    if len(events) < 2:
        raise GyrotrackError(f"{paths[0]}: adapting needs 2 events or more, one of them for the check")
    return events


def _gentler(settings: TrainingSettings) -> TrainingSettings:
    def shorter(name: str, rate_share: float = RATE_SHARE) -> object:
        schedule = getattr(settings, name)
        steps, rate = max(round(STEP_SHARE * schedule.steps), 1), rate_share * schedule.learning_rate
        return structs.replace(schedule, steps=steps, learning_rate=rate)

    schedules = {name: shorter(name) for name in ("filters", "gnn", "transformer")}
    return structs.replace(settings, detector=shorter("detector", 1.0), **schedules)


def _compare_bending(tracker: Tracker, events: Sequence[Hits], field_given: bool, progress: Progress) -> None:
    """Hits alone cannot measure a field, and a fit in the wrong one would give wrong momenta without a sign."""
    if not tracker.fitter:
        return
    now = usual_curvature([tracker.ordered_hits(h.xyz, tracker.find(h.xyz, h.extra))[2] for h in events])
    change = now / float(tracker.fitter.usual_curvature) - 1
    if field_given and math.isfinite(now):
        tracker.fitter.usual_curvature.fill_(now)
    elif not field_given and abs(change) > FIELD_TOLERANCE:
        progress.say(
            f"tracks bend {change:+.0%} against training's, so the model will not fit them; give --field"
        )
        tracker.fitter.usual_curvature.fill_(math.nan)
