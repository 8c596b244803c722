"""A loaded tracker's compiled pass, for as long as the tracker is as it was loaded."""

from collections.abc import Sequence
from operator import is_
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gyrotrack.core.events import FoundTracks
from gyrotrack.core.model_folders import model_digest
from gyrotrack.kernels.threads import thread_count
from gyrotrack.tracking.batches import CheckedEvent
from gyrotrack.tracking.export.compiled import CompiledPass, compiled_pass

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker


class Shortcut:
    """For a `tracker` that has just been loaded from `folder`. The pass is fetched or compiled at its first use."""

    def __init__(self, tracker: "Tracker", folder: Path) -> None:
        self._folder = folder.absolute()
        self._digest = model_digest(folder)
        self._as_loaded = _parts(tracker)
        self._has_tried = False
        self._compiled: CompiledPass | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_has_tried": False, "_compiled": None}

    def find_each(
        self, tracker: "Tracker", events: Sequence[CheckedEvent], field_tesla: float | None, force: bool
    ) -> Sequence[FoundTracks | CheckedEvent]:
        """For each event its tracks, or else the event itself, which is left to Python."""
        parts = _parts(tracker)
        if len(parts) != len(self._as_loaded) or not all(map(is_, parts, self._as_loaded)):
            return events
        threads = thread_count()
        if not self._has_tried:
            self._has_tried = True  # so other threads use Python meanwhile
            self._compiled = compiled_pass(self._folder, self._digest, threads)
        if not self._compiled:
            return events
        found = self._compiled.find_each(events, field_tesla, force, threads)
        return [tracks or event for tracks, event in zip(found, events, strict=True)]


def _parts(tracker: "Tracker") -> list[Any]:
    settings = (round_.settings for round_ in tracker.rounds)
    return [tracker.card, tracker.detector, tracker.fitter, tracker.follower, *tracker.rounds, *settings]
