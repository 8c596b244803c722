"""What every stage needs in order to learn: events, a schedule, a seed and a place for its checkpoint."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.tracking.settings import TrackerTrainingSettings
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.training.checkpoints import Workspace
from gyrotrack.training.loop import fit


class NothingToLearn(Exception):
    """No true candidate reaches a stage."""


@dataclass(frozen=True)
class StageContext:
    name: str
    events: Sequence[LabelledHits]
    settings: TrackerTrainingSettings
    run_seed: int
    workspace: Workspace
    progress: Progress

    @property
    def seed(self) -> int:
        return zlib.crc32(f"{self.run_seed} {self.name}".encode())

    @property
    def quota(self) -> float:
        """Samples to keep from each event."""
        return self.settings.samples / len(self.events)

    def named(self, part: str) -> "StageContext":
        return replace(self, name=f"{self.name} {part}")

    def each_event(self) -> Iterable[tuple[LabelledHits, torch.Generator]]:
        generator = torch.Generator(self.events[0].hit_table.hits.device).manual_seed(self.seed)
        return ((event, generator) for event in self.progress.track(self.events, f"{self.name}: sampling"))

    def collect(self, sample: Callable[[LabelledHits, torch.Generator], tuple[Tensor, ...]]) -> list[Tensor]:
        """Join the tables that `sample` draws from each event."""
        return [
            torch.cat(parts) for parts in zip(*(sample(*given) for given in self.each_event()), strict=True)
        ]

    def fit(
        self, model: nn.Module, loss: Callable[[int, torch.Generator], Tensor], schedule: Schedule
    ) -> None:
        checkpoint = self.workspace.checkpoint(self.name.replace(" ", "-"))
        fit(
            model,
            loss,
            schedule,
            seed=self.seed,
            label=self.name,
            checkpoint=checkpoint,
            progress=self.progress,
        )


def draw(count: int, size: int, generator: torch.Generator) -> Tensor:
    """`size` random rows out of `count`."""
    return torch.randint(count, (size,), generator=generator, device=generator.device)


def thin(chance: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Keep each row with its chance (m,). Returns the rows, and the weights that undo the thinning."""
    rows = (torch.rand(len(chance), generator=generator, device=chance.device) < chance).nonzero()[:, 0]
    return rows, 1 / chance[rows].clamp(max=1)


Lesson = StageContext
