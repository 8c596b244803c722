"""The `shared` model beside each task's own, and as the start for a task that it never saw."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from gyrotrack import Clusterer
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings

NEW_TASK = "particle-flow"
CLOUDS = 100
RUNS = ((20, 200), (CLOUDS, 200), (CLOUDS, 1000))  # clouds and steps
STARTS = (None, "shared", "vertices")  # `vertices` has never seen a calorimeter
CELLS = 32  # so few that a handful of clouds fill the C-matrix


def scores(model: Clusterer, clouds: Sequence[LabelledCloud]) -> np.ndarray:
    return np.array([cloud.tally(model.find(cloud.values, force=True)).score for cloud in clouds])


def mean_and_error(values: Sequence[float] | np.ndarray) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def new_task_rows(training: Sequence[LabelledCloud], test: Sequence[LabelledCloud]) -> Iterator[list[str]]:
    """So few clouds cannot choose a step or a cut, so all runs keep their last step and the preset's cuts."""
    preset = ClustererSettings.choose(NEW_TASK)
    plan = replace(
        preset.training, records=1, validation_edges=20_000, tune_cuts=False, guard=False, graph_share=0.25
    )
    preset = replace(preset, graph=replace(preset.graph, cells=(CELLS,)), training=plan, targets={})
    for count, steps in RUNS:
        values, labels, weights, _ = zip(*training[:count], strict=True)
        models = (
            Clusterer.fit(values, labels, weights, preset=preset, steps=steps, start_from=start, force=True)
            for start in STARTS
        )
        yield [str(count), str(steps), *(mean_and_error(scores(model, test)) for model in models)]
