"""What a tracking preset may set. `docs/tracks-settings.md` explains each key."""

from typing import Annotated

import msgspec

from gyrotrack.core.settings import Count, NotNegative, Positive, Schedule, Settings, Share
from gyrotrack.nn.set_transformer import SetTransformerSettings
from gyrotrack.tracking.finding.gnn import GNNSettings
from gyrotrack.tracking.following.settings import DetectorSettings, FollowerSettings

MIN_EVENTS = 3  # one each for the voxels, the networks and validation


class RoundSettings(Settings, frozen=True):
    """A price is the least expected weight for which a stage keeps a candidate; a usual true one weighs 1."""

    cells: Count = 2000
    overlaps: bool = False
    voxel_price: Positive = 0.02
    doublet_price: Positive = 0.02
    gate_price: Positive = 0.01
    triplet_price: Positive = 0.02
    doublet_hidden: tuple[Count, ...] = (16, 16)
    gate_hidden: tuple[Count, ...] = (16, 16)
    triplet_hidden: tuple[Count, ...] = (32, 16)
    road_hidden: tuple[Count, ...] = (32, 16)
    gnn: GNNSettings = GNNSettings()
    transformer: SetTransformerSettings = SetTransformerSettings()
    own_share: Share = 0.0
    reach: Count = 2
    road_width: Positive = 6.0
    trials: Count = 2
    retry_below: Share = 0.9
    outer_holes: bool = True
    sensor_gap_mm: NotNegative | None = None  # training measures it
    max_hits: Count | None = None  # an event with more hits left ends its search before this round


class AssignmentSettings(Settings, frozen=True):
    """The `settled` cuts choose the tracks whose hits later rounds do not see; the others, the final tracks."""

    settled_member: Share = 0.5
    settled_real: Share = 0.8
    settled_whole: Share = 0.6
    member: Share = 0.3
    real: Share = 0.3
    fitted_real: Share = 0.0


class VariationSettings(Settings, frozen=True):
    """How far from the training events' own conditions the model must still work."""

    misalignment_mm: NotNegative = 0.1
    beam_mm: NotNegative = 0.5
    field_share: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.1
    cropped_share: Share = 0.0


class TrackerTrainingSettings(Settings, frozen=True):
    max_events: Annotated[int, msgspec.Meta(ge=MIN_EVENTS)] = 1000
    keep_rounds: bool = False  # of the model to start from, so that only its general pass is trained
    validation_share: Share = 0.05
    voxel_share: Share = 0.5
    worth_floor: Positive = 0.15  # keeps particles that the score ignores, such as secondaries, worth finding
    samples: Count = 4_000_000
    priced_hits: Count = 150_000  # the most in a usual event for which the rounds' prices hold
    variation: VariationSettings = VariationSettings()
    filters: Schedule = Schedule(steps=2000, batch=4096, learning_rate=1e-2)
    gnn: Schedule = Schedule(steps=1500, batch=8192, learning_rate=6e-3)
    transformer: Schedule = Schedule(steps=2500, batch=128, learning_rate=5e-3)
    detector: Schedule = Schedule(steps=400, batch=512, learning_rate=0.12, weight_decay=0)
    errors: Schedule = Schedule(steps=2500, batch=1024, learning_rate=8e-3, weight_decay=0.03)


class TrackerSettings(Settings, frozen=True):
    """The `rounds` serve a layered detector, and `general` then takes what they leave. Any other has only that."""

    rounds: tuple[RoundSettings, ...] = ()
    general: FollowerSettings | None = None
    detector: DetectorSettings = DetectorSettings()
    assignment: AssignmentSettings = AssignmentSettings()
    training: TrackerTrainingSettings = TrackerTrainingSettings()

    def __post_init__(self) -> None:
        if self.rounds and self.rounds[0].max_hits:
            raise ValueError("the first round searches every event, so it can have no max_hits")
