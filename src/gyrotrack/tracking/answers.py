"""The rows that the jobs `tracks find` and `tracks fit` make of each event."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gyrotrack.batch.earlier import EarlierResult
from gyrotrack.batch.events import EventAnswer, EventJob, or_refusal
from gyrotrack.batch.models import JobModel
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE, NONE_SHARED, FoundTracks, Hits, once_for_each_track
from gyrotrack.core.progress import Progress
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import read_hits
from gyrotrack.io.names import Names
from gyrotrack.io.results import MissingEventError, TrackResult
from gyrotrack.tracking.export.finder import Finder

if TYPE_CHECKING:  # torch takes seconds to import, so a bad name is refused first
    from gyrotrack.tracking.tracker import Tracker

# What the tracker is handed at once. A kill loses one batch, so none is larger than it need be.
LONE_THREAD_BATCH_HITS = 40_000  # one of its passes
THREAD_BATCH_HITS = (
    500_000  # four events at pile-up 200 for each thread, so that all end at about the same time
)
GPU_BATCH_HITS = 4_000_000
MOST_BATCH_EVENTS = 4096

# What `tracks fit --details` adds to each track, and its table of their hits.
DETAIL_COUNTS = ("layers", "holes", "outliers")
RESIDUALS = pa.schema(
    [
        *((name, pa.int64()) for name in ("event_id", "track_id", "hit_id", "layer", "outlier")),
        *((name, pa.float64()) for name in ("residual_u", "residual_v", "error_u", "error_v", "chi2")),
    ]
)


def fit_schemas(tracker: "Tracker", field_tesla: float | None, flat: bool, lists: bool) -> list[pa.Schema]:
    """Those that are wanted of our table of fits and ColliderML's, once it is known that they can be made."""
    if field_tesla is None and not flat and not lists:
        return []  # without importing torch
    from gyrotrack.tracking.fit import colliderml
    from gyrotrack.tracking.fit.fitter import check_field

    check_field(field_tesla)
    if not flat and not lists:
        return []
    columns = [(name, pa.from_numpy_dtype(kind)) for name, kind in tracker.fit_columns(field_tesla).items()]
    schemas = [pa.schema([("event_id", pa.int64()), *columns])] if flat else []
    if lists and tracker.trajectories:
        tracker.trajectories.require_helices("ColliderML's table", field_tesla)
    return [*schemas, colliderml.SCHEMA] if lists else schemas


def with_details(schemas: Sequence[pa.Schema]) -> list[pa.Schema]:
    """`fit_schemas` with more columns in the first, and the table of residuals last."""
    fits, *others = schemas
    return [pa.schema([*fits, *((name, pa.int64()) for name in DETAIL_COUNTS)]), *others, RESIDUALS]


@dataclass
class _TrackerJob(EventJob):
    model: "JobModel[Tracker]"
    schemas: Sequence[pa.Schema]
    names: Names
    given_tesla: float | None
    force: bool

    def __post_init__(self) -> None:
        if self.given_tesla is not None:
            self.given_tesla = float(self.given_tesla)  # so that -2 and -2.0 are one job

    @property
    def settings(self) -> dict[str, Any]:
        return {"names": self.names, "field_tesla": self.given_tesla, "force": self.force}

    @property
    def field_tesla(self) -> float | None:
        with suppress(GyrotrackError):  # a model that cannot fit has learned no field
            return self.given_tesla or self.model.load().field_tesla or None
        return None

    def _fit(
        self, hits: Hits, labels: np.ndarray, schemas: Sequence[pa.Schema], mass_gev: float | None = None
    ) -> tuple[list[Any], int]:
        """The event's rows for each of `schemas`, and its number of tracks."""
        from gyrotrack.tracking.details.track_details import TrackDetails
        from gyrotrack.tracking.fit.colliderml import SCHEMA, event_row

        tracker = self.model.load()
        residuals = []
        if RESIDUALS in schemas:
            details = TrackDetails(
                tracker, hits.xyz, labels, field_tesla=self.given_tesla, mass_gev=mass_gev, force=self.force
            )
            fits = details.tracks
            ids = {"track_id": details.hits["track_id"] - NOISE, "hit_id": hits.hit_id[details.hits["row"]]}
            residuals.append(details.hits | ids)
            schemas = schemas[:-1]
        else:
            fits = tracker.fit(
                hits.xyz, labels, field_tesla=self.given_tesla, mass_gev=mass_gev, force=self.force
            )
        fits["track_id"] = fits["track_id"] - NOISE
        tables = [
            event_row(hits, labels, fits, tracker.trajectories) if schema == SCHEMA else fits
            for schema in schemas
        ]
        return [*tables, *residuals], len(fits["track_id"])


@dataclass
class FindTracks(_TrackerJob):
    """Further schemas ask for the tracks' fits."""

    shared_hits: bool = False

    command = "tracks find"
    counted = ("events", "hits", "tracks")

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"shared_hits": self.shared_hits}

    def watching(self, progress: Progress) -> AbstractContextManager[object]:
        finder = self.model.load()
        return nullcontext() if isinstance(finder, Finder) and finder.compiled else super().watching(progress)

    def read(self, task: File, position: int) -> Iterable[Hits]:
        return read_hits(task, self.model.load().extra_inputs, self.names, position)

    def points(self, event: Hits) -> tuple[np.ndarray, np.ndarray]:
        return event.hit_id, event.xyz

    def share_of_batch(self, event: Hits) -> float:
        tracker = self.model.load()
        threads = tracker.threads or allowed_cores()
        if not isinstance(tracker, Finder) and tracker.device.type != "cpu":
            hits = GPU_BATCH_HITS
        else:
            hits = LONE_THREAD_BATCH_HITS if threads == 1 else threads * THREAD_BATCH_HITS
        return max(len(event.xyz) / hits, 1 / MOST_BATCH_EVENTS)

    def answers(self, events: Sequence[Hits]) -> list[EventAnswer | GyrotrackError]:
        tracker = self.model.load()
        extras = [event.extra for event in events] if tracker.extra_inputs else None
        outcomes = tracker.find_each(
            [event.xyz for event in events], extras, field_tesla=self.given_tesla, force=self.force
        )
        return [
            found if isinstance(found, GyrotrackError) else or_refusal(self._rows, event, found)
            for event, found in zip(events, outcomes, strict=True)
        ]

    def _rows(self, event: Hits, found: FoundTracks) -> EventAnswer:
        shared = found.shared if self.shared_hits else NONE_SHARED
        hits, labels = once_for_each_track(event, found.labels, shared)
        probability = np.r_[found.probability, shared.probability]
        tables = [{"hit_id": hits.hit_id, "track_id": labels - NOISE, "probability": probability}]
        if len(self.schemas) > 1:
            tables += self._fit(hits, labels, self.schemas[1:])[0]
        return EventAnswer(tables, {"hits": len(event.xyz), "tracks": int(labels.max(initial=NOISE)) + 1})


@dataclass
class FitTracks(_TrackerJob):
    found: EarlierResult[TrackResult]
    mass_gev: float | None

    command = "tracks fit"
    counted = ("events", "tracks")

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"tracks": self.found.content_ids, "mass_gev": self.mass_gev}

    def depends_on(self, position: int) -> object:
        return (
            position,
            self.found.fingerprints,
        )  # an event with no number is looked up by its file's position

    def read(self, task: File, position: int) -> Iterable[Hits]:
        return read_hits(task, (), self.names, position)

    def prepare(self, event: Hits) -> tuple[Hits, np.ndarray | None]:
        """With its labels. An event that was refused when tracks were found has none, and costs no other."""
        found = self.found.opened()
        try:
            return once_for_each_track(event, *found.memberships(event))
        except MissingEventError:
            if found.provenance and found.provenance.incomplete:
                return event, None
            raise

    def answer(self, event: tuple[Hits, np.ndarray | None]) -> EventAnswer:
        hits, labels = event
        if labels is None:
            raise GyrotrackError(f"is not in {self.found.path.name}, which is incomplete")
        tables, tracks = self._fit(hits, labels, self.schemas, self.mass_gev)
        return EventAnswer(tables, {"tracks": tracks})
