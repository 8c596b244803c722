"""The applications by name. Each has a preset of the same name, which lists its columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gyrotrack.applications import calorimeter, decays, vertices
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.hypertrack.score import summarise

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
