"""Carrying on from a trained model, the *parent*, on other clouds.

With the parent's columns, all its weights stay, and so does its scaling. Its starting graph stays too if it still
holds the true pairs: it has usually seen many more clouds than there now are. With other columns, only the layers
stay that tasks can share, the input layers imitate the parent's, and the scaling and the graph are new.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts, load_parts
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.clustering.training.voxels import measure
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import task_models

RATE_SHARE = 1 / 3  # of the preset's learning rate, so that the first steps do not undo what was learnt
EFFICIENCY_TOLERANCE = 0.03  # about how much a graph's efficiency varies between small samples


def starting_point(
    settings: ClustererSettings, model: str | Path
) -> tuple[ClustererSettings, list[str | Path]]:
    """The settings by which to train, and the parents' names: a task with the same columns, or else all tasks."""
    roles = settings.inputs
    tasks: list[str | Path] = [*task_models(model, JOB)] if roles.coordinates else []
    parents = tasks or [model]
    for parent in parents:
        own = load_parts(parent).card.settings
        if not _differences(roles, own.inputs):
            rate = RATE_SHARE * settings.training.learning_rate
            plan = replace(settings.training, learning_rate=rate, shrink_gnn=False)
            return replace(own, training=plan, loss=settings.loss, targets=settings.targets), [parent]
    if not roles.coordinates:
        raise GyrotrackError(
            f"the model to start from has {_differences(roles, own.inputs)[0]}; "
            "leave that out, or name the coordinates too, to train new input layers"
        )
    return with_shared_sizes(settings, own), parents


def _differences(given: ColumnRoles, own: ColumnRoles) -> list[str]:
    """A role that is not given is taken to agree."""
    return [
        f"{', '.join(getattr(own, role)) or 'nothing'} as its {role}, not {', '.join(names)}"
        for role, names in asdict(given).items()
        if names and names != getattr(own, role)
    ]


def with_shared_sizes(settings: ClustererSettings, other: ClustererSettings) -> ClustererSettings:
    """With all of `other` that decides the shapes of the shared layers."""
    with error_context("settings", ValueError):
        search = replace(settings.search, pivots=other.search.pivots)
    plan = replace(settings.training, shrink_gnn=False)
    return replace(settings, gnn=other.gnn, transformer=other.transformer, search=search, training=plan)


def graph_still_holds(parent: ClustererParts, clouds: Sequence[LabelledCloud]) -> bool:
    """Whether the parent's graph is as efficient on these scaled `clouds`, in canonical order, as on its own."""
    try:
        efficiency = measure(parent.maker, clouds)["efficiency"]
    except GyrotrackError:  # past the limit on edges
        return False
    return efficiency >= parent.card.training["edges"]["efficiency"] - EFFICIENCY_TOLERANCE
