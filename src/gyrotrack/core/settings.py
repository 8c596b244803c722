"""Typed settings, filled in from TOML presets."""

import math
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from gyrotrack.core.errors import GyrotrackError, error_context

PRESETS = Path(__file__).parents[1] / "presets"
WARM_UP = 0.05  # share of a schedule's steps over which the learning rate rises; a customary value

Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NotNegative = Annotated[float, msgspec.Meta(ge=0)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of every component's settings. An unknown key is an error."""


class Schedule(Settings, frozen=True):
    """How long and how fast one network learns. Every model stores this among its settings."""

    steps: Count = 1500
    batch: Count = 4096
    learning_rate: Positive = 1e-2
    weight_decay: NotNegative = 1e-3

    def rate(self, step: int) -> float:
        """A linear warm-up, then half a cosine down to zero."""
        done = (step + 1) / (self.steps + 1)
        return self.learning_rate * min(done / WARM_UP, 0.5 + 0.5 * math.cos(math.pi * done))


S = TypeVar("S", bound=Settings)


def load_preset(job: str, preset: str | Path, kind: type[S]) -> S:
    """Settings from `presets/<job>/<preset>.toml`, or from the TOML file at `preset`."""
    shipped = {file.stem: file for file in sorted((PRESETS / job).glob("*.toml"))}
    file = shipped.get(str(preset), Path(preset))
    if not file.is_file():
        raise GyrotrackError(f"{preset}: no such preset; use {', '.join(shipped)} or a TOML file")
    with error_context(file, msgspec.MsgspecError, UnicodeError):
        return msgspec.toml.decode(file.read_text("utf-8-sig"), type=kind)
