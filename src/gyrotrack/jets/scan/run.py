"""Geometries × dimensions × seeds, for one or more signals, in a job that resumes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from gyrotrack.core.atomic import atomic, refuse_existing, remove_drafts
from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import map_processes
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets.analysis.metrics import BACKGROUND
from gyrotrack.jets.scan.candidates import FAMILIES, better_half, candidates, flat_twin, halvings
from gyrotrack.jets.scan.pareto import front_rows
from gyrotrack.jets.scan.tables import FRONT, ROUNDS, SUMMARY, TABLES, write_rows, write_tables
from gyrotrack.jets.scan.trials import Row, Trial
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.training.train import open_sample
from gyrotrack.training.checkpoints import Workspace

_CONTENTS = {*TABLES, FRONT, ROUNDS, "models", "scan.json"}

# Runs a round's trials, is told whether the round is the last, and says whether this process is to go on.
Runner = Callable[[Sequence[Trial], bool], bool]


def scan_geometries(
    data: Any,
    output: str | Path,
    signals: Sequence[str],
    geometries: Sequence[str] = FAMILIES,
    dimensions: Sequence[int] | None = None,
    settings: TaggerSettings | None = None,
    *,
    jet_geometries: Sequence[str] = (),
    budget: int | None = None,
    background: str = BACKGROUND,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    runner: Runner | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> list[Row]:
    """Write the tables and each geometry's best tagger to the folder `output`, and return the summary's rows.

    With a `budget` of parameters, the models that fit are halved in rounds, and the front's rows are returned.
    `workers` processes train one geometry each, unless a `runner` takes the work elsewhere.
    """
    output, settings = Path(output), settings or TaggerSettings()
    runner = runner or partial(_run_here, workers or usual_workers(device), progress)
    _check_destination(output, overwrite)
    entrants = candidates(settings, geometries, dimensions, jet_geometries or [None], budget)
    sources, classes = jet_sources(data), [background, *signals]
    if not all(source.stamp for source in sources):
        raise GyrotrackError(
            "a scan reads files, so that it can resume; write the jets with ak.to_parquet first"
        )
    workspace = Workspace(output, ([source.stamp for source in sources], classes, settings, seed))
    sample = open_sample(workspace, sources, classes, settings, progress)
    trials = [
        Trial(sample, background, s, each, seed, device, workspace) for each in entrants for s in signals
    ]

    rounds: list[Row] = []
    for halving in range(halvings(len(entrants)) if budget else 0, 0, -1):
        short = [replace(trial, settings=trial.settings.shortened(2**halving)) for trial in trials]
        progress.say(f"trying {len(short)} models for {short[0].settings.schedule.steps} steps")
        if not runner(short, False):
            return []
        rows = _halve(short)
        rounds, trials = (
            rounds + rows,
            [trial for trial, row in zip(trials, rows, strict=True) if row["kept"]],
        )
    if budget:
        twins = [replace(trial, settings=flat_twin(trial.settings)) for trial in trials]
        trials = list({trial.folder: trial for trial in trials + twins}.values())
    if not runner(trials, True):
        return []

    with atomic(output, replace_folder=overwrite) as draft:
        draft.mkdir()
        rows = write_tables(trials, draft)
        if budget:
            write_rows(draft / FRONT, rows := front_rows(trials))
            write_rows(draft / ROUNDS, rounds + [_standing(trial) for trial in trials])
        record = {"sources": sample.sources, "jets": sample.sizes, "seed": seed, "budget": budget}
        (draft / "scan.json").write_bytes(
            msgspec.json.format(msgspec.json.encode(record | {"settings": settings}))
        )
    remove_drafts(output)
    workspace.discard()
    return rows


def usual_workers(device: str) -> int:
    """One for each core, or a single one on a GPU."""
    return allowed_cores() if pick_device(device).type == "cpu" else 1


def still_to_run(trials: Sequence[Trial], progress: Progress) -> list[Trial]:
    """The slowest go first, so that no worker is left alone at the end."""
    waiting = [trial for trial in trials if not trial.done]
    if len(waiting) < len(trials):
        progress.say(f"resuming: {len(trials) - len(waiting)} of {len(trials)} models are done")
    return sorted(waiting, key=lambda trial: trial.cost, reverse=True)


def _run_here(workers: int, progress: Progress, trials: Sequence[Trial], last: bool) -> bool:
    waiting = still_to_run(trials, progress)
    workers = min(workers, len(waiting))
    work = (
        partial(Trial.run, progress=progress)
        if workers < 2
        else partial(Trial.run, threads=max(1, allowed_cores() // workers))
    )
    for done, (trial, _) in enumerate(zip(waiting, map_processes(work, waiting, workers), strict=True), 1):
        progress.say(f"trained {trial} ({done} of {len(waiting)})")
    return True


def _standing(trial: Trial) -> Row:
    return {
        "signal": trial.signal,
        "steps": trial.settings.schedule.steps,
        "geometry": trial.settings.architecture.name,
        "parameters": trial.record().chosen["parameters"],
        "validation_accuracy": float(trial.entrant().validation.mean()),
        "kept": 1,
    }


def _halve(trials: Sequence[Trial]) -> list[Row]:
    """Each trial's standing, in which each signal's better half is `kept`."""
    rows = list(map(_standing, trials))
    for signal in {trial.signal for trial in trials}:
        own = [row for row in rows if row["signal"] == signal]
        kept = better_half([row["validation_accuracy"] for row in own], [row["parameters"] for row in own])
        for place, row in enumerate(own):
            row["kept"] = int(place in kept)
    return rows


def _check_destination(folder: Path, overwrite: bool) -> None:
    if not overwrite:
        refuse_existing(folder)
    elif folder.is_file() or (
        (held := {f.name for f in folder.glob("*")}) and (held - _CONTENTS or SUMMARY not in held)
    ):
        raise GyrotrackError(f"{folder}: holds something other than a scan; choose another name")
