"""What every stage of a tracker's training needs: events, a schedule, a seed and a place for its checkpoint."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from msgspec import structs
from torch import Tensor, nn

from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.core.unfinished import Unfinished
from gyrotrack.tracking.settings import TrackerTrainingSettings
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.training.hooks import Hook, KeepBest
from gyrotrack.training.loop import fit

# Each network is validated this often, on this many batches: about 2% of the time of a usual schedule.
VALIDATIONS = 8
VALIDATION_BATCHES = 16

Samples = TypeVar("Samples", bound=tuple[Any, ...])


class NothingToLearn(Exception):
    """No true candidate reaches the stage that this names."""


@dataclass(frozen=True)
class StageContext:
    """A stage learns from the `events`, and keeps the step that does best on the `held_out` ones, if any."""

    name: str
    events: Sequence[LabelledHits]
    settings: TrackerTrainingSettings
    run_seed: int
    work: Unfinished | None
    progress: Progress
    held_out: Sequence[LabelledHits] = ()

    @property
    def seed(self) -> int:
        """The stage's own, so that a resumed run draws the same numbers whichever stages it skips."""
        return zlib.crc32(f"{self.run_seed} {self.name}".encode())

    @property
    def samples_per_event(self) -> float:
        return self.settings.samples / len(self.events)

    def named(self, part: str) -> "StageContext":
        return replace(self, name=f"{self.name} {part}")

    def each_event(self) -> Iterator[LabelledHits]:
        return iter(self.progress.track(self.events, f"{self.name}: sampling"))

    def collect(
        self, sample: Callable[[LabelledHits, torch.Generator], Samples]
    ) -> tuple[Samples, Samples | None]:
        """The samples of all training events, and those of the held-out ones, or None if they have none.

        `sample` draws one event's, as a named tuple of tables.
        """
        generator = torch.Generator(self.events[0].hit_table.hits.device).manual_seed(self.seed)
        training = _joined([sample(event, generator) for event in self.each_event()])
        held_out = [sample(event, generator) for event in self.held_out]
        return training, _joined(held_out) if any(len(part[0]) for part in held_out) else None

    def fit_best(
        self,
        network: nn.Module,
        loss: Callable[[Any, int, torch.Generator], Tensor],
        training: object,
        held_out: object | None,
        schedule: Schedule,
    ) -> None:
        """Minimise `loss(training, step, generator)`, and keep the step at which that of `held_out` is least."""
        device = next(network.parameters()).device

        @torch.enable_grad()  # so that the networks take the path that they train on
        def validate(_: int) -> float:
            generator = torch.Generator(device).manual_seed(self.seed)  # the same batches every time
            return -sum(
                loss(held_out, schedule.steps - 1, generator).item() for _ in range(VALIDATION_BATCHES)
            )

        every = max(schedule.steps // VALIDATIONS, VALIDATION_BATCHES * VALIDATIONS // 2)
        hooks = [] if held_out is None else [KeepBest(network, validate, every)]
        self.fit(network, partial(loss, training), schedule, hooks)

    def fit(
        self,
        network: nn.Module,
        loss: Callable[[int, torch.Generator], Tensor],
        schedule: Schedule,
        hooks: Sequence[Hook] = (),
    ) -> None:
        fit(
            network,
            loss,
            schedule,
            seed=self.seed,
            label=self.name,
            hooks=hooks,
            checkpoint=self.work.checkpoint(self.name.replace(" ", "-")) if self.work else None,
            progress=self.progress,
        )


def change_settings(tracker: Tracker, **changes: object) -> None:
    tracker.card = structs.replace(tracker.card, settings=structs.replace(tracker.card.settings, **changes))


def thin(probability: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Keep each row with its probability (m,). Returns the rows, and the weights that undo the thinning."""
    is_kept = torch.rand(len(probability), generator=generator, device=probability.device) < probability
    rows = is_kept.nonzero()[:, 0]
    return rows, 1 / probability[rows].clamp(max=1)


def thin_to(count: int, wanted: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """`thin` for `count` rows that are all alike, to about `wanted` of them."""
    return thin(torch.full((count,), wanted / (count + 1), device=generator.device), generator)


def _joined(parts: Sequence[Samples]) -> Samples:
    return type(parts[0])(*map(torch.cat, zip(*parts, strict=True)))
