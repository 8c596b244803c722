"""Simulating an application's clouds, and clustering them the classical way, from and to files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.applications.catalogue import application, tune_baseline
from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.run import run_job
from gyrotrack.batch.simulations import SimulatePieces
from gyrotrack.clustering.jobs import CloudJob, read_examples
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.clouds import EVENT, LABEL, WEIGHT
from gyrotrack.io.discovery import Paths, find_files

PIECE_EVENTS = 500  # simulated from one seed, so that the number of workers changes nothing


def simulate_clouds(
    name: str,
    output: str | Path,
    events: int,
    seed: int = 0,
    *,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write labelled clouds, with a row for each point.

    Parameters
    ----------
    name
        `calorimeter`, `particle-flow`, or with the `simulate` extra `vertices` or `decays`.
    output
        A .csv, .csv.gz, .parquet or .root file.
    events, seed
        How many. The same seed gives the same events.
    workers, shard, scheduler, overwrite, progress
        As `find_tracks` takes them, but by default there is a worker for each core.

    Returns
    -------
    The number of events.

    Example
    -------
    >>> gyrotrack.simulate_clouds("calorimeter", "calorimeter.parquet", 10)
    """
    if events < 1 or seed < 0:
        raise GyrotrackError(f"expected 1 or more events and a seed from 0, not {events} and {seed}")
    chosen = application(name)
    floats = [(column, pa.float32()) for column in (*chosen.columns, WEIGHT)]
    targets = [(column, pa.float32()) for column in chosen.targets]
    schema = pa.schema([(EVENT, pa.int64()), *floats, (LABEL, pa.int32()), *targets])
    pieces = [range(first, min(first + PIECE_EVENTS, events)) for first in range(0, events, PIECE_EVENTS)]
    options = {"application": name, "seed": seed}
    job = SimulatePieces(
        "clusters simulate", partial(simulate_piece, name, seed), options, [schema], "events", len
    )
    with claim_outputs([Path(output)], [], Execution.of(workers, shard, scheduler), overwrite) as destination:
        return {"events": 0} | run_job(job, pieces, destination, progress, allowed_cores())


def simulate_piece(name: str, seed: int, numbers: range) -> dict[str, np.ndarray]:
    """The events with these `numbers`, which are simulated together."""
    chosen = application(name)
    clouds = chosen.simulate(len(numbers), np.random.default_rng([seed, numbers.start]))
    values, label, weight = map(np.concatenate, zip(*(cloud[:3] for cloud in clouds), strict=True))
    return {
        EVENT: np.repeat(numbers, [len(cloud.label) for cloud in clouds]),
        **dict(zip(chosen.columns, values.T.astype(np.float32), strict=True)),
        WEIGHT: weight,
        LABEL: label,
        **{
            name: np.concatenate([cloud.targets[name] for cloud in clouds], dtype=np.float32)
            for name in chosen.targets
        },
    }


def find_baseline(
    name: str,
    inputs: Paths,
    output: str | Path,
    tune: Paths,
    *,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """As `find_clusters`, by the application's classical algorithm, with the parameters that suit `tune` best."""
    chosen = application(name)
    outputs = [Path(output)]
    files = find_files(inputs, "hits", outputs)
    everything = [*files, *find_files(tune, "hits", outputs)]
    with claim_outputs(
        outputs, everything, Execution.of(workers, shard, scheduler), overwrite
    ) as destination:
        best = tune_baseline(chosen, read_examples(tune, chosen.columns, chosen.layout), progress)
        progress.say("tuned: " + ", ".join(f"{parameter} {value}" for parameter, value in best.items()))
        return run_job(
            FindBaseline(chosen.columns, (), chosen.layout, name, best), files, destination, progress
        )


@dataclass
class FindBaseline(CloudJob):
    name: str
    parameters: Mapping[str, Any]

    command = "clusters baseline"
    model = None
    force = False

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"application": self.name, "parameters": self.parameters}

    def cluster(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        baseline = application(self.name).baseline
        labels = baseline(values, **self.parameters) if len(values) else np.empty(0, np.int64)
        return labels, [None] * len(labels)
