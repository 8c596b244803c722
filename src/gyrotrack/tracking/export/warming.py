"""When a loaded tracker changes from the pass in Python to its compiled pass."""

from collections.abc import Sequence
from operator import is_
from typing import TYPE_CHECKING, Any

from gyrotrack.core.events import FoundTracks
from gyrotrack.kernels.threads import thread_count
from gyrotrack.tracking.batches import CheckedEvent
from gyrotrack.tracking.export.compiled import CompiledPass, cached_pass, can_compile, compile_pass

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker

CALLS_BEFORE_COMPILING = 300  # Python has by then cost about as much time as compiling does
HITS_FOR_TWO_THREADS = (
    15_000  # a compiled pass has one thread, so an event of more is done sooner by Python's
)


class Warming:
    """For a `tracker` as it was loaded from files with this digest."""

    def __init__(self, tracker: "Tracker", model_digest: str) -> None:
        self._digest = model_digest
        self._as_loaded = _parts(tracker)
        self._calls = 0
        self._compiled: CompiledPass | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_calls": 0, "_compiled": None}

    def find_each(
        self, tracker: "Tracker", events: Sequence[CheckedEvent], field_tesla: float | None, force: bool
    ) -> Sequence[FoundTracks | CheckedEvent]:
        """For each event its tracks, or else the event itself, which is left to Python."""
        threads = thread_count()
        if _keeps_threads_busy(events, threads) and self._is_unchanged(tracker):
            self._calls += 1
            if self._calls == 1:
                self._compiled = cached_pass(self._digest)
            elif self._calls == CALLS_BEFORE_COMPILING and not self._compiled and can_compile(self._digest):
                self._compiled = compile_pass(tracker, self._digest)
            if self._compiled:
                found = self._compiled.find_each(events, field_tesla, force, threads)
                return [tracks or event for tracks, event in zip(found, events, strict=True)]
        return events

    def _is_unchanged(self, tracker: "Tracker") -> bool:
        parts = _parts(tracker)
        return len(parts) == len(self._as_loaded) and all(map(is_, parts, self._as_loaded))


def _parts(tracker: "Tracker") -> list[Any]:
    settings = (round_.settings for round_ in tracker.rounds)
    return [tracker.card, tracker.detector, tracker.fitter, tracker.follower, *tracker.rounds, *settings]


def _keeps_threads_busy(events: Sequence[CheckedEvent], threads: int) -> bool:
    return len(events) >= threads or all(len(event.xyz) < HITS_FOR_TWO_THREADS for event in events)
