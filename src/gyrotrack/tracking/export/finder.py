"""What `tracks find` needs of a tracker, without the seconds that importing torch takes."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gyrotrack.core.devices import allowed_cores, check_threads
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import FoundTracks
from gyrotrack.core.model_folders import model_digest, model_folder
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.tracking.export.compiled import CompiledPass, compiled_pass

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker

JOB = "tracks"


class Finder:
    """A model's compiled pass on the CPU. The `Tracker` itself is loaded only for what that does not answer."""

    def __init__(self, model: str | Path, threads: int | None) -> None:
        check_threads(threads)
        self.model = model
        self.threads = threads
        self._folder = model_folder(model, JOB).absolute()
        self._digest = model_digest(self._folder)
        self._progress = SILENT

    @classmethod
    def load(cls, model: str | Path, device: str, threads: int | None) -> "Finder":
        """As a job loads any model."""
        return cls(model, threads)

    @cached_property
    def tracker(self) -> "Tracker":
        from gyrotrack.tracking.tracker import Tracker

        return Tracker.load(self.model, "cpu", self.threads)

    @cached_property
    def compiled(self) -> CompiledPass | None:
        threads = self.threads or allowed_cores()
        return compiled_pass(self._folder, self._digest, threads, self._progress)

    @property
    def extra_inputs(self) -> tuple[str, ...]:
        return (self.compiled or self.tracker).extra_inputs

    @property
    def field_tesla(self) -> float | None:
        return (self.compiled or self.tracker).field_tesla

    def prepare(self, progress: Progress) -> None:
        """Compile the pass if need be, and refuse a bad model."""
        self._progress = progress
        _ = self.compiled or self.tracker

    def find_each(
        self,
        events: Sequence[np.ndarray],
        extras: Sequence[np.ndarray | None] | None,
        *,
        field_tesla: float | None,
        force: bool,
    ) -> list[FoundTracks | GyrotrackError]:
        """As `Tracker.find_each`, for arrays."""
        if not self.compiled:
            return self.tracker.find_each(events, extras, field_tesla=field_tesla, force=force)
        given = list(zip(events, extras or [None] * len(events), strict=True))
        found = self.compiled.find_each(given, field_tesla, force, self.threads or allowed_cores())
        return [
            tracks or self.tracker.find_each([xyz], [extra], field_tesla=field_tesla, force=force)[0]
            for tracks, (xyz, extra) in zip(found, given, strict=True)
        ]
