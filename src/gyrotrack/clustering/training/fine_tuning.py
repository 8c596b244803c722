"""Carrying on from a trained model, the *parent*, on other clouds.

Its weights only make sense with its columns, its scaling and the sizes of its networks, so those stay. Its starting
graph stays too if it still holds the true pairs: it has usually seen many more clouds than there now are.
"""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.voxels import measure
from gyrotrack.core.errors import GyrotrackError

RATE_SHARE = 1 / 3  # of the preset's learning rate, so that the first steps do not undo what was learnt
EFFICIENCY_TOLERANCE = 0.03  # about how much a graph's efficiency varies between small samples


def inherited(settings: ClustererSettings, parent: ClustererParts) -> ClustererSettings:
    """The parent's settings, with only the `[training]`, `[loss]` and `[targets]` of `settings`."""
    own = parent.card.settings
    for role, names in asdict(settings.inputs).items():
        if names and names != getattr(own.inputs, role):
            raise GyrotrackError(
                f"the model to start from has {', '.join(getattr(own.inputs, role)) or 'nothing'} as its {role}, "
                f"not {', '.join(names)}; leave that out, and give your columns the model's names"
            )
    plan = replace(settings.training, learning_rate=RATE_SHARE * settings.training.learning_rate)
    return replace(own, training=plan, loss=settings.loss, targets=settings.targets)


def graph_still_holds(parent: ClustererParts, clouds: Sequence[LabelledCloud]) -> bool:
    """Whether the parent's graph is as efficient on these scaled `clouds`, in canonical order, as on its own."""
    try:
        efficiency = measure(parent.maker, clouds)["efficiency"]
    except GyrotrackError:  # past the limit on edges
        return False
    return efficiency >= parent.card.training["edges"]["efficiency"] - EFFICIENCY_TOLERANCE
