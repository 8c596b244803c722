"""Many events in few passes, with the tracks that each would get alone.

A pass costs a few milliseconds of Python however few hits it has, so small events share one. Threads take whole
batches, which scales better than sharing out the stages of one. On a GPU each thread has its own stream, so that
one prepares its batch on the host while another's kernels run.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NONE_SHARED, FoundTracks, SharedHits
from gyrotrack.hypertrack.rings import MAX_RINGS
from gyrotrack.kernels.segments import group, owners, spans
from gyrotrack.kernels.threads import parallel, thread_count, use_threads
from gyrotrack.tracking.detector.points import BatchPoints, distinct_points
from gyrotrack.tracking.finding.roads import RINGS_PER_LAYER
from gyrotrack.tracking.following.building.tracks import Memberships
from gyrotrack.tracking.guard.general import general_refusal
from gyrotrack.tracking.guard.inputs import check_extra_inputs, misreading
from gyrotrack.tracking.guard.rules import refusal, refused
from gyrotrack.tracking.guard.sums import EventSums
from gyrotrack.tracking.passes import whole_search
from gyrotrack.tracking.search import MIN_TRACK_HITS

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker

# Hits in a batch, unless one event has more. A CPU's tables should stay near its cache; a GPU must be filled.
HITS_PER_BATCH = {"cpu": 40_000, "cuda": 1_000_000}
MIN_HITS_PER_BATCH = 5_000  # fewer are not worth a thread's own pass
MAX_EVENTS_PER_BATCH = 512
GPU_THREADS = 3

_local = threading.local()


class CheckedEvent(NamedTuple):
    """Finite positions (n, 3), and the model's (n, k) extra inputs if it has any."""

    xyz: np.ndarray
    extra: np.ndarray | None


class SearchedEvent(NamedTuple):
    """Its tracks, and what the guard saw."""

    tracks: FoundTracks
    sums: EventSums


def find_in_batches(
    tracker: "Tracker", events: Sequence[CheckedEvent], field_tesla: float | None, force: bool
) -> list[SearchedEvent | GyrotrackError]:
    """For each event, its tracks, or why it is refused."""
    device = tracker.device
    threads = thread_count() if device.type == "cpu" else min(thread_count(), GPU_THREADS)
    batches = list(_batches(tracker, events, threads))
    if len(batches) == 1:
        return _find_or_split(tracker, events, field_tesla, force)
    found: list[Any] = [None] * len(events)

    def take_batch(number: int, _: int) -> None:
        with _own_stream(device):
            found[batches[number]] = _find_or_split(tracker, events[batches[number]], field_tesla, force)

    with use_threads(threads, torch_count=1):
        parallel(take_batch, len(batches), 1, even=True)
    return found


def _batches(tracker: "Tracker", events: Sequence[CheckedEvent], threads: int) -> Iterator[slice]:
    road_rings = len(tracker.detector.layers.place) * RINGS_PER_LAYER
    voxels = len(tracker.follower.tree.cut) if tracker.follower else 0
    rings = max(road_rings, voxels, *(round_.links.cells for round_ in tracker.rounds))
    most_events = min(MAX_EVENTS_PER_BATCH, MAX_RINGS // rings)
    most_hits = HITS_PER_BATCH[tracker.device.type]
    if tracker.device.type == "cpu":
        share = -(-sum(len(event.xyz) for event in events) // threads)
        most_hits = min(most_hits, max(share, MIN_HITS_PER_BATCH))
    first = 0
    hits = 0
    for number, event in enumerate(events, 1):
        hits += len(event.xyz)
        if hits >= most_hits or number - first == most_events or number == len(events):
            yield slice(first, number)
            first = number
            hits = 0


def _own_stream(device: torch.device) -> AbstractContextManager[Any]:
    """A thread keeps its stream, since torch keeps freed memory apart for each."""
    if device.type == "cpu":
        return nullcontext()
    streams = vars(_local).setdefault("streams", {})
    if device not in streams:
        streams[device] = torch.cuda.Stream(device)
    streams[device].wait_stream(torch.cuda.default_stream(device))  # on which the model was loaded
    return torch.cuda.stream(streams[device])


def _find_or_split(
    tracker: "Tracker", events: Sequence[CheckedEvent], field_tesla: float | None, force: bool
) -> list[SearchedEvent | GyrotrackError]:
    """One event can stop a whole pass, as can too many together. Halving finds it, and answers the others."""
    try:
        return _find(tracker, events, field_tesla, force)
    except GyrotrackError as error:
        if len(events) == 1:
            return [error.with_traceback(None)]  # whose frames would keep the pass's tables alive
    except torch.OutOfMemoryError:
        if len(events) == 1:
            return [GyrotrackError("needs more memory than the GPU has free; use the CPU")]
    halves = events[: len(events) // 2], events[len(events) // 2 :]
    return [found for half in halves for found in _find_or_split(tracker, half, field_tesla, force)]


def _find(
    tracker: "Tracker", events: Sequence[CheckedEvent], field_tesla: float | None, force: bool
) -> list[SearchedEvent | GyrotrackError]:
    points, point_of_row = distinct_points(BatchPoints.of([event.xyz for event in events], tracker.device))
    extra = None
    if tracker.extra_inputs:
        for event in events:
            if not force and len(event.xyz) >= MIN_TRACK_HITS:
                check_extra_inputs(tracker.detector, event.extra, tracker.extra_inputs)
        extra = np.concatenate([event.extra for event in events])
    found, sums = whole_search(tracker, points, point_of_row, extra, field_tesla, force)

    event_ends = np.cumsum([len(event.xyz) for event in events[:-1]], dtype=np.int64)

    def by_event(of_points: Tensor) -> list[np.ndarray]:
        return np.split(
            of_points.index_select(0, point_of_row.to(of_points.device)).numpy(force=True), event_ends
        )

    shared = _shared_rows(found, point_of_row, event_ends)
    tracks = map(FoundTracks, by_event(found.labels), by_event(found.probability), shared)
    answers = map(SearchedEvent, tracks, map(EventSums._make, sums.tolist()))
    if force:
        return list(answers)
    return [_guarded(tracker, answer, event) for answer, event in zip(answers, events, strict=True)]


def _shared_rows(found: Memberships, point_of_row: Tensor, event_ends: np.ndarray) -> list[SharedHits]:
    """For each event, the further tracks of its rows, of which several may be at one point."""
    if not len(found.shared_hit):
        return [NONE_SHARED] * (len(event_ends) + 1)
    order, starts = group(found.shared_hit, len(found.labels))
    point = point_of_row.cpu()
    entries, row_starts = spans(starts[point], starts.diff()[point])
    rows = owners(row_starts).numpy().astype(np.int64)
    labels, probability = (
        column[order[entries]].numpy() for column in (found.shared_label, found.shared_probability)
    )
    parts = [np.split(column, np.searchsorted(rows, event_ends)) for column in (rows, labels, probability)]
    return [
        SharedHits(rows - first, *rest) for first, rows, *rest in zip([0, *event_ends], *parts, strict=True)
    ]


def _guarded(tracker: "Tracker", found: SearchedEvent, event: CheckedEvent) -> SearchedEvent | GyrotrackError:
    reference = tracker.card.reference
    if not reference or found.sums.hits < MIN_TRACK_HITS:
        return found
    if not tracker.rounds:
        cause = general_refusal(found.sums, reference)
        return refused(cause) if cause else found
    if cause := refusal(found.sums, reference):
        return refused(misreading(tracker.detector, event.xyz) or cause)
    return found
