"""The `shared` model beside each task's own, and as the start for a task that it never saw."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from gyrotrack import Clusterer
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings

NEW_TASK = "particle-flow"
CLOUDS = (20, 100)
STEPS = 200
CELLS = 32  # so few that a handful of clouds fill the C-matrix


def scores(model: Clusterer, clouds: Sequence[LabelledCloud]) -> np.ndarray:
    return np.array([cloud.tally(model.find(cloud.values, force=True)).score for cloud in clouds])


def mean_and_error(values: Sequence[float] | np.ndarray) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def new_task_rows(training: Sequence[LabelledCloud], test: Sequence[LabelledCloud]) -> Iterator[list[str]]:
    """So few clouds cannot choose a step or a cut, so all runs keep their last step and the preset's cuts."""
    preset = ClustererSettings.choose(NEW_TASK, steps=STEPS)
    plan = replace(
        preset.training, records=1, validation_edges=20_000, tune_cuts=False, guard=False, graph_share=0.25
    )
    preset = replace(preset, graph=replace(preset.graph, cells=(CELLS,)), training=plan, targets={})
    for count in CLOUDS:
        values, labels, weights, _ = zip(*training[:count], strict=True)
        anew, tuned = (
            scores(Clusterer.fit(values, labels, weights, preset=preset, start_from=start, force=True), test)
            for start in (None, "shared")
        )
        yield [str(count), f"{anew.mean():.3f}", f"{tuned.mean():.3f}", mean_and_error(tuned - anew)]
