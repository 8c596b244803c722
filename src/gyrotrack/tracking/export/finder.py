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
from gyrotrack.core.progress import Progress
from gyrotrack.tracking.export.compiled import cached_pass, can_compile, compile_pass, second_core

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
        self.compiled = cached_pass(self._digest)

    @classmethod
    def load(cls, model: str | Path, device: str, threads: int | None) -> "Finder":
        """As a job loads any model."""
        return cls(model, threads)

    @cached_property
    def tracker(self) -> "Tracker":
        from gyrotrack.tracking.tracker import Tracker

        return Tracker.load(self.model, "cpu", self.threads)

    @property
    def extra_inputs(self) -> tuple[str, ...]:
        return (self.compiled or self.tracker).extra_inputs

    @property
    def field_tesla(self) -> float | None:
        return (self.compiled or self.tracker).field_tesla

    def compile(self, progress: Progress) -> None:
        """Unless the cache has the pass, or the machine no C compiler. Either way, a bad model is refused."""
        if not self.compiled and can_compile(self._digest):
            progress.say("compiling this model for this machine, which takes up to half a minute")
            with second_core(self._folder, self.threads or allowed_cores()):
                self.compiled = compile_pass(self.tracker, self._digest)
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
