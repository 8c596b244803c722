"""The applications by name. Each has a preset of the same name, which lists its columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.applications import calorimeter, decays, vertices
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.core.atomic import refuse_existing
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.core.processes import map_processes
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.hypertrack.score import summarise
from gyrotrack.io.clouds import EVENT, LABEL, WEIGHT
from gyrotrack.io.table.reading import Columns, table_writer

PIECE_EVENTS = 500  # simulated from one seed, so that the number of workers changes nothing
TUNING_PASSES = 4


class Application(NamedTuple):
    name: str
    simulate: Callable[[int, np.random.Generator], list[LabelledCloud]]
    baseline: Callable[..., np.ndarray]
    grid: Mapping[str, Sequence[Any]]
    needs: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return load_preset(JOB, self.name, ClustererSettings).inputs.columns


APPLICATIONS = (
    Application("calorimeter", calorimeter.simulate, calorimeter.clue, calorimeter.GRID),
    Application("vertices", vertices.simulate, vertices.fit_vertices, vertices.GRID, ("pythia8mc",)),
    Application("decays", decays.simulate, decays.exclusive_kt, decays.GRID, ("pythia8mc", "fastjet")),
)


def application(name: str) -> Application:
    known = {each.name: each for each in APPLICATIONS}
    if name not in known:
        raise GyrotrackError(f"{name}: no such application; use {', '.join(known)}")
    require_extra("simulate", *known[name].needs)
    return known[name]


def simulate_clouds(
    name: str,
    output: Path,
    events: int,
    seed: int = 0,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> None:
    """Write a table with a row for each point."""
    schema, parts = cloud_schema(name), pieces(events)
    if not overwrite:
        refuse_existing(output)
    made = map_processes(
        partial(simulate_piece, name, seed), parts, min(workers or allowed_cores(), len(parts))
    )
    with table_writer(output, schema) as append:
        for piece in progress.track(made, "simulating", len(parts)):
            append(piece)


def cloud_schema(name: str) -> pa.Schema:
    floats = ((column, pa.float32()) for column in (*application(name).columns, WEIGHT))
    return pa.schema([(EVENT, pa.int64()), *floats, (LABEL, pa.int32())])


def pieces(events: int) -> list[range]:
    """The event numbers that are simulated together."""
    return [range(first, min(first + PIECE_EVENTS, events)) for first in range(0, events, PIECE_EVENTS)]


def simulate_piece(name: str, seed: int, numbers: range) -> Columns:
    chosen = application(name)
    clouds = chosen.simulate(len(numbers), np.random.default_rng([seed, numbers.start]))
    values, label, weight = map(np.concatenate, zip(*clouds, strict=True))
    event = np.repeat(numbers, [len(cloud.label) for cloud in clouds])
    return {
        EVENT: event,
        **dict(zip(chosen.columns, values.T.astype(np.float32), strict=True)),
        WEIGHT: weight,
        LABEL: label,
    }


def tune_baseline(
    chosen: Application, clouds: Sequence[LabelledCloud], progress: Progress = SILENT
) -> dict[str, Any]:
    """The baseline's best parameters for `clouds`."""

    def score(*values: Any) -> float:
        return summarise(
            [c.tally(chosen.baseline(c.values.astype(float), *values)) for c in clouds if len(c.label)]
        )["score"]

    return best_on_grid(score, chosen.grid, progress)


def best_on_grid(
    score: Callable[..., float], grid: Mapping[str, Sequence[Any]], progress: Progress = SILENT
) -> dict[str, Any]:
    """From the grid's middle, each of `score`'s parameters in turn moves to its best value."""
    known, best = cache(score), {name: values[(len(values) - 1) // 2] for name, values in grid.items()}
    for name in progress.track(list(best) * TUNING_PASSES, "tuning the baseline"):
        best = max((best | {name: value} for value in grid[name]), key=lambda tried: known(*tried.values()))
    return best
