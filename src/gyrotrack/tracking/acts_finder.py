"""The tracker as an algorithm of an ACTS Python sequence: space points in, proto tracks out."""

import threading
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.events import NOISE
from gyrotrack.tracking.fit.ordering import flight_order
from gyrotrack.tracking.tracker import Tracker

require_extra("simulate", "acts")

import acts  # noqa: E402
import acts.examples  # noqa: E402


class TrackFinder(acts.examples.IAlgorithm):
    """Each proto track lists the measurements of one track's space points, in the order of its flight.

    Parameters
    ----------
    tracker
        One that needs no extra inputs.
    space_points, proto_tracks
        The names in ACTS's event store of what is read, and of what is written.
    level
        Of ACTS's logging.
    field_tesla, force
        As for `Tracker.find`. Without `force`, an event that the tracker does not suit ends the sequence.

    Example
    -------
    >>> sequence.addAlgorithm(TrackFinder(Tracker.load("fast")))  # doctest: +SKIP
    """

    def __init__(
        self,
        tracker: Tracker,
        space_points: str = "spacepoints",
        proto_tracks: str = "prototracks",
        level: Any = acts.logging.INFO,
        *,
        field_tesla: float | None = None,
        force: bool = False,
    ) -> None:
        if tracker.extra_inputs:
            raise GyrotrackError(
                f"this model needs {', '.join(tracker.extra_inputs)}, which space points lack"
            )
        super().__init__("gyrotrack", level)
        self.tracker = tracker
        self.field_tesla = field_tesla
        self.force = force
        # ACTS runs events side by side, and the tracker has threads of its own.
        self._one_at_a_time = threading.Lock()
        self._points = acts.examples.ReadDataHandle(self, acts.SpacePointContainer, "InputSpacePoints")
        self._tracks = acts.examples.WriteDataHandle(
            self, acts.examples.ProtoTrackContainer, "OutputProtoTracks"
        )
        self._points.initialize(space_points)
        self._tracks.initialize(proto_tracks)

    def execute(self, context: Any) -> Any:
        points = self._points(context.eventStore)
        xyz = np.stack([points.x, points.y, points.z], 1) if points.size else np.empty((0, 3))
        with self._one_at_a_time, error_context(f"event {context.eventNumber}"):
            labels = self.tracker.find(xyz, field_tesla=self.field_tesla, force=self.force)
        tracks = acts.examples.ProtoTrackContainer()
        index = acts.examples.IndexSourceLink.fromSourceLink
        for rows in _rows_of_tracks(xyz, labels):
            measurements = (index(link).index() for row in rows for link in points[row].sourceLinks)
            tracks.append(acts.examples.ProtoTrack(list(dict.fromkeys(measurements))))
        self._tracks(context, tracks)
        return acts.examples.ProcessCode.SUCCESS


def _rows_of_tracks(xyz: np.ndarray, labels: np.ndarray) -> list[list[int]]:
    rows = flight_order(xyz, labels)
    starts = np.flatnonzero(np.diff(labels[rows], prepend=NOISE))
    return [part.tolist() for part in np.split(rows, starts)[1:]]
