"""How long and how fast a network learns. Every model stores this among its settings."""

import math
from typing import Annotated

import msgspec

from gyrotrack.core.settings import Settings

WARM_UP = 0.05  # share of the steps over which the learning rate rises


class Schedule(Settings, frozen=True):
    """How long and how fast one network learns."""

    steps: Annotated[int, msgspec.Meta(ge=1)] = 1500
    batch: Annotated[int, msgspec.Meta(ge=1)] = 4096
    learning_rate: Annotated[float, msgspec.Meta(gt=0)] = 1e-2
    weight_decay: Annotated[float, msgspec.Meta(ge=0)] = 1e-3

    def rate(self, step: int) -> float:
        """A linear warm-up, then half a cosine down to zero."""
        done = (step + 1) / (self.steps + 1)
        return self.learning_rate * min(done / WARM_UP, 0.5 + 0.5 * math.cos(math.pi * done))
