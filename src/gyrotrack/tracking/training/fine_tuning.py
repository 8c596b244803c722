"""Training a tracker further: its layers and voxels stay, and its networks go on from their weights."""

from collections.abc import Mapping, Sequence

from msgspec import structs
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.settings import Schedule
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.settings import TrackerSettings, TrackerTrainingSettings
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.weights import from_tensors, to_tensors
from gyrotrack.training.loop import seeded

# Of a new network's steps and learning rate.
STEP_SHARE = 0.3
RATE_SHARE = 0.4
# The networks that choose the pivots end this far back towards where they began. What they drop is lost for good, and
# further events show few of the rare tracks that the first ones taught them. Chosen on simulated validation events.
OLD_SEEDING_SHARE = 0.5
SEEDING = ("doublet_filter.", "gate.", "triplet_filter.", "gnn.")


def shorter(schedule: Schedule, rate_share: float = RATE_SHARE) -> Schedule:
    steps = max(round(STEP_SHARE * schedule.steps), 1)
    return structs.replace(schedule, steps=steps, learning_rate=rate_share * schedule.learning_rate)


def gentler(settings: TrackerTrainingSettings) -> TrackerTrainingSettings:
    """The schedules for a search whose networks are trained already. `train_scorer` shortens its own."""
    return structs.replace(settings, filters=shorter(settings.filters), gnn=shorter(settings.gnn))


def pull_back_seeding(tuned: Round, old_weights: Mapping[str, Tensor]) -> None:
    weights = tuned.state_dict()
    for name in weights:
        if name.startswith(SEEDING):
            weights[name] = weights[name].lerp(old_weights[name], OLD_SEEDING_SHARE)
    tuned.load_state_dict(weights)


def rounds_to_tune(
    start: Tracker, settings: TrackerSettings, inputs: Sequence[str], seed: int
) -> list[Round]:
    """Copies of the rounds that the model and the `settings` share, with the settings' prices.

    Set Transformers of another size, or for another number of trials, are made anew.
    """
    if tuple(inputs) != start.extra_inputs:
        raise GyrotrackError(
            f"the model to start from has the inputs {', '.join(start.extra_inputs) or 'x, y and z alone'}; "
            "give the same"
        )
    if not start.rounds:
        return []
    pairs = list(zip(settings.rounds, start.card.settings.rounds, strict=False))
    old_sizes = tuple(
        structs.replace(new, transformer=old.transformer, trials=old.trials) for new, old in pairs
    )
    tensors = to_tensors(start.detector, start.rounds, None)
    with error_context("the preset's networks differ in size from the model's to start from", RuntimeError):
        rounds = from_tensors(
            tensors, structs.replace(settings, rounds=old_sizes), len(inputs), start.device
        )[1]
    for round_, wanted in zip(rounds, settings.rounds, strict=False):
        if round_.settings != wanted:
            round_.settings = wanted
            with seeded(seed):
                round_.scorers = round_.new_scorers().to(start.device)
    return rounds
