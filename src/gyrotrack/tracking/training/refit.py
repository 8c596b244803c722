"""A new fit for a tracker whose search stays as it is."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.io.discovery import as_paths, listed_paths
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.tracker import JOB, Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.fit import learn_fit
from gyrotrack.tracking.training.layered import FIT_HITS
from gyrotrack.tracking.training.pipeline import REFERENCE_HITS
from gyrotrack.tracking.training.samples import first_events, read_training_events


def train_fit(
    data: str | Path | Iterable[str | Path],
    folder: str | Path,
    model: str | Path = "accurate",
    *,
    names: Names = AS_GIVEN,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Tracker:
    """Learn a layered tracker's fit again, with its tracks' probabilities and the guard's reference, and save it.

    Parameters
    ----------
    data
        Files or folders of events with truth and the particles' momenta.
    folder
        Where the model is written.
    model
        The tracker, by name or folder. Its rounds and its general pass stay as they are.
    names, seed, threads, overwrite, progress
        As for `train_tracker`.

    Returns
    -------
    The tracker that was saved.

    Example
    -------
    >>> tracker = gyrotrack.train_fit("events", "refitted", "fast")
    """
    paths = as_paths(data)
    check_model_output(Path(folder), JOB, overwrite, paths)
    finder = replace(Tracker.load(model, "cpu", threads).without_reference(), fitter=None)
    finder.require_layers("learning the fit alone")
    settings = finder.card.settings.training
    events = read_training_events(paths, finder.extra_inputs, names, settings.max_events, seed, progress)
    order = np.random.default_rng(seed).permutation(len(events))
    events = first_events([events[i] for i in order if events[i].particles], FIT_HITS)
    with plain_torch(), torch.no_grad(), use_threads(threads), error_context(listed_paths(paths)):
        if not events:
            raise GyrotrackError("no event has labelled hits and its particles' momenta")
        fitter = learn_fit(finder, events, StageContext("fit", (), settings, seed, None, progress))
        if fitter is None or not fitter.measures_momenta:
            raise GyrotrackError(
                "the tracks that the model finds do not follow their particles' momenta in a solenoid"
            )
        record = finder.card.training | {"fit": {"seed": seed, "events": len(events)}}
        tracker = replace(finder, card=structs.replace(finder.card, training=record), fitter=fitter)
        tracker = tracker.with_reference(event.hits for event in first_events(events, REFERENCE_HITS))
    tracker.save(folder, overwrite)
    return tracker
