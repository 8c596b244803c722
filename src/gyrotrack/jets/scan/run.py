"""Geometries × dimensions × seeds, for one or more signals, in a job that resumes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from gyrotrack.batch.execution import Execution
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.outputs import check_folder, output_folder
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.arguments import as_list, check_seed
from gyrotrack.jets.analysis.metrics import BACKGROUND
from gyrotrack.jets.analysis.truth import ClassValues, JetTruth
from gyrotrack.jets.scan.candidates import FAMILIES, candidates, flat_twin, halvings
from gyrotrack.jets.scan.folders import (
    DESCRIPTION,
    FORMAT_VERSION,
    FRONT,
    ROUNDS,
    SCAN_FOLDER,
    Row,
    write_rows,
)
from gyrotrack.jets.scan.pareto import front_rows, round_rows
from gyrotrack.jets.scan.rounds import claim_tables, run_round
from gyrotrack.jets.scan.tables import write_tables
from gyrotrack.jets.scan.trials import Trial
from gyrotrack.jets.settings import TaggerSettings, checked_settings
from gyrotrack.jets.training.diagnosis import warn_of_spectra
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.train import discarding_on_refusal
from gyrotrack.jets.training.training_set import TrainingSet


@plain_torch()
def scan_geometries(
    data: Any,
    output: str | Path,
    signals: Sequence[str],
    geometries: Sequence[str] = FAMILIES,
    dimensions: Sequence[int] | str | None = None,
    settings: TaggerSettings | str | Path | None = None,
    *,
    jet_geometries: Sequence[str] = (),
    budget: int | None = None,
    background: str = BACKGROUND,
    label: str | None = None,
    classes: ClassValues = None,
    weight: str | None = None,
    select: str | None = None,
    reweight: Sequence[str] | None = None,
    target: Sequence[str] | None = None,
    validation: Any = None,
    test: Any = None,
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> list[Row]:
    """Train each geometry with several seeds, and say which are better than others. The same call resumes.

    Parameters
    ----------
    data
        Files, folders or archives of labelled jets.
    output
        The folder for the tables and for each geometry's best tagger.
    signals
        Classes, each of which is told from `background` in turn.
    geometries
        Families such as "RxH", or signatures such as "R2xH6".
    dimensions
        The total dimensions of each family. By default 2, 4, 8, 16 and 32.
    settings
        From `TaggerSettings.choose`, or a preset's name or file.
    jet_geometries
        Spaces for the whole jet to try with each geometry, such as "none" and "H4".
    budget
        Search among models of at most this many parameters, by halving their number in rounds. With the `trigger`
        preset it counts bit operations.
    background
        The class that the signals are told from.
    label, classes
        A column of labels, and the classes' values in it, as in `{"QCD": 0, "top": 1}`.
    weight, select, reweight, target, validation, test
        As for `train_tagger`. Each signal is reweighted against the background on its own.
    names
        The files' own names and units for branches.
    seed
        Of the first network's weights, and of the batches.
    device
        "cpu", "cuda", "cuda:N" or "auto".
    workers
        Processes, which each train one geometry at a time. By default one for each core.
    shard
        Such as "0/4": do only this share, beside other runs on the same file system.
    scheduler
        The address of a Dask cluster to train on.
    force
        Train on jets that seem not to be in GeV.
    overwrite
        Replace the files of an earlier scan in `output`. All others stay.
    progress
        Is told of each model.

    Returns
    -------
    The rows of `summary.csv`, or with a `budget` of `front.csv`. A shard that leaves work to others returns none.

    Example
    -------
    >>> settings = TaggerSettings.choose(seeds=2, steps=50)
    >>> rows = scan_geometries("jets.parquet", "scan", ["Tbqq"], ["R", "H"], [2], settings, workers=1)
    >>> [row["geometry"] for row in rows]
    ['R2', 'H2']
    """
    output = Path(output)
    execution = Execution.of(workers, shard, scheduler)
    settings = checked_settings(settings)
    check_seed(seed)
    if not scheduler:
        pick_device(device)
    if settings.start_from:
        raise GyrotrackError("a scan builds a new network for each geometry, so it cannot start from a model")
    truth, (background, *signals) = JetTruth.parse_pairs(
        background, signals, classes, label, weight, select, reweight, target
    )
    models = candidates(
        settings, as_list(geometries), _whole_numbers(dimensions), as_list(jet_geometries) or [None], budget
    )
    files = LabelledFiles.open(data, truth, validation, test, names, settings.inputs)
    if files.identity is None:
        raise GyrotrackError(
            "a scan reads files, so that it can resume; write the jets with ak.to_parquet first"
        )
    named = [background, *signals]
    inputs = [source.name for source in files.sources]
    job = (files.identity, named, models, budget, seed, force)

    with unfinished_work(output, job, shared=execution.shard is not None) as work:
        check_folder(output, SCAN_FOLDER, overwrite, inputs)
        with discarding_on_refusal(work):
            sample = gather_sample(
                files, named, settings.inputs, settings.split, work.folder / "jets", progress, force
            )
            for signal in signals:
                warn_of_spectra(TrainingSet(sample, [background, signal]), progress)
        trials = [
            Trial(sample, background, signal, model, seed, device, work)
            for model in models
            for signal in signals
        ]
        rounds: list[Row] = []
        if budget:
            searched = _search(trials, halvings(len(models)), execution, progress)
            if searched is None:
                return []
            trials, rounds = searched
        if left := run_round(trials, execution, progress):
            progress.say(f"{_left_to_others(left, trials)}; the last to finish writes the tables")
            return []
        if execution.shard and not claim_tables(work):
            progress.say("another shard writes the tables; if it was killed, run this again without a shard")
            return []

        description = {
            "format_version": FORMAT_VERSION,
            "sources": sample.sources,
            "jets": sample.sizes,
            "background": background,
            "truth": truth,
            "seed": seed,
            "budget": budget,
            "settings": settings,
        }
        with output_folder(output, SCAN_FOLDER, overwrite, inputs) as draft:
            rows = write_tables(trials, draft)
            if budget:
                rows = front_rows(trials)
                write_rows(draft / FRONT, rows)
                write_rows(draft / ROUNDS, rounds + round_rows(trials, halve=False))
            (draft / DESCRIPTION).write_bytes(msgspec.json.format(msgspec.json.encode(description)))
        if useless := [str(trial) for trial in trials if not trial.record().is_useful]:
            progress.say(f"no better than chance on the test jets: {', '.join(useless)}")
        work.discard()
    return rows


def _whole_numbers(dimensions: Any) -> list[int]:
    texts = [str(dimension) for dimension in as_list(dimensions)]
    if not all(text.isdecimal() and int(text) > 0 for text in texts):
        raise GyrotrackError(f"the dimensions {','.join(texts)} must be whole numbers from 1 up, as in 2,4,8")
    return [int(text) for text in texts]


def _search(
    trials: list[Trial], rounds: int, execution: Execution, progress: Progress
) -> tuple[list[Trial], list[Row]] | None:
    """Successive halving: the finalists with their flat twins, and every round's rows. None if shards must wait."""
    history: list[Row] = []
    for halvings_left in range(rounds, 0, -1):
        short = [trial.shortened(2**halvings_left) for trial in trials]
        progress.say(f"trying {len(short)} models for {short[0].settings.schedule.steps} steps")
        if left := run_round(short, execution, progress):
            progress.say(f"{_left_to_others(left, short)}; run all shards again for the next round")
            return None
        rows = round_rows(short, halve=True)
        history += rows
        trials = [trial for trial, row in zip(trials, rows, strict=True) if row["kept"]]
    twins = [replace(trial, settings=flat_twin(trial.settings)) for trial in trials]
    return list({trial.folder: trial for trial in trials + twins}.values()), history


def _left_to_others(left: int, trials: Sequence[Trial]) -> str:
    return f"this shard is done, and {left} of {len(trials)} models are left to others"
