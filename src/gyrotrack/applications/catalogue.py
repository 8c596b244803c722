"""The applications by name. Each has a preset of the same name, which lists its columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gyrotrack.applications import calorimeter, decays, particle_flow, vertices
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.hypertrack.score import summarise
from gyrotrack.io.clouds import Layout

TUNING_PASSES = 4  # over all parameters; scores are cached, so a pass that moves nothing is free


class Application(NamedTuple):
    """`baseline(values, *parameters)` is tuned on the `grid`. `needs` are modules of the `simulate` extra.

    `targets` are the columns of truth that its simulation gives beside the labels.
    """

    name: str
    simulate: Callable[[int, np.random.Generator], list[LabelledCloud]]
    baseline: Callable[..., np.ndarray]
    grid: Mapping[str, Sequence[Any]]
    needs: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    @property
    def roles(self) -> ColumnRoles:
        return ClustererSettings.choose(self.name).inputs

    @property
    def columns(self) -> tuple[str, ...]:
        return self.roles.columns

    @property
    def layout(self) -> Layout:
        return Layout(optional=self.roles.optional)


APPLICATIONS = (
    Application(
        "calorimeter",
        calorimeter.simulate,
        calorimeter.clue,
        calorimeter.GRID,
        (),
        ("shower_gev", "is_hadron"),
    ),
    Application(
        "particle-flow",
        particle_flow.simulate,
        particle_flow.linked_clusters,
        particle_flow.GRID,
        targets=("px_gev", "py_gev", "pz_gev", "particle"),
    ),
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
    clouds = [cloud._replace(values=cloud.values.astype(float)) for cloud in clouds if len(cloud.label)]

    def score(*parameters: Any) -> float:
        tallies = [cloud.tally(chosen.baseline(cloud.values, *parameters)) for cloud in clouds]
        return summarise(tallies)["score"]

    return best_on_grid(score, chosen.grid, progress)


def best_on_grid(
    score: Callable[..., float], grid: Mapping[str, Sequence[Any]], progress: Progress = SILENT
) -> dict[str, Any]:
    """From the grid's middle, each of `score`'s parameters in turn moves to its best value."""
    cached_score = cache(score)
    best = {name: values[(len(values) - 1) // 2] for name, values in grid.items()}
    for name in progress.track(list(best) * TUNING_PASSES, "tuning the baseline"):
        tried = [best | {name: value} for value in grid[name]]
        best = max(tried, key=lambda parameters: cached_score(*parameters.values()))
    return best
