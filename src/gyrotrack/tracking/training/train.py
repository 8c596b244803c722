"""Training a tracker from files or from arrays. Both go on to `pipeline.train`."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import check_model_output, model_origin
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.discovery import as_paths
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.settings import TrackerSettings
from gyrotrack.tracking.tracker import JOB, Tracker, tracking_device
from gyrotrack.tracking.training.pipeline import train
from gyrotrack.tracking.training.samples import given_training_events, read_training_events
from gyrotrack.training.distributed import run_distributed

NAMED_INPUTS = 3  # in an error's message


def train_tracker(
    data: str | Path | Iterable[str | Path],
    folder: str | Path,
    preset: str | Path | None = None,
    *,
    start_from: str | Path | None = None,
    inputs: str | Sequence[str] = (),
    names: Names = AS_GIVEN,
    seed: int = 0,
    processes: int = 1,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
) -> Tracker:
    """Train a tracker on labelled files, and save it. After a kill, the same call carries on.

    Parameters
    ----------
    data
        One or more files of events with truth, or folders or archives of them.
    folder
        For the model. Unfinished work waits in `<folder>.unfinished`.
    preset
        As for `Tracker.train`. By default it is `accurate`, or the settings of the model to start from.
    start_from
        A tracker of the same detector to fine-tune, by name or folder. Its layers and voxels stay.
    names
        The files' own names and units for columns.
    processes
        How many share the training, each on a GPU of its own if `device` is one.
    overwrite
        Replace an earlier tracker in `folder`.
    inputs, seed, device, threads, force, progress
        As for `Tracker.train`.

    Returns
    -------
    The tracker that was saved.

    Example
    -------
    >>> tracker = train_tracker("events", "my-model", "fast")
    """
    paths = as_paths(data)
    if start_from and not preset:
        settings = Tracker.load(start_from).card.settings
    else:
        settings = load_preset(JOB, preset or "accurate", TrackerSettings)
    torch_device = tracking_device(device)
    check_model_output(Path(folder), JOB, overwrite, [*paths, *filter(None, (preset, start_from))])
    options: dict[str, Any] = {
        "inputs": _input_names(inputs),
        "seed": seed,
        "force": force,
        "start_from": start_from,
    }
    one_rank = partial(_train_into, Path(folder), paths, names, settings, overwrite, **options)
    tracker = run_distributed(one_rank, processes, str(torch_device), threads, progress)
    tracker.threads = threads
    tracker.origin = model_origin(Path(folder), JOB)
    return tracker


def train_on_arrays(
    events: Sequence[Any],
    particle_ids: Sequence[Any],
    weights: Sequence[Any] | None,
    particles: Sequence[Any] | None,
    preset: str | Path,
    inputs: str | Sequence[str],
    seed: int,
    device: str,
    threads: int | None,
    force: bool,
    progress: Progress,
) -> Tracker:
    """`Tracker.train`."""
    settings = load_preset(JOB, preset, TrackerSettings)
    names = _input_names(inputs)
    given = given_training_events(events, particle_ids, weights, particles, names)
    device = str(tracking_device(device))
    with use_threads(threads):
        tracker = train(
            given, settings, inputs=names, seed=seed, device=device, force=force, progress=progress
        )
    tracker.threads = threads
    return tracker


def _input_names(inputs: str | Sequence[str]) -> tuple[str, ...]:
    """From a list, or from one text with commas. The truth is refused, since a model would only learn to copy it."""
    names = tuple(
        name.strip() for name in (inputs.split(",") if isinstance(inputs, str) else inputs) if name.strip()
    )
    for name in names:
        if name.lower() in ("particle_id", "weight", "hit_id", "event_id"):
            raise GyrotrackError(f"{name} is no measurement, so it cannot be among a tracker's inputs")
    return names


def _train_into(
    folder: Path,
    paths: Sequence[Path],
    names: Names,
    settings: TrackerSettings,
    overwrite: bool,
    start_from: str | Path | None,
    **options: Any,
) -> Tracker:
    """The checkpoints of a model that is refused as useless stay, so that `force` needs no second training."""
    start = Tracker.load(start_from, options["device"]) if start_from else None
    most = settings.training.max_events
    events = read_training_events(paths, options["inputs"], names, most, options["seed"], options["progress"])
    job = (
        settings,
        start and start.card,
        options["seed"],
        torch.device(options["device"]).type,
        [event.arrays() for event in events],
    )
    with unfinished_work(folder, job) as work:
        del job  # it would keep every event in memory
        with error_context(", ".join(map(str, paths[:NAMED_INPUTS]))):
            tracker = train(events, settings, work=work, start=start, **options)
        tracker.save(folder, overwrite)
        work.discard()
    return tracker
